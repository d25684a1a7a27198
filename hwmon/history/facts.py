"""Which facts are in force, after the events so far."""

from collections import deque
from collections.abc import Iterator

from hwmon.collectors.event import Ending, Event, Fact
from hwmon.model.events import WatchBegan

MAX_FACTS = 1024  # a recording might hold any number


class Facts:
    def __init__(self) -> None:
        self._facts: dict[tuple[type[Event], str], Fact] = {}  # by type and what each is about
        # Sources read side by side, so what one saw may arrive after another has seen its end.
        self._gone: deque[str] = deque(maxlen=MAX_FACTS)

    def add(self, event: Event) -> None:
        if isinstance(event, Fact) and event.about not in self._gone:
            self._facts[type(event), event.about] = event
            if len(self._facts) > MAX_FACTS:
                del self._facts[next(iter(self._facts))]
        elif isinstance(event, Ending):
            self._facts = {k: f for k, f in self._facts.items() if f.about != event.about}
            if event.is_final:
                self._gone.append(event.about)
        elif isinstance(event, WatchBegan):
            self._facts = {}

    def __iter__(self) -> Iterator[Fact]:
        return iter(self._facts.values())
