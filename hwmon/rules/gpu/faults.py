"""GPUs that are slowed, badly connected, lost, or no longer used."""

from collections.abc import Iterator

from hwmon.collectors.gpu import metrics as gpu
from hwmon.collectors.servers import metrics
from hwmon.model import units
from hwmon.model.findings import CRITICAL, WARNING, Finding
from hwmon.rules.context import Context

WINDOW_SECONDS = 12.0
LOADED = 0.3
REPLAYS_PER_SECOND = 50
LEAST_HELD_BYTES = 512 << 20  # more than an empty CUDA context
MAX_REMEMBERED = 64
TOPIC = "gpu_use"
_COOLING = "Improve the card's airflow, or lower its power limit (nvidia-smi -pl)."
_POWER = "Check the card's power cables and the power supply."
# The power cap is left out: it is active on any healthy card at full load.
_REASONS = {
    "hardware_thermal": ("slowed by the hardware for heat", _COOLING),
    "power_brake": ("slowed by the board's power brake", _POWER),
    "hardware": ("slowed by the hardware, for heat or power", f"{_COOLING} {_POWER}"),
    "software_thermal": ("slowed by the driver for heat", _COOLING),
}


def gpu_slowdown(context: Context) -> Iterator[Finding]:
    history = context.history
    for (card,) in history.all(gpu.UP):
        was = context.is_open("gpu_slowdown", f"gpu{card}")
        for reason, (summary, remedy) in _REASONS.items():
            if not context.holds(
                history.get(gpu.SLOWDOWN, card, reason), WINDOW_SECONDS, bool, was
            ):
                continue
            celsius, hertz = history.value(gpu.TEMPERATURE, card), history.value(gpu.CLOCK, card)
            evidence = [f"NVML's {reason} slowdown reason stays active"]
            evidence += [f"The core is at {celsius:.0f} °C"] if celsius else []
            evidence += [f"Its clock is {hertz / 1e6:.0f} MHz"] if hertz else []
            if reason == "software_thermal" and celsius and celsius < 75:
                evidence.append("With a core this cool, the heat is probably in the card's memory")
            verify = "nvidia-smi -q -d PERFORMANCE,TEMPERATURE"
            yield Finding(
                "gpu_slowdown", WARNING, f"gpu{card}", summary, tuple(evidence), remedy, verify
            )
            break


def pcie_degraded(context: Context) -> Iterator[Finding]:
    """Judged only under load: an idle card drops to Gen 1 to save power."""
    history = context.history
    for (card,), utilization in history.all(gpu.UTILIZATION).items():
        if not context.holds(utilization, WINDOW_SECONDS, LOADED.__le__):
            continue
        problems = []
        for now, most, text in (
            (gpu.LINK_GENERATION, gpu.MAX_LINK_GENERATION, "Gen {:.0f} of {:.0f}"),
            (gpu.LINK_WIDTH, gpu.MAX_LINK_WIDTH, "{:.0f} lanes of {:.0f}"),
        ):
            link, limit = history.get(now, card), history.value(most, card)
            if link and limit and all(0 < v < limit for v in link.recent(WINDOW_SECONDS, 2)):
                problems.append(text.format(link.last, limit))
        if (replays := history.rate(gpu.REPLAYS, WINDOW_SECONDS, card) or 0) >= REPLAYS_PER_SECOND:
            problems.append(f"{replays:,.0f} replays a second")
        if problems:
            yield Finding(
                "pcie_degraded",
                WARNING,
                f"gpu{card}",
                f"its PCIe link is degraded under load: {', '.join(problems)}",
                (f"The GPU is {units.percent(utilization.last)} busy: this is not power saving",),
                "Reseat the card, and replace any riser. Check the slot's setting in the BIOS.",
                "nvidia-smi -q | grep -A 24 'GPU Link Info'",
            )


def gpu_lost(context: Context) -> Iterator[Finding]:
    for (card,), up in context.history.all(gpu.UP).items():
        if not up.last:
            yield Finding(
                "gpu_lost",
                CRITICAL,
                f"gpu{card}",
                "the GPU has fallen off the bus",
                ("NVML reports it as lost",),
                "Reboot. If it happens again, check the card's power, riser and temperature.",
                "sudo dmesg | grep Xid",
            )


def _holdings(context: Context) -> Iterator[tuple[str, str, float]]:
    """(server, what it was launched as, GPU bytes held) for each server that is awake."""
    history = context.history
    for (server,), held in history.all(gpu.SERVER_MEMORY).items():
        info, up = history.newest_labels(metrics.INFO, server), history.get(metrics.UP, server)
        asleep = history.get(metrics.SLEEPING, server)
        awake = not asleep or not any(asleep.recent(WINDOW_SECONDS, 2))
        settled = info and context.holds(history.get(metrics.INFO, *info), WINDOW_SECONDS, bool)
        if info and info[1] and settled and awake and context.holds(up, WINDOW_SECONDS, bool):
            yield server, "/".join(info), max(held.recent(WINDOW_SECONDS, 2))


def server_off_gpu(context: Context) -> Iterator[Finding]:
    """Compares like with like: the same model, started with the same flags."""
    for server, launch, held in _holdings(context):
        usual = context.learned.get(TOPIC, {}).get(launch, 0)
        if held < usual / 10 or (usual >= 4 * LEAST_HELD_BYTES and held < LEAST_HELD_BYTES):
            yield Finding(
                "server_off_gpu",
                WARNING,
                server,
                f"running on the CPU: it holds {units.size(held)} of GPU memory",
                (f"With the same model and flags it used to hold {units.size(usual)}",),
                "Look for a CUDA error near the top of its log, and restart it once nvidia-smi "
                "works. If this is meant, run hwmon forget gpu_use.",
                "nvidia-smi --query-compute-apps=pid,name,used_memory --format=csv",
            )


def learn_gpu_use(context: Context) -> None:
    for _, launch, held in _holdings(context):
        if held >= LEAST_HELD_BYTES:
            known = context.learned.setdefault(TOPIC, {})
            known[launch] = max(held, known.get(launch, 0))
            if len(known) > MAX_REMEMBERED:
                del known[next(iter(known))]
