"""Runs the rules over a recording."""

from collections.abc import Callable
from typing import Any, NamedTuple

from hwmon.collectors.health import Health
from hwmon.collectors.sample import Sample
from hwmon.config.settings import Settings
from hwmon.engine.monitor import SIGHT, why_blind
from hwmon.history.spool import Spool, parse_knowledge
from hwmon.model import series
from hwmon.model.errors import UserError
from hwmon.model.findings import Finding, status_of, worst_first
from hwmon.model.snapshot import Snapshot
from hwmon.rules.diagnosis.explanation import explain
from hwmon.rules.engine import Engine, Judgement

STATES = ("ok", "unsupported", "denied", "failed", "stale", "disabled")
# Of the series that hwmon worked out at the time, only those that no rule can work out again.
_KEPT = (series.THROTTLE_POINT, series.THROTTLE_POINT_BASIS, series.SUPERVISOR, series.SLOT_NAME)
_IGNORED = frozenset(series.OWN) - frozenset(_KEPT)


class Replay(NamedTuple):
    start: float
    whole: Snapshot  # every finding, open or ended, with the last samples
    worst: Snapshot  # the worst moment
    explanation: dict[str, Any]  # of that moment


def _badness(findings: list[Finding]) -> tuple[float, ...]:
    slow = [(finding.rank, finding.weight) for finding in findings if finding.id == "decode_slow"]
    return (*max(slow, default=(-1, 0)), max((finding.rank for finding in findings), default=0))


def replay(
    spool: Spool,
    settings: Settings,
    on_round: Callable[[Engine, Judgement], None] | None = None,
) -> Replay:
    engine = Engine(settings, {})
    ended: list[Finding] = []
    health: dict[str, Health] = {}
    start: float | None = None
    sighted, broken = False, None
    rounds = blind_rounds = 0
    worst: tuple[tuple[float, ...], Snapshot, dict[str, Any]] | None = None

    def capture(derived: list[Sample]) -> tuple[Snapshot, dict[str, Any]]:
        findings = worst_first(engine.open.values())
        samples = list({s[:2]: s for s in (*engine.history.samples(), *derived)}.values())
        blind = None if sighted else why_blind(health)
        status = status_of(findings, blind is not None)
        snapshot = Snapshot(
            engine.context.now, status, findings, dict(health), samples, blind, "a recording"
        )
        return snapshot, snapshot.heading() | explain(engine.context, findings, health)

    for moment in spool.moments():
        for time, sample in moment.samples:
            if sample.metric not in _IGNORED:
                engine.history.add(time, (sample,))
            elif sample.metric is series.KNOWLEDGE and start is None:
                engine.learned = parse_knowledge(sample.labels[0])
            elif (
                sample.metric is series.COLLECTOR_STATE
                and sample.value
                and sample.labels[1] in STATES
            ):
                name, state = sample.labels
                health[name] = Health(
                    state, "" if state == "ok" else f"it was {state} when recorded"
                )
        start = moment.time if start is None else start
        judgement = engine.judge(moment.time)
        ended += judgement.ended
        sighted = any(engine.history.all(metric) for metric in SIGHT)
        rounds, blind_rounds = rounds + 1, blind_rounds + (not sighted)
        broken = broken or judgement.broken
        badness = _badness(list(engine.open.values()))
        if badness > (worst[0] if worst else _badness([])):
            worst = (badness, *capture(judgement.derived))
        if on_round:
            on_round(engine, judgement)
    if start is None:
        raise UserError("there is no sample of any hwmon_ series in it")
    last, explanation = capture(judgement.derived)
    findings = sorted([*ended, *engine.worst.values()], key=lambda f: (f.since, -f.rank, f.subject))
    blind = why_blind(health) if blind_rounds > rounds / 2 else None
    if blind and blind_rounds < rounds:
        reason = f"the DIMMs are out of sight for {blind_rounds / rounds:.0%} of the recording"
        blind = blind._replace(reason=reason)
    if broken:
        blind = Health("failed", f"the rule {broken} failed on this recording")
    whole = last._replace(status=status_of(findings, bool(blind)), findings=findings, blind=blind)
    return Replay(start, whole, *(worst[1:] if worst else (last, explanation)))
