"""One round's verdict and readings, and the JSON that carries them between processes."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from hwmon.collectors.health import Health, SourceState
from hwmon.collectors.sample import Metric, Sample
from hwmon.model.findings import Finding, Status

SCHEMA = 1


class Snapshot(NamedTuple):
    time: float
    status: Status
    findings: Sequence[Finding]  # worst first
    collectors: Mapping[str, Health]
    samples: Sequence[Sample]
    blind: Health | None = None  # why neither a DIMM temperature nor a counter can be read
    origin: str = ""  # what the readings are of, if not this machine now
    window: float | None = None  # the seconds that a command sampled for, if it did so itself
    recent: Sequence[Finding] = ()  # the incidents that have ended since this time yesterday

    def heading(self) -> dict[str, Any]:
        """The keys that every JSON document begins with."""
        document: dict[str, Any] = {"schema": SCHEMA, "status": self.status.value}
        document["time"] = round(self.time, 3)
        if self.origin:
            document["origin"] = self.origin
        if self.blind:
            document["blind"] = {"reason": self.blind.reason, "remedy": self.blind.remedy}
        if self.window is not None:
            document["window"] = self.window
        return document

    def document(self) -> dict[str, Any]:
        """The JSON of /api/v1/status and of `hwmon check --json`."""
        return self.heading() | {
            "findings": [finding.document() for finding in self.findings],
            "recent": [finding.document() for finding in self.recent],
            "collectors": {
                name: {key: value for key, value in health._asdict().items() if value}
                for name, health in self.collectors.items()
            },
            "samples": [
                {"name": s.metric.name, "labels": s.named_labels(), "value": plain(s.value)}
                for s in self.samples
            ],
        }

    @classmethod
    def from_document(cls, document: Mapping[str, Any]) -> "Snapshot":
        """Reads what a daemon of any version sent, or just the heading of another document.

        Its metrics stand in for the declared ones: they have the same names and labels, but are
        other objects.
        """
        sent = msgspec.convert(document, _Document)
        return cls(
            time=sent.time,
            status=sent.status,
            findings=sent.findings,
            collectors={name: source.health() for name, source in sent.collectors.items()},
            samples=[
                Sample(_metric(s.name, *s.labels), tuple(s.labels.values()), s.value)
                for s in sent.samples
            ],
            blind=sent.blind.health() if sent.blind else None,
            origin=sent.origin,
            window=sent.window,
            recent=sent.recent,
        )


class _Source(msgspec.Struct):
    state: SourceState = SourceState.FAILED  # `blind` is sent without one
    reason: str = ""
    remedy: str = ""

    def health(self) -> Health:
        return Health(self.state, self.reason, self.remedy)


class _Sample(msgspec.Struct):
    name: str
    labels: dict[str, str]
    value: float


class _Document(msgspec.Struct):
    time: float
    status: Status
    findings: tuple[Finding, ...] = ()
    recent: tuple[Finding, ...] = ()
    collectors: dict[str, _Source] = msgspec.field(default_factory=dict)
    samples: tuple[_Sample, ...] = ()
    blind: _Source | None = None
    origin: str = ""
    window: float | None = None


@functools.lru_cache(maxsize=1024)
def _metric(name: str, *labels: str) -> Metric:
    return Metric(name, "", *labels)


def plain(value: float) -> float:
    """72, not 72.0."""
    return int(value) if value == int(value) else value
