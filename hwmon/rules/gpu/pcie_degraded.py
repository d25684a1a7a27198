"""A GPU whose link is slower than it should be. An idle card drops to Gen 1 to save power."""

from collections.abc import Iterator

from hwmon.collectors.gpu import metrics as gpu
from hwmon.model import units
from hwmon.rules.context import Context, Rule
from hwmon.rules.kinds import Answer, CannotTell, Clear, Effect, Kind, Scope

PCIE_DEGRADED = Kind(
    id="pcie_degraded",
    title="PCIe link",
    scope=Scope.DEVICE,
    effect=Effect.LIKELY,
    source="gpu",
    meaning="Under load, the link is below what card and slot allow, or keeps replaying.",
    remedy="Reseat the card, and replace any riser. Check the slot's setting in the BIOS.",
    verify="nvidia-smi -q | grep -A 24 'GPU Link Info'",
)
WINDOW_SECONDS = 12.0
LOADED = 0.3
REPLAYS_PER_SECOND = 50
_LINK = (
    (gpu.LINK_GENERATION, gpu.MAX_LINK_GENERATION, "Gen {:.0f} of {:.0f}"),
    (gpu.LINK_WIDTH, gpu.MAX_LINK_WIDTH, "{:.0f} lanes of {:.0f}"),
)


def judge(context: Context) -> Iterator[Answer]:
    history = context.history
    for (card,), utilization in history.all(gpu.UTILIZATION).items():
        subject = f"gpu{card}"
        if not context.holds(utilization, WINDOW_SECONDS, lambda share: share >= LOADED):
            yield CannotTell(subject, "a link shows its speed only under load")
            continue
        figures, problems = [], []
        for metric, most_metric, text in _LINK:
            link, most = history.get(metric, card), history.value(most_metric, card)
            if link and most:
                figures.append(text.format(link.last, most))
                if all(0 < value < most for value in link.recent(WINDOW_SECONDS, at_least=2)):
                    problems.append(figures[-1])
        if (replays := history.rate(gpu.REPLAYS, WINDOW_SECONDS, card) or 0) >= REPLAYS_PER_SECOND:
            problems.append(f"{replays:,.0f} replays a second")
        if problems:
            yield PCIE_DEGRADED.found(
                subject,
                f"its PCIe link is degraded under load: {', '.join(problems)}",
                f"The GPU is {units.percent(utilization.last)} busy: this is not power saving",
            )
        elif figures:
            yield Clear(subject, ", ".join(figures))


RULE = Rule(PCIE_DEGRADED, judge)
