"""A server that is waiting for pages: loading them one at a time, or losing them again."""

import mmap
from collections.abc import Iterator

from hwmon.collectors.cpu import pressure
from hwmon.collectors.process import cgroup, delays
from hwmon.collectors.process import tree as process
from hwmon.collectors.servers import metrics
from hwmon.history.recent import Series
from hwmon.model import units
from hwmon.model.findings import WARNING, Finding
from hwmon.rules.context import Context
from hwmon.rules.server.health import is_loading

WINDOW_SECONDS = 6.0
# A load without readahead reads about one page a fault; a healthy one, 500 KB or more.
SLOW_LOAD_FAULTS_PER_SECOND = 100
SLOW_LOAD_BYTES_PER_FAULT = 4 * mmap.PAGESIZE
PAGING_FAULTS_PER_SECOND = 20
PAGING_BYTES_PER_SECOND = 5e6


def _is_filling(context: Context, server: str) -> bool:
    """Whether what the server reads stays in memory, as in a load and unlike in paging."""
    history = context.history
    if is_loading(context, server):
        return True
    resident, reads = (
        history.get(process.RESIDENT, server),
        history.get(process.STORAGE_READ, server),
    )
    if resident and reads and resident.rise(WINDOW_SECONDS) > 0.5 * reads.rise(WINDOW_SECONDS) > 0:
        return True
    # A bare process has no state to tell, so go by whether its pages are being taken away.
    evicted = history.rate(cgroup.REFAULTS, WINDOW_SECONDS, server) or 0
    faults = history.rate(process.MAJOR_FAULTS, WINDOW_SECONDS, server) or 0
    losing = evicted > faults / 2 or history.value(process.SWAPPED, server)
    tokens = history.get(metrics.TOKENS, server)
    # Where its size is not known, a server that has yet to be given any work is still loading.
    has_served = tokens and (resident or tokens.last or history.value(metrics.BUSY, server))
    return not (has_served and history.value(metrics.UP, server) != 0) and not losing


def slow_load(context: Context) -> Iterator[Finding]:
    for (server,), faults in context.history.all(process.MAJOR_FAULTS).items():
        rate = faults.rate(WINDOW_SECONDS) or 0
        read = context.history.rate(process.STORAGE_READ, WINDOW_SECONDS, server)
        if rate < SLOW_LOAD_FAULTS_PER_SECOND or faults.rise(60) < 2000 or not read:
            continue
        if read / rate < SLOW_LOAD_BYTES_PER_FAULT and _is_filling(context, server):
            yield Finding(
                "slow_load",
                WARNING,
                server,
                f"loading one page at a time, at {units.speed(read / 1e6)} MB/s",
                (
                    f"{rate:,.0f} major faults a second, of {read / rate:,.0f} bytes each",
                    "Readahead is off for the model's mapping (MADV_RANDOM), "
                    "as llama-server's --numa makes it on a machine with several nodes",
                ),
                "Load without mmap: --load-mode none, or --no-mmap on older builds. "
                "Or drop --numa, and start it under numactl --interleave=all.",
                "sudo grep -c 'VmFlags.* rr' /proc/$(pgrep -o llama-server)/smaps",
            )


def _keeps_rising(context: Context, counter: Series | None, least: float, was: bool) -> bool:
    """Faster than `least` both lately and over twice as long, so that one burst is not enough."""
    if counter is None:
        return False
    if was:
        return (counter.rate(2 * WINDOW_SECONDS) or 0) >= least / 2
    late, whole = counter.rise(WINDOW_SECONDS), counter.rise(2 * WINDOW_SECONDS)
    early_span = counter.span(2 * WINDOW_SECONDS) - counter.span(WINDOW_SECONDS)
    early = whole - late >= least * early_span
    lately = (counter.rate(WINDOW_SECONDS) or 0) >= least
    return lately and early and context.covers(counter, 2 * WINDOW_SECONDS)


def paging(context: Context) -> Iterator[Finding]:
    history = context.history
    for (server,), faults in history.all(process.MAJOR_FAULTS).items():
        was = context.is_open("paging", server)
        reads = history.get(process.STORAGE_READ, server)
        # With readahead, few faults bring in many pages.
        rereading = _keeps_rising(context, reads, PAGING_BYTES_PER_SECOND, was) and faults.rise(12)
        if not (rereading or _keeps_rising(context, faults, PAGING_FAULTS_PER_SECOND, was)):
            continue
        up = history.get(metrics.UP, server)
        just_loaded = up is not None and not all(up.recent(2 * WINDOW_SECONDS, 3))
        loads = (
            f for f in (*context.open.values(), *context.ended) if f.key == ("slow_load", server)
        )
        just_loaded |= any(
            context.now - (f.until or context.now) <= 2 * WINDOW_SECONDS for f in loads
        )
        if is_loading(context, server) or (
            not was and (just_loaded or _is_filling(context, server))
        ):
            continue
        yield _paging_finding(context, server, faults.rate(WINDOW_SECONDS) or 0)


def _paging_finding(context: Context, server: str, faults: float) -> Finding:
    history = context.history
    summary = f"waiting for evicted memory: {faults:,.0f} major faults a second"
    if read := history.rate(process.STORAGE_READ, WINDOW_SECONDS, server):
        summary += f", {units.speed(read / 1e6)} MB/s from storage"
    rates = (
        (history.rate(cgroup.REFAULTS, 12, server), "{:,.0f} evicted pages a second are read back"),
        (history.rate(pressure.SWAP_IN, 12), "{:,.0f} pages a second come in from swap"),
        (history.rate(pressure.STALLED, 12, "memory"), "Tasks wait for memory {:.0%} of the time"),
        (
            history.rate(delays.BLOCK_IO_DELAY, 12, server),
            "{:.2f} s of each second goes on storage",
        ),
        (history.rate(delays.SWAP_IN_DELAY, 12, server), "{:.2f} s of each second goes on swap"),
        (history.rate(delays.RECLAIM_DELAY, 12, server), "{:.2f} s of each second goes on reclaim"),
    )
    evidence = [text.format(rate) for rate, text in rates if rate]
    remedy = (
        "The model does not fit in the memory left. Stop other programs, or use a smaller model."
    )
    if limit := history.value(cgroup.MEMORY_LIMIT, server):
        evidence.insert(0, f"Its cgroup limits it to {units.size(limit)}")
        remedy = "Raise its memory limit (MemoryMax=, docker --memory), or use a smaller model."
    evidence = evidence or ["It is past loading, and its resident memory is not growing"]
    return Finding(
        "paging", WARNING, server, summary, tuple(evidence), remedy, "vmstat 1 5", weight=faults
    )
