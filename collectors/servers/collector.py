"""Inference servers: those named in the configuration, or else those found running."""

import os
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from hwmon.collectors.base import Collector
from hwmon.collectors.health import Health, Unavailable, Unsupported, health_of
from hwmon.collectors.sample import Sample, printable
from hwmon.collectors.servers import events, metrics
from hwmon.collectors.servers.target import Target
from hwmon.collectors.view import ServerView, Supervised

if TYPE_CHECKING:
    from hwmon.collectors.servers.discovery.processes import ProcessTable
    from hwmon.collectors.servers.watch.watched import Watch

REPLY_WAIT_SECONDS = 0.3  # a later reply is picked up by the next round
# A server that was only found may have been stopped on purpose, so its absence is soon forgotten.
FORGET_SECONDS = 60.0
MAX_FOUND = 16


class _ServerProblem(Unavailable):
    def __init__(self, server: str, health: Health) -> None:
        self.health = health._replace(reason=f"{server}: {health.reason}")


class ServerCollector(Collector):
    name = "server"
    metrics = metrics.ALL
    events = events.ALL
    deadline = 25.0
    retry_after = 0.0
    _watches: "dict[str, Watch] | None" = None
    _table: "ProcessTable"

    def open(self) -> None:
        if not self.view.targets:
            self.host.require_live("a running server")
        from hwmon.collectors.servers.discovery.processes import ProcessTable

        self._table, self._watches = ProcessTable(), {}

    def collect(self) -> Iterator[Sample]:
        now = self.host.clock.now()
        self._table.refresh(now)
        watches = self._choose_watches(now)
        problems: dict[str, Exception] = {}
        for name, watch in watches.items():
            watch.locator.supervised = self.view.supervised.get(name, Supervised())
            try:
                watch.begin()
            except (Unavailable, OSError) as error:
                problems[name] = error
        give_up = time.monotonic() + REPLY_WAIT_SECONDS
        for name, watch in watches.items():
            if name not in problems:
                yield from watch.finish(give_up - time.monotonic())
                if watch.problem:
                    problems[name] = watch.problem
        for name, problem in problems.items():
            raise _ServerProblem(name, health_of(problem))
        if not watches:
            raise Unsupported(
                "no inference server is running",
                "Start one, or name it with --server, --pid or --unit.",
            )

    def amend(self, view: ServerView) -> ServerView:
        locators = {name: watch.locator for name, watch in (self._watches or {}).items()}
        servers = (locator.server() for locator in locators.values())
        units = {name: locator.unit for name, locator in locators.items() if locator.unit}
        return replace(view, servers=tuple(filter(None, servers)), units=units)

    def _choose_watches(self, now: float) -> "dict[str, Watch]":
        assert self._watches is not None
        named = self.view.targets
        for name, watch in list(self._watches.items()):
            # One that never served, such as `llama-server --help`, is not missed at all.
            missed_for = FORGET_SECONDS if watch.has_served else 0
            ended = watch.locator.root is None or watch.locator.root.status() is None
            gone = (ended and now - watch.last_alive > missed_for) or watch.target.pid is None
            if watch.target not in named and (named or gone):
                self._watches.pop(name).close()
        for target in named:
            if target.name not in self._watches:
                self._watch(target)
        if not named:
            self._discover()
        return self._watches

    def _watch(self, target: Target) -> None:
        from hwmon.collectors.servers.discovery.locator import Locator
        from hwmon.collectors.servers.watch.watched import Watch

        assert self._watches is not None
        locator = Locator(target, self._table, named=target in self.view.targets)
        log = self.view.supervised.get(target.name, Supervised()).log
        self._watches[target.name] = Watch(target, locator, self.host.clock, log)

    def _discover(self) -> None:
        from hwmon.collectors.servers.discovery.processes import ServerProcess

        assert self._watches is not None
        watched = {pid for watch in self._watches.values() for pid in watch.locator.pids}
        for pid in self._table.servers():
            process = None if pid in watched else ServerProcess.find(pid)
            if process is None or process.kind is None:
                continue
            stated = process.stated_endpoint()
            place = stated and (stated.port or os.path.basename(stated.host))
            name = printable(f"{process.kind}:{place}" if place else process.kind, 60)
            if (watch := self._watches.get(name)) is None:
                if len(self._watches) < MAX_FOUND:
                    self._watch(Target(name, pid=pid))
            elif watch.locator.root is None:
                watch.locator.adopt(pid)

    def close(self) -> None:
        for watch in (self._watches or {}).values():
            watch.close()
        self._watches = None
