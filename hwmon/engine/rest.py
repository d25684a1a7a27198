"""Whether the servers are at rest, so that what only describes their work can be read less."""

from hwmon.collectors.servers.timing.cpu import cpu_seconds
from hwmon.collectors.view import ServerView

# Answering hwmon's polls takes less. A server that waits for a slow disk, or a GPU, takes more.
RESTING_CORES = 0.005
SETTLING_SECONDS = 30.0  # the pauses of a conversation are no rest


class Rest:
    """One system call for each process, so the round in which work begins is already a full one."""

    def __init__(self) -> None:
        self._used: dict[int, float | None] = {}
        self._looked = self._stirred = float("-inf")

    def still_lasts(self, view: ServerView, now: float) -> bool:
        """In place of a round: whether a rest that had already lasted goes on."""
        return self._looked - self._stirred >= SETTLING_SECONDS and self.has_lasted(view, now)

    def has_lasted(self, view: ServerView, now: float) -> bool:
        """Called once a round."""
        before, elapsed = self._used, now - self._looked
        self._used = {pid: cpu_seconds(pid) for server in view.servers for pid in server.pids}
        self._looked = now
        is_in_sight = bool(self._used) and None not in self._used.values()
        are_the_same = is_in_sight and self._used.keys() == before.keys()
        if not are_the_same or _total(self._used) - _total(before) > RESTING_CORES * elapsed:
            self._stirred = now
        return now - self._stirred >= SETTLING_SECONDS


def _total(used: dict[int, float | None]) -> float:
    return sum(filter(None, used.values()))
