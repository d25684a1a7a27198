"""The stretch of time that the charts show, as `?range=` names it."""

import re
from typing import NamedTuple

from hwmon.outputs.verdict import Episode

NAMED = {"30m": 1800, "2h": 7200, "24h": 86400, "7d": 7 * 86400}
DEFAULT = "30m"
# What led up to an incident tells more than what followed: DIMMs take ten minutes to heat.
SECONDS_BEFORE, SECONDS_AFTER = 600, 300
_ZOOM = re.compile(r"([0-9]{1,10})-([0-9]{1,10})?")


class Range(NamedTuple):
    """One of NAMED, or a zoom: `START-END` in Unix time, or `START-` for up to now."""

    name: str
    start: float
    end: float

    @classmethod
    def parse(cls, text: str, now: float) -> "Range":
        if zoom := _ZOOM.fullmatch(text):
            start, end = int(zoom[1]), min(float(zoom[2] or now), now)
            if start < end:
                return cls(text, start, end)
        name = text if text in NAMED else DEFAULT
        return cls(name, now - NAMED[name], now)

    @property
    def is_zoom(self) -> bool:
        return self.name not in NAMED


def zoom_to(episode: Episode) -> str:
    end = "" if episode.until is None else int(episode.until + SECONDS_AFTER)
    return f"{max(int(episode.since - SECONDS_BEFORE), 0)}-{end}"
