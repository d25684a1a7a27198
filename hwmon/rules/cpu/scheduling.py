"""A server that wants CPU time and is not getting it."""

import math
from collections.abc import Iterator

from hwmon.collectors.process import cgroup
from hwmon.collectors.process import tree as process
from hwmon.collectors.servers import metrics
from hwmon.model import units
from hwmon.model.findings import WARNING, Finding
from hwmon.rules.context import Context
from hwmon.rules.memory.dimms import median

WINDOW_SECONDS = 10.0
THROTTLED_SHARE = 0.25
WAITING_SHARE = 0.25


def quota_share(context: Context, server: str, seconds: float = WINDOW_SECONDS) -> float | None:
    """The share of recent periods in which the server's quota ran out."""
    periods = context.history.get(cgroup.PERIODS, server)
    throttled = context.history.get(cgroup.THROTTLED_PERIODS, server)
    if not periods or not throttled or not context.covers(periods, seconds):
        return None
    # Periods are counted only while the group runs; there are ten a second by default.
    return throttled.rise(seconds) / max(periods.rise(seconds), periods.span(seconds))


def _is_idle(context: Context, server: str) -> bool:
    busy = context.history.get(metrics.BUSY, server)
    if context.history.value(metrics.LOADING, server):
        return True
    return busy is not None and not any(busy.recent(WINDOW_SECONDS, 2))


def cpu_quota(context: Context) -> Iterator[Finding]:
    for (server,), quota in context.history.all(cgroup.QUOTA).items():
        share = quota_share(context, server, 6) or 0
        least = THROTTLED_SHARE / (2 if context.is_open("cpu_quota", server) else 1)
        lifted = context.history.value(cgroup.HAS_QUOTA, server) == 0
        if share < least or lifted or _is_idle(context, server):
            continue
        evidence = [f"Its cgroup, or a parent, allows {quota.last:g} CPUs' worth of time"]
        if threads := context.history.value(process.BUSY_THREADS, server):
            evidence.append(f"It has {units.count_of(threads, 'busy thread')}")
        yield Finding(
            "cpu_quota",
            WARNING,
            server,
            f"stopped by a CPU quota of {quota.last:g} in {units.percent(share)} of periods",
            tuple(evidence),
            f"Raise the quota (CPUQuota=, docker --cpus), "
            f"or run with -t {max(math.floor(quota.last), 1)}.",
            "grep -rs nr_throttled /sys/fs/cgroup --include cpu.stat | grep -v ' 0$'",
            weight=share,
        )


def waiting_share(context: Context, server: str) -> float | None:
    """The share of the time that the server's threads wanted a CPU and had none."""
    history = context.history
    waited, ran = history.get(process.WAIT, server), history.get(process.CPU, server)
    if not waited or not ran or not context.covers(waited, WINDOW_SECONDS):
        return None
    wanted = waited.rise(WINDOW_SECONDS) + ran.rise(WINDOW_SECONDS)
    share = waited.rise(WINDOW_SECONDS) / max(wanted, waited.span(WINDOW_SECONDS))
    # Threads meet at a barrier many times a token, so one that waits holds up all the rest.
    worst = history.get(process.WORST_WAIT, server)
    return max(share, median(worst.recent(WINDOW_SECONDS, 3)) if worst else 0)


def cpu_contention(context: Context) -> Iterator[Finding]:
    history = context.history
    for (server,) in history.all(process.WAIT):
        share = waiting_share(context, server) or 0
        least = WAITING_SHARE * (0.7 if context.is_open("cpu_contention", server) else 1)
        if share < least or _is_idle(context, server) or _quota_explains_waiting(context, server):
            continue
        threads = history.get(process.BUSY_THREADS, server)
        busy = median(threads.recent(WINDOW_SECONDS, 3)) if threads else 0
        cpus = history.value(process.ALLOWED_CPUS, server) or 0
        if busy > cpus > 0:
            why = f"too many threads, {busy:.0f} on {units.count_of(cpus, 'CPU')}"
            remedy = (
                f"Run it with -t {cpus:.0f} at most; one thread for each physical core is best."
            )
        else:
            why = "other work is sharing its cores"
            remedy = "Stop the other work, or give each its own cores (taskset, AllowedCPUs=)."
        evidence = [
            f"Run-queue wait is {history.rate(process.WAIT, WINDOW_SECONDS, server):.2f} s a second"
        ]
        if cpus:
            evidence.append(
                f"{units.count_of(busy, 'busy thread')} may use {units.count_of(cpus, 'CPU')}"
            )
        yield Finding(
            "cpu_contention",
            WARNING,
            server,
            f"waiting for a CPU {units.percent(share)} of the time: {why}",
            tuple(evidence),
            remedy,
            "ps -eLo psr,pcpu,comm --sort=-pcpu | head -20",
            weight=share,
        )


def _quota_explains_waiting(context: Context, server: str) -> bool:
    """Time held back by a quota counts as run-queue wait too."""
    throttled = context.history.get(cgroup.THROTTLED_PERIODS, server)
    if throttled is None:
        return False
    return len(throttled.times) < 2 or (throttled.rate(WINDOW_SECONDS) or 0) >= 0.5
