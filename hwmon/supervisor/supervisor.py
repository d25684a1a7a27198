"""Joins the policy to one server: gathers what is seen, and carries out what is decided."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import replace

from hwmon.collectors.gpu import metrics as gpu
from hwmon.collectors.sample import Metric, Sample
from hwmon.collectors.servers import metrics
from hwmon.collectors.servers.target import Target
from hwmon.collectors.view import ServerView, Supervised
from hwmon.model import series
from hwmon.rules.engine import Engine
from hwmon.supervisor.budget import Ledger
from hwmon.supervisor.driver import Driver
from hwmon.supervisor.policy import Action, Observation, State, step
from hwmon.supervisor.release import MemoryRelease, is_listening, remove_dead_socket

REASONS = {"exited": "it has exited", "hung": "it is hung", "off_gpu": "it has left the GPU"}
log = logging.getLogger(__name__)


class Supervisor:
    def __init__(
        self,
        target: Target,
        driver: Driver,
        view: Callable[[], ServerView],
        engine: Engine,
        now: float,
    ) -> None:
        self.target, self.driver = target, driver
        self.state = State(since=now)
        self._view, self._engine = view, engine
        self._stopped_pid: int | None = None
        self._endpoint = target.url
        self._began = now  # of the present instance
        self._counts = dict.fromkeys(REASONS, 0)
        self._memory = MemoryRelease()
        self._ledger = Ledger(target.name)
        self._withheld = False

    def tick(self, now: float, skew: float) -> bool:
        """True if the restart budget changed, and so needs saving."""
        name, limits = self.target.name, self._engine.settings.supervisor
        spent = self._ledger.recall(self._engine.learned, now, skew)
        before = replace(self.state, restarts=spent)
        seen = self._observe(now)
        after, action = step(before, seen, limits)
        if limits.dry_run and action and (after.reason != "exited" or action is Action.START):
            if not self._withheld:
                log.warning("%s: dry run: would restart it, as %s", name, REASONS[after.reason])
            self._withheld = True
            return False
        self.state, self._withheld = after, False
        if after.instance != before.instance or action is Action.START:
            self._began = now
        if after.phase != before.phase:
            self._announce(after, seen)
        if action is Action.START:
            remove_dead_socket(self._endpoint)
        if action is Action.TERMINATE and seen.instance:
            self._stopped_pid = seen.instance
        if action:
            self.driver.act(action)
        spent = after.restarts
        if spent.count(now) > before.restarts.count(now):
            self._counts[after.reason] += 1
        elif after.phase == "failed" and self.target.command and not after.has_run:
            # Tries at a mistyped command do not count against the corrected one.
            spent = spent[: max(len(spent) - sum(self._counts.values()), 0)]
        return self._ledger.record(self._engine.learned, spent, skew)

    def _observe(self, now: float) -> Observation:
        name, found = self.target.name, self._engine.open
        server = next((s for s in self._view().servers if s.name == name), None)
        self._endpoint = (server and server.endpoint) or self._endpoint
        seen = self.driver.observe(now)
        current = server is not None and seen.instance in server.pids

        def value(metric: Metric) -> float | None:
            """What was read before this instance began is about the last one."""
            series = self._engine.history.get(metric, name)
            return series.last if current and series and series.times[-1] > self._began else None

        up = value(metrics.UP)
        return replace(
            seen,
            released=self.state.phase != "releasing" or self._is_released(now),
            # A program whose replies make no sense to hwmon has started all the same.
            up=up != 0 and value(metrics.LOADING) == 0,
            answering=bool(up) and value(metrics.SLEEPING) is not None,
            hung=bool(value(metrics.STALLED)) and ("server_hung", name) in found,
            off_gpu=bool(up) and ("server_off_gpu", name) in found,
            throttling=any(id == "dimm_throttling" for id, _ in found),
        )

    def _is_released(self, now: float) -> bool:
        # If the server never answered, the port may be someone else's, and will not come free.
        endpoint = self._endpoint if self.state.answered else None
        if endpoint and endpoint.is_local and is_listening(endpoint):
            return False
        freeing = any(
            used.rise(1) < -(256 << 20)
            for used in self._engine.history.all(gpu.MEMORY_USED).values()
        )
        return self._memory.is_over(now) and not freeing

    def _announce(self, state: State, seen: Observation) -> None:
        name = self.target.name
        if state.phase == "stopping" and not state.finished:
            status = "" if seen.exit_status is None else f" with status {seen.exit_status}"
            log.warning("%s: %s%s", name, REASONS[state.reason], status)
        elif state.phase == "exhausted":
            log.error(
                "%s: not restarting it yet: its budget of %d is spent", name, len(state.restarts)
            )
        elif state.phase == "failed":
            words = "\n  ".join(self.driver.last_words())
            log.error("%s: it cannot start, and hwmon has given up:\n  %s", name, words)
        elif state.phase in ("starting", "running", "stopped", "finished"):
            log.info(
                "%s: %s",
                name,
                "stopped by an operator" if state.phase == "stopped" else state.phase,
            )

    def report(self) -> Supervised:
        return self.driver.report()._replace(stopped_pid=self._stopped_pid)

    def samples(self) -> Iterator[Sample]:
        yield series.SUPERVISOR.sample(1, self.target.name, self.state.phase)
        for reason, count in self._counts.items():
            yield series.RESTARTS.sample(count, self.target.name, reason)
