"""Runs the rules, and turns what they say each round into incidents that open and end."""

import logging
from collections import deque
from typing import NamedTuple

from hwmon.collectors.sample import Sample
from hwmon.config.settings import Settings
from hwmon.history.recent import History
from hwmon.model.findings import Finding
from hwmon.rules.context import Context, Learned
from hwmon.rules.registry import LEARNERS, RULES

MAX_ENDED = 200
log = logging.getLogger(__name__)


class Judgement(NamedTuple):
    derived: list[Sample]
    opened: list[Finding]
    ended: list[Finding]
    broken: str | None  # a rule that raised, if any did


class Engine:
    """The same for a live run and a replay: add samples to `history`, then `judge`."""

    def __init__(self, settings: Settings, learned: Learned, one_shot: bool = False) -> None:
        self.settings = settings
        self.learned = learned
        self.history = History()
        self.open: dict[tuple[str, str], Finding] = {}
        self.worst: dict[tuple[str, str], Finding] = {}  # each open finding at its worst moment
        self.ended: deque[Finding] = deque(maxlen=MAX_ENDED)
        self._one_shot = one_shot
        self._reported: set[str] = set()
        self.context = Context(0, self.history, learned, settings, {})

    def judge(self, now: float) -> Judgement:
        self.history.advance(now)
        self.context = context = Context(
            now,
            self.history,
            self.learned,
            self.settings,
            self.open,
            self.ended,
            self._one_shot,
            self.context.now,
        )
        derived, broken = [], None
        for step in (*RULES, *LEARNERS):
            try:
                for result in step(context) or ():
                    if isinstance(result, Sample):
                        derived.append(result)
                    elif result.id not in self.settings.acknowledge:
                        context.found.append(result)
            except Exception:  # one rule's bug must not silence the others
                broken = step.__name__
                if broken not in self._reported:
                    self._reported.add(broken)
                    log.exception("the rule %s failed", broken)
        return Judgement(derived, *self._track(context.found, now), broken)

    def _track(self, found: list[Finding], now: float) -> tuple[list[Finding], list[Finding]]:
        current: dict[tuple[str, str], Finding] = {}
        worst, opened = {}, []
        for finding in {finding.key: finding for finding in found}.values():
            key = finding.key
            old = self.open.get(key)
            # Naming an unknown cause goes on with the incident; any other change begins a new one.
            if old and old.severity == finding.severity and old.cause in (finding.cause, "unknown"):
                current[key] = finding._replace(since=old.since)
                earlier = self.worst.pop(key)
                keep = earlier.cause == finding.cause and earlier.weight >= finding.weight
                worst[key] = earlier if keep else current[key]
            else:
                current[key] = worst[key] = finding._replace(since=now)
                opened.append(current[key])
        ended = [finding._replace(until=now) for finding in self.worst.values()]
        self.ended.extend(ended)
        self.open, self.worst = current, worst
        return opened, ended
