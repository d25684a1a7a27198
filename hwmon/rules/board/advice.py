"""Fixed facts that cost speed. They are common, so they are advice and never page."""

from collections import defaultdict
from collections.abc import Iterator

from hwmon.collectors.board import inventory, topology
from hwmon.collectors.gpu import metrics as gpu
from hwmon.collectors.memory import dimm
from hwmon.model import units
from hwmon.model.findings import INFO, Finding
from hwmon.rules.context import Context

DMIDECODE = "sudo dmidecode -t 17"


def _advice(id: str, subject: str, summary: str, fact: str, remedy: str, verify: str) -> Finding:
    remedy += f" To hide this, put `acknowledge: [{id}]` in the configuration."
    return Finding(id, INFO, subject, summary, (fact,), remedy, verify)


def empty_channels(context: Context) -> Iterator[Finding]:
    history = context.history
    if counts := history.values(dimm.CHANNEL_DIMMS):
        empty = [f"socket{s}/channel{c}" for (s, c), count in counts.items() if not count]
        total, filled = len(counts), len(counts) - len(empty)
        fact = f"The controller has no DIMM on {', '.join(empty)}"
    else:
        total = int(history.value(inventory.CHANNELS) or 0)
        filled = int(history.value(inventory.FILLED_CHANNELS) or total)
        fact = f"The DIMMs that SMBIOS lists can fill at most {filled}"
    if filled < total:
        summary = f"{total - filled} of {total} memory channels are empty"
        remedy = "Decode speed follows memory bandwidth: put a DIMM on every channel."
        yield _advice("empty_channels", "memory", summary, fact, remedy, DMIDECODE)


def memory_speed(context: Context) -> Iterator[Finding]:
    rated = context.history.values(inventory.RATED_SPEED)
    actual = context.history.values(inventory.SPEED)
    # Firmware rounds 2133 to 2132 or 2134; and some gives the clock, which is half the rate.
    slow = [
        (actual[key], limit)
        for key, limit in rated.items()
        if key in actual and 0 < actual[key] < 0.97 * limit and abs(2 * actual[key] - limit) > 3e6
    ]
    if slow:
        speed, limit = min(slow)
        yield _advice(
            "memory_speed",
            "memory",
            f"memory runs at {speed / 1e6:.0f} MT/s, and is rated for {limit / 1e6:.0f}",
            f"{len(slow)} of {len(rated)} DIMMs run below their rated speed",
            "Check the BIOS. The CPU's limit, or several DIMMs a channel, can also force this.",
            DMIDECODE,
        )


def unequal_memory(context: Context) -> Iterator[Finding]:
    sizes = context.history.values(inventory.SIZE)
    if not sizes or not all(socket for _, socket in sizes):
        sizes = context.history.values(topology.NODE_MEMORY)
    by_socket: dict[str, float] = defaultdict(float)
    for (_, socket), size in sizes.items():
        if socket:
            by_socket[socket] += size
    if by_socket and min(by_socket.values()) < 0.85 * max(by_socket.values()):
        yield _advice(
            "unequal_memory",
            "memory",
            "the sockets have unequal memory",
            ", ".join(
                f"socket {s} has {units.size(size)}" for s, size in sorted(by_socket.items())
            ),
            "Interleaving works best with the same DIMMs on each socket.",
            "numactl --hardware",
        )


def gpu_power_limit(context: Context) -> Iterator[Finding]:
    for (card,), limit in context.history.values(gpu.POWER_LIMIT).items():
        default = context.history.value(gpu.DEFAULT_POWER_LIMIT, card)
        if default and 0 < limit < 0.97 * default:
            yield _advice(
                "gpu_power_limit",
                f"gpu{card}",
                f"its power limit is lowered to {limit:.0f} W",
                f"The default is {default:.0f} W",
                f"If that is not meant: sudo nvidia-smi -pl {default:.0f}.",
                "nvidia-smi -q -d POWER",
            )


def quad_rank(context: Context) -> Iterator[Finding]:
    ranks = context.history.values(inventory.RANKS)
    if count := sum(rank >= 4 for rank in ranks.values()):
        yield _advice(
            "quad_rank",
            "memory",
            f"{units.count_of(count, 'quad-rank DIMM')}: these run hot, and need airflow",
            "They are made for a server chassis, which forces air through them",
            "In a tower or an open frame, point a fan at them.",
            DMIDECODE,
        )
