"""Sockets with different amounts of memory."""

from collections import defaultdict
from collections.abc import Iterator

from hwmon.collectors.board import inventory, topology
from hwmon.model import units
from hwmon.model.findings import Severity
from hwmon.rules.context import Context, Rule
from hwmon.rules.kinds import Answer, Clear, Kind, Scope

UNEQUAL_MEMORY = Kind(
    id="unequal_memory",
    title="unequal memory",
    scope=Scope.MACHINE,
    severity=Severity.INFO,
    source="inventory",
    meaning="One socket has under 85% of another's memory.",
    remedy="Interleaving works best with the same DIMMs on each socket.",
    verify="numactl --hardware",
)
EQUAL_SHARE = 0.85  # the kernel and firmware keep some of the first node for themselves


def judge(context: Context) -> Iterator[Answer]:
    sizes = context.history.values(inventory.SIZE)
    if not sizes or not all(socket for _, socket in sizes):
        sizes = context.history.values(topology.NODE_MEMORY)
    by_socket: dict[str, float] = defaultdict(float)
    for (_, socket), size in sizes.items():
        if socket:
            by_socket[socket] += size
    if not by_socket:
        return
    figure = ", ".join(f"socket {s} has {units.size(n)}" for s, n in sorted(by_socket.items()))
    if min(by_socket.values()) < EQUAL_SHARE * max(by_socket.values()):
        yield UNEQUAL_MEMORY.found("memory", "the sockets have unequal memory", figure)
    else:
        yield Clear("memory", figure)


RULE = Rule(UNEQUAL_MEMORY, judge)
