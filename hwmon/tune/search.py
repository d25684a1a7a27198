"""Which variant to launch next. It starts nothing and reads no clock.

Where hwmon chooses, it climbs: each step is what the best launch so far showed to be worth trying.
Then the start and whatever is undecided take turns, until the interval decides.
"""

import math
from collections.abc import Collection

from hwmon.servers.command import Command
from hwmon.speed.comparison import LAUNCH_DEVIATION, Verdict
from hwmon.tune.steps import DEFAULTS, NEGLIGIBLE_GAIN
from hwmon.tune.variants import LEAST_FOR_PROOF, Variant, Variants

MOST_LAUNCHES = 10  # where hwmon chooses. What the owner names goes on as far as the budget allows
MOST_SET_ASIDE = 5  # in a row, for one variant. A machine that is never calm is not waited for
KEPT_FOR_PROOF = 2 * (LEAST_FOR_PROOF - 1)  # of MOST_LAUNCHES, for the start and the best


class Search:
    def __init__(self, variants: Variants, chooses: bool, barred: Collection[str]) -> None:
        """`barred` has the ids of the steps that are not to be taken."""
        self._variants, self._chooses, self._barred = variants, chooses, barred
        self._taken: set[str] = set()

    def next(self) -> Variant | None:
        """None once all is decided. A variant that it has just chosen has no launches yet."""
        variants = self._variants
        if self.most_left <= 0:
            return None
        reference, still_open = variants.reference, list(filter(self._is_open, variants.all))
        if untimed := [each for each in still_open if not variants.counted(each)]:
            return untimed[0]
        if reference not in still_open:
            return self._rescue() if self._chooses and not reference.timed else None
        rivals = [each for each in still_open if each is not reference]
        if self._chooses:
            if len(variants.all) < MOST_LAUNCHES - KEPT_FOR_PROOF and (chosen := self._step()):
                return chosen
            rivals = sorted(rivals, key=lambda each: variants.mean(each) or 0)[:1]
        undecided = [each for each in rivals if not self._is_decided(each)]
        return min([reference, *undecided], key=variants.counted_now) if undecided else None

    @property
    def most_left(self) -> float:
        """Launches, apart from any that will be set aside."""
        variants = self._variants
        spent = sum(variants.counted_now(each) + bool(each.failure) for each in variants.all)
        return MOST_LAUNCHES - spent if self._chooses else math.inf

    def _is_open(self, variant: Variant) -> bool:
        return not variant.failure and variant.spoiled < MOST_SET_ASIDE

    def _is_decided(self, variant: Variant) -> bool:
        speed = self._variants.speed(variant)
        if speed is None or self._variants.pairs(variant) < LEAST_FOR_PROOF:
            return False
        return speed.verdict is Verdict.FASTER or speed.high < NEGLIGIBLE_GAIN

    def _leader(self) -> Variant:
        """The one to build on. It gives way only to a gain that drift would not explain."""
        variants, leader = self._variants, self._variants.reference
        for each in variants.all:
            wait, least = variants.mean(each), variants.mean(leader) or 0
            if wait and not each.failure and wait * (1 + LAUNCH_DEVIATION) < least:
                leader = each
        return leader

    def _step(self) -> Variant | None:
        variants, leader = self._variants, self._leader()
        # From any other, the defaults would only undo what has been gained.
        barred = (*self._barred, *[DEFAULTS] * (leader is not variants.start))
        for step in variants.counted(leader)[-1].tuned.steps:
            # Each leader refits the model, so its predictions are new. A guess is tried once.
            if step.id not in barred and (step.by_model or step.id not in self._taken):
                self._taken.add(step.id)
                if chosen := self._add(leader.command.changed(step.flags, step.without)):
                    return chosen
        return None

    def _rescue(self) -> Variant | None:
        """A start that does not load has most often been told to put too much on the GPU."""
        start = self._variants.start
        if not start.failure:
            return None
        return self._add(start.command.changed((), start.command.engine.placing))

    def _add(self, command: Command) -> Variant | None:
        variants = self._variants.all
        if any(sorted(each.command.settings()) == sorted(command.settings()) for each in variants):
            return None
        variants.append(Variant(command, is_named=False))
        return variants[-1]
