"""A GPU that is slowed for heat or by its power supply."""

from collections.abc import Iterator

from hwmon.collectors.gpu import metrics as gpu
from hwmon.rules.context import Context, Rule
from hwmon.rules.kinds import Answer, CannotTell, Clear, Effect, Found, Kind, Scope

_COOLING = "Improve the card's airflow, or lower its power limit (nvidia-smi -pl)."
_POWER = "Check the card's power cables and the power supply."
GPU_SLOWDOWN = Kind(
    id="gpu_slowdown",
    title="GPU slowdown",
    scope=Scope.DEVICE,
    effect=Effect.LIKELY,
    source="gpu",
    meaning="A thermal, hardware or power-brake reason holds its clock down for 12 s.",
    remedy=f"{_COOLING} {_POWER}",
    verify="nvidia-smi -q -d PERFORMANCE,TEMPERATURE",
)
WINDOW_SECONDS = 12.0
COOL_CORE_CELSIUS = 75.0  # the driver slows a card for its core only from about 83
# The power cap is left out: it is active on any healthy card at full load.
_REASONS = {
    "hardware_thermal": ("slowed by the hardware for heat", _COOLING),
    "power_brake": ("slowed by the board's power brake", _POWER),
    "hardware": ("slowed by the hardware, for heat or power", GPU_SLOWDOWN.remedy),
    "software_thermal": ("slowed by the driver for heat", _COOLING),
}


def judge(context: Context) -> Iterator[Answer]:
    history = context.history
    for card in dict.fromkeys(labels[0] for labels in history.all(gpu.SLOWDOWN)):
        subject = f"gpu{card}"
        was = context.is_open(GPU_SLOWDOWN, subject)
        flags = {reason: history.get(gpu.SLOWDOWN, card, reason) for reason in _REASONS}
        lasting = [r for r, flag in flags.items() if context.holds(flag, WINDOW_SECONDS, bool, was)]
        if lasting:
            yield _found(context, card, lasting[0])
        elif any(flag and flag.last for flag in flags.values()):
            yield CannotTell(subject, "a slowdown reason is active, and may not last")
        else:
            celsius = history.value(gpu.TEMPERATURE, card)
            yield Clear(subject, "no slowdown reason" + (f", {celsius:.0f} °C" if celsius else ""))


def _found(context: Context, card: str, reason: str) -> Found:
    summary, remedy = _REASONS[reason]
    celsius = context.history.value(gpu.TEMPERATURE, card)
    evidence = [f"NVML's {reason} slowdown reason stays active"]
    if celsius:
        evidence.append(f"The core is at {celsius:.0f} °C")
    if hertz := context.history.value(gpu.CLOCK, card):
        evidence.append(f"Its clock is {hertz / 1e6:.0f} MHz")
    if reason == "software_thermal" and celsius and celsius < COOL_CORE_CELSIUS:
        evidence.append("With a core this cool, the heat is probably in the card's memory")
    return GPU_SLOWDOWN.found(f"gpu{card}", summary, *evidence, remedy=remedy)


RULE = Rule(GPU_SLOWDOWN, judge)
