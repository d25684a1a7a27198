"""A GPU that no longer answers."""

from collections.abc import Iterator

from hwmon.collectors.gpu import metrics as gpu
from hwmon.model.findings import Severity
from hwmon.rules.context import Context, Rule
from hwmon.rules.kinds import Answer, Clear, Effect, Kind, Scope

GPU_LOST = Kind(
    id="gpu_lost",
    title="a lost GPU",
    scope=Scope.DEVICE,
    severity=Severity.CRITICAL,
    effect=Effect.STOPS,
    source="gpu",
    meaning="It has fallen off the bus.",
    remedy="Reboot. If it happens again, check the card's power, riser and temperature.",
    verify="sudo dmesg | grep Xid",
)


def judge(context: Context) -> Iterator[Answer]:
    for (card,), up in context.history.values(gpu.UP).items():
        if up:
            yield Clear(f"gpu{card}", "it answers")
        else:
            summary = "the GPU has fallen off the bus"
            yield GPU_LOST.found(f"gpu{card}", summary, "NVML reports it as lost")


RULE = Rule(GPU_LOST, judge)
