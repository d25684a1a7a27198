"""How long a server has had work to do and done none of it."""

# A server inside one prefill batch shows no progress for as long as the batch takes, which
# can be an hour; but a hung one can spin too. So time spent computing counts, at a discount.
COMPUTING_DISCOUNT = 10
MAX_STEP_SECONDS = 30.0  # a longer gap is a suspend, or hwmon itself being stopped


class StallClock:
    def __init__(self) -> None:
        self.seconds = 0.0
        self._progress: object = None

    def update(self, elapsed: float, pending: bool, progress: object, computing: bool) -> None:
        if not pending or progress != self._progress:
            self.seconds = 0.0
        else:
            step = min(elapsed, MAX_STEP_SECONDS)
            self.seconds += step / COMPUTING_DISCOUNT if computing else step
        self._progress = progress
