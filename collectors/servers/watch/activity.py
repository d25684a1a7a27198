"""Whether a server's processes are doing anything, seen without asking the server."""

import contextlib

import psutil

from hwmon.collectors.servers.timing.cpu import WORKING_CORES, cpu_seconds

MIB = 1 << 20
# A running thread's time is booked at each scheduler tick, so short spans are uneven.
LEAST_SPAN_SECONDS = 0.45
# Reading a request counts as reading. One round of health checks is a few hundred bytes.
POLL_BYTES = 2048


class Activity:
    def __init__(self) -> None:
        self.working: bool | None = None  # lately; None if that cannot be seen
        self._time = float("-inf")
        self._cpu: dict[int, float] = {}
        self._read: dict[int, int] = {}
        self._workers: set[int] = set()
        self._rounds_with_reads = 0
        self._most_resident = 0

    @property
    def load_progress(self) -> tuple[int, int] | None:
        """Changes whenever a load gets further; None if the processes are out of sight."""
        return (self._rounds_with_reads, self._most_resident // MIB) if self._cpu else None

    def take_workers(self) -> set[int]:
        """The processes that have worked since this was last asked."""
        workers, self._workers = self._workers, set()
        return workers

    def measure(self, pids: tuple[int, ...], now: float, *, in_doubt: bool, polled: bool) -> None:
        """Reads and memory cost more to look at, so they are left alone unless `in_doubt`.

        `polled` says that hwmon's own requests reach the server, which may read them.
        """
        span = now - self._time
        if span < LEAST_SPAN_SECONDS:
            return
        before, self._time = self._cpu, now
        self._cpu = {pid: used for pid in pids if (used := cpu_seconds(pid)) is not None}
        if in_doubt:
            readers = self._measure_load(POLL_BYTES if polled else 0)
        else:
            readers, self._read, self._most_resident = set(), {}, 0
        if not (before and self._cpu):
            self.working = None
            return
        least = WORKING_CORES * span
        workers = {pid for pid, used in self._cpu.items() if used - before.get(pid, 0) >= least}
        self.working = bool(workers or readers)
        self._workers = (self._workers | workers | readers) & self._cpu.keys()

    def _measure_load(self, ignored_bytes: int) -> set[int]:
        """Returns the processes that are reading in earnest."""
        before, self._read, resident = self._read, {}, 0
        for pid in self._cpu:
            with contextlib.suppress(psutil.Error):
                process = psutil.Process(pid)
                resident += process.memory_info().rss
                self._read[pid] = _bytes_read(process)
        self._most_resident = max(self._most_resident, resident)
        rises = {pid: read - before.get(pid, read) for pid, read in self._read.items()}
        if sum(rises.values()) > ignored_bytes:
            self._rounds_with_reads += 1
        return {pid for pid, rise in rises.items() if rise > MIB}


def _bytes_read(process: psutil.Process) -> int:
    try:
        io = process.io_counters()
    except (psutil.AccessDenied, AttributeError):  # another user's, or no I/O accounting
        return 0
    return io.read_bytes + io.read_chars
