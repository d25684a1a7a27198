"""A GPU whose power limit has been lowered."""

from collections.abc import Iterator

from hwmon.collectors.gpu import metrics as gpu
from hwmon.model.findings import Severity
from hwmon.rules.context import Context, Rule
from hwmon.rules.kinds import Answer, Clear, Effect, Kind, Scope

GPU_POWER_LIMIT = Kind(
    id="gpu_power_limit",
    title="GPU power limit",
    scope=Scope.DEVICE,
    severity=Severity.INFO,
    effect=Effect.LIKELY,
    source="gpu",
    meaning="The power limit is below the card's default.",
    remedy="If that is not meant, restore it with nvidia-smi -pl.",
    verify="nvidia-smi -q -d POWER",
)
ROUNDING_SHARE = 0.97


def judge(context: Context) -> Iterator[Answer]:
    for (card,), limit in context.history.values(gpu.POWER_LIMIT).items():
        default = context.history.value(gpu.DEFAULT_POWER_LIMIT, card)
        if not (default and limit):
            continue
        if limit < ROUNDING_SHARE * default:
            yield GPU_POWER_LIMIT.found(
                f"gpu{card}",
                f"its power limit is lowered to {limit:.0f} W",
                f"The default is {default:.0f} W",
                remedy=f"If that is not meant: sudo nvidia-smi -pl {default:.0f}.",
                weight=default / limit,
            )
        else:
            yield Clear(f"gpu{card}", f"{limit:.0f} W, no lower than its default")


RULE = Rule(GPU_POWER_LIMIT, judge)
