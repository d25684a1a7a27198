"""A call that may never return, kept away from its caller."""

import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class Worker(Generic[T]):
    """Runs one function on one daemon thread, one call at a time, so a hang costs one thread."""

    def __init__(
        self, name: str, function: Callable[[], T], chore: Callable[[], float | None] | None = None
    ) -> None:
        """`chore` runs between calls, and returns the seconds until it should run again, if any."""
        self.busy = False
        self._chore = chore
        self._function: Callable[[], T] | None = function
        self._thread = threading.Thread(target=self._serve, name=name, daemon=True)
        self._result: T | None = None
        # Bare locks as signals: several times cheaper than Event or Queue. Releasing one
        # sends the signal and acquiring it waits, so both start out held.
        self._begin, self._done = threading.Lock(), threading.Lock()
        self._begin.acquire()
        self._done.acquire()

    def begin(self) -> None:
        """Start a call. The function must not raise."""
        if self._thread.ident is None:
            self._thread.start()
        self.busy = True
        self._begin.release()

    def result(self, timeout: float) -> T | None:
        """What the call returned; None if there is no call, or it is still running."""
        if not self.busy or not self._done.acquire(timeout=max(timeout, 0)):
            return None
        self.busy = False
        return self._result

    def stop(self) -> None:
        self._function = None
        if self._begin.locked():
            self._begin.release()

    def _serve(self) -> None:
        chore_due: float | None = None
        while True:
            wait = -1 if chore_due is None else max(chore_due - time.monotonic(), 0)
            called = self._begin.acquire(timeout=wait)
            if (function := self._function) is None:
                return
            if called:
                self._result = function()
                self._done.release()
            if self._chore and (chore_due is None or not called):
                delay = self._chore()
                chore_due = None if delay is None else time.monotonic() + delay
