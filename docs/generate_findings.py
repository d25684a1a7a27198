"""Rewrites the tables of findings.md from the declarations, here or in the directory given."""

import sys
from collections.abc import Iterator
from pathlib import Path

from hwmon.rules.kinds import Kind
from hwmon.rules.registry import KINDS, MODULES

PAGE = Path(__file__).with_name("findings.md")
BEGIN = "<!-- From here to the end: written by docs/generate_findings.py from the declarations. -->"
SECTIONS = {
    "server": "The server",
    "diagnosis": "The server",
    "gpu": "GPUs",
    "cpu": "CPUs",
    "memory": "Memory",
    "board": "What is fitted",
}


def _row(kind: Kind) -> str:
    severity = "advice" if kind.is_advice else kind.severity
    cells = (
        f"`{kind.id}`, {severity}",
        kind.meaning,
        "yes" if kind.effect.can_slow else "",
        kind.remedy,
        f"`{kind.verify}`",
    )
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def tables() -> Iterator[str]:
    by_section: dict[str, list[Kind]] = {title: [] for title in SECTIONS.values()}
    for module, kind in zip(MODULES, KINDS.values(), strict=True):
        by_section.setdefault(SECTIONS.get(module.partition(".")[0], "Others"), []).append(kind)
    for title, kinds in by_section.items():
        yield f"\n### {title}\n"
        yield "| Finding | Meaning | Can be a cause | Remedy | Confirm |\n|---|---|---|---|---|"
        yield from map(_row, sorted(kinds, key=lambda kind: (-kind.severity.rank, kind.id)))


if __name__ == "__main__":
    prose = PAGE.read_text(encoding="utf-8").partition(BEGIN)[0]
    target = Path(sys.argv[1], PAGE.name) if sys.argv[1:] else PAGE
    target.write_text("\n".join([prose + BEGIN, *tables(), ""]), encoding="utf-8")
