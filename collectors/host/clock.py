"""Time, behind an interface so that tests and the demo can supply their own."""

import time


class Clock:
    def __init__(self) -> None:
        self._offset = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)

    def now(self) -> float:
        """Unix time as of start-up, advancing steadily: through suspend, and past clock steps."""
        return time.clock_gettime(time.CLOCK_BOOTTIME) + self._offset

    def wall(self) -> float:
        """What the system clock says. Only for showing and storing, never for intervals."""
        return time.time()
