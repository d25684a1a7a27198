"""How long a server has had work to do and done none of it."""

# A server inside one prefill batch shows no progress for as long as the batch takes, which
# can be an hour; but a hung one can spin too. So time spent computing counts, at a discount.
COMPUTING_DISCOUNT = 10


class StallClock:
    def __init__(self) -> None:
        self.seconds = 0.0
        self._progress: object = None
        self._elapsed = 0.0

    def update(self, elapsed: float, pending: bool, progress: object, computing: bool) -> None:
        # A gap far longer than the last is a suspend, or hwmon itself being stopped.
        step, self._elapsed = min(elapsed, max(2 * self._elapsed, 1.0)), elapsed
        if not pending or progress != self._progress:
            self.seconds = 0.0
        else:
            self.seconds += step / COMPUTING_DISCOUNT if computing else step
        self._progress = progress
