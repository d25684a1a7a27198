"""Stored history as a recording."""

import contextlib
import json
import sqlite3
from collections.abc import Iterator

from hwmon.history.chunk import Column
from hwmon.history.database import Database
from hwmon.history.spool import Spool
from hwmon.model import series
from hwmon.model.snapshot import plain


def stored_columns(database: Database, start: float, end: float) -> Iterator[Column]:
    """A period's series, and what had been learned by its start: a replay needs both."""
    first = float("inf")
    for column in database.columns(start, end):
        if (metric := series.CATALOG.get(column.name)) is not None:
            first = min(first, column.points[0][0])
            # A later release may have added labels, at the end.
            yield column._replace(
                labels=(*column.labels, *[""] * len(metric.labels))[: len(metric.labels)]
            )
    if first <= end and (learned := database.learned(first)) != b"{}":
        yield Column(series.KNOWLEDGE.name, (learned.decode(errors="replace"),), [(first, 1)])


def spool_history(database: Database, start: float, end: float, spool: Spool) -> None:
    for name, labels, points in stored_columns(database, start, end):
        number = spool.number(name, dict(zip(series.CATALOG[name].labels, labels, strict=True)))
        if number is not None:
            spool.add((time, number, value) for time, value in points)


def _escape(text: str) -> str:
    return text.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")


def openmetrics(database: Database, start: float, end: float) -> Iterator[str]:
    """The format wants each series in one piece, so the pieces are sorted on disk first."""
    with contextlib.closing(sqlite3.connect("")) as pieces:
        pieces.execute("CREATE TABLE pieces (name TEXT, labels TEXT, start REAL, points TEXT)")
        pieces.executemany(
            "INSERT INTO pieces VALUES (?, ?, ?, ?)",
            (
                (c.name, json.dumps(c.labels), c.points[0][0], json.dumps(c.points))
                for c in stored_columns(database, start, end)
            ),
        )
        family, current, head, latest = "", ("", ""), "", 0.0
        for name, labels, _, points in pieces.execute("SELECT * FROM pieces ORDER BY 1, 2, 3"):
            metric = series.CATALOG[name]
            if name != family:
                family, bare = name, name.removesuffix("_total")
                yield f"# HELP {bare} {_escape(metric.help)}\n"
                yield f"# TYPE {bare} {'counter' if metric.is_counter else 'gauge'}\n"
            if (name, labels) != current:
                pairs = zip(metric.labels, json.loads(labels), strict=True)
                text = ",".join(f'{label}="{_escape(value)}"' for label, value in pairs)
                current, head, latest = (name, labels), f"{name}{{{text}}}" if text else name, -1.0
            lines = []
            for time, value in json.loads(points):
                if time > latest:  # after the clock was stepped back, two stretches overlap
                    lines.append(f"{head} {plain(value)} {time:.3f}\n")
                    latest = time
            yield "".join(lines)
    yield "# EOF\n"
