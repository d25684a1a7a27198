"""Memory that is lopsided between nodes, or far from the threads that use it."""

from collections.abc import Iterator
from typing import NamedTuple

from hwmon.collectors.board import topology
from hwmon.collectors.cpu import pressure
from hwmon.collectors.gpu import metrics as gpu
from hwmon.collectors.process import numa
from hwmon.collectors.sample import Metric
from hwmon.model import units
from hwmon.rules.context import Context, Rule
from hwmon.rules.kinds import Answer, CannotTell, Clear, Effect, Found, Kind, Scope
from hwmon.rules.servers import is_loading

NUMA_PLACEMENT = Kind(
    id="numa_placement",
    title="NUMA placement",
    scope=Scope.SERVER,
    effect=Effect.LIKELY,
    source="numa",
    meaning="Memory is uneven between nodes, and 30% of it is away from the threads. Silent for "
    "interleaved, properly bound or small processes, and for one that only feeds a GPU.",
    remedy="Start it under numactl --interleave=all, or bind it to one node.",
    verify="sudo numastat -p llama-server",
)
UNEVEN = 0.25  # the fullest node's share, above an even one
MISPLACED = 0.3  # the share of the memory that is beyond what each node's threads call for
SLACK = 0.05  # a sampled share is good to about 3 points
FEEDING_THREADS = 2  # with no more than these, the CPU only feeds a GPU
LEAST_SHARE_OF_A_NODE = 0.05  # a small process is not limited by memory bandwidth


class Placement(NamedTuple):
    memory: dict[str, float]  # each node's share
    threads: dict[str, float]
    total_bytes: float
    running: bool  # whether `threads` is where they run, or only where they may

    def describe(self) -> str:
        return ", ".join(f"{units.percent(s)} on node {node}" for node, s in self.memory.items())


def _by_node(context: Context, metric: Metric, server: str, age: int) -> dict[str, float]:
    family = context.history.all(metric).items()
    return {k[1]: s.values[max(-1 - age, -len(s.values))] for k, s in family if k[0] == server}


def _shares(amounts: dict[str, float]) -> dict[str, float]:
    total = sum(amounts.values())
    return {node: amount / total for node, amount in amounts.items()} if total > 0 else {}


def placement(context: Context, server: str, age: int = 0) -> Placement | None:
    """As of `age` readings ago, over the nodes that have CPUs."""
    allowed = _by_node(context, numa.NODE_ALLOWED, server, age)
    held = _by_node(context, numa.NODE_BYTES, server, age)
    if not allowed:
        # A recording may have only the bytes. Memory on several nodes shows that the process is
        # not bound, so its threads are taken to be spread over those nodes.
        used = {node: held[node] for node, share in _shares(held).items() if share >= 0.01}
        spread = _shares(dict.fromkeys(used, 1))
        return Placement(_shares(used), spread, sum(used.values()), running=True) if used else None
    placed = {node: size for node, size in held.items() if node in allowed}
    busy = _shares(_by_node(context, numa.NODE_THREADS, server, age))
    if not _shares(placed):
        return None
    return Placement(_shares(placed), busy or _shares(allowed), sum(placed.values()), bool(busy))


def _is_wrong(place: Placement | None, was: bool) -> bool:
    if place is None or len(place.memory) < 2:
        return False
    slack = SLACK if was else 0
    uneven = max(place.memory.values()) - 1 / len(place.memory)
    misplaced = sum(max(share - place.threads.get(n, 0), 0) for n, share in place.memory.items())
    if not place.running and not was:
        # Idle threads may yet be run next to the memory, unless they are not allowed there.
        misplaced = sum(
            share for node, share in place.memory.items() if not place.threads.get(node)
        )
    return uneven >= UNEVEN - slack and misplaced >= MISPLACED - slack


def judge(context: Context) -> Iterator[Answer]:
    history = context.history
    readings = {labels[0]: len(each.times) for labels, each in history.all(numa.NODE_BYTES).items()}
    for server, count in readings.items():
        was = context.is_open(NUMA_PLACEMENT, server)
        if (place := placement(context, server)) is None:
            continue
        lasts = (
            was or context.one_shot or (count > 1 and _is_wrong(placement(context, server, 1), was))
        )
        if is_loading(context, server) and len(place.memory) > 1:  # it may fill nodes in turn
            yield CannotTell(server, f"it is still loading: {place.describe()} so far")
        elif not _is_wrong(place, was):
            yield Clear(server, place.describe())
        elif lasts and not _is_exempt(context, server, place):
            yield _found(context, server, place)
        else:
            yield CannotTell(server, f"{place.describe()}, away from its threads")


def _is_exempt(context: Context, server: str, place: Placement) -> bool:
    history = context.history
    smallest_node = min(filter(None, history.values(topology.NODE_MEMORY).values()), default=0)
    threads = sum(history.values(numa.NODE_THREADS, server).values())
    on_gpu = history.value(gpu.SERVER_MEMORY, server) and threads <= FEEDING_THREADS
    small = place.total_bytes < LEAST_SHARE_OF_A_NODE * smallest_node
    return bool(on_gpu) or small


def _found(context: Context, server: str, place: Placement) -> Found:
    fullest = max(place.memory, key=place.memory.__getitem__)
    used = [node for node, share in place.threads.items() if share > 0]
    held = f"{units.percent(place.memory[fullest])} of its memory is on node {fullest}"
    if fullest in used:
        summary = f"lopsided: {held}, but its threads may run on nodes {', '.join(used)}"
    else:
        summary = f"remote: {held}, but its threads run on node {', '.join(used)}"
    evidence = [f"{units.size(place.total_bytes)} resident: {place.describe()}"]
    if policy := context.history.newest_labels(numa.POLICY, server):
        evidence.append(f"Its memory policy is {policy[1]}")
    if moved := context.history.rate(pressure.MIGRATED, 30):
        evidence.append(f"NUMA balancing is moving {moved:,.0f} pages a second")
    node = used[0] if len(used) == 1 and used[0].isdecimal() else "N"
    remedy = (
        "Start it under numactl --interleave=all; or, if the model fits one node, under "
        f"numactl --cpunodebind={node} --membind={node}. Cached pages stay where they are, "
        "so first run: echo 3 | sudo tee /proc/sys/vm/drop_caches"
    )
    return NUMA_PLACEMENT.found(server, summary, *evidence, remedy=remedy)


RULE = Rule(NUMA_PLACEMENT, judge)
