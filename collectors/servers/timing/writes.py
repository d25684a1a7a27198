"""Requests inferred from the system calls of Ollama's own runner (before 0.30).

The runner makes one write for each token, whether or not the client streams. It reads only when
a request arrives or ends, so reads mark the borders between requests. Measured on 0.24.0, in both
engines, a request or a health check adds about one write for every two reads. That discount also
cancels embeddings, which generate nothing.
"""

import math
from typing import NamedTuple

from hwmon.collectors.servers.events import Timing
from hwmon.collectors.servers.timing.request import Request

READS_PER_EXTRA_WRITE = 2
LEAST_TIMED_SECONDS = 0.15
LEAST_PREFILL_SECONDS = 1.5  # a shorter one is lost in the gaps between looks


class Calls(NamedTuple):
    """A process's counts of system calls, from /proc/PID/io."""

    time: float
    writes: int
    reads: int


class WriteTimer:
    def __init__(self) -> None:
        self.tokens = 0
        self.streamed = 0  # of those, the ones in an unbroken flow, which are surely tokens
        self.borders = 0  # changes whenever a request arrives or ends
        self.last: Calls | None = None  # the last look that saw a change
        self._border: float | None = None
        # Looks that saw only writes since the one before. The newest may have seen the end.
        self._first: Calls | None = None
        self._timed: Calls | None = None
        self._newest: Calls | None = None
        self._ended: list[Request] = []

    @property
    def decoding_since(self) -> float | None:
        return self._first.time if self._first else None

    def take(self) -> list[Request]:
        ended, self._ended = self._ended, []
        return ended

    def update(self, calls: Calls) -> None:
        last = self.last or calls
        writes, reads = calls.writes - last.writes, calls.reads - last.reads
        if writes or reads or self.last is None:
            self.last = calls
        self.tokens += max(writes - math.ceil(reads / READS_PER_EXTRA_WRITE), 0)
        if reads:
            # Tokens beside the reads show that the request was still going at the last look.
            if writes > reads:
                self._timed = self._newest
            self.end()
            self._border, self.borders = calls.time, self.borders + 1
        elif writes:
            self.streamed += writes if self._first else 0
            self._first = self._first or calls
            self._timed, self._newest = self._newest, calls

    def end(self) -> None:
        """The request in progress, if there is one, is over."""
        first, last, border = self._first, self._timed, self._border
        self._first = self._timed = self._newest = self._border = None
        if first is None or last is None or last.time - first.time < LEAST_TIMED_SECONDS:
            return
        tokens = last.writes - first.writes
        request = Request(Timing.WRITES, tokens, last.time - first.time, steps=tokens)
        request.depth, request.depth_known = tokens // 2, False
        if border is not None and first.time - border >= LEAST_PREFILL_SECONDS:
            request.prefill_seconds = first.time - border
        self._ended.append(request)
