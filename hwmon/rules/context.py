"""All that a rule may look at."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from hwmon.collectors.sample import Sample
from hwmon.config.settings import Settings
from hwmon.history.recent import History, Series
from hwmon.model.findings import Finding

T = TypeVar("T")
Learned = dict[str, dict[str, Any]]  # topic to plain JSON data; it outlives restarts


@dataclass
class Context:
    now: float
    history: History
    learned: Learned  # rules only read it; learners write it
    settings: Settings
    open: Mapping[tuple[str, str], Finding]  # as of the last round
    ended: Sequence[Finding] = ()
    one_shot: bool = False  # a few seconds of history is all that there will be
    previous: float = 0.0  # when the last round was
    found: list[Finding] = field(default_factory=list)  # by the rules before this one
    _memo: dict[tuple[object, ...], Any] = field(default_factory=dict)

    def is_open(self, id: str, subject: str) -> bool:
        return (id, subject) in self.open

    def once(self, function: Callable[..., T], *arguments: object) -> T:
        """`function(context, *arguments)`, worked out once a round however many rules ask."""
        key = (function, *arguments)
        if key not in self._memo:
            self._memo[key] = function(self, *arguments)
        result: T = self._memo[key]
        return result

    def covers(self, series: Series, seconds: float) -> bool:
        """Whether there is enough history to judge a window; a one-shot check takes what it has."""
        span = series.span(seconds)
        return span >= 0.9 * seconds or (self.one_shot and span > 0)

    def holds(
        self,
        series: Series | None,
        seconds: float,
        test: Callable[[float], bool],
        was: bool = False,
    ) -> bool:
        """Whether a test held throughout a window; or, if the finding `was` open, at all in it."""
        if series is None:
            return False
        readings = series.recent(seconds, at_least=2)
        if was:
            return any(map(test, readings))
        return all(map(test, readings)) and (self.one_shot or self.covers(series, seconds))


# A rule may also yield samples of series that it works out, such as a forecast.
Rule = Callable[[Context], Iterable[Finding | Sample]]
Learner = Callable[[Context], None]
