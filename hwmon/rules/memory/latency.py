"""Latency far above this machine's own, for the same pair of nodes under like load."""

from collections.abc import Iterator

from hwmon.collectors.memory import latency, uncore
from hwmon.collectors.servers import metrics
from hwmon.history.recent import Series
from hwmon.model.findings import WARNING, Finding
from hwmon.rules.context import Context
from hwmon.rules.memory.dimms import median

# Honest traffic alone can double latency, so the line is drawn well above that.
FAR_ABOVE, RECOVERED = 2.5, 2.0
WINDOW_SECONDS = 40.0
MATURE_READINGS, HORIZON_READINGS = 12, 2000
TOPIC = "latency"


def _load(context: Context) -> str | None:
    """Busy or idle, if the machine was one or the other throughout the window."""
    history = context.history
    if slots := history.all(metrics.BUSY).values():
        windows = [each.recent(WINDOW_SECONDS, 3) for each in slots]
        if any(median(window) for window in windows):
            return "busy"
        return None if any(map(any, windows)) else "idle"
    if traffic := history.all(uncore.TRANSFERRED).values():
        return "busy" if sum(t.rate(WINDOW_SECONDS) or 0 for t in traffic) > 2e9 else "idle"
    return None


def _pairs(context: Context) -> Iterator[tuple[str, str, Series]]:
    readings = context.history.all(latency.LATENCY)
    if readings and (load := context.once(_load)):
        for (cpu_node, memory_node), series in readings.items():
            yield f"node{cpu_node}>node{memory_node}", load, series


def usual_latency(context: Context, pair: str, load: str) -> float | None:
    mean, count = context.learned.get(TOPIC, {}).get(f"{pair}/{load}", (0, 0))
    return float(mean) if count >= MATURE_READINGS and mean > 0 else None


def times_baseline(context: Context) -> float | None:
    """For the pair of nodes that is furthest above its own."""
    pairs = ((series, usual_latency(context, pair, load)) for pair, load, series in _pairs(context))
    return max((series.last / usual for series, usual in pairs if usual), default=None)


def memory_latency(context: Context) -> Iterator[Finding]:
    for pair, load, series in _pairs(context):
        usual = usual_latency(context, pair, load)
        # With the server idle, other work is free to use the memory, and no harm is done.
        if usual is None or load == "idle":
            continue
        readings = series.recent(WINDOW_SECONDS, 3)
        factor = RECOVERED if context.is_open("memory_latency", pair) else FAR_ABOVE
        if len(readings) >= 3 and (level := sorted(readings)[len(readings) // 4]) >= factor * usual:
            yield Finding(
                "memory_latency",
                WARNING,
                pair,
                f"memory latency is {level * 1e9:.0f} ns, {level / usual:.1f} times its baseline",
                (f"Under like load it is usually {usual * 1e9:.0f} ns",),
                "Look for another program that is saturating the memory, or for throttling "
                "that hwmon cannot measure here.",
                "hwmon latency",
                weight=level,
            )


def learn_latency(context: Context) -> None:
    if any(finding.id in ("dimm_throttling", "decode_slow") for finding in context.found):
        return
    for pair, load, series in _pairs(context):
        usual = usual_latency(context, pair, load)
        is_new = series.times[-1] > context.previous
        if is_new and (usual is None or series.last < RECOVERED * usual):
            known = context.learned.setdefault(TOPIC, {})
            mean, count = known.get(f"{pair}/{load}", (0, 0))
            count = min(count + 1, HORIZON_READINGS)
            known[f"{pair}/{load}"] = [round(mean + (series.last - mean) / count, 13), count]
