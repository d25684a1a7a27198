"""Joins the policy to one server: gathers what is seen, and carries out what is decided."""

import logging
from collections.abc import Iterator
from dataclasses import replace

from hwmon import series
from hwmon.collectors import gpu
from hwmon.collectors.sample import Sample
from hwmon.collectors.servers import metrics
from hwmon.collectors.servers.roster import Roster, Target
from hwmon.rules.engine import Engine
from hwmon.supervisor.driver import Driver
from hwmon.supervisor.policy import Action, Observation, State, step
from hwmon.supervisor.release import MemoryRelease, is_listening, remove_dead_socket

TOPIC = "restarts"
REASONS = {"exited": "it has exited", "hung": "it is hung", "off_gpu": "it has left the GPU"}
log = logging.getLogger(__name__)


class Supervisor:
    def __init__(
        self, target: Target, driver: Driver, roster: Roster, engine: Engine, now: float
    ) -> None:
        self.target, self.driver = target, driver
        self.state = State(since=now)
        self._roster, self._engine = roster, engine
        self._endpoint = target.url
        self._began = now  # of the present instance
        self._counts = dict.fromkeys(REASONS, 0)
        self._memory = MemoryRelease()
        self._withheld = False

    def tick(self, now: float, skew: float) -> bool:
        """True if the restart budget changed, and so needs saving."""
        name, limits = self.target.name, self._engine.settings.supervisor
        # The budget is kept in wall-clock time, with what was learned, to outlive hwmon.
        spent = self._engine.learned.get(TOPIC, {}).get(name, ())
        before = replace(self.state, restarts=tuple(min(time - skew, now) for time in spent))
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
        if action:
            self.driver.act(action)
        if not after.restarts or after.restarts[-1] != now or after.restarts == before.restarts:
            return False
        self._counts[after.reason] += 1
        self._engine.learned.setdefault(TOPIC, {})[name] = [time + skew for time in after.restarts]
        return True

    def _observe(self, now: float) -> Observation:
        name, history, found = self.target.name, self._engine.history, self._engine.open
        server = next((s for s in self._roster.servers if s.name == name), None)
        self._endpoint = (server and server.endpoint) or self._endpoint
        seen = self.driver.observe(now)
        # What was read before this instance began is about the last one.
        up, info, stalled = (
            history.get(metrics.UP, name),
            history.get(metrics.SLEEPING, name),
            history.get(metrics.STALLED, name),
        )
        current = bool(up and up.times[-1] > self._began and server)
        is_up = bool(current and up and up.last)
        return replace(
            seen,
            released=self.state.phase != "releasing" or self._is_released(now),
            up=is_up,
            answering=bool(is_up and info and info.times[-1] > self._began),
            hung=bool(current and stalled and ("server_hung", name) in found),
            off_gpu=is_up and ("server_off_gpu", name) in found,
            throttling=any(id == "dimm_throttling" for id, _ in found),
        )

    def _is_released(self, now: float) -> bool:
        if self._endpoint and self._endpoint.is_local and is_listening(self._endpoint):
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

    def samples(self) -> Iterator[Sample]:
        yield series.SUPERVISOR.sample(1, self.target.name, self.state.phase)
        for reason, count in self._counts.items():
            yield series.RESTARTS.sample(count, self.target.name, reason)
