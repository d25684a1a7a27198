"""Writes history from a thread of its own. Nothing that happens to the disk stops monitoring."""

import fcntl
import logging
import os
import sqlite3
import threading
import zlib
from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

from hwmon.collectors.health import OK, Health
from hwmon.collectors.sample import Sample
from hwmon.config.settings import Retention
from hwmon.history import chunk
from hwmon.history.database import FILE_NAME, Database, is_damage, set_aside
from hwmon.history.learned import decode_learned, encode_learned
from hwmon.model.errors import UserError
from hwmon.model.findings import Finding
from hwmon.model.learned import Learned

FLUSH_SECONDS = 25.0
NEWS_SECONDS = 3.0
MAX_WAITING = 24  # batches held for a disk that is full or slow: ten minutes' worth
NOTHING_LEARNED = encode_learned(Learned()).decode()
RECALL_SECONDS = 86400.0
log = logging.getLogger(__name__)


class Recalled(NamedTuple):
    learned: Learned
    incidents: list[Finding]
    chart: list[Any]


class _Write(NamedTuple):
    time: float
    readings: list[tuple[str, float, list[Sample]]]
    chart: object
    incidents: list[Finding]
    learned: str


class Store:
    def __init__(self, state_dir: str, retention: Retention) -> None:
        self.health = OK
        self.retention = retention
        self._directory = state_dir
        self._database: Database | None = None
        self._lock: int | None = None
        self._readings: list[tuple[str, float, list[Sample]]] = []
        self._ended: list[Finding] = []
        self._flushed = float("-inf")
        self._waiting: deque[_Write] = deque(maxlen=MAX_WAITING)
        self._written_learned = NOTHING_LEARNED
        self._written_open: set[Finding] = set()
        self._wake = threading.Event()
        self._closing = False
        self._thread = threading.Thread(target=self._serve, name="history", daemon=True)

    def recall(self, now: float) -> Recalled:
        """Open the file, and read back what the daemon starts from."""
        try:
            database, since = self._open(), now - RECALL_SECONDS
            learned = decode_learned(database.learned())
            return Recalled(learned, database.incidents(since), list(database.chart(since)))
        except (OSError, sqlite3.Error, UserError) as error:
            self._fail(error)
            return Recalled(Learned(), [], [])
        finally:
            self._thread.start()

    def add(
        self, readings: Sequence[tuple[str, float, list[Sample]]], ended: list[Finding]
    ) -> None:
        if self.retention.enabled:
            self._readings += readings
            self._ended += ended

    def is_due(self, now: float, interval: float, news: bool = False) -> bool:
        """Whether to write now. `news` goes out early: whoever is told of it will come to look."""
        longest = NEWS_SECONDS if news else FLUSH_SECONDS - interval
        return not 0 <= now - self._flushed <= longest

    def flush(self, now: float, chart: object, ongoing: list[Finding], learned: Learned) -> None:
        incidents = [*self._ended, *ongoing] if self.retention.enabled else []
        text = encode_learned(learned).decode()
        self._waiting.append(_Write(now, self._readings, chart, incidents, text))
        self._readings, self._ended, self._flushed = [], [], now
        self._wake.set()

    @property
    def backlog(self) -> int:
        return len(self._waiting)

    def close(self) -> None:
        self._closing = True
        self._wake.set()
        self._thread.join(1.0)

    def _serve(self) -> None:
        while True:
            self._wake.wait()
            self._wake.clear()
            closing = self._closing
            try:
                while self._waiting:
                    self._write(write := self._waiting[0])
                    if self._waiting[0] is write:  # unless newer ones have pushed it out
                        self._waiting.popleft()
            except Exception as error:
                self._fail(error)
            if closing:
                self._release()
                return

    def _write(self, write: _Write) -> None:
        database = self._open()
        changed = write.learned != self._written_learned
        database.write(
            write.time,
            chunk.encode(write.readings) if write.readings else None,
            write.chart,
            [finding for finding in write.incidents if finding not in self._written_open],
            zlib.compress(write.learned.encode()) if changed else None,
            self.retention,
        )
        self._written_learned, self._written_open = write.learned, set(write.incidents)
        if self.health is not OK:
            log.info("history is being written again")
            self.health = OK

    def _open(self) -> Database:
        if self._database is None:
            os.makedirs(self._directory, exist_ok=True)
            self._take_lock()
            self._database = Database.for_writing(os.path.join(self._directory, FILE_NAME))
            self._written_open = set()
        return self._database

    def _take_lock(self) -> None:
        if self._lock is None:
            self._lock = os.open(self._directory, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UserError("another hwmon is using it") from None

    def _fail(self, error: Exception) -> None:
        reason = f"{self._directory}: {getattr(error, 'strerror', None) or error}"
        if is_damage(error):
            try:
                # Renamed before it is closed: closing would fold the journal in, and delete it.
                aside = set_aside(os.path.join(self._directory, FILE_NAME))
                log.warning("the history file is damaged (%s); it is kept as %s", error, aside)
                self._written_learned = NOTHING_LEARNED
            except OSError as problem:
                reason += f"; and it cannot be set aside: {problem.strerror}"
        elif self.health is OK:
            log.warning("history is not being written: %s. Monitoring goes on.", reason)
        if self._database:
            self._database.close()
            self._database = None
        self.health = Health(
            "failed", reason, "Make room or give access there, or change state_dir."
        )

    def _release(self) -> None:
        if self._database:
            self._database.close()
        if self._lock is not None:
            os.close(self._lock)
