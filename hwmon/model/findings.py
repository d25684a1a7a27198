"""What a rule concludes."""

from collections.abc import Iterable
from typing import Any, NamedTuple

INFO, WARNING, CRITICAL = SEVERITIES = ("info", "warning", "critical")
EXIT_CODES = {"ok": 0, WARNING: 1, CRITICAL: 2, "unknown": 3}
# Fixed facts about a machine, which its owner can acknowledge.
ADVICE = ("empty_channels", "memory_speed", "unequal_memory", "gpu_power_limit", "quad_rank")


class Finding(NamedTuple):
    id: str
    severity: str
    subject: str
    summary: str
    evidence: tuple[str, ...]
    remedy: str
    verify: str
    cause: str | None = None
    since: float = 0.0
    until: float | None = None
    weight: float = 0.0  # how bad it is now; the record of an incident keeps its worst moment

    @property
    def key(self) -> tuple[str, str]:
        return self.id, self.subject

    @property
    def rank(self) -> int:
        return SEVERITIES.index(self.severity)

    def shifted(self, seconds: float) -> "Finding":
        until = None if self.until is None else round(self.until + seconds, 3)
        return self._replace(since=round(self.since + seconds, 3), until=until)

    def document(self) -> dict[str, Any]:
        fields = self._asdict() | {"evidence": list(self.evidence)}
        del fields["weight"]
        return fields

    @classmethod
    def from_document(cls, fields: dict[str, Any]) -> "Finding":
        return cls(**fields)._replace(evidence=tuple(fields["evidence"]))


def worst_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda f: (-f.rank, f.since, f.id, f.subject))


def status_of(findings: Iterable[Finding], blind: bool) -> str:
    """Advice never changes the status, and being blind is never OK."""
    rank = max((finding.rank for finding in findings), default=0)
    return SEVERITIES[rank] if rank else "unknown" if blind else "ok"
