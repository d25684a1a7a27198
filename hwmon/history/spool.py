"""Puts any number of samples into time order, in bounded memory."""

import math
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from hwmon.collectors.sample import Labels, Metric, Sample, printable
from hwmon.model import series
from hwmon.model.errors import UserError

MAX_SERIES = 50_000
ROUND_SECONDS = 0.9  # samples closer together than this are judged together
LATEST_TIME = 4e9

Row = tuple[float, int, float]  # time, series number, value


class Moment(NamedTuple):
    time: float
    samples: list[tuple[float, Sample]]


class Spool:
    """A temporary SQLite table, which sorts on disk."""

    def __init__(self, instance: str | None = None) -> None:
        self.notes: list[str] = []
        self._instance = instance
        self._instances: set[str] = set()
        self._numbers: dict[tuple[Metric, Labels], int] = {}
        self._database = sqlite3.connect("")
        self._database.execute("CREATE TABLE samples (time REAL, series INTEGER, value REAL)")

    def number(self, name: str, labels: Mapping[str, str]) -> int | None:
        """The number of a series; None if it is not hwmon's, or is another machine's."""
        metric = series.CATALOG.get(name)
        if metric is None:
            return None
        instance = labels.get("instance", "")
        if self._instance is not None and instance not in (self._instance, ""):
            return None
        self._instances.add(printable(instance))
        if len(self._instances - {""}) > 1:
            names = " and ".join(sorted(self._instances - {""}))
            raise UserError(f"there are several machines, such as {names}: choose with --instance")
        if len(self._numbers) >= MAX_SERIES:
            raise UserError(f"there are more than {MAX_SERIES:,} series")
        values = (labels.get(label, "") for label in metric.labels)
        key = tuple(values if metric is series.KNOWLEDGE else map(printable, values))
        return self._numbers.setdefault((metric, key), len(self._numbers))

    def add(self, rows: Iterable[Row]) -> None:
        usable = (row for row in rows if math.isfinite(row[2]) and abs(row[2]) < 1e30)
        try:
            self._database.executemany("INSERT INTO samples VALUES (?, ?, ?)", usable)
        except sqlite3.OperationalError as error:
            raise UserError(
                f"cannot sort the samples in the temporary directory: {error}"
            ) from None

    def moments(self) -> Iterator[Moment]:
        keys = list(self._numbers)
        batch: dict[int, tuple[float, Sample]] = {}  # one sample a series, however many there are
        first = last = 0.0
        for time, number, value in self._database.execute("SELECT * FROM samples ORDER BY time"):
            if batch and time - first >= ROUND_SECONDS:
                yield Moment(last, list(batch.values()))
                batch = {}
            first, last = first if batch else time, time
            batch[number] = (time, Sample(keys[number][0], keys[number][1], value))
        if batch:
            yield Moment(last, list(batch.values()))

    def close(self) -> None:
        self._database.close()
