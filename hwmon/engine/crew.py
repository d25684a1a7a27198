"""Threads for calls that are nearly always quick, but may never return."""

import time
from collections import deque
from collections.abc import Callable, Iterable

from hwmon.collectors.host.worker import Worker

PATIENCE_SECONDS = 0.02  # several times what a round's reads usually take together


class Crew:
    """One thread makes the calls in turn. Whenever it is held up, another takes over the rest.

    Waking a thread costs as much as most reads do. And threads that run at once hand Python's
    lock over at every system call, and take a second core from the server.
    """

    def __init__(self, most_threads: int) -> None:
        """`most_threads` is as many calls as can be under way at once."""
        self._most_threads = most_threads
        self._workers: list[Worker[None]] = []
        self._waiting: deque[Callable[[], None]] = deque()

    def run(self, calls: Iterable[Callable[[], None]], wait: float, earlier_too: bool) -> None:
        """Begins the calls, which must not raise, and waits for them for at most `wait` seconds."""
        give_up = time.monotonic() + wait
        self._waiting.extend(calls)
        begun = []
        while self._waiting and (worker := self._free_worker()):
            worker.begin()
            worker.result(PATIENCE_SECONDS)
            begun.append(worker)
        for worker in self._workers if earlier_too else begun:
            worker.result(give_up - time.monotonic())

    def _free_worker(self) -> Worker[None] | None:
        for worker in self._workers:
            worker.result(0)
            if not worker.busy:
                return worker
        if len(self._workers) >= self._most_threads:
            return None
        self._workers.append(Worker(f"sources {len(self._workers)}", self._work))
        return self._workers[-1]

    def _work(self) -> None:
        while call := self._next_call():
            call()

    def _next_call(self) -> Callable[[], None] | None:
        try:
            return self._waiting.popleft()
        except IndexError:  # looking first would race with the other threads
            return None

    def close(self) -> None:
        self._waiting.clear()
        for worker in self._workers:
            worker.stop()
