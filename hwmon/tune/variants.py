"""The commands that are being tried, and what their launches show against the starting one's."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import filterfalse
from statistics import geometric_mean
from typing import NamedTuple

from hwmon.model.runs import Run, Tuned
from hwmon.servers.command import Command
from hwmon.servers.engines.common.settings import is_private
from hwmon.speed.bands import depth_scale
from hwmon.speed.changes import Change, differences
from hwmon.speed.comparison import Estimate, Verdict, Z, compare_launches
from hwmon.tune.disturbance import TOLERATED_CPUS

# On each side. A machine may flip between two speeds, which a few like launches do not show. By
# chance, two launches both beat two others once in 6 times, and three beat three once in 20.
LEAST_FOR_PROOF = 3
FIRST_BOUND = 2.5  # deviations: the `a` below for which the chance is 1 in 20


def _for_repeated_looks(pairs: int) -> float:
    """How much wider an interval must be, as chance has a try at it after every launch.

    From the m-th pair on, the chance that a mean ever passes sqrt(a² + ln(pairs / m)) deviations
    is about 1 - Φ(a) + aφ(a) (Robbins, Annals of Mathematical Statistics 41, 1970).
    """
    return math.sqrt(FIRST_BOUND**2 + math.log(max(pairs / LEAST_FOR_PROOF, 1))) / Z


class Timed(NamedTuple):
    """A launch that did the whole workload."""

    run: Run
    tuned: Tuned


Measure = Callable[[Timed], float | None]


def _values(launches: Sequence[Timed], measure: Measure) -> list[float]:
    return list(filter(None, map(measure, launches)))


def wait_of(launch: Timed) -> float:
    return launch.tuned.wait_seconds


def context_of(launch: Timed) -> float | None:
    return launch.tuned.context


def _decode_at(end: int, launch: Timed) -> float | None:
    """At the shallow or the deep end, among the replies that had the most requests beside them."""
    bands = launch.run.decode or launch.run.set_aside
    busiest = max((band.busy for band in bands), default=0)
    alike = sorted((b for b in bands if b.busy == busiest), key=depth_scale)
    return alike[end].speed if alike else None


# By their names in JSON.
MEASURES: dict[str, Measure] = {
    "wait_seconds": wait_of,
    "first_token_seconds": lambda launch: launch.tuned.first_token_seconds,
    "prefill_tokens_per_second": lambda launch: launch.run.prefill_speed,
    "decode_tokens_per_second": lambda launch: launch.run.decode_speed,
    "shallow_tokens_per_second": partial(_decode_at, 0),
    "deep_tokens_per_second": partial(_decode_at, -1),
    "gpu_memory_bytes": lambda launch: launch.tuned.gpu_bytes,
    "context_tokens": context_of,
    "load_seconds": lambda launch: launch.run.load_seconds,
}


@dataclass(eq=False)
class Variant:
    command: Command
    is_named: bool = True  # by the owner, and not chosen by hwmon
    timed: list[Timed] = field(default_factory=list)
    disturbances: list[str] = field(default_factory=list)  # of the launches that they cut short
    spoiled: int = 0  # its latest launches in a row that were set aside at once
    failure: str = ""
    reused: int = 0  # the first so many of `timed` are from an earlier tuning

    @property
    def fresh(self) -> list[Timed]:
        return self.timed[self.reused :]


class Variants:
    """The starting one is first."""

    def __init__(self, commands: Sequence[Command]) -> None:
        self.all = [Variant(command) for command in commands]
        self.start = self.all[0]

    @property
    def reference(self) -> Variant:
        """What the others are held against: the start, or if that never worked, the next."""
        return next((each for each in self.all if each.timed or not each.failure), self.start)

    @property
    def usual_cpus(self) -> float | None:
        """The other work during this tuning's calmest launch."""
        return min((each.tuned.other_cpus for v in self.all for each in v.fresh), default=None)

    def _is_calm(self) -> Callable[[Timed], bool]:
        """Whether a launch had about as much other work beside it as the calmest."""
        usual = self.usual_cpus
        if usual is None:
            usual = min((each.tuned.other_cpus for v in self.all for each in v.timed), default=0)
        return lambda launch: abs(launch.tuned.other_cpus - usual) <= TOLERATED_CPUS

    def counted(self, variant: Variant) -> list[Timed]:
        return list(filter(self._is_calm(), variant.timed))

    def counted_now(self, variant: Variant) -> int:
        """How many of this tuning's own launches count."""
        return sum(map(self._is_calm(), variant.fresh))

    def _sides(self, variant: Variant) -> list[list[Timed]]:
        """The reference's launches and its own, from the tunings in which both took turns.

        A machine drifts from hour to hour, and only taking turns keeps that out of the answer.
        """
        sides = [self.counted(each) for each in (self.reference, variant)]
        shared = set.intersection(*({each.tuned.tuning for each in side} for side in sides))
        return [[each for each in side if each.tuned.tuning in shared] for side in sides]

    def pairs(self, variant: Variant) -> int:
        """How many launches it and the reference have each had, side by side."""
        return min(map(len, self._sides(variant)))

    def set_aside(self, variant: Variant) -> list[str]:
        """The reason for each launch that does not count."""
        crowded = filterfalse(self._is_calm(), variant.fresh)
        others = (f"other work took {each.tuned.other_cpus:.1f} CPUs" for each in crowded)
        return [*variant.disturbances, *others]

    def changes(self, variant: Variant) -> list[Change]:
        """From the start's command. A value that may be a key is not given."""
        return [
            Change(name, *(value and "…" for value in values))
            if is_private(name)
            else Change(name, *values)
            for name, *values in differences(
                self.start.command.settings(), variant.command.settings()
            )
        ]

    def mean(self, variant: Variant, measure: Measure = wait_of) -> float | None:
        values = _values(self.counted(variant), measure)
        return geometric_mean(values) if values else None

    def against_start(self, variant: Variant, measure: Measure = wait_of) -> Estimate | None:
        """Its measure over the start's. Every variant's repeats show how launches drift."""
        groups = [_values(self.counted(each), measure) for each in self.all]
        a, b = (_values(side, measure) for side in self._sides(variant))
        if variant is self.reference or not (a and b):
            return None
        return compare_launches(a, b, groups, _for_repeated_looks(min(len(a), len(b))))

    def speed(self, variant: Variant) -> Estimate | None:
        """How many times as fast as the start it does the whole workload."""
        wait = self.against_start(variant)
        return wait and Estimate(1 / wait.ratio, 1 / wait.high, 1 / wait.low)

    def verdict(self, variant: Variant) -> str:
        if variant.failure:
            return "failed"
        if variant is self.reference and self.counted(variant):
            return Verdict.NO_CLEAR_DIFFERENCE.value
        speed = self.speed(variant)
        return (speed.verdict if speed else Verdict.TOO_FEW_REQUESTS).value

    @property
    def best(self) -> Variant:
        """The reference, unless another is shown to be better."""
        faster = [each for each in self.all if self.verdict(each) == Verdict.FASTER]
        return min(faster, key=lambda each: self.mean(each) or 0, default=self.reference)
