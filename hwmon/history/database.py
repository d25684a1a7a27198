"""The history file. docs/history.md describes its format."""

import contextlib
import json
import os
import sqlite3
import time
import zlib
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import quote

import msgspec

from hwmon.config.settings import Retention
from hwmon.history import chunk
from hwmon.model.errors import UserError
from hwmon.model.findings import Finding

FILE_NAME = "history.sqlite"
FORMAT_VERSION = 1
KNOWLEDGE_SLOT_SECONDS = 3600  # one copy of what was learned is kept for each
# A clock that jumps years ahead must not expire everything at once.
MAX_EXPIRED_PER_WRITE = 16
WAL_BYTES = 2 << 20
DAMAGED_RECORD = (zlib.error, ValueError, TypeError, KeyError, msgspec.DecodeError)

_SCHEMA = f"""
BEGIN;
CREATE TABLE chunks (end_ms INTEGER PRIMARY KEY, chart TEXT, samples BLOB NOT NULL);
CREATE TABLE knowledge (slot INTEGER PRIMARY KEY, time REAL NOT NULL, learned BLOB NOT NULL);
CREATE TABLE incidents (
    since REAL, id TEXT, subject TEXT, until REAL, finding TEXT NOT NULL,
    PRIMARY KEY (since, id, subject)
);
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


def is_damage(error: Exception) -> bool:
    """sqlite3 raises the base class for SQLITE_CORRUPT and SQLITE_NOTADB, and for nothing else."""
    return type(error) is sqlite3.DatabaseError


def set_aside(path: str) -> str:
    """Rename a damaged file, with its journal, to a name not in use."""
    stem = f"{path}.damaged-{time.strftime('%Y%m%d-%H%M%S')}"
    names = (f"{stem}-{number}" if number else stem for number in range(1000))
    aside = next(name for name in names if not os.path.exists(name))
    for suffix in ("-wal", "-shm", ""):
        with contextlib.suppress(FileNotFoundError):
            os.rename(path + suffix, aside + suffix)
    return aside


class Database:
    def __init__(self, connection: sqlite3.Connection, path: str) -> None:
        self._connection = connection
        self.skipped = 0  # damaged records
        self.version = self._number("PRAGMA user_version")
        if self.version > FORMAT_VERSION:
            raise UserError(
                f"{path} has format {self.version}, from a newer hwmon; "
                f"this one reads {FORMAT_VERSION}"
            )

    @classmethod
    def for_writing(cls, path: str) -> "Database":
        connection = sqlite3.connect(path, timeout=2, check_same_thread=False)
        try:
            database = cls(connection, path)
            connection.executescript(
                "PRAGMA page_size = 1024; PRAGMA auto_vacuum = INCREMENTAL; "
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA cache_size = -256; "
                "PRAGMA secure_delete = OFF; "  # Debian's default writes expired pages again
                f"PRAGMA journal_size_limit = {WAL_BYTES};"
            )
            if database.version == 0:
                connection.executescript(_SCHEMA)
                database.version = FORMAT_VERSION
            with connection:  # what was open when hwmon last stopped ended with its last reading
                end = "max(since, coalesce((SELECT max(end_ms) FROM chunks) / 1000.0, 0))"
                connection.execute(f"UPDATE incidents SET until = {end} WHERE until IS NULL")
        except BaseException:
            connection.close()
            raise
        return database

    @classmethod
    def for_reading(cls, state_dir: str) -> "Database":
        path = os.path.join(state_dir, FILE_NAME)
        try:
            open(path, "rb").close()
        except OSError as error:
            hint = "try sudo" if isinstance(error, PermissionError) else "hwmon run writes it"
            raise UserError(f"cannot read {path}: {error.strerror}; {hint}") from None
        # With no daemon, SQLite cannot make its index in a directory that is not ours.
        for mode in ("mode=ro", "immutable=1"):
            connection = sqlite3.connect(f"file:{quote(os.path.abspath(path))}?{mode}", uri=True)
            try:
                return cls(connection, path)
            except sqlite3.Error as error:
                connection.close()
                problem = error
        raise UserError(f"cannot read {path}: {problem}")

    def _number(self, query: str) -> int:
        return int(self._connection.execute(query).fetchone()[0])

    def write(
        self,
        now: float,
        samples: bytes | None,
        chart: object,
        incidents: Sequence[Finding],
        learned: bytes | None,
        retention: Retention,
    ) -> None:
        execute = self._connection.execute
        with self._connection:
            if samples:
                row = (round(now * 1000), json.dumps(chart, separators=(",", ":")), samples)
                execute("INSERT OR IGNORE INTO chunks VALUES (?, ?, ?)", row)
            for f in incidents:
                fields = (f.since, f.id, f.subject, f.until, json.dumps(f.document()))
                execute("INSERT OR REPLACE INTO incidents VALUES (?, ?, ?, ?, ?)", fields)
            if learned:
                slot = int(now // KNOWLEDGE_SLOT_SECONDS)
                execute("DELETE FROM knowledge WHERE slot > ?", (slot,))  # the clock went back
                execute("INSERT OR REPLACE INTO knowledge VALUES (?, ?, ?)", (slot, now, learned))
            self._expire(now, retention)
        if self._number("PRAGMA freelist_count") > 1024:
            self._connection.executescript("PRAGMA incremental_vacuum(512)")

    def _first_time(self) -> float:
        (first,) = self._connection.execute("SELECT min(end_ms) / 1000.0 FROM chunks").fetchone()
        return float("inf") if first is None else float(first)

    def _expire(self, now: float, retention: Retention) -> None:
        execute, before = self._connection.execute, now - retention.keep
        # A few minutes' worth at a time: deleting one chunk dirties as many pages as a dozen.
        overdue = self._first_time() < before - retention.keep / 2000
        room = max(retention.max_size - 2 * WAL_BYTES, retention.max_size // 2)
        for _ in range(MAX_EXPIRED_PER_WRITE):
            pages = self._number("PRAGMA page_count") - self._number("PRAGMA freelist_count")
            full = pages * self._number("PRAGMA page_size") > room
            if not (full or (overdue and self._first_time() < before)):
                break
            execute("DELETE FROM chunks WHERE end_ms = (SELECT min(end_ms) FROM chunks)")
        before = min(before, self._first_time())
        execute("DELETE FROM incidents WHERE until < ?", (before,))
        kept = "SELECT max(slot) FROM knowledge WHERE slot < ?"
        execute(f"DELETE FROM knowledge WHERE slot < ({kept})", (before // KNOWLEDGE_SLOT_SECONDS,))

    def _records(self, query: str, *parameters: float) -> Iterator[Any]:
        return self._connection.execute(query, parameters) if self.version else iter(())

    def learned(self, as_of: float = float("inf")) -> bytes:
        """The JSON of what had been learned by a time."""
        query = "SELECT learned FROM knowledge WHERE time <= ? ORDER BY slot DESC"
        for (record,) in self._records(query, as_of):
            with contextlib.suppress(*DAMAGED_RECORD):
                return zlib.decompress(record)
        return b"{}"

    def incidents(self, since: float) -> list[Finding]:
        found = []
        query = "SELECT until, finding FROM incidents WHERE until >= ? ORDER BY since"
        for until, text in self._records(query, since):
            with contextlib.suppress(*DAMAGED_RECORD):
                found.append(msgspec.json.decode(text, type=Finding).but(until=until))
        return found

    def chart(self, since: float) -> Iterator[Any]:
        for (text,) in self._records("SELECT chart FROM chunks WHERE end_ms >= ?", since * 1000):
            with contextlib.suppress(*DAMAGED_RECORD):
                yield json.loads(text)

    def columns(self, start: float, end: float) -> Iterator[chunk.Column]:
        query = "SELECT samples FROM chunks WHERE end_ms BETWEEN ? AND ?"
        try:
            for (record,) in self._records(query, start * 1000, (end + 60) * 1000):
                try:
                    columns = list(chunk.decode(record))
                except DAMAGED_RECORD:
                    self.skipped += 1
                    continue
                for column in columns:
                    if points := [point for point in column.points if start <= point[0] <= end]:
                        yield column._replace(points=points)
        except sqlite3.DatabaseError as error:
            raise UserError(f"the history cannot be read to its end: {error}") from None

    def close(self) -> None:
        self._connection.close()
