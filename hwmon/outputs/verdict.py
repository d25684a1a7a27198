"""A status document, read for people. Light on imports: `hwmon check` must start fast."""

from typing import Any, NamedTuple

from hwmon.model import units

Document = dict[str, Any]
MAIN_SOURCES = ("dimm", "uncore", "latency")


class DimmRow(NamedTuple):
    name: str
    board_name: str
    socket: str
    channel: str
    celsius: float
    point: float | None  # None for an unconfirmed reading, which is not judged
    eta: float | None
    firmware_limit: float | None

    @property
    def headroom(self) -> float | None:
        return None if self.point is None else self.point - self.celsius


def series(document: Document, name: str, *labels: str) -> dict[tuple[str, ...], float]:
    """The values of `hwmon_NAME`, by some of its labels."""
    full = f"hwmon_{name}"
    return {
        tuple(sample["labels"].get(label, "") for label in labels): sample["value"]
        for sample in document.get("samples", ())
        if sample["name"] == full
    }


def dimm_rows(document: Document) -> list[DimmRow]:
    where = ("dimm", "socket", "channel")
    board_names = {key[0]: key[1] for key in series(document, "dimm_slot_info", "dimm", "name")}
    points, etas, limits, unconfirmed = (
        series(document, f"dimm_{name}", *where)
        for name in (
            "throttle_point_celsius",
            "throttle_eta_seconds",
            "firmware_limit_celsius",
            "unconfirmed_temperature_celsius",
        )
    )
    readings = series(document, "dimm_temperature_celsius", *where) | unconfirmed
    return [
        DimmRow(
            key[0],
            board_names.get(key[0], ""),
            key[1],
            key[2],
            value,
            points.get(key),
            etas.get(key),
            limits.get(key),
        )
        for key, value in sorted(
            readings.items(), key=lambda item: (item[0][1], len(item[0][0]), item[0][0])
        )
    ]


def alarms(document: Document) -> list[Document]:
    return [finding for finding in document["findings"] if finding["severity"] != "info"]


def headline(document: Document) -> str:
    """The verdict in one line, without its status word."""
    if raised := alarms(document):
        first = max(raised, key=lambda finding: finding["severity"] == "critical")
        more = f" (+{len(raised) - 1} more)" if len(raised) > 1 else ""
        return f"{first['subject']}: {first['summary']}{more}"
    if blind := document.get("blind"):
        return str(blind["reason"])
    judged = [row for row in dimm_rows(document) if row.headroom is not None]
    if judged:
        row = min(judged, key=lambda row: row.headroom or 0)
        count = units.count_of(len(judged), "DIMM")
        return (
            f"{count}, hottest {row.celsius:.0f} °C, {row.headroom:.0f} °C below its throttle point"
        )
    if series(document, "imc_critical_throttle_cycles_total"):
        return "no throttling; DIMM temperatures cannot be read, so there is no early warning"
    return "nothing is wrong in what is watched; DIMMs are not"


def point_basis(document: Document) -> str:
    return next((key[0] for key in series(document, "dimm_throttle_point_info", "basis")), "")
