"""What can slow decode: faults that other rules have found, and the work itself."""

from hwmon.collectors.memory import uncore
from hwmon.collectors.servers import metrics
from hwmon.model.findings import Finding
from hwmon.rules.context import Context
from hwmon.rules.diagnosis.baseline import SHALLOW, Baseline, Cell, baseline_for, last_healthy
from hwmon.rules.diagnosis.pace import Pace
from hwmon.rules.memory.dimms import all_dimms

# Likeliest first. Direct evidence of lost cycles comes before a state that merely costs speed,
# and latency comes last because most of the others raise it.
FAULTS = (
    "dimm_throttling",
    "server_off_gpu",
    "cpu_quota",
    "paging",
    "slow_load",
    "cpu_thermal",
    "cpu_power_cap",
    "gpu_slowdown",
    "cpu_contention",
    "pcie_degraded",
    "numa_placement",
    "gpu_lost",
    "hardware_missing",
    "memory_latency",
    "dimm_heating",
)
_OF_ONE_SERVER = (
    "server_off_gpu",
    "cpu_quota",
    "paging",
    "slow_load",
    "cpu_contention",
    "numa_placement",
)
HARMLESS_AFTER_SECONDS = 120.0

WORKLOAD = {
    "context_depth": (
        "the context is deep",
        "Each token attends to all before it. Start a new conversation, or trim this one.",
    ),
    "draft_acceptance": (
        "fewer draft tokens are being accepted",
        "This text is hard to predict. If that is usual, shorten the drafts or turn them off.",
    ),
    "cache_misses": (
        "the expert cache is missing more often",
        "This text uses other experts. If that is usual, give the cache more GPU memory.",
    ),
    "concurrency": (
        "more requests are sharing the server",
        "Each request gets a share. Lower --parallel to queue them instead.",
    ),
}


def faults_slowing(context: Context, server: str) -> list[Finding]:
    """The open findings that fit a slowdown of this server in kind and in time, likeliest first."""
    healthy = last_healthy(context, server)

    def fits(finding: Finding) -> bool:
        if finding.id not in FAULTS or (finding.id in _OF_ONE_SERVER and finding.subject != server):
            return False
        if finding.id == "dimm_heating":  # heat slows nothing, but may be all that can be seen
            at_point = any(module.level >= module.point - 1 for module in context.once(all_dimms))
            return at_point and not context.history.all(uncore.CRITICAL_THROTTLE)
        old = context.open.get(finding.key)
        # Decode ran at full speed long after this began, so this is not what changed.
        outlived = old is not None and healthy > old.since + HARMLESS_AFTER_SECONDS
        return finding.id == "dimm_throttling" or not outlived

    return sorted(filter(fits, context.found), key=lambda finding: FAULTS.index(finding.id))


def workload_cause(
    context: Context, server: str, pace: Pace, baseline: Baseline, unexplained: bool
) -> tuple[str, Cell] | None:
    """The change in the work that accounts for the pace, and the conditions it is a change from.

    `unexplained` says that depth and concurrency do not account for it.
    """
    like, usual = baseline.like, baseline.usual
    share = yield_share(pace, like)
    if share < 0.85 and pace.speed / share >= 0.75 * baseline.expected:
        return "draft_acceptance", like
    # Acceptance that falls slowly is learned along the way, and shows only against the start.
    if yield_share(pace, usual) < 0.85 and steps_hold(pace, usual):
        return "draft_acceptance", usual
    hits = context.history.value(metrics.CACHE_HITS, server)
    if hits is not None and like.cache_hits is not None and pace.speed < 0.87 * like.speed:
        missing, usually_missing = 1 - hits, 1 - like.cache_hits
        if missing >= 1.25 * usually_missing and missing - usually_missing >= 0.02:
            return "cache_misses", like
    if unexplained:
        return ("context_depth", usual) if _hidden_depth_fits(context, server, pace) else None
    if pace.busy > usual.busy:
        return "concurrency", usual
    deep = max(pace.depth or 0, SHALLOW) >= 1.5 * usual.depth
    return ("context_depth", usual) if deep and not steps_hold(pace, usual) else None


def yield_share(pace: Pace, cell: Cell) -> float:
    """Tokens a pass now, as a share of the cell's."""
    return (
        pace.tokens_per_step / cell.tokens_per_step
        if pace.tokens_per_step and cell.tokens_per_step
        else 1
    )


def steps_hold(pace: Pace, cell: Cell) -> bool:
    """Whether forward passes are as quick as ever, which clears the machine."""
    return pace.speed / yield_share(pace, cell) >= 0.87 * cell.speed


def _hidden_depth_fits(context: Context, server: str, pace: Pace) -> bool:
    """Some builds give only a lower bound on depth. That cannot explain a fall within a request."""
    ceiling = context.history.value(metrics.CONTEXT_CEILING, server)
    depth = context.history.get(metrics.CONTEXT, server)
    if not ceiling or not depth:
        return False
    since_healthy = list(depth.recent(context.now - last_healthy(context, server)))
    old = context.open.get(("decode_slow", server))
    if since_healthy == sorted(since_healthy) and not (old and old.cause == "context_depth"):
        return False
    deepest = baseline_for(context, server, ceiling, pace.busy)
    return deepest is not None and pace.speed >= 0.78 * deepest.expected
