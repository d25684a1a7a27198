"""A CPU package that is held back by heat or by its power limit."""

from collections.abc import Iterator
from itertools import pairwise

from hwmon.collectors.cpu import clocks as cpu
from hwmon.collectors.cpu import rapl
from hwmon.model.findings import WARNING, Finding
from hwmon.rules.context import Context

WINDOW_SECONDS = 12.0


def cpu_thermal(context: Context) -> Iterator[Finding]:
    history = context.history
    for (socket,) in history.all(cpu.TEMPERATURE) | history.all(cpu.THROTTLES):
        subject = f"socket{socket}"
        was = context.is_open("cpu_thermal", subject)
        temperature, count = (
            history.get(cpu.TEMPERATURE, socket),
            history.get(cpu.THROTTLES, socket),
        )
        limit = history.value(cpu.TEMPERATURE_LIMIT, socket) or 0
        evidence = []
        at_limit = (limit - 2.0).__le__
        if temperature and limit > 0 and context.holds(temperature, WINDOW_SECONDS, at_limit, was):
            evidence.append(
                f"The package is at {temperature.last:.0f} °C; its limit is {limit:.0f} °C"
            )
        # Counts since boot mean nothing, and nor does one spike at the start of a load.
        if count and count.rise(2 * WINDOW_SECONDS):
            moves = [b > a for a, b in pairwise(count.recent(2 * WINDOW_SECONDS, 4))]
            if was or sum(moves) >= (1 if context.one_shot else 3):
                evidence.append(
                    f"It was throttled {count.rise(2 * WINDOW_SECONDS):,.0f} times lately"
                )
        if evidence:
            reading = f" at {temperature.last:.0f} °C" if temperature else ""
            yield Finding(
                "cpu_thermal",
                WARNING,
                subject,
                f"the CPU is throttling for heat{reading}",
                tuple(evidence),
                "Check that CPU's cooler: its fan, its seating and its paste.",
                "sensors; cat /sys/devices/system/cpu/*/thermal_throttle/package_throttle_count",
            )


def cpu_power_cap(context: Context) -> Iterator[Finding]:
    """Sitting at the limit is how turbo works. It is a fault only below the rated clock."""
    history = context.history
    for (socket,), limit in history.all(rapl.POWER_LIMIT).items():
        watts = history.rate(rapl.PACKAGE_ENERGY, WINDOW_SECONDS, socket)
        clock, rated = history.get(cpu.FREQUENCY, socket), history.value(cpu.BASE_FREQUENCY, socket)
        if not (watts and clock and rated and 0 < 0.93 * limit.last <= watts):
            continue
        was = context.is_open("cpu_power_cap", f"socket{socket}")
        # Wide vector code runs up to a fifth below the rated clock by design.
        if context.holds(clock, WINDOW_SECONDS, (0.75 * rated).__gt__, was):
            yield Finding(
                "cpu_power_cap",
                WARNING,
                f"socket{socket}",
                f"held to {clock.last / 1e9:.1f} GHz by a power limit of {limit.last:.0f} W",
                (f"The package draws {watts:.0f} W; its rated clock is {rated / 1e9:.1f} GHz",),
                "Raise the package power limit, in the BIOS or in whatever set it through RAPL.",
                "grep . /sys/class/powercap/intel-rapl:?/constraint_0_power_limit_uw",
            )
