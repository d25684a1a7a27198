"""Gives spans and runs to a recording that has none, so that the rules know only those.

hwmon 0.1 recorded finished requests and counters; before that, and in Prometheus, there are only
counters. They are turned back into what the server showed, and take the path of a live one.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import msgspec

from hwmon.collectors.event import Event
from hwmon.collectors.sample import Metric, Sample
from hwmon.history.upgrade.events import RequestFinished
from hwmon.model.events import WatchBegan
from hwmon.model.servers import metrics
from hwmon.model.servers.events import End, RunBegan, RunEnded
from hwmon.model.spans import Timing
from hwmon.servers.engines.common.reading import Reading
from hwmon.servers.engines.common.request import Request
from hwmon.servers.engines.registry import kind_in_name
from hwmon.servers.spans import SpanMaker

_SERVER_METRICS = frozenset(metrics.ALL)


@dataclass
class _Server:
    name: str
    runs: dict[str, tuple[RunBegan, SpanMaker]] = field(default_factory=dict)
    values: dict[Metric, float] = field(default_factory=dict)  # of the last round
    time: float = 0.0
    model: str = ""
    launch: str = ""
    # Of the prompt that is being read, where no request is recorded.
    read: int = 0
    reading_seconds: float = 0.0


class SpanUpgrade:
    def __init__(self) -> None:
        self._servers: dict[str, _Server] = {}
        self._tells_runs = False

    def events(
        self, samples: Iterable[tuple[float, Sample]], recorded: Iterable[Event]
    ) -> list[Event]:
        """One round's events as they would be recorded today."""
        requests = []
        events: list[Event] = []
        for event in recorded:
            if isinstance(event, RequestFinished):
                requests.append((self._maker(event.subject, event.run), event))
            else:
                events += self._follow(event)
        for server, time, values in self._rounds(samples):
            if not self._tells_runs:
                events += self._infer_run(server, time, values)
            events += self._parts(server, time, values, infers_prompts=not self._tells_runs)
            server.time, server.values = time, values
        for maker, event in requests:
            fields = {name: getattr(event, name) for name in _REQUEST_FIELDS}
            events += maker.finish(event.time, Request(**fields)) if maker else ()
        return events

    def _server(self, name: str) -> _Server:
        return self._servers.setdefault(name, _Server(name))

    def _maker(self, server: str, run: str) -> SpanMaker | None:
        known = self._server(server).runs.get(run)
        return known[1] if known else None

    def _follow(self, event: Event) -> Iterator[Event]:
        if isinstance(event, WatchBegan | RunBegan) and not self._tells_runs:
            self._tells_runs = True
            for server in self._servers.values():
                yield from _end_runs(server, event.time)
        if isinstance(event, RunBegan) and not event.has_spans:
            maker = self._maker(event.subject, event.run)
            maker = maker or SpanMaker(event.subject, event.run, event.load_seconds is not None)
            self._server(event.subject).runs[event.run] = event, maker
        elif isinstance(event, RunBegan | RunEnded):
            self._server(event.subject).runs.pop(event.run, None)
        yield event

    def _rounds(
        self, samples: Iterable[tuple[float, Sample]]
    ) -> Iterator[tuple[_Server, float, dict[Metric, float]]]:
        rounds: dict[str, tuple[float, dict[Metric, float]]] = {}
        for time, (metric, labels, value) in samples:
            if metric in _SERVER_METRICS:
                rounds.setdefault(labels[0], (time, {}))[1][metric] = value
            if metric is metrics.INFO:
                server = self._server(labels[0])
                server.model, server.launch = labels[1:3]
        return ((self._server(name), time, values) for name, (time, values) in rounds.items())

    @staticmethod
    def _infer_run(server: _Server, time: float, values: dict[Metric, float]) -> Iterator[Event]:
        """A run lasts while the server stays up with one model and one command line."""
        if values.get(metrics.UP) == 0 or values.get(metrics.LOADING):
            return
        was_away = server.values.get(metrics.UP) == 0 or server.values.get(metrics.LOADING)
        runs = [(run.model, run.settings) for run, _ in server.runs.values()]
        if runs == [(server.model, server.launch)] and not was_away:
            return
        yield from _end_runs(server, time)
        run = RunBegan(
            time=time,
            subject=server.name,
            run=f"{server.name} at {time!r}",
            since=time,
            kind=kind_in_name(server.name) or "",
            model=server.model,
            settings=server.launch,
        )
        maker = SpanMaker(server.name, run.run, bool(was_away or runs), metrics.PROMPT in values)
        server.runs[run.run] = run, maker
        yield run

    @staticmethod
    def _parts(
        server: _Server, time: float, values: dict[Metric, float], infers_prompts: bool
    ) -> Iterator[Event]:
        if metrics.TOKENS not in values:
            return
        for run, maker in server.runs.values():
            if len(server.runs) > 1 and run.model != server.model:
                maker.skip()
                continue
            if infers_prompts and (prompt := _prompt_read(server, time, values)):
                yield from maker.finish(time, prompt)
            yield from maker.poll(time, reading_of(values))


_REQUEST_FIELDS = {field.name for field in msgspec.structs.fields(RequestFinished)}
_REQUEST_FIELDS -= {"time", "subject", "run"}


def reading_of(values: dict[Metric, float]) -> Reading:
    """The reading that gave a server's samples."""

    def count(metric: Metric) -> int | None:
        return max(round(values[metric]), 0) if metric in values else None

    return Reading(
        busy=count(metrics.BUSY),
        queued=count(metrics.QUEUED),
        prefilling=count(metrics.PREFILLING),
        context=count(metrics.CONTEXT),
        max_depth=count(metrics.CONTEXT_CEILING),
        totals={name: values[total] for name, total in metrics.TOTALS.items() if total in values},
    )


def _end_runs(server: _Server, time: float) -> Iterator[RunEnded]:
    runs, server.runs = server.runs, {}
    return (RunEnded(time=time, subject=server.name, run=run, end=End.UNKNOWN) for run in runs)


def _prompt_read(server: _Server, time: float, values: dict[Metric, float]) -> Request | None:
    """A prompt whose answer has just begun. Whatever else is in the context was cached."""

    def rise(total: Metric) -> float:
        now = values.get(total, 0)
        before = server.values.get(total, now)
        return now - before if now >= before else now  # it was reset

    read, made = rise(metrics.PROMPT), rise(metrics.TOKENS)
    if read > 0:
        server.read += round(read)
        server.reading_seconds += time - server.time
    # Between samples that are far apart, the reading may have ended and the answer begun.
    only_decodes = values.get(metrics.BUSY) == 1 and values.get(metrics.PREFILLING) == 0
    if not (server.read and made > 0 and (read <= 0 or only_decodes)):
        return None
    request = Request(
        Timing.POLLS,
        prompt_tokens=server.read,
        cached_tokens=max(round(values.get(metrics.CONTEXT, 0)) - server.read, 0),
        prefill_seconds=server.reading_seconds,
    )
    server.read, server.reading_seconds = 0, 0.0
    return request
