"""How long a server has had work to do and done none of it."""

# A server inside one prefill batch shows no progress for as long as the batch takes, which
# can be an hour; but a hung one can spin too. So time spent computing counts, at a discount.
COMPUTING_DISCOUNT = 10
# However short the stall timeout, a batch or a warm-up that keeps computing gets this long.
BATCH_GRACE_SECONDS = 300.0


class StallClock:
    def __init__(self) -> None:
        self.seconds = 0.0
        self._progress: object = None
        self._elapsed = self._excused = 0.0

    def update(
        self,
        elapsed: float,
        pending: bool,
        progress: object,
        computing: bool,
        in_batch: bool = False,
    ) -> None:
        # A gap far longer than the last is a suspend, or hwmon itself being stopped.
        step, self._elapsed = min(elapsed, max(2 * self._elapsed, 1.0)), elapsed
        if not pending or progress != self._progress:
            self.seconds = self._excused = 0.0
        elif computing and in_batch and self._excused < BATCH_GRACE_SECONDS:
            self._excused += step
        else:
            self.seconds += step / COMPUTING_DISCOUNT if computing else step
        self._progress = progress
