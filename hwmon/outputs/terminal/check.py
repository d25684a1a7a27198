"""What `hwmon check` prints: a line for a pager and Nagios, then the detail."""

import click

from hwmon.model import units
from hwmon.outputs.terminal import text
from hwmon.outputs.terminal.text import badge, dim, heading, safe
from hwmon.outputs.verdict import (
    MAIN_SOURCES,
    DimmRow,
    Document,
    dimm_rows,
    headline,
    point_basis,
    series,
)

MAX_HEADLINE = 140


def first_line(document: Document) -> str:
    """ASCII, with performance data as the Monitoring Plugins guidelines have it."""
    words = safe(headline(document)).replace("°", "").replace("|", "/")
    words = words.encode("ascii", "replace").decode()
    if len(words) > MAX_HEADLINE:
        words = words[: MAX_HEADLINE - 3] + "..."
    return f"HWMON {badge(document['status'])}: {words} | {' '.join(_performance_data(document))}"


def _performance_data(document: Document) -> list[str]:
    rows = [row for row in dimm_rows(document) if row.point is not None]
    data = ["dimm_max_celsius=U"]
    if rows:
        hottest = max(rows, key=lambda row: row.celsius)
        point = hottest.point or 0
        data = [f"dimm_max_celsius={hottest.celsius:g};{point - 3:g};{point:g}"]
    if etas := [row.eta for row in rows if row.eta is not None]:
        data.append(f"throttle_eta={min(etas):.0f}s;300:")
    for label, name, factor, form in (
        ("throttled", "imc_throttled_ratio", 100, "{:.2f}%;;;0;100"),
        ("memory_latency", "memory_latency_seconds", 1e6, "{:.4f}us"),
        ("tokens_per_second", "server_decode_tokens_per_second", 1, "{:.2f}"),
    ):
        if values := series(
            document, name, "socket", "channel", "cpu_node", "memory_node", "server"
        ):
            data.append(f"{label}={form.format(max(values.values()) * factor)}")
    return data


def check_lines(document: Document, verbose: bool = False) -> list[str]:
    return [first_line(document), *detail_lines(document, verbose)]


def detail_lines(document: Document, verbose: bool = False) -> list[str]:
    lines = [f"These readings are of {safe(document['origin'])}."] if "origin" in document else []
    if remedy := document.get("blind", {}).get("remedy"):
        lines.append(f"Remedy: {safe(remedy)}")
    for finding in document["findings"]:
        lines += text.finding_lines(finding)
    lines += _dimms(document) + _throttling(document)
    pair = ("cpu_node", "memory_node")
    if typical := series(document, "memory_latency_seconds", *pair):
        lines += text.latency_matrix(
            typical, series(document, "memory_slow_latency_seconds", *pair)
        )
    return lines + _servers(document) + _sources(document, verbose)


def _dimms(document: Document) -> list[str]:
    rows = dimm_rows(document)
    if not rows:
        return []
    titles = ["", "now", "throttles at", "firmware limit", ""]
    lines = text.table([[dim(title) for title in titles], *map(_dimm_cells, rows)], (1, 2, 3))
    notes = [f"The throttle point is {safe(basis)}."] if (basis := point_basis(document)) else []
    if 0 in series(document, "imc_closed_loop", "socket", "channel").values():
        notes.append("The controller is in open-loop mode, so these may be its estimates.")
    if "window" in document and document["window"] < 30:
        notes.append("This short a look knows no trend, and judges by level; hwmon run forecasts.")
    return [heading("DIMMs"), *lines, *(f"  {dim(note)}" for note in notes)]


def headroom_colour(row: DimmRow) -> str | None:
    if row.headroom is None:
        return None
    return "red" if row.headroom <= 3 else "yellow" if row.headroom <= 12 else "green"


def _dimm_cells(row: DimmRow) -> list[str]:
    note = "unconfirmed register; not judged" if row.point is None else ""
    if row.eta:
        note = f"about {units.duration(row.eta)} to go"
    return [
        safe(row.name + (f" ({row.board_name})" if row.board_name else "")),
        click.style(f"{row.celsius:.0f} °C", fg=headroom_colour(row)),
        *("-" if value is None else f"{value:g} °C" for value in (row.point, row.firmware_limit)),
        note,
    ]


def _throttling(document: Document) -> list[str]:
    shares = series(document, "imc_throttled_ratio", "socket", "channel")
    if not shares:
        return []
    rows = [
        [safe(f"socket{socket}/channel{channel}"), click.style(units.percent(share), fg="red")]
        for (socket, channel), share in sorted(shares.items())
        if share
    ]
    calm = f"  none, on {units.count_of(len(shares), 'channel')}"
    return [
        heading("Memory cycles lost to throttling"),
        *(text.table(rows, (1,)) if rows else [calm]),
    ]


def server_states(document: Document) -> dict[str, str]:
    """Each server's state, in a few words."""
    models = {key[0]: key[1] for key in series(document, "server_info", "server", "model")}
    up, loading, sleeping, stopped, busy, speed = (
        series(document, f"server_{name}", "server")
        for name in (
            "up",
            "loading",
            "sleeping",
            "stopped",
            "busy_slots",
            "decode_tokens_per_second",
        )
    )
    states = {}
    for key in up:
        if busy.get(key):
            pace = f", {units.speed(speed[key])} tokens/s" if key in speed else ""
            state = units.count_of(busy[key], "request") + pace
        else:
            named = (("loading", loading), ("asleep", sleeping), ("stopped", stopped))
            plain = "down" if not up[key] else "idle" if key in busy else "running"
            state = next((word for word, flags in named if flags.get(key)), plain)
        states[key[0]] = state + (f" ({models[key[0]]})" if models.get(key[0]) else "")
    return states


def _servers(document: Document) -> list[str]:
    rows = [[safe(name), safe(state)] for name, state in server_states(document).items()]
    return [heading("Servers"), *text.table(rows)] if rows else []


def _sources(document: Document, verbose: bool) -> list[str]:
    rows, rest = [], []
    wanted = (*MAIN_SOURCES, "server") if series(document, "server_up") else MAIN_SOURCES
    for name, source in document["collectors"].items():
        state = source["state"]
        if state in ("denied", "failed", "stale") or (
            state != "ok" and (verbose or name in wanted)
        ):
            rows.append([safe(name), safe(state), safe(source.get("reason", ""))])
            if (remedy := source.get("remedy")) and remedy not in document.get("blind", {}).get(
                "remedy", ""
            ):
                rows.append(["", "", dim(safe(remedy))])
        elif state != "ok":
            rest.append(safe(name))
    others = [dim(f"  Absent or off (-v says why): {', '.join(rest)}")] if rest else []
    return [heading("Not read"), *text.table(rows), *others] if rows or rest else []
