"""One run on this machine: all that its ceiling and its gains are worked out from."""

from collections.abc import Mapping
from itertools import pairwise
from typing import NamedTuple

from msgspec.structs import replace

from hwmon.collectors.process import cgroup, neighbours, numa, tree
from hwmon.history.recent import History
from hwmon.model.outlook import Evidence
from hwmon.model.servers import metrics
from hwmon.model.servers.events import RunBegan, RunEnded
from hwmon.model.servers.shape import ModelRead, ModelUnread, Offload
from hwmon.model.spans import DecodeSpan
from hwmon.servers.engines.common.tuner import Batching, Cache, Tuner
from hwmon.servers.engines.registry import FORK_TUNER, engine_of
from hwmon.speed.cost import USUAL_EVEN_DEPTH
from hwmon.speed.machine import Card, Memory, cards_of, memory_of
from hwmon.speed.pace import WINDOW_SECONDS, measured
from hwmon.speed.placement import Placement, Reads, place, reads_of, with_size_seen
from hwmon.speed.wait import Workload, workload_of

FULLY_BUSY = 0.6  # of their time, for the busy threads on average; a helper may be among them
RECENT_SPANS, ALL_DECODE = 16, 0.9
WAITING_SECONDS = 60.0  # long enough to take in a request or two


class Unknown(Exception):
    """There is no ceiling to give. The message is a clause that says why."""


class Decode(NamedTuple):
    """What a server was seen to do."""

    speed: float  # tokens a second, for one request
    depth: float = 0
    busy: int = 1  # requests at once
    tokens_per_step: float = 1.0
    drafted_per_step: float = 0.0
    depth_is_hidden: bool = False  # so `depth` is only a lower bound


class Setup(NamedTuple):
    read: ModelRead
    placement: Placement
    memory: Memory
    cards: tuple[Card, ...] = ()
    tuner: Tuner = FORK_TUNER
    quota: float | None = None  # of CPU time, in cores
    seen_threads: int | None = None  # at work in a long reply
    waiting: float = 0.0  # the share of its threads' time that went on waiting for a CPU
    other_cpus: float = 0.0  # that other work keeps busy
    nodes: tuple[int, ...] = ()  # those that its threads may run on; empty if not known
    pages: Mapping[int, float] = {}  # each node's share of its memory
    suspects: tuple[str, ...] = ()  # the ids of open findings that can slow it
    run: RunBegan | None = None
    cache: Cache = Cache()
    batching: Batching = Batching()
    deepest: float = 0  # that any run of this model has been seen at
    work: Workload = Workload()
    lightest: Decode | None = None  # the shallowest decode of the fewest requests, in its baseline
    spare_ram: float = 0.0  # bytes more that it could hold for good
    cache_hits: float | None = None  # of an expert cache

    @property
    def caveat(self) -> str:
        """Why bytes over bandwidth are a poor guide to its speed."""
        in_step = "its GPUs wait for each other at every layer" if self.parallel > 1 else ""
        return self.read.tuning.caveat or self.read.model.caveat or in_step

    @property
    def parallel(self) -> int:
        """How many of its cards read at the same time."""
        return self.read.tuning.parallel if self.placement.shares else 1

    @property
    def even_depth(self) -> float:
        return min(self.read.model.even_depth, USUAL_EVEN_DEPTH)

    @property
    def threads(self) -> int:
        """A proxy or a file may set them with no flag. The default is every core."""
        return self.read.tuning.threads or self.seen_threads or self.read.processors.cores

    def reads(self, depth: float, offload: Offload | None = None) -> Reads:
        offload = offload or self.placement.offload
        if self.cache_hits and self.placement.shares:
            cached = self.cache_hits * (self.read.model.token_bytes - offload.read)
            offload = replace(offload, read=offload.read + round(cached))
        return reads_of(self.read, offload, self.placement.shares, depth)


def batching_of(run: RunBegan) -> Batching:
    return (engine_of(run.kind).tuner or FORK_TUNER).batching(run)


def setup_of(history: History, server: str, run: str | None = None) -> Setup:
    """Of the server's latest run, unless one is named. Raises `Unknown`."""
    began = [fact for fact in history.facts(RunBegan, server) if run in (None, fact.run)]
    run = began[-1].run if began else run
    engine = engine_of(began[-1].kind if began else None)
    reads = [fact for fact in history.facts(ModelRead, server) if run in (None, fact.run)]
    if not reads:
        raise Unknown(_why_unread(history, server, run))

    cards = cards_of(history, server)
    if len(history.facts(ModelRead, server)) > 1:  # what it holds is for all its models together
        cards = tuple(card._replace(held=None) if card.held else card for card in cards)
    tuner, buffers = engine.tuner or FORK_TUNER, began[-1].model_buffers if began else {}
    read, its_run = reads[-1], began[-1] if began else None
    cache, batching = tuner.cache(read.tuning, its_run), tuner.batching(its_run)
    placement = place(read, cards, tuner.on_gpus(buffers) if buffers else None, cache, batching)
    if placement is None:
        raise Unknown("nothing shows how much of the model is on which GPU")
    if 0 < len(placement.shares) < read.tuning.parallel:
        raise Unknown(f"hwmon sees {len(placement.shares)} of its {read.tuning.parallel} GPUs")
    if not cache.is_known and placement.evidence is not Evidence.GPU_MEMORY:
        cache = with_size_seen(read, cards, placement.offload, cache, batching)

    allowed = _by_node(history.values(numa.NODE_ALLOWED, server))
    resident = _by_node(history.values(numa.NODE_BYTES, server))
    return Setup(
        read=reads[-1],
        placement=placement,
        memory=memory_of(history),
        cards=cards,
        tuner=tuner,
        quota=history.value(cgroup.QUOTA, server),
        seen_threads=_seen_threads(history, server, read),
        waiting=waiting_share(history, server),
        other_cpus=_other_cpus(history),
        nodes=tuple(sorted(allowed)),
        pages={node: size / sum(resident.values()) for node, size in resident.items()},
        run=its_run,
        cache=cache,
        batching=batching,
        work=workload_of(history, server, run or ""),
        spare_ram=min(history.values(cgroup.HEADROOM, server).values(), default=0),
        cache_hits=history.value(metrics.CACHE_HITS, server),
    )


def _seen_threads(history: History, server: str, read: ModelRead) -> int | None:
    """From the latest interval that was all decode: prefill on a GPU keeps one thread busy.

    One of the busy threads may be a helper. CPU time cannot rule that out, as the others may sleep
    while a GPU works, so a count that is the default is believed.
    """
    totals = (history.get(metric, server) for metric in (tree.BUSY_THREADS, tree.CPU, tree.WAIT))
    busy, ran, waited = totals
    if not (busy and ran and waited):
        return None
    recent, since = history.events(DecodeSpan, server)[-RECENT_SPANS:], read.time
    spans = [span for span in measured(recent) if span.time > since and not span.interrupted]
    for end, start in pairwise(reversed(busy.times)):
        if not spans or end < spans[0].start:
            break
        decoding = sum(max(min(end, span.time) - max(start, span.start), 0) for span in spans)
        if decoding < ALL_DECODE * (end - start):
            continue
        wanted = sum((total.at(end) or 0) - (total.at(start) or 0) for total in (ran, waited))
        count = round(busy.at(end) or 0)
        if count >= 1 and wanted >= FULLY_BUSY * count * (end - start):
            all_work = count == read.processors.cores or round(wanted / (end - start)) >= count
            return count if all_work else count - 1
    return None


def waiting_share(history: History, server: str) -> float:
    """A rival that has only just come shows in the speed before it shows in a long mean."""

    def share(seconds: float) -> float:
        ran, waited = (history.rate(total, seconds, server) for total in (tree.CPU, tree.WAIT))
        return waited / (ran + waited) if ran and waited else 0.0

    return max(share(WINDOW_SECONDS), share(WAITING_SECONDS))


def _other_cpus(history: History) -> float:
    """The least of late, as a passing burst takes no core for good."""
    series = history.get(neighbours.OTHER_CPUS)
    return min(series.recent(WAITING_SECONDS)) if series else 0.0


def _by_node(values: Mapping[tuple[str, ...], float]) -> dict[int, float]:
    return {int(node): value for (_, node), value in values.items() if value and node.isdecimal()}


def _why_unread(history: History, server: str, run: str | None) -> str:
    for fact in reversed(history.facts(ModelUnread, server)):
        if run in (None, fact.run):
            return fact.reason
    if not history.facts(RunBegan, server) and history.events(RunEnded, server):
        return "it has no model loaded"
    return "its model's file has not been read, and can be only if the server is on this machine"
