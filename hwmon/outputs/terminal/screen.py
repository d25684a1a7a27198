"""Puts blocks on the screen: through rich on a terminal, and as plain text anywhere else.

Importing rich takes about as long as the rest of `hwmon check`, so a pipe never loads it.
"""

import contextlib
import sys
from collections.abc import Callable, Iterable, Iterator

import click

from hwmon.outputs.terminal.blocks import Block, Heading, Line, Table, Unbroken, spans

INDENT = "  "


def show(blocks: Iterable[Block]) -> None:
    if sys.stdout.isatty():
        from hwmon.outputs.terminal import styled

        styled.show(blocks)
    else:
        click.echo(plain(blocks))


@contextlib.contextmanager
def progress(title: str, total: float | None = 1.0) -> Iterator[Callable[..., None]]:
    """A bar on standard error, if that is a terminal, which goes when the work is over.

    Yields `report(done, title=None)`. With no total, the bar only shows that work goes on.
    """
    if sys.stderr.isatty():
        from hwmon.outputs.terminal import styled

        with styled.progress(title, total) as report:
            yield report
    else:
        yield lambda done, title=None: None


@contextlib.contextmanager
def live(full_screen: bool = False) -> Iterator[Callable[[Iterable[Block]], None]]:
    """Yields `draw(blocks)`, which replaces what was drawn before. A pipe is sent nothing."""
    if sys.stdout.isatty():
        from hwmon.outputs.terminal import styled

        with styled.live(full_screen) as draw:
            yield draw
    else:
        yield lambda blocks: None


def plain(blocks: Iterable[Block]) -> str:
    lines: list[str] = []
    for block in blocks:
        if isinstance(block, Table):
            lines += _plain_table(block)
        elif isinstance(block, Heading):
            lines += ["", _plain_line(block.line)]
        else:
            lines.append(_plain_line(block.line if isinstance(block, Unbroken) else block))
    return "\n".join(line.rstrip() for line in lines).lstrip("\n")


def _plain_line(line: Line) -> str:
    return "".join(span.text for span in spans(line))


def _plain_table(table: Table) -> Iterator[str]:
    titled = [table.titles, *table.rows] if table.titles else table.rows
    rows = [[_plain_line(cell) for cell in row] for row in titled]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield INDENT + (" " * table.gap).join(
            cell.rjust(width) if column in table.right else cell.ljust(width)
            for column, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
