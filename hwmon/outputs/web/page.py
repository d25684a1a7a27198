"""The page at `/`, and the same view as a report. One file that fetches nothing from outside."""

import base64
import hashlib
import os
from collections.abc import Sequence
from html import escape
from pathlib import Path

from hwmon import __version__
from hwmon.model import units
from hwmon.model.chart import Point
from hwmon.model.findings import Finding
from hwmon.model.snapshot import Snapshot
from hwmon.outputs.terminal.check import server_states
from hwmon.outputs.verdict import DimmRow, Document, dimm_rows, headline, point_basis, series
from hwmon.outputs.web.charts import charts

RANGES = {"30m": 1800, "2h": 7200, "24h": 86400}
MAX_LISTED = 60
_STYLE = Path(__file__).with_name("page.css").read_text()
_SCRIPT = Path(__file__).with_name("page.js").read_text()
_DIGEST = base64.b64encode(hashlib.sha256(_SCRIPT.encode()).digest()).decode()
_POLICY = (
    "default-src 'none'; style-src 'unsafe-inline'; img-src data:; connect-src 'self'; "
    f"script-src 'sha256-{_DIGEST}'"
)
HEADERS = (f"Content-Security-Policy: {_POLICY}",)


def live(snapshot: Snapshot, points: list[Point], incidents: list[Finding], period: str) -> str:
    period = period if period in RANGES else next(iter(RANGES))
    start = snapshot.time - RANGES[period]
    shown = [finding for finding in incidents if finding.until is None or finding.until >= start]
    links = "".join(
        f'<a href="?range={name}"{" aria-current=page" * (name == period)}>{name}</a>'
        for name in RANGES
    )
    history = charts([point for point in points if point.time >= start], shown, is_live=True)
    where = "demo" if snapshot.origin.startswith("a simulat") else os.uname().nodename
    caption = f"{where} · {units.local_time(snapshot.time, '%H:%M:%S %Z')}"
    body = _body(snapshot.document(), caption, f"<nav>{links}</nav>", history, shown)
    footer = '<a href="metrics">metrics</a> · <a href="api/v1/status">JSON</a> · '
    return _html(snapshot.status, body, footer, f"<script>{_SCRIPT}</script>")


def report(worst: Snapshot, whole: Snapshot, start: float, points: list[Point]) -> str:
    """The verdict and the map are of the period's worst moment."""
    caption = (
        f"{units.local_time(start)} to {units.local_time(whole.time, '%Y-%m-%d %H:%M:%S %Z')}"
        f" · shown as at {units.local_time(worst.time, '%H:%M:%S')}"
    )
    history = charts(points, whole.findings, is_live=False)
    return _html(
        whole.status, _body(worst.document(), caption, "", history, whole.findings), "", ""
    )


def _html(status: str, body: str, footer: str, script: str) -> str:
    unbroken = body.replace(" °C", "&nbsp;°C")
    return (
        '<!doctype html><html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        f'<title>{status.upper()} · hwmon</title><link rel="icon" href="data:,">'
        f'<style>{_STYLE}</style></head><body><p id="offline" hidden>hwmon is not answering. '
        f"What is shown is old.</p><main>{unbroken}</main>"
        f"<footer>{footer}hwmon {__version__}</footer>"
        f"{script}</body></html>\n"
    )


def _section(title: str, content: str, beside: str = "") -> str:
    return (
        f'<section><div class="title"><h2>{title}</h2>{beside}</div>{content}</section>'
        if content
        else ""
    )


def _body(
    document: Document, caption: str, links: str, history: str, incidents: Sequence[Finding]
) -> str:
    origin = document.get("origin")
    notice = f'<p class="origin">These readings are of {escape(origin)}.</p>' if origin else ""
    basis = point_basis(document)
    key = f'<span class="quiet">by headroom to the {escape(basis)} throttle point</span>'
    return "".join(
        (
            f'<header><b>hwmon</b><span class="quiet">{escape(caption)}</span></header>{notice}',
            _verdict(document),
            _section("DIMMs", _map(document), key if basis else ""),
            _section("History", history, links),
            _section("Incidents", _incidents(incidents)),
            _section("Servers", _table([*map(_cells, server_states(document).items())])),
            _section("Sources", _sources(document)),
        )
    )


def _verdict(document: Document) -> str:
    status, findings = document["status"], document["findings"]
    # A remedy that several findings share is given once.
    remedies = [finding["remedy"] for finding in findings if finding["severity"] != "info"]
    remedy = remedies[0] if remedies else document.get("blind", {}).get("remedy", "")
    grouped: dict[str, list[Document]] = {}
    for finding in findings:
        grouped.setdefault(finding["id"], []).append(finding)
    return (
        f'<section class="verdict {status}"><span class="badge {status}">{status}</span>'
        f"<h1>{escape(headline(document))}</h1>"
        + (f'<p class="remedy">{escape(remedy)}</p>' if remedy else "")
        + "".join(map(_findings, grouped.values()))
        + "</section>"
    )


def _findings(group: list[Document]) -> str:
    first = group[0]
    more = f" (and {len(group) - 1} more)" if len(group) > 1 else ""
    facts = [*first["evidence"], *(f"{f['subject']}: {f['summary']}" for f in group[1:MAX_LISTED])]
    return (
        f'<details id="{first["id"]}"><summary><i class="dot {first["severity"]}"></i>'
        f"<code>{first['id']}</code> {escape(first['subject'])}: "
        f"{escape(first['summary'])}{more}</summary>"
        f"<ul>{''.join(f'<li>{escape(fact)}</li>' for fact in facts)}</ul>"
        f"<p>{escape(first['remedy'])}</p>"
        f"<p>Confirm: <code>{escape(first['verify'])}</code></p></details>"
    )


def _map(document: Document) -> str:
    sockets: dict[str, dict[str, list[DimmRow]]] = {}
    for socket, channel in series(document, "imc_channel_dimms", "socket", "channel"):
        sockets.setdefault(socket, {})[channel] = []
    for row in dimm_rows(document):
        sockets.setdefault(row.socket, {}).setdefault(row.channel or row.name, []).append(row)
    if not sockets:
        return '<p class="quiet">No DIMM temperature can be read.</p>'
    lost = series(document, "imc_throttled_ratio", "socket", "channel")
    banks = (
        f'<div class="bank"><h3>{f"Socket {escape(socket)}" if socket else "Sensors"}</h3><div>'
        + "".join(
            _channel(name, rows, lost.get((socket, name), 0)) for name, rows in channels.items()
        )
        + "</div></div>"
        for socket, channels in sockets.items()
    )
    return f'<div class="map">{"".join(banks)}</div>'


def _channel(name: str, rows: list[DimmRow], lost: float) -> str:
    title = f"channel {name}" if name.isdigit() else name
    modules = "".join(map(_module, rows)) or '<div class="dimm empty"><small>empty</small></div>'
    throttled = f'<small class="lost">{units.percent(lost)} throttled</small>' if lost else ""
    return f'<div class="channel"><small>{escape(title)}</small>{modules}{throttled}</div>'


def _module(row: DimmRow) -> str:
    headroom = row.headroom
    if headroom is None:
        heat, note = "empty", "unconfirmed"
    else:
        heat = f"h{sum(headroom <= limit for limit in (20, 12, 6, 0))}"
        note = f"{headroom:.0f}° to spare" if headroom > 0 else "at its limit"
    name = f"<small>{escape(row.board_name)}</small>" if row.board_name else ""
    return (
        f'<div class="dimm {heat}" title="{escape(row.name)}">'
        f"{name}<b>{row.celsius:.0f}°</b><small>{note}</small></div>"
    )


def _cells(texts: Sequence[str]) -> str:
    return "".join(f"<td>{escape(text)}</td>" for text in texts)


def _table(rows: list[str]) -> str:
    return f"<table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>" if rows else ""


def _incidents(incidents: Sequence[Finding]) -> str:
    episodes = [f for f in incidents if f.severity != "info" or f.id == "decode_slow"]
    latest = sorted(episodes, key=lambda finding: finding.since)[-MAX_LISTED:]
    return _table(
        [
            f'<td><i class="dot {escape(f.severity)}"></i>'
            f"{units.local_time(f.since, '%H:%M:%S')}</td>"
            + _cells(["open" if f.until is None else units.duration(f.until - f.since)])
            + f"<td><code>{escape(f.id)}</code> {escape(f.subject)}: {escape(f.summary)}</td>"
            for f in latest
        ]
    )


def _sources(document: Document) -> str:
    order = ("failed", "stale", "denied", "unsupported", "disabled")
    sources = document["collectors"].items()
    working = "".join(
        f'<span class="chip">{escape(n)}</span>' for n, s in sources if s["state"] == "ok"
    )
    rows = [
        f'<td>{escape(name)}</td><td class="{state}">{state}</td>'
        f"<td>{escape(source.get('reason', ''))} "
        f'<span class="quiet">{escape(source.get("remedy", ""))}</span></td>'
        for state in order
        for name, source in sources
        if source["state"] == state
    ]
    return (f"<p>{working}</p>" if working else "") + _table(rows)
