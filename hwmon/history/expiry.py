"""Keeps the history file within its age and size, by deleting the oldest of everything."""

import sqlite3

from hwmon.config.settings import Retention

WAL_BYTES = 2 << 20
KEEP_RUNS_SECONDS = 366 * 86400.0
RUNS_SHARE = 0.25  # of the room at most, so that a crash loop cannot crowd out the samples
# A clock that jumps years ahead must not expire everything at once.
MAX_EXPIRED_PER_WRITE = 16
MAX_EVICTED_PER_WRITE = 256  # for size; a write stays short even if max_size was just lowered
# Deleting one chunk dirties as many pages as a dozen do, so they are left to pile up for this
# share of `keep`: five minutes of a week.
OVERDUE_SHARE = 1 / 2000

# The times from which something can be deleted. A copy of the knowledge, or of the facts, is
# needed until the next one begins.
_EXPIRIES = """
    SELECT min(time) FROM (
        SELECT min(end_ms) / 1000.0 AS time FROM chunks
        UNION ALL SELECT min(until) FROM incidents
        UNION ALL SELECT (SELECT time FROM knowledge ORDER BY slot LIMIT 1 OFFSET 1)
        UNION ALL SELECT (SELECT time FROM facts ORDER BY time LIMIT 1 OFFSET 1)
    )
"""
_DELETIONS = (
    "DELETE FROM chunks WHERE end_ms <= round(:time * 1000)",
    "DELETE FROM incidents WHERE until <= :time",
    "DELETE FROM knowledge WHERE slot < (SELECT max(slot) FROM knowledge WHERE time <= :time)",
    "DELETE FROM facts WHERE time < (SELECT max(time) FROM facts WHERE time <= :time)",
)


def expire(connection: sqlite3.Connection, now: float, retention: Retention) -> None:
    """Open incidents, the newest knowledge and the facts in force are never deleted."""
    cutoff = now - retention.keep
    if _oldest(connection) < cutoff - retention.keep * OVERDUE_SHARE:
        for _ in range(MAX_EXPIRED_PER_WRITE):
            if (oldest := _oldest(connection)) >= cutoff:
                break
            _delete_up_to(connection, oldest)
    for _ in range(MAX_EVICTED_PER_WRITE):
        if _used_bytes(connection) <= _room(retention):
            break
        if (oldest := _oldest(connection)) == float("inf"):
            break
        _delete_up_to(connection, oldest)


def expire_runs(connection: sqlite3.Connection, now: float, retention: Retention) -> None:
    """Runs outlast samples. This reads every run, so it is not for every write."""
    old = "SELECT id FROM runs WHERE seen < ? ORDER BY seen LIMIT ?"
    cutoff = now - max(KEEP_RUNS_SECONDS, retention.keep)
    connection.execute(f"DELETE FROM runs WHERE id IN ({old})", (cutoff, MAX_EXPIRED_PER_WRITE))
    room = RUNS_SHARE * _room(retention)
    for number, size in connection.execute(
        "SELECT id, length(run) FROM runs ORDER BY seen DESC"
    ).fetchall():
        room -= size
        if room < 0:
            connection.execute("DELETE FROM runs WHERE id = ?", (number,))


def _room(retention: Retention) -> int:
    """What is left for the file itself, beside its journal and the pages not yet given back."""
    return max(retention.max_size - 2 * WAL_BYTES, retention.max_size // 2)


def _used_bytes(connection: sqlite3.Connection) -> int:
    pages, free, size = (
        int(connection.execute(f"PRAGMA {name}").fetchone()[0])
        for name in ("page_count", "freelist_count", "page_size")
    )
    return (pages - free) * size


def _oldest(connection: sqlite3.Connection) -> float:
    (time,) = connection.execute(_EXPIRIES).fetchone()
    return float("inf") if time is None else float(time)


def _delete_up_to(connection: sqlite3.Connection, time: float) -> None:
    for statement in _DELETIONS:
        connection.execute(statement, {"time": time})
