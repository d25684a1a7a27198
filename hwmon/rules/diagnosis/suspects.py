"""The usual suspects in a slowdown, and the figure that clears each one."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from hwmon.collectors.cpu import clocks as cpu
from hwmon.collectors.cpu import rapl
from hwmon.collectors.gpu import metrics as gpu
from hwmon.collectors.memory import latency, uncore
from hwmon.collectors.process import cgroup, ipc
from hwmon.collectors.process import tree as process
from hwmon.collectors.servers import metrics
from hwmon.model import units
from hwmon.rules.context import Context
from hwmon.rules.cpu.scheduling import quota_share, waiting_share
from hwmon.rules.diagnosis.pace import measure_pace
from hwmon.rules.memory.dimm_throttling import worst_share
from hwmon.rules.memory.dimms import all_dimms
from hwmon.rules.memory.latency import times_baseline
from hwmon.rules.memory.numa_placement import placement

WINDOW_SECONDS = 12.0


class Suspect(NamedTuple):
    title: str
    ids: tuple[str, ...]  # the findings, or causes, that would convict it
    collector: str
    figure: Callable[[Context, str], str | None]  # None where it cannot be seen


class Inconclusive(str):
    """A figure that neither convicts nor clears."""


def _listed(values: Iterable[float], form: str) -> str | None:
    return ", ".join(form.format(value) for value in values) or None


def _throttling(context: Context, _: str) -> str | None:
    share = worst_share(context)
    return None if share is None else f"{units.percent(share)} of memory cycles throttled"


def _dimm_heat(context: Context, _: str) -> str | None:
    module = min(context.once(all_dimms), key=lambda m: m.point - m.level, default=None)
    return module and f"hottest {module.level:.0f} °C, throttle point {module.point:g} °C"


def _latency(context: Context, _: str) -> str | None:
    readings = context.history.values(latency.LATENCY).values()
    if (figure := _listed((seconds * 1e9 for seconds in readings), "{:.0f} ns")) is None:
        return None
    if traffic := context.history.all(uncore.TRANSFERRED).values():
        figure += f", at {sum(t.rate(WINDOW_SECONDS) or 0 for t in traffic) / 1e9:.1f} GB/s"
    if (ratio := times_baseline(context)) is None:
        return Inconclusive(f"{figure}, with no baseline under load to compare")
    figure += f": {ratio:.1f} times its baseline"
    return figure if ratio < 1.5 else Inconclusive(f"{figure}, which other traffic can also cause")


def _placement(context: Context, server: str) -> str | None:
    place = placement(context, server)
    return place and place.describe()


def _contention(context: Context, server: str) -> str | None:
    share = waiting_share(context, server)
    return None if share is None else f"waits for a CPU {units.percent(share)} of the time"


def _quota(context: Context, server: str) -> str | None:
    if (share := quota_share(context, server)) is not None:
        return f"its quota ran out in {units.percent(share)} of periods"
    return "it has no quota" if context.history.value(cgroup.HAS_QUOTA, server) == 0 else None


def _paging(context: Context, server: str) -> str | None:
    faults = context.history.rate(process.MAJOR_FAULTS, WINDOW_SECONDS, server)
    return None if faults is None else f"{faults:,.0f} major faults a second"


def _cpu_limits(context: Context, server: str) -> str | None:
    history = context.history
    watts = (e.rate(WINDOW_SECONDS) for e in history.all(rapl.PACKAGE_ENERGY).values())
    parts = [
        _listed((hertz / 1e9 for hertz in history.values(cpu.FREQUENCY).values()), "{:.1f} GHz"),
        _listed(history.values(cpu.TEMPERATURE).values(), "{:.0f} °C"),
        _listed(filter(None, watts), "{:.0f} W"),
    ]
    return "; ".join(filter(None, parts)) or None


def instructions_per_cycle(context: Context, server: str) -> float | None:
    cycles = context.history.rate(ipc.CYCLES, WINDOW_SECONDS, server)
    done = context.history.rate(ipc.INSTRUCTIONS, WINDOW_SECONDS, server)
    return round(done / cycles, 2) if cycles and done else None


def _gpu_limits(context: Context, _: str) -> str | None:
    history = context.history
    if not history.all(gpu.SLOWDOWN):
        return None
    heat = _listed(history.values(gpu.TEMPERATURE).values(), "{:.0f} °C")
    lanes = _listed(history.values(gpu.LINK_WIDTH).values(), "x{:.0f}")
    return "; ".join(filter(None, ("no lasting slowdown reason", heat, lanes)))


def _gpu_use(context: Context, server: str) -> str | None:
    held = context.history.value(gpu.SERVER_MEMORY, server)
    return None if held is None else f"it holds {units.size(held)} of GPU memory"


def _depth(context: Context, server: str) -> str | None:
    depth = context.history.value(metrics.CONTEXT, server)
    ceiling = context.history.get(metrics.CONTEXT_CEILING, server)
    bound = "at least " if ceiling and ceiling.times[-1] > context.previous else ""
    return None if depth is None else f"{bound}{depth:,.0f} tokens"


def _drafts(context: Context, server: str) -> str | None:
    pace = measure_pace(context, server)
    return f"{pace.tokens_per_step:.2f} tokens a pass" if pace and pace.tokens_per_step else None


def _cache(context: Context, server: str) -> str | None:
    hits = context.history.value(metrics.CACHE_HITS, server)
    return None if hits is None else f"hit rate {hits:.1%}"


def _concurrency(context: Context, server: str) -> str | None:
    busy = context.history.value(metrics.BUSY, server)
    return None if busy is None else units.count_of(busy, "request")


SUSPECTS = (
    Suspect("DIMM throttling", ("dimm_throttling",), "uncore", _throttling),
    Suspect("DIMM heat", ("dimm_heating",), "dimm", _dimm_heat),
    Suspect("memory latency", ("memory_latency",), "latency", _latency),
    Suspect("NUMA placement", ("numa_placement",), "numa", _placement),
    Suspect("CPU contention", ("cpu_contention", "cpu_quota"), "process", _contention),
    Suspect("CPU quota", ("cpu_quota",), "cgroup", _quota),
    Suspect("paging", ("paging", "slow_load"), "process", _paging),
    Suspect("CPU heat and power", ("cpu_thermal", "cpu_power_cap"), "cpu", _cpu_limits),
    Suspect("GPU slowdown", ("gpu_slowdown", "pcie_degraded", "gpu_lost"), "gpu", _gpu_limits),
    Suspect("falling back to the CPU", ("server_off_gpu",), "gpu", _gpu_use),
    Suspect("context depth", ("context_depth",), "server", _depth),
    Suspect("draft acceptance", ("draft_acceptance",), "server", _drafts),
    Suspect("expert-cache misses", ("cache_misses",), "server", _cache),
    Suspect("concurrency", ("concurrency",), "server", _concurrency),
)


Figures = list[tuple[Suspect, str]]


def survey(context: Context, server: str) -> tuple[Figures, Figures]:
    """The suspects that are ruled out, and those that cannot be, each with any figure there is."""
    raised = {name for finding in context.found for name in (finding.id, finding.cause)}
    cleared: Figures = []
    unseen: Figures = []
    for suspect in SUSPECTS:
        if raised.isdisjoint(suspect.ids):
            figure = suspect.figure(context, server)
            decided = figure and not isinstance(figure, Inconclusive)
            (cleared if decided else unseen).append((suspect, figure or ""))
    return cleared, unseen
