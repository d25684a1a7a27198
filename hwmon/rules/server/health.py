"""A server that is down, or that has work and does none."""

from collections.abc import Iterator

from hwmon.collectors.process import tree as process
from hwmon.collectors.servers import metrics
from hwmon.model import series, units
from hwmon.model.findings import CRITICAL, WARNING, Finding
from hwmon.rules.context import Context

DOWN_SECONDS = 4.0
TOPIC = "progress"
_PHASES = {
    "waiting": "hwmon is about to start it again",
    "stopping": "hwmon is stopping it",
    "releasing": "hwmon is waiting for its port and memory to be released",
    "exhausted": "It has used up its restart budget",
}


def is_loading(context: Context, server: str) -> bool:
    history = context.history
    if (loading := history.value(metrics.LOADING, server)) is not None:
        return bool(loading)
    # A recording may lack that series: not up, yet reading from storage, comes to the same.
    signs = ((process.STORAGE_READ, 1e5), (process.MAJOR_FAULTS, 20))
    counters = ((history.get(metric, server), least) for metric, least in signs)
    reading = any(c and (len(c.times) < 2 or (c.rate(30) or 0) >= least) for c, least in counters)
    return history.value(metrics.UP, server) == 0 and reading


def server_down(context: Context) -> Iterator[Finding]:
    history = context.history
    for (server,), up in history.all(metrics.UP).items():
        if failed := history.value(metrics.FAILED_MODELS, server):
            summary = f"the process of {units.count_of(failed, 'model')} has died"
            evidence = ("The router answers, but marks the model as failed or cannot reach it",)
            remedy = "Read the router's log. If the next request does not reload it, restart it."
            yield Finding(
                "server_down", WARNING, server, summary, evidence, remedy, "curl URL/models"
            )
        if up.last or is_loading(context, server) or history.value(metrics.STOPPED, server):
            continue
        was = context.is_open("server_down", server)
        loading = history.get(metrics.LOADING, server)
        just_loading = loading is not None and any(loading.recent(DOWN_SECONDS, 2))
        if not was and (just_loading or not context.holds(up, DOWN_SECONDS, lambda v: v == 0)):
            continue
        phase = history.newest_labels(series.SUPERVISOR, server)
        note = _PHASES.get(phase[1]) if phase else "hwmon is watching it, not supervising it"
        if phase and context.settings.supervisor.dry_run:
            note = "This is a dry run, so hwmon does not restart it"
        yield Finding(
            "server_down",
            CRITICAL,
            server,
            "the server is not answering",
            ("It is neither ready nor loading", *([note] if note else [])),
            "Read the end of its log, and look for an out-of-memory kill. Then start it again.",
            "journalctl -k -g 'Out of memory|Xid' --since -1h",
        )


def _stalled_seconds(context: Context, server: str) -> float:
    if (stalled := context.history.value(metrics.STALLED, server)) is not None:
        return stalled
    since = context.learned.get(TOPIC, {}).get(server)
    return 0.0 if since is None or not _looks_stalled(context, server) else context.now - since


def _looks_stalled(context: Context, server: str) -> bool:
    history = context.history
    moving = (history.get(m, server) for m in (metrics.TOKENS, metrics.STEPS, metrics.CONTEXT))
    known = [each for each in moving if each and len(each.times) > 1]
    still = known and all(each.values[-1] == each.values[-2] for each in known)
    return bool(still and history.value(metrics.BUSY, server))


def learn_progress(context: Context) -> None:
    """For recordings without the stall series: a stall can outlast the history that rules keep."""
    history, before = context.history, context.learned.pop(TOPIC, {})
    for (server,) in history.all(metrics.BUSY):
        if history.get(metrics.STALLED, server) is None and _looks_stalled(context, server):
            context.learned.setdefault(TOPIC, {})[server] = before.get(server, context.now)


def server_hung(context: Context) -> Iterator[Finding]:
    timeout = context.settings.supervisor.stall_timeout
    hot = any(id == "dimm_throttling" for id, _ in context.open) or any(
        finding.id == "dimm_throttling" for finding in context.found
    )
    remedy = (
        "Put a fan on the DIMMs first: they are throttling, and a restart would only hide that."
        if hot
        else "Restart it. If it was only in a very long prefill, raise the stall timeout."
    )
    for (server,) in context.history.all(metrics.STALLED) | context.history.all(metrics.BUSY):
        if (stalled := _stalled_seconds(context, server)) >= timeout:
            what = "loading" if is_loading(context, server) else "work is pending"
            yield Finding(
                "server_hung",
                CRITICAL,
                server,
                f"{what}, with no progress for {units.duration(stalled)}",
                (f"The stall timeout is {units.duration(timeout)}; /health says nothing of this",),
                remedy,
                "top -H -b -n 1 | head -20",
                weight=stalled,
            )
