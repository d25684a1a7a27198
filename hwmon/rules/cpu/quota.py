"""A server that its cgroup's CPU quota keeps stopping."""

import math
from collections.abc import Iterator

from hwmon.collectors.process import cgroup, tree
from hwmon.model import units
from hwmon.rules.context import Context, Rule
from hwmon.rules.kinds import Answer, CannotTell, Clear, Effect, Kind, Scope
from hwmon.rules.servers import is_resting, server_names, threads_setting

CPU_QUOTA = Kind(
    id="cpu_quota",
    title="CPU quota",
    scope=Scope.SERVER,
    effect=Effect.MEASURED,
    source="cgroup",
    meaning="A cgroup's quota runs out in a quarter of its periods.",
    remedy="Raise the quota (CPUQuota=, docker --cpus), or use fewer threads.",
    verify="grep -rs nr_throttled /sys/fs/cgroup --include cpu.stat | grep -v ' 0$'",
)
WINDOW_SECONDS = 6.0
RESTING_SECONDS = 10.0
RAISED_SHARE, CLEARED_SHARE = 0.25, 0.125  # of periods
# A throttled period loses at most all of itself, and threads that spin at a barrier as much again.
MOST_LOSS_FACTOR = 2


def judge(context: Context) -> Iterator[Answer]:
    for server in context.once(server_names):
        quota = context.history.value(cgroup.QUOTA, server)
        if context.history.value(cgroup.HAS_QUOTA, server) == 0:
            yield Clear(server, "it has no quota")
        elif quota is not None:
            yield _answer(context, server, quota)


def _answer(context: Context, server: str, quota: float) -> Answer:
    history = context.history
    periods = history.get(cgroup.PERIODS, server)
    throttled = history.get(cgroup.THROTTLED_PERIODS, server)
    if is_resting(context, server, RESTING_SECONDS):
        return CannotTell(server, "it has had no work")
    if not periods or not throttled or not context.covers(periods, WINDOW_SECONDS):
        return CannotTell(server, "it has not been watched for long enough")
    # Periods are counted only while the group runs; there are ten a second by default. Counting
    # at least one a second keeps a single throttled period from looking like all of them.
    counted = max(periods.rise(WINDOW_SECONDS), periods.span(WINDOW_SECONDS))
    share = throttled.rise(WINDOW_SECONDS) / counted
    if share < (CLEARED_SHARE if context.is_open(CPU_QUOTA, server) else RAISED_SHARE):
        return Clear(server, f"its quota ran out in {units.percent(share)} of periods")
    evidence = [f"Its cgroup, or a parent, allows {quota:g} CPUs' worth of time"]
    if threads := history.value(tree.BUSY_THREADS, server):
        evidence.append(f"It has {units.count_of(threads, 'busy thread')}")
    setting = threads_setting(context, server, max(math.floor(quota), 1))
    return CPU_QUOTA.found(
        server,
        f"stopped by a CPU quota of {quota:g} in {units.percent(share)} of periods",
        *evidence,
        remedy=f"Raise the quota (CPUQuota=, docker --cpus), or run it with {setting}.",
        weight=share,
        most_loss=MOST_LOSS_FACTOR * share,
    )


RULE = Rule(CPU_QUOTA, judge)
