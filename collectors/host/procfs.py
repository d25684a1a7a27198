"""Fields of /proc/PID that more than one collector needs (proc(5))."""

import os
import re
import time
from collections.abc import Iterable
from typing import NamedTuple

from hwmon.collectors.health import Failed
from hwmon.collectors.host.cpus import parse_cpu_list
from hwmon.collectors.host.machine import Host, is_count
from hwmon.collectors.view import Thread

GONE = (FileNotFoundError, ProcessLookupError)
# Fields of /proc/PID/stat, numbered from 1 as in the manual.
_STATE, _PARENT, _MAJOR_FAULTS, _THREADS, _START_TIME, _PROCESSOR = 3, 4, 12, 20, 22, 39
_USER_TIME, _SYSTEM_TIME = 14, 15
_MAX_STAT_BYTES = 4096
FROZEN = ("T", "t")  # the states of a process stopped by a signal, and by a debugger


class Stat(NamedTuple):
    major_faults: int
    start_ticks: int
    cpu: int
    cpu_ticks: int  # used so far, by all of its threads
    parent: int
    threads: int
    state: str  # of the main thread: R running, T or t stopped, Z zombie, and so on

    @property
    def has_ended(self) -> bool:
        """The main thread can be a zombie while others still run, or still free memory."""
        return self.state in ("Z", "X") and self.threads <= 1


def parse_stat(text: str) -> Stat:
    # The name comes in brackets, and may itself hold brackets, spaces and newlines.
    after_name = text.rpartition(")")[2].split()

    def number(field: int) -> int:
        index = field - _STATE  # the first after the name
        if index >= len(after_name) or not is_count(after_name[index]):
            raise Failed("a /proc/PID/stat is cut short or garbled")
        return int(after_name[index])

    return Stat(
        major_faults=number(_MAJOR_FAULTS),
        start_ticks=number(_START_TIME),
        cpu=number(_PROCESSOR),
        cpu_ticks=number(_USER_TIME) + number(_SYSTEM_TIME),
        parent=number(_PARENT),
        threads=number(_THREADS),
        state=after_name[0],
    )


def live_stat(pid: int) -> Stat | None:
    """Of a process on this machine; None once it has ended, even if nobody has reaped it."""
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
            stat = parse_stat(file.read(_MAX_STAT_BYTES).decode(errors="replace"))
    except (OSError, Failed):
        return None
    return None if stat.has_ended else stat


def age_of(start_ticks: int) -> float:
    """Seconds since a process started. No step of the wall clock changes it."""
    return time.clock_gettime(time.CLOCK_BOOTTIME) - start_ticks / os.sysconf("SC_CLK_TCK")


def last_cpus(host: Host, threads: Iterable[Thread]) -> list[int]:
    """The CPU that each thread last ran on."""
    stats = (host.optional(f"/proc/{pid}/task/{tid}/stat") for pid, tid in threads)
    return [parse_stat(stat).cpu for stat in stats if stat]


def allowed_cpus(host: Host, threads: Iterable[Thread]) -> set[int]:
    """The CPUs that any of the threads may run on."""
    cpus: set[int] = set()
    for pid, tid in threads:
        try:
            if host.live:
                cpus |= os.sched_getaffinity(tid)
            else:
                status = host.read(f"/proc/{pid}/task/{tid}/status")
                listed = re.search(r"^Cpus_allowed_list:\t(.*)", status, re.MULTILINE)
                cpus |= parse_cpu_list(listed[1] if listed else "")
        except GONE:
            continue
    return cpus
