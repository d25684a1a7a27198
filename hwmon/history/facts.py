"""Which facts are in force, after the events so far."""

from collections.abc import Iterator

from hwmon.collectors.event import Ending, Event, Fact
from hwmon.model.events import WatchBegan

MAX_FACTS = 1024  # a recording might hold any number


class Facts:
    def __init__(self) -> None:
        self._facts: dict[tuple[type[Event], str], Fact] = {}  # by type and what each is about

    def add(self, event: Event) -> None:
        if isinstance(event, Fact):
            self._facts[type(event), event.about] = event
            if len(self._facts) > MAX_FACTS:
                del self._facts[next(iter(self._facts))]
        elif isinstance(event, Ending):
            self._facts = {k: f for k, f in self._facts.items() if f.about != event.about}
        elif isinstance(event, WatchBegan):
            self._facts = {}

    def __iter__(self) -> Iterator[Fact]:
        return iter(self._facts.values())
