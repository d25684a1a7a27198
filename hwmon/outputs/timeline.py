"""The few lines that tell an incident's story, kept for the charts in bounded memory."""

import contextlib
from collections.abc import Iterable
from typing import Any, NamedTuple

from hwmon.collectors.memory import latency
from hwmon.collectors.sample import Sample
from hwmon.model import series
from hwmon.rules.context import Context
from hwmon.rules.memory.dimm_throttling import worst_share
from hwmon.rules.memory.dimms import all_dimms

STEP_SECONDS = 4.0
MAX_POINTS = 1200
DETAILED_POINTS = 450  # the newest, which are never thinned


class Point(NamedTuple):
    time: float
    celsius: dict[str, float]  # the hottest DIMM of each socket
    throttle_point: float | None
    eta: float | None
    throttled: float | None
    latency: float | None
    speed: float | None
    baseline: float | None


class Timeline:
    def __init__(self, keep_seconds: float = 86400.0) -> None:
        self.points: list[Point] = []
        self._keep_seconds = keep_seconds

    def add(self, time: float, context: Context, derived: Iterable[Sample]) -> None:
        while self.points and self.points[-1].time > time:  # the clock was stepped back
            self.points.pop()
        if self.points and time - self.points[-1].time < STEP_SECONDS - 0.5:
            return
        dimms = context.once(all_dimms)
        celsius: dict[str, float] = {}
        for module in dimms:
            celsius[module.socket] = max(module.level, celsius.get(module.socket, module.level))
        latest = {sample.metric: sample.value for sample in sorted(derived, key=lambda s: -s.value)}
        share = worst_share(context)
        self._append(
            Point(
                round(time, 1),
                celsius,
                min((module.point for module in dimms), default=None),
                latest.get(series.THROTTLE_ETA),
                share and round(share, 4),
                max(context.history.values(latency.LATENCY).values(), default=None),
                latest.get(series.DECODE_SPEED),
                latest.get(series.DECODE_BASELINE),
            )
        )

    def restore(self, stored: Iterable[Any]) -> None:
        for fields in stored:
            with contextlib.suppress(TypeError):
                self._append(Point(*fields))

    def _append(self, point: Point) -> None:
        self.points.append(point)
        if len(self.points) <= MAX_POINTS:
            return
        old = [
            p for p in self.points[:-DETAILED_POINTS] if p.time >= point.time - self._keep_seconds
        ]
        width = (point.time - old[0].time) / 500 if old else 1
        # Of each stretch keep the worst moment, so that thinning never hides an incident.
        worst: dict[float, Point] = {}
        for each in sorted(
            old, key=lambda p: (p.throttled or 0, max(p.celsius.values(), default=0))
        ):
            worst[each.time // width] = each
        self.points = sorted(worst.values(), key=lambda p: p.time) + self.points[-DETAILED_POINTS:]
