"""One frame of `hwmon watch`."""

import re
from collections.abc import Sequence

import click

from hwmon.model import units
from hwmon.outputs.terminal import text
from hwmon.outputs.terminal.check import headroom_colour, server_states
from hwmon.outputs.terminal.text import badge, dim, heading, safe
from hwmon.outputs.verdict import Document, alarms, dimm_rows, headline

BARS = "▁▂▃▄▅▆▇█"
SPAN_SECONDS = 1200
_STYLED = re.compile(r"(\x1b\[[0-9;]*m)")


def sparkline(
    points: Sequence[tuple[float, float]],
    start: float,
    end: float,
    width: int,
    low: float,
    high: float,
) -> str:
    cells: list[float | None] = [None] * width
    span = max(end - start, 1)
    for moment, value in points:
        first = int((moment - start) / span * width)
        # Fill up to the next reading, but leave a real gap blank.
        for index in range(max(first, 0), min(first + 1 + int(20 / span * width), width)):
            cells[index] = value
    steps = (None if v is None else (v - low) / max(high - low, 1e-9) for v in cells)
    return "".join(
        " " if s is None else BARS[min(max(int(s * len(BARS)), 0), len(BARS) - 1)] for s in steps
    )


def _trends(points: list[Document], end: float, width: int) -> list[str]:
    points = [point for point in points if point["time"] >= end - SPAN_SECONDS]
    start = min([end - 60, *(point["time"] for point in points)])
    rows = []
    for title, form, colour, values in (
        (
            "hottest DIMM",
            "{:.0f} °C",
            "yellow",
            [max(p["celsius"].values(), default=None) for p in points],
        ),
        ("throttled", "{:.0%}", "red", [p["throttled"] for p in points]),
        ("latency", "{:.0f} ns", "magenta", [p["latency"] and p["latency"] * 1e9 for p in points]),
        ("decode", "{:.1f} tok/s", "cyan", [p["speed"] for p in points]),
    ):
        known = [(p["time"], v) for p, v in zip(points, values, strict=True) if v is not None]
        if known:
            low, high = 0.0, max(0.1, *(value for _, value in known))
            if colour == "yellow":
                low, high = (
                    min(35, *(v for _, v in known)),
                    max(high, points[-1]["throttle_point"] or 0),
                )
            line = sparkline(known, start, end, max(width - 32, 8), low, high)
            now = "-" if values[-1] is None else form.format(values[-1])
            rows.append([title, now, click.style(line, fg=colour)])
    return (
        [heading(f"The last {units.duration(end - start)}"), *text.table(rows, (1,))]
        if rows
        else []
    )


def _dimms(document: Document, width: int) -> list[str]:
    banks: dict[str, list[str]] = {}
    for row in dimm_rows(document):
        name = safe(row.board_name or row.name.removeprefix(f"socket{row.socket}/"))
        name = name.replace("channel", "ch").replace("/slot", ".")
        reading = click.style(f"{row.celsius:.0f}°", fg=headroom_colour(row), bold=True)
        banks.setdefault(f"socket {safe(row.socket)}" if row.socket else "sensors", []).append(
            f"{dim(name)} {reading}"
        )
    lines = []
    for title, cells in banks.items():
        across = max((width - 12) // (max(len(click.unstyle(cell)) for cell in cells) + 3), 1)
        for first in range(0, len(cells), across):
            lines.append(
                f"  {'' if first else title:<10}" + "   ".join(cells[first : first + across])
            )
    return [heading("DIMMs"), *lines] if lines else []


def _clip(line: str, width: int) -> str:
    if len(click.unstyle(line)) <= width:
        return line
    parts, room = [], width - 1
    for index, part in enumerate(_STYLED.split(line)):
        parts.append(part if index % 2 else part[:room])
        room -= 0 if index % 2 else len(parts[-1])
    return "".join(parts) + "…"


def frame(document: Document, points: list[Document], width: int, height: int) -> list[str]:
    origin = f" · {safe(document['origin'])}" if "origin" in document else ""
    lines = [dim(f"hwmon · {units.local_time(document['time'], '%H:%M:%S')} · q quits{origin}")]
    raised = alarms(document)
    remedy = raised[0]["remedy"] if raised else document.get("blind", {}).get("remedy", "")
    lines.append(click.wrap_text(f"{badge(document['status'])} {safe(headline(document))}", width))
    lines += [click.wrap_text(safe(remedy), width)] if remedy else []
    lines += _dimms(document, width) + _trends(points, document["time"], width)
    servers = [[safe(name), safe(state)] for name, state in server_states(document).items()]
    lines += [heading("Servers"), *text.table(servers)] if servers else []
    rows = [
        [badge(f["severity"]), safe(f["id"]), safe(f"{f['subject']}: {f['summary']}")]
        for f in document["findings"]
    ]
    lines += [heading("Findings"), *text.table(rows)] if rows else []
    broken = [
        f"{safe(name)} ({safe(source['state'])})"
        for name, source in document["collectors"].items()
        if source["state"] in ("denied", "failed", "stale")
    ]
    lines += [heading("Not read: ") + ", ".join(broken)] if broken else []
    lines = [_clip(line, width) for line in "\n".join(lines).split("\n")]
    return (
        lines
        if len(lines) <= height
        else [*lines[: height - 1], dim("  … hwmon check shows the rest")]
    )
