"""A whole tuning: the search's launches, within a budget, and each one kept as a run."""

import re
import secrets
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from hwmon.model.errors import UserError
from hwmon.model.runs import TUNE, Run
from hwmon.model.servers.events import RunBegan
from hwmon.servers.command import Command
from hwmon.servers.engines.common.settings import digest
from hwmon.tune import reuse
from hwmon.tune.launcher import (
    Attempt,
    Disturbed,
    Job,
    Launcher,
    LaunchFailed,
    Stopped,
    shares_context,
)
from hwmon.tune.search import Search
from hwmon.tune.steps import DRAFTS, TRADES
from hwmon.tune.variants import Timed, Variant, Variants
from hwmon.tune.workload import MOST_REPLY, PRESETS, Shape, filler, recorded

# A launch that takes this many times as long as the longest good one is given up. A cold model's
# load can be far longer than a cached one's, hence the least.
PATIENCE, LEAST_PATIENCE_SECONDS = 5, 120.0
_OF_DRAFTS = re.compile(r"draft|\bspec", re.IGNORECASE)


class Request(NamedTuple):
    """What the owner asked for."""

    commands: Sequence[Command]  # the starting one first
    workload: str | None = None
    text: str | None = None
    text_stamp: tuple[int, ...] = ()
    model: str | None = None

    @property
    def leaves_choice(self) -> bool:
        """With no other command named, hwmon chooses what to try."""
        return len(self.commands) == 1


class Tuning:
    def __init__(self, request: Request, stored: Sequence[Run]) -> None:
        self.variants = Variants(request.commands)
        self.shape: Shape | None = None  # known once the start has loaded
        self.stopped = ""  # why it ended early
        self.request, self._stored = request, stored
        self._earlier = reuse.reusable(stored)
        self._id = secrets.token_hex(6)
        self._context: int | None = None  # the start's
        barred = TRADES if request.text else (*TRADES, DRAFTS)
        self._search = Search(self.variants, request.leaves_choice, barred)

    def run(
        self,
        launcher: Launcher,
        deadline: float,
        begin: Callable[[Variant], None],
        end: Callable[[Attempt], None],
    ) -> None:
        """`begin` and `end` are told of each launch."""
        seen, is_crowded = set(), False
        try:
            while variant := self._search.next():
                if variant not in seen:
                    seen.add(variant)
                    self._meet(variant)
                    continue
                begin(variant)
                # Other work shows in a launch itself, so it is waited for only once it has.
                launcher.await_calm(self.variants.usual_cpus if is_crowded else None)
                if time.monotonic() + self._seconds_of(variant) > deadline:
                    raise Stopped("the time was up")
                end(attempt := self._launch(launcher, variant))
                counted = self.variants.counted(variant)
                is_crowded = any(launch not in counted for launch in variant.fresh[-1:])
                variant.spoiled = variant.spoiled + 1 if attempt.problem or is_crowded else 0
        except Stopped as stop:
            self.stopped = str(stop)

    def _seconds_of(self, variant: Variant) -> float:
        """About how long its next launch will take."""
        runs = [each.run for each in variant.timed or self.variants.reference.timed]
        return min((run.seen - run.since for run in runs), default=0)

    @property
    def _longest(self) -> float:
        return max(map(self._seconds_of, self.variants.all))

    def seconds_left(self) -> float:
        """If it takes every launch that it may, each as long as the longest so far."""
        return self._search.most_left * self._longest if self._longest else float("inf")

    def _meet(self, variant: Variant) -> None:
        """Gives a new variant whatever is known of it without a launch."""
        names = (change.name for change in self.variants.changes(variant))
        if not self.request.text and any(map(_OF_DRAFTS.search, names)):
            variant.failure = "drafts can be judged only on real text: give --prompt FILE"
            return
        launches = reuse.launches_of(variant.command, self._earlier)
        if launches and variant is self.variants.start:
            run, tuned = launches[-1]
            self._choose_shape(run.model, tuned.context, tuned.shares_context)
        variant.timed = [each for each in launches if each.tuned.work == self._work()]
        self._earlier = [each for each in self._earlier if each not in variant.timed]
        variant.reused = len(variant.timed)

    def _choose_shape(self, model: str, context: int | None, is_shared: bool) -> None:
        wanted = self.request.workload
        own = recorded([run for run in self._stored if run.model == model and run.server != TUNE])
        if wanted == "recorded" and own is None:
            raise UserError(f"too little work is recorded for {model}: choose another --workload")
        shape = PRESETS.get(wanted or "") or own or PRESETS["chat"]
        self.shape, self._context = shape.within(context, is_shared), context

    def _work(self) -> str:
        return digest([self.shape, self.request.text_stamp, self.request.model], size=6)

    def _launch(self, launcher: Launcher, variant: Variant) -> Attempt:
        def shape_for(run: RunBegan) -> Shape:
            if self.shape is None:
                self._choose_shape(run.model, run.context, shares_context(run))
            assert self.shape
            has, had = run.context or 0, self._context or 0
            needed = self.shape.depth + MOST_REPLY if variant.is_named else had
            if 0 < has < min(needed, had):
                raise LaunchFailed(f"its context holds {has:,} tokens, and the start's {had:,}")
            return self.shape

        longest = self._longest
        patience = max(PATIENCE * longest, LEAST_PATIENCE_SECONDS) if longest else float("inf")
        job = Job(self.request.text or filler(), self.request.model, shape_for)
        run, problem = launcher.launch(variant.command, job, patience)
        if isinstance(problem, Stopped):
            raise problem
        if isinstance(problem, Disturbed):
            variant.disturbances.append(str(problem))
        elif run and run.tuned:
            command = reuse.checksum(variant.command)
            tuned = replace(run.tuned, command=command, work=self._work(), tuning=self._id)
            run = replace(run, tuned=tuned)
            variant.timed.append(Timed(run, tuned))
        else:
            variant.failure = str(problem)
        return Attempt(run, problem)

    @property
    def has_answer(self) -> bool:
        """Whether some settings were timed, and held against others if there were any."""
        variants = self.variants
        settled = [each for each in variants.all if each.failure or variants.pairs(each)]
        is_alone = len(variants.all) == 1 and not (self.stopped or self.why_no_steps)
        return bool(variants.counted(variants.best)) and (is_alone or len(settled) > 1)

    @property
    def why_no_steps(self) -> str:
        """Why hwmon, left to choose, could not go on from the best."""
        launches = self.variants.best.timed if self.request.leaves_choice else []
        return launches[-1].tuned.why_no_steps if launches else ""

    @property
    def trades(self) -> list[Command]:
        """What might beat the best, at a cost in context, quality or spare memory."""
        best = self.variants.best
        steps = (step for each in self.variants.counted(best)[-1:] for step in each.tuned.steps)
        by_id = {step.id: step for step in steps if step.id in TRADES}
        return [best.command.changed(step.flags, step.without) for step in by_id.values()]
