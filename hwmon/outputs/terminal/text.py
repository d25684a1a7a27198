"""Building blocks for terminal output. Whatever came from outside is made printable here."""

from collections.abc import Iterable, Sequence

import click

from hwmon.collectors.sample import printable
from hwmon.model import units
from hwmon.outputs.verdict import Document

COLOURS = {
    "ok": "green",
    "info": "cyan",
    "warning": "yellow",
    "critical": "red",
    "unknown": "magenta",
}


def safe(text: object) -> str:
    return printable(str(text), 1000)


def badge(level: str) -> str:
    return click.style(safe(level).upper(), fg=COLOURS.get(level), bold=True)


def heading(text: str) -> str:
    return "\n" + click.style(text, bold=True)


def dim(text: str) -> str:
    return click.style(text, dim=True) if text else ""


def table(rows: Sequence[Sequence[str]], right: Iterable[int] = ()) -> list[str]:
    """Cells may be styled. The columns in `right` are aligned to the right."""
    lengths = [[len(click.unstyle(cell)) for cell in row] for row in rows]
    widths = [max(column) for column in zip(*lengths, strict=True)]
    flush_right = set(right)
    lines = []
    for row, sizes in zip(rows, lengths, strict=True):
        gaps = [" " * (width - size) for width, size in zip(widths, sizes, strict=True)]
        cells = (
            gaps[i] + cell if i in flush_right else cell + gaps[i] for i, cell in enumerate(row)
        )
        lines.append(("  " + "  ".join(cells)).rstrip())
    return lines


def finding_lines(finding: Document, lead: str = "") -> list[str]:
    title = f"{safe(finding['id'])} {safe(finding['subject'])}: {safe(finding['summary'])}"
    return [
        f"\n{lead}{badge(finding['severity'])} {title}",
        *(f"  - {safe(fact)}" for fact in finding["evidence"]),
        f"  Remedy:  {safe(finding['remedy'])}",
        f"  Confirm: {safe(finding['verify'])}",
    ]


def latency_matrix(
    typical: dict[tuple[str, ...], float], slow: dict[tuple[str, ...], float]
) -> list[str]:
    cpu_nodes, memory_nodes = (list(dict.fromkeys(pair[i] for pair in typical)) for i in (0, 1))

    def cell(pair: tuple[str, str]) -> str:
        tail = f" ({slow[pair] * 1e9:.0f})" if pair in slow else ""
        return f"{typical[pair] * 1e9:.0f}{tail}" if pair in typical else "-"

    rows = [["", *(dim(f"memory {safe(node)}") for node in memory_nodes)]]
    rows += [[f"CPUs {safe(c)}", *(cell((c, m)) for m in memory_nodes)] for c in cpu_nodes]
    title = "Memory latency between nodes, in ns: typical (slow passes)"
    return [heading(title), *table(rows, range(1, len(memory_nodes) + 1))]


def replay_lines(document: Document) -> list[str]:
    start, end = document["start"], document["time"]
    lines = [f"Recording of {units.duration(end - start)} from {units.local_time(start)}"]
    for finding in document["findings"]:
        since, until = finding["since"], finding["until"]
        minutes, seconds = divmod(round(since - start), 60)
        lines += finding_lines(
            finding, f"{units.local_time(since, '%H:%M:%S')} (+{minutes}:{seconds:02}) "
        )
        lines.append(
            "  Still open at the end"
            if until is None
            else f"  Cleared at {units.local_time(until, '%H:%M:%S')}, "
            f"after {units.duration(until - since)}"
        )
    blind = f"; {safe(document['blind']['reason'])}" if "blind" in document else ""
    count = units.count_of(len(document["findings"]), "finding")
    return [*lines, f"\n{badge(document['status'])}: {count}{blind}"]
