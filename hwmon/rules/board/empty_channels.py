"""Memory channels with no DIMM on them."""

from collections.abc import Iterator

from hwmon.collectors.board import inventory
from hwmon.collectors.memory import dimm
from hwmon.model.findings import Severity
from hwmon.rules.context import Context, Rule
from hwmon.rules.kinds import Answer, Clear, Kind, Scope

EMPTY_CHANNELS = Kind(
    id="empty_channels",
    title="empty channels",
    scope=Scope.MACHINE,
    severity=Severity.INFO,
    source="inventory",
    meaning="Certain from the controller; from SMBIOS, only when the DIMMs cannot fill them all.",
    remedy="Decode speed follows memory bandwidth: put a DIMM on every channel.",
    verify="sudo dmidecode -t 17",
)


def judge(context: Context) -> Iterator[Answer]:
    history = context.history
    if counts := history.values(dimm.CHANNEL_DIMMS):
        empty = [f"socket{s}/channel{c}" for (s, c), count in counts.items() if not count]
        total, filled = len(counts), len(counts) - len(empty)
        fact = f"The controller has no DIMM on {', '.join(empty)}"
    else:
        total = int(history.value(inventory.CHANNELS) or 0)
        filled = int(history.value(inventory.FILLED_CHANNELS) or 0)
        fact = f"The DIMMs that SMBIOS lists can fill at most {filled}"
    if 0 < filled < total:
        summary = f"{total - filled} of {total} memory channels are empty"
        yield EMPTY_CHANNELS.found("memory", summary, fact)
    elif filled and total:
        yield Clear("memory", f"there are DIMMs for all {total} channels")


RULE = Rule(EMPTY_CHANNELS, judge)
