"""A CPU package that is held back by heat."""

from collections.abc import Iterator
from itertools import pairwise

from hwmon.collectors.cpu import clocks
from hwmon.rules.context import Context, Rule
from hwmon.rules.kinds import Answer, CannotTell, Clear, Effect, Kind, Scope

CPU_THERMAL = Kind(
    id="cpu_thermal",
    title="CPU heat and power",
    scope=Scope.MACHINE,
    effect=Effect.LIKELY,
    source="cpu",
    meaning="A package stays within 2 °C of its limit, or is throttled again and again.",
    remedy="Check that CPU's cooler: its fan, its seating and its paste.",
    verify="sensors; cat /sys/devices/system/cpu/*/thermal_throttle/package_throttle_count",
)
WINDOW_SECONDS = 12.0
COUNT_SECONDS = 24.0
NEAR_LIMIT_CELSIUS = 2.0  # a throttling package hovers just under its limit
LEAST_THROTTLED_READINGS = 3  # one spike at the start of a load is no fault
COOL_CELSIUS = 65.0  # below the limit of any desktop or server CPU


def judge(context: Context) -> Iterator[Answer]:
    history = context.history
    for (socket,) in history.all(clocks.TEMPERATURE) | history.all(clocks.THROTTLES):
        subject = f"socket{socket}"
        was = context.is_open(CPU_THERMAL, subject)
        signs = (_at_limit(context, socket, was), _throttled(context, socket, was))
        celsius = history.value(clocks.TEMPERATURE, socket)
        if evidence := [sign for sign in signs if sign]:
            reading = f" at {celsius:.0f} °C" if celsius else ""
            summary = f"the CPU is throttling for heat{reading}"
            yield CPU_THERMAL.found(subject, summary, *evidence, weight=celsius or 0)
        else:
            yield _not_found(context, socket, celsius)


def _at_limit(context: Context, socket: str, was: bool) -> str | None:
    temperature = context.history.get(clocks.TEMPERATURE, socket)
    limit = context.history.value(clocks.TEMPERATURE_LIMIT, socket)
    if temperature is None or limit is None or limit <= 0:
        return None
    near = limit - NEAR_LIMIT_CELSIUS
    if not context.holds(temperature, WINDOW_SECONDS, lambda celsius: celsius >= near, was):
        return None
    return f"The package is at {temperature.last:.0f} °C; its limit is {limit:.0f} °C"


def _throttled(context: Context, socket: str, was: bool) -> str | None:
    count = context.history.get(clocks.THROTTLES, socket)
    if count is None or not count.rise(COUNT_SECONDS):
        return None
    readings = count.recent(COUNT_SECONDS, at_least=LEAST_THROTTLED_READINGS + 1)
    rises = sum(after > before for before, after in pairwise(readings))
    if not (was or rises >= (1 if context.one_shot else LEAST_THROTTLED_READINGS)):
        return None
    return f"It was throttled {count.rise(COUNT_SECONDS):,.0f} times lately"


def _not_found(context: Context, socket: str, celsius: float | None) -> Answer:
    subject, history = f"socket{socket}", context.history
    limit = history.value(clocks.TEMPERATURE_LIMIT, socket)
    throttles = history.rate(clocks.THROTTLES, WINDOW_SECONDS, socket)
    cool_below = limit - NEAR_LIMIT_CELSIUS if limit else COOL_CELSIUS
    if celsius is not None and celsius < cool_below:
        return Clear(subject, f"{celsius:.0f} °C")
    if throttles == 0:
        return Clear(subject, "not being throttled for heat")
    if celsius is None:
        return CannotTell(subject, "it has not been watched for long enough")
    against = f"near its limit of {limit:.0f} °C" if limit else "and its limit is not known"
    return CannotTell(subject, f"it is at {celsius:.0f} °C, {against}")


RULE = Rule(CPU_THERMAL, judge)
