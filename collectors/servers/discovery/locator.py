"""Keeps track of which process is a given server, and where it listens."""

import os

from hwmon.collectors.health import Failed
from hwmon.collectors.servers.discovery import launch
from hwmon.collectors.servers.discovery.processes import ProcessTable, ServerProcess, listener_of
from hwmon.collectors.servers.discovery.unit import UnitState, read_unit
from hwmon.collectors.servers.target import Target
from hwmon.collectors.servers.transport.endpoint import Endpoint
from hwmon.collectors.view import Server, Supervised

UNIT_SECONDS = 30.0  # asking systemd costs a process, so ask rarely while the server lives
SILENT_UNIT_SECONDS = 1.5  # sooner if its port is closed: an operator may be stopping it
SEARCH_SECONDS = 30.0  # looking through every process's sockets is costly too
MAX_SEARCHED = 8  # processes of a tree in which no known server has been found


class Locator:
    def __init__(self, target: Target, table: ProcessTable, named: bool) -> None:
        self.root: ServerProcess | None = None
        self.main: ServerProcess | None = None  # the server proper, below any wrapper
        self.pids: tuple[int, ...] = ()
        self.endpoint = target.url
        self.status: str | None = None
        self.lost = False  # the server has ended, and its wrapper lives on
        self.unit: UnitState | None = None
        self.supervised = Supervised()
        self._target, self._table, self._named = target, table, named
        self._asked = float("-inf")
        self._named_pid = target.pid

    def adopt(self, pid: int) -> None:
        self._named_pid = pid

    def update(self, now: float, listening: bool) -> bool:
        """Look again. True if the server is not the process that it was."""
        before, root_before = self.main, self.root
        if self.root and self.root.status() is None:
            self.root = self.main = None
            self._asked = float("-inf")
        if pid := self._find(now, listening):
            self.root = ServerProcess.find(pid)
        self.pids = self._tree()
        self._choose_main()
        self.status = self.main.status() if self.main else None
        if self.main is not before:
            wrapper = self.main is not None and not self.main.kind and self.root is root_before
            self.lost = bool(wrapper and before and before.kind)
            self.endpoint = self.endpoint if self.lost else self._target.url
        if self.main and not self.main.kind:
            self._table.look_again(self.pids[:MAX_SEARCHED])  # a wrapper may yet exec the server
        if self.endpoint is None and self.main:
            self.endpoint = self._find_endpoint()
        return self.main is not before

    def _tree(self) -> tuple[int, ...]:
        if self.root is None:
            return ()
        roots = [self.root.pid, *(self._table.adopted() if self._target.command else ())]
        return tuple(dict.fromkeys(pid for root in roots for pid in self._table.tree(root)))

    def _find(self, now: float, listening: bool) -> int | None:
        """The PID to take up, if it is time to take up another."""
        target, waited = self._target, now - self._asked
        if target.unit:
            known = self.unit
            steady = listening and known is not None and known.active == "active"
            if self.root and waited < (UNIT_SECONDS if steady else SILENT_UNIT_SECONDS):
                return None
            self._asked = now
            self.unit = unit = read_unit(target.unit)
            return None if self.root and self.root.pid == unit.pid else unit.pid
        if self.root:
            return None
        if target.command:
            return self.supervised.pid
        if pid := self._named_pid:
            self._named_pid = None  # once that process ends, its PID may be anyone's
            return pid
        if target.url and target.url.is_local and listening and waited >= SEARCH_SECONDS:
            self._asked = now
            return listener_of(target.url, self._table)
        return None

    def _choose_main(self) -> None:
        if self.root is None:
            self.main = None
        elif not (
            self.main and self.main.kind and self.main.status() and self.main.pid in self.pids
        ):
            pid = next((pid for pid in self.pids if self._table.kind(pid)), None)
            found = ServerProcess.find(pid)
            self.main = found if found and found.kind else self.root

    def _find_endpoint(self) -> Endpoint | None:
        assert self.main
        if self.main.kind:
            return self.main.endpoint()
        others = (ServerProcess.find(pid) for pid in self.pids[1:MAX_SEARCHED])
        return next(filter(None, (p.endpoint() for p in (self.main, *others) if p)), None)

    def runners(self) -> dict[int, Endpoint]:
        """The llama-server processes that this server has started, by PID."""
        own = self.main.pid if self.main else None
        pids = (pid for pid in self.pids if pid != own and self._table.kind(pid) == "llama")
        inner = filter(None, map(ServerProcess.find, pids))
        return {p.pid: endpoint for p in inner if (endpoint := p.stated_endpoint())}

    def server(self) -> Server | None:
        if self.main is None:
            return None
        inner = (pid for pid in self.pids if pid != self.main.pid and self._table.kind(pid))
        runners = tuple(p.frozen for p in map(ServerProcess.find, inner) if p)
        return Server(self._target.name, self.main.frozen, self.pids, self.endpoint, runners)

    def sleeps(self) -> bool | None:
        if self._target.sleeps is None and self.main and self.main.kind:
            return launch.sleeps_when_idle(self.main.arguments, self.main.environment)
        return self._target.sleeps

    def api_key(self) -> str | None:
        if path := self._target.api_key_file:
            try:
                with open(path, encoding="utf-8-sig", errors="replace") as file:
                    return file.read(4096).split()[0]
            except (OSError, IndexError) as error:
                why = error.strerror if isinstance(error, OSError) else "it is empty"
                raise Failed(f"cannot read {path}: {why}", "Correct api_key_file.") from None
        own = self.main.api_key() if self.main else None
        # A process that was merely found could be anyone's, so it gets only its own key.
        named = self._named
        return self._target.api_key or own or (os.environ.get("HWMON_API_KEY") if named else None)
