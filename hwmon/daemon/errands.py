"""How a request learns what only the sampling loop may read, with no lock between the two."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, TypeVar

T = TypeVar("T")
MAX_WAIT_SECONDS = 10.0  # the loop is busy for under a second at a time, unless it has stalled


class LoopIsBusy(Exception):
    pass


class Errands:
    def __init__(self, wake_loop: Callable[[], None] | None) -> None:
        """With no loop to wake, nothing runs beside the caller, who does the work itself."""
        self._wake_loop = wake_loop
        self._waiting: deque[tuple[Callable[[], Any], Future[Any]]] = deque()

    def ask(self, work: Callable[[], T]) -> T:
        """Has the loop do `work` between two rounds, and returns the result."""
        if self._wake_loop is None:
            return work()
        result: Future[T] = Future()
        self._waiting.append((work, result))
        self._wake_loop()
        if not wait([result], MAX_WAIT_SECONDS).done:
            raise LoopIsBusy
        return result.result()

    def run(self) -> None:
        """Called by the loop. Those asked meanwhile wait, so that they cannot hold up a round."""
        for _ in range(len(self._waiting)):
            work, result = self._waiting.popleft()
            try:
                result.set_result(work())
            except Exception as error:
                result.set_exception(error)
