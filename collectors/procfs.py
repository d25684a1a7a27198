"""Fields of /proc/PID that more than one collector needs (proc(5))."""

import os
from collections.abc import Iterable
from typing import NamedTuple

from .health import Failed
from .host import Host
from .servers.roster import Thread
from .topology import parse_cpu_list

GONE = (FileNotFoundError, ProcessLookupError)


class Stat(NamedTuple):
    major_faults: int
    start_ticks: int
    cpu: int


def parse_stat(text: str) -> Stat:
    # The name comes in brackets, and may itself hold brackets, spaces and newlines.
    fields = text.rpartition(")")[2].split()
    wanted = [fields[number - 3] for number in (12, 22, 39) if len(fields) > number - 3]
    if len(wanted) < 3 or not all(field.isdecimal() and len(field) <= 20 for field in wanted):
        raise Failed("a /proc/PID/stat is cut short or garbled")
    return Stat(*map(int, wanted))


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
                cpus |= parse_cpu_list(status.partition("\nCpus_allowed_list:\t")[2].split("\n")[0])
        except GONE:
            continue
    return cpus
