"""Says when decode is below this machine's own baseline, and why."""

from collections.abc import Iterator

from hwmon.collectors.sample import Sample
from hwmon.collectors.servers import metrics
from hwmon.model import series, units
from hwmon.model.findings import INFO, WARNING, Finding
from hwmon.rules.context import Context
from hwmon.rules.diagnosis.baseline import Baseline, Cell, baseline_for, remember
from hwmon.rules.diagnosis.causes import (
    WORKLOAD,
    faults_slowing,
    steps_hold,
    workload_cause,
    yield_share,
)
from hwmon.rules.diagnosis.pace import Pace, measure_pace
from hwmon.rules.diagnosis.suspects import survey

SLOW, RECOVERED, HEALTHY = 0.78, 0.87, 0.9  # of the baseline
UNKNOWN_SECONDS = 24.0  # an alarm with no cause needs more evidence than one with a cause
PAUSE_SECONDS = 180.0
LINGER_SECONDS = 60.0  # the pace trails its cause
UNKNOWN_REMEDY = (
    "Run hwmon explain to see what was ruled out and what could not be checked. "
    "If this speed is the new normal, run hwmon forget baselines."
)


def pace_and_baseline(context: Context, server: str) -> tuple[Pace | None, Baseline | None]:
    pace = measure_pace(context, server)
    return pace, baseline_for(context, server, pace.depth, pace.busy) if pace else None


def decode_slow(context: Context) -> Iterator[Finding | Sample]:
    for (server,) in context.history.all(metrics.TOKENS):
        pace, baseline = context.once(pace_and_baseline, server)
        old = context.open.get(("decode_slow", server))
        finding = None
        if pace:
            yield series.DECODE_SPEED.sample(round(pace.speed, 2), server)
        if pace and baseline:
            yield series.DECODE_BASELINE.sample(round(baseline.like.speed, 2), server)
            finding = _judge(context, server, pace, baseline, old)
        elif old and _between_requests(context, server, old):
            finding = old
        if finding:
            yield finding
            yield series.SLOW_CAUSE.sample(1, server, finding.cause)


def _between_requests(context: Context, server: str, old: Finding) -> bool:
    """A pause, or the first seconds of the next request, does not end an incident."""
    tokens = context.history.get(metrics.TOKENS, server)
    stands = old.cause == "unknown" or any(finding.id == old.cause for finding in context.found)
    if tokens is None or not tokens.rise(PAUSE_SECONDS if stands else 20):
        return False
    return stands or measure_pace(context, server, seconds=0, least=1) is not None


def _is_below(pace: Pace, reference: float, was_slow: bool) -> bool:
    if was_slow:
        return pace.speed < RECOVERED * reference
    return pace.speed < SLOW * reference and pace.best_half < RECOVERED * reference


def _judge(
    context: Context, server: str, pace: Pace, baseline: Baseline, old: Finding | None
) -> Finding | None:
    was_fault = old is not None and old.severity == WARNING
    below_like = _is_below(pace, baseline.like.speed, old is not None)
    if not (below_like or _is_below(pace, baseline.usual.speed, bool(old) and not was_fault)):
        return None
    # A dip in acceptance too small to be named still accounts for its part.
    expected = baseline.expected * min(yield_share(pace, baseline.like), 1)
    unexplained = _is_below(pace, expected, was_fault)
    if old and old.cause == "unknown" and below_like:  # a request growing deeper is no cure
        unexplained |= not _began_deeper(context, server)
    work = workload_cause(context, server, pace, baseline, unexplained)
    # At a depth not seen before, the allowance is generous; an open fault is the better account.
    # Heat alone is a guess at throttling that cannot be seen, and yields to a known change.
    faults = [f for f in faults_slowing(context, server) if not (work and f.id == "dimm_heating")]
    if faults:
        if not below_like:  # the pace trails a fault; meanwhile the work is not to blame
            return None if was_fault else old
        if not (work and work[0] == "draft_acceptance" and steps_hold(pace, work[1])):
            fault = next((f for f in faults if old and f.id == old.cause), faults[0])
            return _finding(
                server, pace, baseline, fault.id, (f"{fault.id}: {fault.summary}",), fault
            )
    if old and was_fault and below_like and _cause_lingers(context, old):
        return old
    if work:
        # Part of the way down a fall that depth will turn out not to explain?
        falling = not unexplained and pace.speed < HEALTHY * baseline.expected
        undecided = work[0] == "context_depth" and falling and not old
        return None if undecided else _workload_finding(context, server, pace, *work)
    if not unexplained:
        return None
    if not was_fault and not _is_lasting(context, server, baseline):
        return old
    _, unseen = survey(context, server)
    evidence = ("Could not check: " + (", ".join(item.title for item, _ in unseen) or "nothing"),)
    return _finding(server, pace, baseline, "unknown", evidence, None)


def _is_lasting(context: Context, server: str, baseline: Baseline) -> bool:
    longer = measure_pace(context, server, UNKNOWN_SECONDS, least=4)
    if longer and not longer.is_sure:
        longer = measure_pace(context, server, UNKNOWN_SECONDS, least=7)
        longer = longer if longer and longer.is_even else None
    return longer is not None and _is_below(longer, baseline.expected, was_slow=False)


def _began_deeper(context: Context, server: str) -> bool:
    """Whether the depth has lately leapt, as it does for a new request with a longer prompt."""
    depth = context.history.get(metrics.CONTEXT, server)
    return depth is not None and depth.last >= 1.5 * min(depth.recent(90))


def _cause_lingers(context: Context, old: Finding) -> bool:
    recently = context.now - LINGER_SECONDS
    just_ending = any(finding.id == old.cause for finding in context.open.values())
    ended = any(f.id == old.cause and (f.until or 0) > recently for f in context.ended)
    return just_ending or ended


def _comparison(pace: Pace, reference: float, word: str) -> str:
    return (
        f"{units.speed(pace.speed)} tokens/s, {units.percent(pace.speed / reference)} "
        f"of {word} {units.speed(reference)}"
    )


def _conditions(depth: float | None, busy: int) -> str:
    deep = f" at {depth:,.0f} tokens of context" if depth else ""
    return units.count_of(busy, "request") + deep


def _finding(
    server: str,
    pace: Pace,
    baseline: Baseline,
    cause: str,
    evidence: tuple[str, ...],
    fault: Finding | None,
) -> Finding:
    like = baseline.like
    why = f"because of {cause}" if fault else "for no reason that hwmon can see"
    conditions = (
        f"Now {_conditions(pace.depth, pace.busy)}; "
        f"the baseline is for {_conditions(like.depth if pace.depth else None, like.busy)}"
    )
    return Finding(
        "decode_slow",
        WARNING,
        server,
        f"{_comparison(pace, like.speed, 'the baseline')}, {why}",
        (*evidence, conditions),
        fault.remedy if fault else UNKNOWN_REMEDY,
        fault.verify if fault else "hwmon explain",
        cause,
        weight=1 - pace.speed / like.speed,
    )


def _workload_finding(
    context: Context, server: str, pace: Pace, cause: str, usual: Cell
) -> Finding:
    phrase, remedy = WORKLOAD[cause]
    evidence = [
        f"Now {_conditions(pace.depth, pace.busy)}; "
        f"usually {_conditions(usual.depth if pace.depth else None, usual.busy)}"
    ]
    hits = context.history.value(metrics.CACHE_HITS, server)
    if cause == "draft_acceptance":
        evidence.append(
            f"{pace.tokens_per_step:.2f} tokens a pass, usually {usual.tokens_per_step:.2f}"
        )
    elif cause == "cache_misses" and hits is not None and usual.cache_hits is not None:
        evidence.append(f"Hit rate {hits:.1%}, usually {usual.cache_hits:.1%}")
    elif ceiling := context.history.value(metrics.CONTEXT_CEILING, server):
        evidence.append(
            f"This build hides a cached prompt, so the depth may be up to {ceiling:,.0f}"
        )
    summary = f"{_comparison(pace, usual.speed, 'the usual')}: {phrase}; the hardware looks fine"
    weight = 1 - pace.speed / usual.speed
    return Finding(
        "decode_slow",
        INFO,
        server,
        summary,
        tuple(evidence),
        remedy,
        "hwmon explain",
        cause,
        weight=weight,
    )


def learn_baselines(context: Context) -> None:
    """Only from decode at its proper speed, so that an incident never becomes the norm."""
    for (server,) in context.history.all(metrics.TOKENS):
        pace, baseline = context.once(pace_and_baseline, server)
        if pace is None or (baseline and pace.speed < HEALTHY * baseline.expected):
            continue
        if any(f.key == ("decode_slow", server) and f.severity == WARNING for f in context.found):
            continue
        faults = faults_slowing(context, server)
        # A fault beside a proven speed is evidently harmless; with no proof, wait for it to end.
        proven = baseline and pace.speed >= HEALTHY * baseline.like.speed
        if proven or not faults:
            remember(context, server, pace)
