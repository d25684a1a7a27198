"""Memory that runs below its rated speed."""

from collections.abc import Iterator

from hwmon.collectors.board import inventory
from hwmon.model.findings import Severity
from hwmon.rules.context import Context, Rule
from hwmon.rules.kinds import Answer, Clear, Kind, Scope

MEMORY_SPEED = Kind(
    id="memory_speed",
    title="memory speed",
    scope=Scope.MACHINE,
    severity=Severity.INFO,
    source="inventory",
    meaning="The DIMMs run below their rated speed.",
    remedy="Check the BIOS. The CPU's limit, or several DIMMs a channel, can also force this.",
    verify="sudo dmidecode -t 17",
)
ROUNDING_SHARE = 0.97  # firmware gives 2133 as 2132 or 2134
ROUNDING_TRANSFERS = 3e6


def _is_slow(speed: float, rated: float) -> bool:
    is_the_clock = abs(2 * speed - rated) <= ROUNDING_TRANSFERS  # some firmware gives half the rate
    return 0 < speed < ROUNDING_SHARE * rated and not is_the_clock


def judge(context: Context) -> Iterator[Answer]:
    ratings = context.history.values(inventory.RATED_SPEED)
    speeds = context.history.values(inventory.SPEED)
    known = [(speeds[slot], rated) for slot, rated in ratings.items() if slot in speeds]
    if slow := [pair for pair in known if _is_slow(*pair)]:
        speed, rated = min(slow)
        yield MEMORY_SPEED.found(
            "memory",
            f"memory runs at {speed / 1e6:.0f} MT/s, and is rated for {rated / 1e6:.0f}",
            f"{len(slow)} of {len(ratings)} DIMMs run below their rated speed",
        )
    elif known:
        yield Clear("memory", "the DIMMs run at their rated speed")


RULE = Rule(MEMORY_SPEED, judge)
