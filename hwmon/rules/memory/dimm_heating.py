"""Warns before a DIMM reaches its throttle point."""

import re
from collections.abc import Iterator

from hwmon.collectors.memory import dimm
from hwmon.collectors.sample import Sample
from hwmon.model import series, units
from hwmon.model.findings import WARNING, Finding
from hwmon.rules.context import Context
from hwmon.rules.memory.dimms import (
    NEAR_CELSIUS,
    Dimm,
    all_dimms,
    describe_point,
    median,
    slot_names,
)
from hwmon.rules.memory.forecast import Forecast, binned, current_climb, forecast, without_strays

WINDOW_SECONDS = 300.0
SHORT_WINDOW_SECONDS = 120.0  # for a climb that steepens part of the way up, as when a fan stops
LEAST_WARNING_SECONDS = 30.0
FORECAST_HEADROOM = 25.0
EXPORTED_SECONDS = 1800.0
AIRFLOW = "Point a fan at that bank of DIMMs. A restart helps only while the DIMMs cool."


def dimm_heating(context: Context) -> Iterator[Finding | Sample]:
    for module in context.once(all_dimms):
        headroom = module.point - module.level
        if headroom > FORECAST_HEADROOM:
            continue
        outlook = _forecast(module)
        if headroom <= 0 or (outlook and outlook.likely <= EXPORTED_SECONDS):
            seconds = outlook.likely if outlook and headroom > 0 else 0
            yield Sample(series.THROTTLE_ETA, module.labels, round(seconds))
        if old := context.open.get(("dimm_heating", module.name)):
            young = context.now - old.since < LEAST_WARNING_SECONDS and headroom <= 15
            alarming = young or headroom < NEAR_CELSIUS + 2 or _still_climbing(module)
        else:
            alarming = _is_near(context, module) or _is_imminent(headroom, outlook)
        if alarming:
            yield _finding(context, module, outlook)


def _forecast(module: Dimm) -> Forecast | None:
    start = module.readings.start_of(WINDOW_SECONDS)
    times, values = module.readings.times[start:], module.readings.values[start:]
    if module.level - min(values) < 2:  # level or cooling, as most DIMMs are most of the time
        return None
    climb = current_climb(binned(without_strays(times, values)))
    whole = forecast(climb, module.point)
    late = forecast([point for point in climb if point[0] >= -SHORT_WINDOW_SECONDS], module.point)
    return late if late and (not whole or late.latest < whole.latest) else whole


def _is_near(context: Context, module: Dimm) -> bool:
    threshold = module.point - NEAR_CELSIUS
    if context.one_shot:
        return module.level >= threshold
    readings = module.readings.recent(8, 3)
    return len(readings) >= 3 and module.level >= threshold and min(readings) >= threshold - 1


def _is_imminent(headroom: float, outlook: Forecast | None) -> bool:
    """The cooler the DIMM, the surer and sooner the forecast must be: a burst may simply end."""
    if outlook is None:
        return False
    return (
        (headroom <= 8 and outlook.likely <= 330)
        or (headroom <= 10 and outlook.likely <= 330 and outlook.latest <= 600)
        or (headroom <= 13 and outlook.latest <= 300)
        or (headroom <= 15 and outlook.latest <= 180)
    )


def _still_climbing(module: Dimm) -> bool:
    """Plainer than the forecast, so that a few odd readings do not end a warning."""
    readings = module.readings.recent(SHORT_WINDOW_SECONDS, 5)
    level = median(readings[-5:])
    slope = (level - median(readings[:5])) / max(module.readings.span(SHORT_WINDOW_SECONDS), 1)
    return slope * 1200 >= module.point - level


def _finding(context: Context, module: Dimm, outlook: Forecast | None) -> Finding:
    headroom = module.point - module.level
    evidence = [describe_point(context, module)]
    summary = f"{module.level:.0f} °C"
    if headroom <= 0:
        summary += f": at or above its throttle point of {module.point:g} °C"
    elif outlook and outlook.likely <= 900:
        wait = units.duration(max(round(outlook.likely, -1), 10))
        summary += (
            f", rising {round(outlook.slope * 60, 1):g} °C a minute: throttling in about {wait}"
        )
    else:
        summary += f": {headroom:.0f} °C below its throttle point"
    if outlook is None and module.readings.span(WINDOW_SECONDS) < 30:
        evidence.append("Judged by level alone: this short a look shows no trend")
    if name := context.once(slot_names).get(module.name):
        evidence.append(f"The board calls this slot {name}")
    return Finding(
        "dimm_heating",
        WARNING,
        module.name,
        summary,
        tuple(evidence),
        AIRFLOW,
        _verify(context, module),
    )


def _verify(context: Context, module: Dimm) -> str:
    source = module.labels[4]
    register = context.history.newest_labels(dimm.REGISTER, module.name)
    # A recording's labels are outside text, and this is meant to be pasted into a root shell.
    if register and re.fullmatch(r"[0-9a-f:.]+ [0-9a-f]+", " ".join(register[1:])):
        return f"sudo setpci -s {register[1]} {register[2]}.b"
    if source == "ipmi":
        return "sudo ipmitool sdr type Temperature"
    return f"sensors '{source}-*'" if source in ("jc42", "spd5118") else "sudo hwmon check"
