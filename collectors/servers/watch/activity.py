"""Whether a server's processes are doing anything, seen without asking the server."""

import contextlib
from typing import NamedTuple

import psutil

WORKING_CORES = 0.05  # answering hwmon's polls takes far less
STEP_BYTES = 1 << 20
# CPU time comes in ticks of 10 ms, so over a shorter span one tick would look like work.
LEAST_SPAN_SECONDS = 0.45


class _Work(NamedTuple):
    cpu_seconds: float
    read_bytes: int


class Activity:
    def __init__(self) -> None:
        self.working: bool | None = None  # lately; None if that cannot be seen
        self._work: dict[int, _Work] = {}
        self._time = float("-inf")
        self._workers: set[int] = set()
        self._most_resident = 0

    @property
    def load_progress(self) -> tuple[int, int] | None:
        """Changes whenever a load gets further; None if the processes are out of sight."""
        if not self._work:
            return None
        return sum(w.read_bytes for w in self._work.values()), self._most_resident // STEP_BYTES

    def begin_load(self) -> None:
        self._most_resident = 0

    def take_workers(self) -> set[int]:
        """The processes that have worked since this was last asked."""
        workers, self._workers = self._workers, set()
        return workers

    def measure(self, pids: tuple[int, ...], now: float) -> None:
        if (span := now - self._time) < LEAST_SPAN_SECONDS:
            return
        before, self._work, self._time, resident = self._work, {}, now, 0
        for pid in pids:
            with contextlib.suppress(psutil.Error):
                process = psutil.Process(pid)
                resident += process.memory_info().rss
                self._work[pid] = _Work(sum(process.cpu_times()[:2]), _bytes_read(process))
        self._most_resident = max(self._most_resident, resident)
        if not (before and self._work):
            self.working = None
            return
        workers = {
            pid for pid, work in self._work.items() if _has_worked(work, before.get(pid), span)
        }
        self.working = bool(workers)
        self._workers = (self._workers | workers) & self._work.keys()


def _bytes_read(process: psutil.Process) -> int:
    try:
        io = process.io_counters()
    except (psutil.AccessDenied, AttributeError):  # another user's, or no I/O accounting
        return 0
    return io.read_bytes + io.read_chars


def _has_worked(work: _Work, before: _Work | None, span: float) -> bool:
    cpu, read = before or (0.0, 0)
    return work.cpu_seconds - cpu >= WORKING_CORES * span or work.read_bytes - read > STEP_BYTES
