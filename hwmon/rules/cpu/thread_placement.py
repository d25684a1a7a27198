"""Threads on cores that usually decode more slowly.

Owners report a cost of 10 to 25%, and now and then a gain, so this advises a trial and no more.
"""

from collections.abc import Iterator
from statistics import median_low

from hwmon.collectors.process import placement, tree
from hwmon.collectors.sample import Metric
from hwmon.model.findings import Severity
from hwmon.rules.context import Context, Rule
from hwmon.rules.kinds import Answer, Clear, Kind, Scope
from hwmon.rules.servers import is_resting, only_feeds_a_gpu, threads_setting

THREAD_PLACEMENT = Kind(
    id="thread_placement",
    title="thread placement",
    scope=Scope.SERVER,
    severity=Severity.INFO,
    source="placement",
    meaning="Its threads run on efficiency cores, on SMT siblings, or on too few of an AMD "
    "processor's CCDs.",
    remedy="Try one thread for each performance core, spread over the whole processor.",
    verify="lscpu --extended; ps -eLo psr,pcpu,comm --sort=-pcpu | head -40",
)
WINDOW_SECONDS = 24.0  # the scheduler moves threads about, so one reading says little
LEAST_THREADS = 2
SHARED_CORE_SHARE = 0.25  # of the threads; an odd pair is the scheduler's passing choice
THREADS_TO_FILL_A_LINK = 2  # between a CCD and the memory
COMPARE = "Then compare with hwmon runs."


def judge(context: Context) -> Iterator[Answer]:
    for (server,), readings in context.history.all(placement.ON_SHARED_CORES).items():
        threads = _typical(context, tree.BUSY_THREADS, server)
        has_worked = context.covers(readings, WINDOW_SECONDS) and threads >= LEAST_THREADS
        if has_worked and not (is_resting(context, server, 0) or only_feeds_a_gpu(context, server)):
            yield _answer(context, server, threads)


def _typical(context: Context, metric: Metric, server: str) -> int:
    series = context.history.get(metric, server)
    return int(median_low(series.recent(WINDOW_SECONDS))) if series else 0


def _answer(context: Context, server: str, threads: int) -> Answer:
    little = _typical(context, placement.ON_LITTLE_CORES, server)
    shared = _typical(context, placement.ON_SHARED_CORES, server)
    groups_used = _typical(context, placement.L3_GROUPS_USED, server)
    groups = _typical(context, placement.L3_GROUPS, server)
    if little:
        big_cores = threads - little - shared // 2
        fewer = f"{threads_setting(context, server, big_cores)}, and " if big_cores > 0 else ""
        return THREAD_PLACEMENT.found(
            server,
            f"{little} of its {threads} threads run on efficiency cores",
            "The threads meet many times a token, so the others wait for these",
            remedy=f"Try {fewer}starting it under taskset -c $(cat /sys/devices/cpu_core/cpus). "
            + COMPARE,
        )
    if shared >= SHARED_CORE_SHARE * threads:
        cores = threads - shared // 2
        return THREAD_PLACEMENT.found(
            server,
            f"its {threads} threads share {cores} cores, as SMT siblings",
            "A second thread on a core reads no more memory; it helps only with prompts",
            remedy=f"Try {threads_setting(context, server, cores)}, or a CPU list that has one "
            f"CPU of each core. {COMPARE}",
        )
    could_fill = min(groups, threads // THREADS_TO_FILL_A_LINK)
    if 0 < 2 * groups_used <= could_fill:
        return THREAD_PLACEMENT.found(
            server,
            f"its {threads} threads run on {groups_used} of {groups} CCDs (L3 groups)",
            "Each CCD has its own link to the memory, and two threads can fill one",
            remedy="Widen its affinity (taskset, AllowedCPUs=, --cpuset-cpus) to take cores from "
            f"every CCD. {COMPARE}",
        )
    return Clear(server, f"its {threads} threads have full cores of their own")


RULE = Rule(THREAD_PLACEMENT, judge)
