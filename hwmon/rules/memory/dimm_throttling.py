"""Names throttling, from the memory controller's own counters and nothing else."""

from collections.abc import Iterator
from typing import NamedTuple

from hwmon.collectors.memory import uncore
from hwmon.collectors.memory.intel.events import throttle_event
from hwmon.collectors.sample import Labels, Metric, Sample
from hwmon.history.recent import Series
from hwmon.model import series, units
from hwmon.model.findings import CRITICAL, Finding
from hwmon.rules.context import Context
from hwmon.rules.memory.dimm_heating import AIRFLOW
from hwmon.rules.memory.dimms import Dimm, all_dimms, describe_point, median

WINDOW_SECONDS = 6.0
# Longer than one socket's turn, so that taking turns stays one incident.
QUIET_SECONDS = 120.0
QUIET_SECONDS_ONCE_COOLED = 10.0
COOL_CELSIUS = 60.0  # no DIMM is throttled for its own heat below this
NOMINAL_HERTZ = 1066e6  # DDR4-2133, for a recording without the clock
LEAST_CRITICAL_SHARE = 0.0005
# The other counter takes in power limits too, and is not known to rest at zero everywhere.
LEAST_OTHER_SHARE, LEAST_OTHER_SHARE_WHEN_COOL = 0.01, 0.05


class Throttling(NamedTuple):
    share: float
    channel: Labels
    critical: bool  # by the counter that only heat moves

    @property
    def place(self) -> str:
        socket, channel = self.channel
        parts = (f"socket{socket}" if socket else "", f"channel{channel}" if channel else "")
        return "/".join(filter(None, parts)) or "memory"


def share_lost(context: Context, counter: Series, channel: Labels, seconds: float) -> float | None:
    """Throttle cycles over the clock cycles of the same channel and window."""
    rate = counter.rate(seconds)
    if not rate:
        return rate
    clock = context.history.rate(uncore.CLOCK, seconds, *channel)
    # The clock stops in deep idle; a few cycles of a few are no loss.
    return min(rate / max(clock or NOMINAL_HERTZ, NOMINAL_HERTZ / 10), 1.0)


def shares_lost(context: Context) -> dict[Labels, float]:
    shares: dict[Labels, float] = {}
    for metric in (uncore.CRITICAL_THROTTLE, uncore.ANY_THROTTLE):
        for channel, counter in context.history.all(metric).items():
            if (share := share_lost(context, counter, channel, WINDOW_SECONDS)) is not None:
                shares[channel] = max(share, shares.get(channel, 0))
    return shares


def worst_share(context: Context) -> float | None:
    return max(context.once(shares_lost).values(), default=None)


def dimms_near(context: Context, channel: Labels, exactly: bool = False) -> list[Dimm]:
    """The DIMMs of the channel's socket, or of unknown place; `exactly`, only the channel's own."""
    dimms = context.once(all_dimms)
    same_socket = [module for module in dimms if module.socket == channel[0]]
    if exactly:
        return [module for module in same_socket if module.channel == channel[1]]
    return same_socket or [module for module in dimms if not module.socket]


def hottest_near(context: Context, channel: Labels, exactly: bool = False) -> Dimm | None:
    return max(dimms_near(context, channel, exactly), key=lambda m: m.level, default=None)


def _is_cool(module: Dimm | None, critical: bool) -> bool:
    if module is None:
        return False
    return module.level < (min(COOL_CELSIUS, module.point - 5) if critical else module.point - 10)


def throttled(context: Context, seconds: float = WINDOW_SECONDS) -> list[Throttling]:
    """The channels that lost cycles in a window, worst first."""
    found: dict[Labels, Throttling] = {}
    for metric in (uncore.ANY_THROTTLE, uncore.CRITICAL_THROTTLE):
        for channel, counter in context.history.all(metric).items():
            share = share_lost(context, counter, channel, seconds)
            if share and share >= _least_share(context, metric, channel, seconds):
                found[channel] = Throttling(share, channel, metric is uncore.CRITICAL_THROTTLE)
    return sorted(found.values(), reverse=True)


def _least_share(context: Context, metric: Metric, channel: Labels, seconds: float) -> float:
    if metric is uncore.CRITICAL_THROTTLE:
        return LEAST_CRITICAL_SHARE * WINDOW_SECONDS / seconds
    module = hottest_near(context, channel)
    hot = module is not None and not _is_cool(module, critical=False)
    return LEAST_OTHER_SHARE if hot else LEAST_OTHER_SHARE_WHEN_COOL


def dimm_throttling(context: Context) -> Iterator[Finding | Sample]:
    for channel, share in context.once(shares_lost).items():
        yield Sample(series.THROTTLED, channel, round(share, 4))
    old = next((f for f in context.open.values() if f.id == "dimm_throttling"), None)
    if now := context.once(throttled):
        yield _finding(context, old.subject if old else now[0].place, now)
    elif old and (lately := throttled(context, QUIET_SECONDS)) and not _has_cooled(context, lately):
        summary = "throttled within the last 2 minutes, though not at this moment"
        yield old._replace(summary=summary, weight=0)


def _has_cooled(context: Context, lately: list[Throttling]) -> bool:
    """Whether throttling stopped because the DIMMs are clearly cooler, which needs no long wait."""
    if throttled(context, QUIET_SECONDS_ONCE_COOLED):
        return False
    for each in lately:
        dimms = dimms_near(context, each.channel)
        if not dimms or max(module.level for module in dimms) > max(map(_recent_peak, dimms)) - 8:
            return False
    return True


def _recent_peak(module: Dimm) -> float:
    readings = module.readings.recent(QUIET_SECONDS)
    return max(median(readings[i : i + 3]) for i in range(max(len(readings) - 2, 1)))


def _finding(context: Context, subject: str, now: list[Throttling]) -> Finding:
    worst = now[0]
    module = hottest_near(context, worst.channel)
    summary = f"{units.percent(worst.share)} of memory cycles lost to throttling"
    if worst.place != subject or len(now) > 1:
        others = f" and {units.count_of(len(now) - 1, 'more channel')}" if len(now) > 1 else ""
        summary += f", now on {worst.place}{others}"
    evidence = [
        f"{each.place}: {units.percent(each.share)} of cycles "
        + ("in critical thermal throttling" if each.critical else "throttled for heat or power")
        for each in now[:8]
    ]
    remedy = AIRFLOW
    if module is None:
        evidence.append("No DIMM temperature can be read there")
    elif _is_cool(module, worst.critical):
        summary += f", though the DIMMs are cool ({module.level:.0f} °C)"
        evidence.append(f"The hottest DIMM there, {module.name}, is at only {module.level:.0f} °C")
        remedy = (
            "The DIMMs are not the cause. Look for a DRAM power limit (BIOS or RAPL), a hot "
            "memory voltage regulator, or a failed fan that the board is reacting to."
        )
    else:
        summary += f", with DIMMs at {module.level:.0f} °C"
        evidence.append(f"{module.name} is at {module.level:.0f} °C")
        evidence.append(describe_point(context, module))
    event = context.history.newest_labels(uncore.EVENTS) or ("",)
    verify = (
        f"sudo perf stat -a --per-socket -e {throttle_event(event[0], worst.critical)} -- sleep 3"
    )
    return Finding(
        "dimm_throttling",
        CRITICAL,
        subject,
        summary,
        tuple(evidence),
        remedy,
        verify,
        weight=worst.share,
    )
