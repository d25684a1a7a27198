"""Blocks as a pipe gets them, and as a terminal does."""

import sys

from hwmon.outputs.terminal import screen
from hwmon.outputs.terminal.blocks import Heading, Span, Table

OUTSIDE = "[red]a\x1b[2J:smile:"
BLOCKS = [
    Heading("Runs"),
    Table([[OUTSIDE, Span("9.5", "green")], ["b", "10.5"]], titles=["model", "speed"], right=[1]),
]


def test_a_pipe_gets_aligned_plain_text_and_no_progress(capsys):
    with screen.progress("Reading") as report:
        report(0.5)
    screen.show(BLOCKS)
    printed = capsys.readouterr()
    assert printed.err == "" and printed.out.splitlines() == [
        "Runs",
        "  model              speed",
        "  [red]a [2J:smile:    9.5",
        "  b                   10.5",
    ]


def test_a_terminal_gets_colour_but_none_from_outside_text(capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    screen.show(BLOCKS)
    printed = capsys.readouterr().out
    assert "\x1b[32m9.5" in printed and "[red]a [2J:smile:" in printed
