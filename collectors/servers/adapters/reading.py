"""What an adapter learns from one poll, in terms that every kind of server shares."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from hwmon.collectors.health import Unavailable
from hwmon.collectors.sample import Key, Tally

READY, LOADING, SLEEPING = "ready", "loading", "sleeping"


@dataclass
class Reading:
    state: str = READY
    model: str = ""
    busy: int | None = None
    prefilling: int | None = None
    queued: int | None = None
    context: int | None = None
    context_ceiling: int | None = None  # given when `context` is only a lower bound
    failed_models: int | None = None
    # Counted since the adapter was made: tokens, steps, decode_seconds, prompt, drafted, accepted.
    totals: dict[str, float] = field(default_factory=dict)
    progress: object = None  # anything else that changes only when work gets done
    problem: Unavailable | None = None  # why the reading is incomplete


class Hints(NamedTuple):
    """What can be known without asking the server."""

    now: float
    working: bool | None  # whether it used CPU since the last poll; None if that cannot be seen
    sleeps: bool | None  # whether it unloads its model when idle; None if unknown
    resting: frozenset[int | None] = frozenset()  # the ports of its children that used no CPU


class Adapter(Protocol):
    def poll(self, hints: Hints) -> Reading: ...


class Totals:
    """Named totals over sources that come and go."""

    def __init__(self) -> None:
        self._tallies: dict[str, Tally] = {}

    def update(self, sources: Mapping[Key, Mapping[str, float]]) -> dict[str, float]:
        for name in {name for totals in sources.values() for name in totals}:
            values = {key: totals[name] for key, totals in sources.items() if name in totals}
            self._tallies.setdefault(name, Tally()).update(values)
        return {name: tally.total for name, tally in self._tallies.items()}
