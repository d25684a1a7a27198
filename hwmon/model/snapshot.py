"""One round's verdict, complete and unchanging. Every output is made from this."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from hwmon.collectors.health import Health
from hwmon.collectors.sample import Sample
from hwmon.model.findings import Finding

SCHEMA = 1


class Snapshot(NamedTuple):
    time: float
    status: str
    findings: Sequence[Finding]  # worst first
    collectors: Mapping[str, Health]
    samples: Sequence[Sample]
    blind: Health | None = None  # why neither a DIMM temperature nor a counter can be read
    origin: str = ""  # what the readings are of, if not this machine now

    def heading(self) -> dict[str, Any]:
        document: dict[str, Any] = {"schema": SCHEMA, "status": self.status}
        document["time"] = round(self.time, 3)
        if self.origin:
            document["origin"] = self.origin
        if self.blind:
            document["blind"] = {"reason": self.blind.reason, "remedy": self.blind.remedy}
        return document

    def document(self) -> dict[str, Any]:
        """The JSON of /api/v1/status and of `hwmon check --json`."""
        return self.heading() | {
            "findings": [finding.document() for finding in self.findings],
            "collectors": {
                name: {key: value for key, value in health._asdict().items() if value}
                for name, health in self.collectors.items()
            },
            "samples": [
                {"name": s.metric.name, "labels": s.named_labels(), "value": plain(s.value)}
                for s in self.samples
            ],
        }


def plain(value: float) -> float:
    """72, not 72.0."""
    return int(value) if value == int(value) else value
