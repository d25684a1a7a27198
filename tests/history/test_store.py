import errno
import os
import signal
import sqlite3
import subprocess
import sys
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hwmon.collectors.memory import dimm, uncore
from hwmon.config.settings import Retention
from hwmon.history import chunk
from hwmon.history.database import FILE_NAME, Database
from hwmon.history.store import Store
from hwmon.model.findings import Finding, Severity
from hwmon.model.learned import Learned, ThrottlePoint
from tests.support.bench import START
from tests.support.running import eventually, hwmon
from tests.support.tools import REPOSITORY

LABELS = ("socket0/channel0/slot0", "0", "0", "0", "imc")
FINDING = Finding(
    "dimm_heating", Severity.WARNING, LABELS[0], "hot", ("fact",), "fan", "look", since=START
)


def write(store, time, celsius=50, ongoing=(), learned=None):
    store.add([("dimm", time, [dimm.TEMPERATURE.sample(celsius, *LABELS)])], [])
    store.flush(time, None, list(ongoing), learned or Learned())


def started(directory, retention=None):
    store = Store(str(directory), retention or Retention())
    return store, store.recall(START)


def finish(store):
    eventually(lambda: not store.backlog, pause=0.005)
    store.close()


def stored(directory):
    database = Database.for_reading(str(directory))
    points = [point for column in database.columns(0, 4e9) for point in column.points]
    database.close()
    return points


@given(
    st.lists(
        st.none() | st.integers(0, 2**64) | st.floats(allow_nan=False, allow_infinity=False),
        min_size=1,
    )
)
def test_a_chunk_gives_back_exactly_what_went_in(values):
    readings = [
        ("s", START + 2 * n, list(uncore.CLOCK.if_known(v, 0, 1))) for n, v in enumerate(values)
    ]
    points = [point for column in chunk.decode(chunk.encode(readings)) for point in column.points]
    assert points == [(START + 2 * n, v) for n, v in enumerate(values) if v is not None]


def test_incidents_and_what_was_learned_come_back_after_a_restart(tmp_path):
    store, _ = started(tmp_path)
    write(
        store,
        START + 10,
        ongoing=[FINDING],
        learned=Learned(throttle_point=ThrottlePoint(onset=71)),
    )
    finish(store)
    store, recalled = started(tmp_path)
    store.close()
    assert recalled.learned == Learned(throttle_point=ThrottlePoint(onset=71))
    assert recalled.incidents == [FINDING.but(until=START + 10)]


def test_a_write_is_due_at_once_then_within_25_seconds_and_sooner_with_news(tmp_path):
    store, _ = started(tmp_path)
    assert store.is_due(START, 2)
    write(store, START)
    assert [store.is_due(START + seconds, 2) for seconds in (22, 24, -5)] == [False, True, True]
    assert store.is_due(START + 4, 2, news=True) and not store.is_due(START + 16, 2)
    assert store.is_due(START + 15, 15)
    store.close()


def test_format_1_opens_whole(tmp_path):
    with sqlite3.connect(tmp_path / FILE_NAME) as connection:
        connection.executescript((REPOSITORY / "tests/data/history-format-1.sql").read_text())
    connection.close()
    store, recalled = started(tmp_path)
    store.close()
    assert recalled.learned.throttle_point.onset == 78
    assert {finding.id for finding in recalled.incidents} >= {"dimm_heating", "dimm_throttling"}
    assert recalled.chart and store.health.state == "ok"
    replayed = hwmon(
        "replay", "--state-dir", tmp_path, "--since", int(START), "--until", int(START) + 2000
    )
    assert (replayed.returncode, replayed.stderr) == (2, "")


def test_a_newer_format_is_refused_and_left_untouched(tmp_path):
    connection = sqlite3.connect(tmp_path / FILE_NAME)
    connection.execute("PRAGMA user_version = 2")
    connection.close()
    before = (tmp_path / FILE_NAME).read_bytes()
    store, _ = started(tmp_path)
    write(store, START)
    store.close()
    assert "newer hwmon" in store.health.reason
    assert (tmp_path / FILE_NAME).read_bytes() == before


def test_a_damaged_file_is_set_aside_and_history_goes_on(tmp_path):
    (tmp_path / FILE_NAME).write_bytes(b"not a database" * 500)
    store, _ = started(tmp_path)
    write(store, START)
    finish(store)
    assert [path.read_bytes() for path in tmp_path.glob("*.damaged-*")] == [b"not a database" * 500]
    assert (stored(tmp_path), store.health.state) == ([(START, 50)], "ok")


def test_a_damaged_record_is_skipped(tmp_path):
    store, _ = started(tmp_path)
    for offset in range(3):
        write(store, START + offset)
    finish(store)
    with sqlite3.connect(tmp_path / FILE_NAME) as connection:
        connection.execute(
            "UPDATE chunks SET samples = ? WHERE end_ms = ?", (zlib.compress(b"[1]"), START * 1000)
        )
    connection.close()
    assert stored(tmp_path) == [(START + 1, 50), (START + 2, 50)]


@pytest.mark.parametrize(
    "error",
    [
        sqlite3.OperationalError("database or disk is full"),
        OSError(errno.EROFS, "Read-only file system"),
    ],
)
def test_readings_wait_out_a_disk_that_takes_none(tmp_path, monkeypatch, error):
    def refuse(*_):
        raise error

    store, _ = started(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(Database, "write", refuse)
        write(store, START)
        eventually(lambda: store.health.state == "failed")
    write(store, START + 25)
    finish(store)
    assert (stored(tmp_path), store.health.state) == ([(START, 50), (START + 25, 50)], "ok")


def test_a_second_daemon_keeps_out_of_the_first_ones_file(tmp_path):
    (first, _), (second, _) = started(tmp_path), started(tmp_path)
    assert (first.health.state, second.health.state) == ("ok", "failed")
    first.close()
    second.close()


def test_old_readings_expire_but_not_all_at_once_when_the_clock_jumps(tmp_path):
    database = Database.for_writing(str(tmp_path / FILE_NAME))

    def add(time):
        record = chunk.encode([("dimm", time, [dimm.TEMPERATURE.sample(50, *LABELS)])])
        database.write(time, record, None, [], None, Retention(keep=100))

    for offset in range(150):
        add(START + offset)
    assert stored(tmp_path)[0][0] == START + 49
    add(START + 1e8)
    assert len(stored(tmp_path)) > 80
    database.close()


def test_the_size_limit_holds(tmp_path):
    database = Database.for_writing(str(tmp_path / FILE_NAME))
    for offset in range(150):
        database.write(
            START + offset, os.urandom(100_000), None, [], None, Retention(max_size=8 * 10**6)
        )
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= 8 * 10**6
    database.close()


WRITER = """
import sys
from tests.history.test_store import *
store, recalled = started(sys.argv[1])
count = int(recalled.learned.gpu_use.get("count", 0))
while True:
    count += 1
    write(store, START + count, celsius=count, learned=Learned(gpu_use={"count": count}))
    eventually(lambda: not store.backlog, pause=0)
    print(count, flush=True)
"""


def test_sigkill_in_the_middle_of_writes_loses_nothing_that_was_written(tmp_path):
    for attempt in range(8):
        with subprocess.Popen(
            [sys.executable, "-c", WRITER, tmp_path], stdout=subprocess.PIPE, cwd=REPOSITORY
        ) as writer:
            confirmed = [int(writer.stdout.readline()) for _ in range(3 + attempt)][-1]
            writer.send_signal(signal.SIGKILL)
        counts = [value for _, value in stored(tmp_path)]
        assert counts == list(range(1, len(counts) + 1)) and len(counts) >= confirmed
    assert not list(tmp_path.glob("*.damaged-*"))
