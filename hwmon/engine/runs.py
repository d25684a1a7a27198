"""Keeps the record of each run, from its events, its pace and the findings during it.

A reply is one measurement, from its own timings. A long one goes deep, and a fault may strike in
the middle of it, so it is measured in parts from the samples. So is a server that tells of no
replies. Measurements wait a little before they are summed up, because what is heard next can still
change them: that they were part of a short reply, or that a fault had already begun.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

from msgspec.structs import replace

from hwmon.collectors.event import Event
from hwmon.collectors.servers.events import End, RequestFinished, RunBegan, RunEnded
from hwmon.model.runs import RECENT_RUNS, SEEN_EVERY_SECONDS, Run
from hwmon.rules.context import Context
from hwmon.rules.decoding import decoding
from hwmon.rules.diagnosis.suspects import findings_about, is_firm
from hwmon.rules.incidents import Incident
from hwmon.speed.bands import Measurement, with_measurement
from hwmon.speed.pace import LEAST_REQUEST_TOKENS, mean_of, stretches_of

PART_SECONDS = 10.0
LONG_REPLY_SECONDS = 30.0
LEAST_SECONDS = 0.01  # servers give their timings in milliseconds
YOUNG_REQUESTS = 20
FAULT_DELAY_SECONDS = 20.0  # about how long a rule watches a fault before it is sure
WAIT_SECONDS = LONG_REPLY_SECONDS + PART_SECONDS  # which covers FAULT_DELAY_SECONDS too
# A stored run that no server has claimed this long after a start ended while hwmon was away.
CLAIM_SECONDS = 60.0
MAX_LIVE_RUNS = 256  # a recording might begin any number
# As llama.cpp names them, in a model's name: Q4_K_M, IQ2_XXS, UD-Q3_K_XL, BF16, MXFP4.
_QUANT = re.compile(
    r"(?<![a-z\d])((UD-)?[IT]?Q\d(_[a-z\d]{1,3})+|B?FP?16|F32|MXFP4)(?![a-z\d])", re.I
)


class _Waiting(NamedTuple):
    measurement: Measurement
    is_part: bool
    faults: frozenset[str] = frozenset()


@dataclass
class _LiveRun:
    """Times here are by hwmon's own clock, and those in `record` by the wall clock."""

    record: Run
    sampled_until: float
    last_part: float = float("-inf")  # when the latest one ended
    waiting: list[_Waiting] = field(default_factory=list)

    def add_request(self, event: RequestFinished) -> None:
        self.record = _with_totals(self.record, event)
        start = event.time - event.seconds
        was_measured_in_parts = event.seconds >= LONG_REPLY_SECONDS and self.last_part > start
        is_too_brief = event.tokens < LEAST_REQUEST_TOKENS or event.seconds < LEAST_SECONDS
        if was_measured_in_parts or is_too_brief:
            return
        self.waiting = [w for w in self.waiting if not w.is_part or w.measurement.end <= start]
        self.sampled_until = max(self.sampled_until, event.time)
        whole = Measurement(
            event.time, event.tokens, event.seconds, event.busy, event.depth, event.requests
        )
        self.waiting.append(_Waiting(whole, is_part=False))

    def add_parts(self, context: Context) -> None:
        record, since = self.record, self.sampled_until
        stretches = [
            stretch
            for stretch in stretches_of(context.history, record.server, record.key, since)
            # One that is not sure may hold a pause, and serves only where there is nothing better.
            if not stretch.is_request and (stretch.sure or not record.requests)
        ]
        for busy, alike in groupby(stretches, key=lambda stretch: stretch.busy):
            if pace := mean_of(list(alike)):
                seconds = sum(stretch.seconds for stretch in pace.stretches)
                part = Measurement(pace.end, pace.speed * seconds, seconds, busy, pace.depth)
                self.waiting.append(_Waiting(part, is_part=True))
                self.sampled_until = self.last_part = max(self.sampled_until, pace.end)

    def note(self, incident: Incident) -> None:
        kind = incident.kind
        if kind.id not in self.record.findings:
            self.record = replace(self.record, findings=(*self.record.findings, kind.id))
        # Advice is about the settings, which are what is being compared; so it sets nothing aside.
        if not (kind.effect.can_slow and is_firm(kind) and incident.most_loss > 0):
            return
        began = incident.finding.since - FAULT_DELAY_SECONDS
        for index, (each, is_part, faults) in enumerate(self.waiting):
            if each.end >= began and each.end - each.seconds <= incident.seen:
                self.waiting[index] = _Waiting(each, is_part, faults | {kind.id})

    def settle(self, before: float) -> None:
        due = [each for each in self.waiting if each.measurement.end < before]
        self.waiting = [each for each in self.waiting if each.measurement.end >= before]
        self.record = _with_measurements(self.record, due)

    def as_of_now(self) -> Run:
        return _with_measurements(self.record, self.waiting)


class RunRecorder:
    def __init__(self) -> None:
        self._live: dict[str, _LiveRun] = {}  # both by key
        self._past: dict[str, Run] = {}
        self._last_id = 0
        self._looked = float("-inf")
        self._claims_due: float | None = None

    def recent(self) -> list[Run]:
        """Every live run and the latest of the others, oldest first."""
        runs = (*self._past.values(), *(live.as_of_now() for live in self._live.values()))
        return sorted(runs, key=lambda run: run.id)

    def is_young(self, key: str) -> bool:
        """Whether a run has had so few requests that its owner may be waiting to compare it."""
        return key in self._live and self._live[key].record.requests <= YOUNG_REQUESTS

    def resume(self, stored: Sequence[Run], now: float) -> None:
        """Takes up runs from the history file: at the start, or whenever that comes into reach."""
        own = self.recent()
        runs = {run.key: run for run in stored}
        self._last_id = max((run.id for run in stored), default=0)
        for run in own:
            if twin := runs.get(run.key):
                fuller = max(run, twin, key=_tokens)
                runs[run.key] = replace(fuller, id=twin.id, until=run.until, end=run.end)
            else:
                runs[run.key] = replace(run, id=self._next_id())
        for key, live in self._live.items():
            live.record, live.waiting = runs.pop(key), []
        self._past, self._claims_due = runs, now + CLAIM_SECONDS

    def update(self, context: Context, events: Iterable[Event], skew: float = 0.0) -> None:
        """After each round. `skew` is how far the wall clock is ahead of hwmon's own."""
        for event in events:
            if isinstance(event, RunBegan):
                self._begin(event, context.now, skew)
            elif isinstance(event, RequestFinished) and (live := self._live.get(event.run)):
                live.add_request(event)
            elif isinstance(event, RunEnded):
                self._end(event, context, skew)
        if context.now - self._looked < PART_SECONDS:
            return
        self._looked = context.now
        for live in self._live.values():
            self._look_at(live, context)
            live.settle(context.now - WAIT_SECONDS)
            if live.waiting or context.now + skew - live.record.seen >= SEEN_EVERY_SECONDS:
                live.record = replace(live.record, seen=round(context.now + skew, 3))
        if self._claims_due is not None and context.now >= self._claims_due:
            self._end_unclaimed()

    def _look_at(self, live: _LiveRun, context: Context) -> None:
        server = live.record.server
        working = decoding(context, server).setup.run
        # A proxy's samples are of the child that is at work.
        if working is None or working.run == live.record.key:
            live.add_parts(context)
        else:
            live.sampled_until = context.now
        for incident in findings_about(context, server):
            live.note(incident)

    def _begin(self, event: RunBegan, now: float, skew: float) -> None:
        live = self._live.get(event.run)
        if live is None:
            if len(self._live) >= MAX_LIVE_RUNS:
                return
            since, seen = round(event.since + skew, 3), round(now + skew, 3)
            record = self._past.pop(event.run, None) or Run(
                id=self._next_id(), key=event.run, server=event.subject, since=since, seen=seen
            )
            record = replace(record, seen=seen, until=None, end=None)
            live = self._live[event.run] = _LiveRun(record, sampled_until=now)
        quant = _QUANT.search(event.model)
        live.record = replace(
            live.record,
            server=event.subject,
            kind=event.kind,
            model=event.model,
            quant=quant[0].upper() if quant else live.record.quant,
            build=event.build or live.record.build,
            settings=event.settings,
            arguments=event.arguments,
            variables=event.variables,
            # After a restart of hwmon, the load is long over.
            load_seconds=live.record.load_seconds or event.load_seconds,
        )

    def _end(self, event: RunEnded, context: Context, skew: float) -> None:
        until = round(event.time + skew, 3)
        if live := self._live.pop(event.run, None):
            self._look_at(live, context)
            record = live.as_of_now()
        elif event.run in self._past:
            record = self._past[event.run]
        elif event.end is End.CRASHED:  # while loading, so that nothing else is known of it
            record = Run(
                id=self._next_id(), key=event.run, server=event.subject, since=until, seen=until
            )
        else:
            return
        self._past[event.run] = replace(
            record,
            seen=until,
            until=until,
            end=event.end,
            signal=event.signal,
            exit_status=event.exit_status,
            out_of_memory=bool(event.out_of_memory),
        )
        if len(self._past) > RECENT_RUNS:
            del self._past[min(self._past.values(), key=lambda run: run.seen).key]

    def _end_unclaimed(self) -> None:
        self._claims_due = None
        for key, run in self._past.items():
            if run.until is None:
                self._past[key] = replace(run, until=run.seen, end=End.UNKNOWN)

    def _next_id(self) -> int:
        self._last_id += 1
        return self._last_id


def _tokens(run: Run) -> float:
    return sum(band.tokens for band in (*run.decode, *run.set_aside))


def _with_totals(run: Run, event: RequestFinished) -> Run:
    prefilled = bool(event.prompt_tokens and event.prefill_seconds)
    return replace(
        run,
        requests=run.requests + event.requests,
        prefill_tokens=run.prefill_tokens + (event.prompt_tokens or 0) * prefilled,
        prefill_seconds=run.prefill_seconds + (event.prefill_seconds or 0) * prefilled,
        drafted=run.drafted + (event.drafted or 0),
        accepted=run.accepted + (event.accepted or 0),
    )


def _with_measurements(run: Run, measurements: Iterable[_Waiting]) -> Run:
    for measurement, _, faults in measurements:
        if faults:
            set_aside = with_measurement(run.set_aside, measurement)
            run = replace(run, set_aside=set_aside, faults=tuple(sorted({*run.faults, *faults})))
        else:
            run = replace(run, decode=with_measurement(run.decode, measurement))
    return run
