"""Memory that runs below its rated speed."""

from collections.abc import Iterator

from hwmon.collectors.board import inventory
from hwmon.model.findings import Severity
from hwmon.rules.context import Context, Rule
from hwmon.rules.kinds import Answer, Clear, Kind, Scope
from hwmon.speed.machine import DESKTOP_CHANNELS

MEMORY_SPEED = Kind(
    id="memory_speed",
    title="memory speed",
    scope=Scope.MACHINE,
    severity=Severity.INFO,
    source="inventory",
    meaning="The DIMMs run below their rated speed, as when XMP or EXPO is off.",
    remedy="Check the BIOS. The CPU's limit, or several DIMMs a channel, can also force this.",
    verify="sudo dmidecode -t 17",
)
_OVERCLOCK = "A profile is an overclock, so test the memory after; four DIMMs may not reach it."
TURN_ON_PROFILE = f"Turn on XMP or EXPO in the BIOS. {_OVERCLOCK}"
IF_IT_HAS_A_PROFILE = f"{MEMORY_SPEED.remedy} A kit may need XMP or EXPO turned on. {_OVERCLOCK}"
ROUNDING_SHARE = 0.97  # firmware gives 2133 as 2132 or 2134
ROUNDING_TRANSFERS = 3e6


def _is_slow(speed: float, rated: float) -> bool:
    is_the_clock = abs(2 * speed - rated) <= ROUNDING_TRANSFERS  # some firmware gives half the rate
    return 0 < speed < ROUNDING_SHARE * rated and not is_the_clock


def judge(context: Context) -> Iterator[Answer]:
    ratings = context.history.values(inventory.RATED_SPEED)
    speeds = context.history.values(inventory.SPEED)
    if not (ratings and speeds):
        return
    speed, rated = min(speeds.values()), min(ratings.values())  # the slowest module sets the pace
    if _is_slow(speed, rated):
        evidence = [f"No DIMM is rated for less than {rated / 1e6:.0f} MT/s"]
        has_profile = bool(context.history.all(inventory.PROFILE_SPEED))
        if has_profile:
            evidence.append("That is the kit's XMP or EXPO speed; SMBIOS shows only the JEDEC one")
        is_desktop = context.history.value(inventory.CHANNELS) == DESKTOP_CHANNELS
        yield MEMORY_SPEED.found(
            "memory",
            f"memory runs at {speed / 1e6:.0f} MT/s, and is rated for {rated / 1e6:.0f}",
            *evidence,
            remedy=TURN_ON_PROFILE if has_profile else IF_IT_HAS_A_PROFILE if is_desktop else "",
        )
    else:
        yield Clear("memory", "the DIMMs run at their rated speed")


RULE = Rule(MEMORY_SPEED, judge)
