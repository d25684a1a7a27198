"""The reasoning by elimination that `hwmon explain` prints."""

from collections.abc import Mapping
from typing import Any

from hwmon.collectors.health import Health
from hwmon.collectors.servers import metrics
from hwmon.model.findings import INFO, Finding, worst_first
from hwmon.rules.context import Context
from hwmon.rules.diagnosis.causes import FAULTS, faults_slowing
from hwmon.rules.diagnosis.decode_slow import pace_and_baseline
from hwmon.rules.diagnosis.pace import WINDOW_SECONDS
from hwmon.rules.diagnosis.suspects import Suspect, instructions_per_cycle, survey


def explain(
    context: Context, findings: list[Finding], health: Mapping[str, Health]
) -> dict[str, Any]:
    """About the server that is slowest, or else the busiest. `findings` are the open ones."""
    slow = next(iter(worst_first(f for f in findings if f.id == "decode_slow")), None)
    history = context.history
    servers = [labels[0] for labels in history.all(metrics.UP) | history.all(metrics.TOKENS)]
    busiest = max(servers, key=lambda name: history.value(metrics.BUSY, name) or 0, default="")
    server = slow.subject if slow else busiest
    pace, baseline = context.once(pace_and_baseline, server)
    fitting = [finding.key for finding in faults_slowing(context, server)]

    def likelihood(finding: Finding) -> tuple[int, ...]:
        return (
            not (slow and finding.id == slow.cause),
            fitting.index(finding.key) if finding.key in fitting else len(fitting),
            -finding.rank,
            finding.id not in FAULTS,
        )

    suspects = sorted((f for f in findings if f.id != "decode_slow"), key=likelihood)
    cause = None
    if slow and not (suspects and suspects[0].id == slow.cause):
        cause = slow
    elif suspects and suspects[0].severity != INFO and (slow or not baseline):
        cause = suspects.pop(0)
    cleared, unseen = survey(context, server)
    return {
        "server": server or None,
        "tokens_per_second": pace and round(pace.speed, 2),
        "why_no_speed": _why_no_speed(context, server, health) if server and not pace else None,
        "baseline_tokens_per_second": baseline and round(baseline.like.speed, 2),
        "instructions_per_cycle": instructions_per_cycle(context, server),
        "slowdown": slow and slow.document(),
        "cause": slow.cause if slow else cause and cause.id,
        "likeliest": cause and cause.document(),
        "suspects": [finding.document() for finding in suspects],
        "ruled_out": [{"suspect": s.title, "figure": figure} for s, figure in cleared],
        "unchecked": [_unchecked(suspect, figure, health) for suspect, figure in unseen],
    }


def _why_no_speed(context: Context, server: str, health: Mapping[str, Health]) -> str:
    history = context.history
    if history.value(metrics.LOADING, server):
        return "loading"
    if history.value(metrics.UP, server) == 0:
        return "down"
    busy = history.value(metrics.BUSY, server)
    if busy == 0 or history.value(metrics.SLEEPING, server):
        return "not_decoding"
    if busy and history.value(metrics.PREFILLING, server) == busy:
        return "prefill"
    # The count of tokens stands still, and is not withdrawn, when a server stops telling it.
    blind = busy is None and "server" in health and health["server"].reason
    if blind or history.value(metrics.TOKENS, server) is None:
        return "unreadable"
    working = busy or history.rate(metrics.TOKENS, WINDOW_SECONDS, server)
    return "too_few_tokens" if working else "not_decoding"


def _unchecked(suspect: Suspect, figure: str, health: Mapping[str, Health]) -> dict[str, str]:
    source = health.get(suspect.collector)
    if source and source.reason and not figure:
        return {"suspect": suspect.title, "reason": source.reason, "remedy": source.remedy}
    reason = "no figure for it has been read" if source else "the recording has no series for it"
    return {"suspect": suspect.title, "reason": figure or reason, "remedy": ""}
