"""This machine's processes, through psutil: which are servers, their trees and their sockets."""

import contextlib
import functools
import os
import socket
from typing import NamedTuple

import psutil

from hwmon.collectors.host.procfs import age_of, live_stat
from hwmon.collectors.servers.discovery import launch
from hwmon.collectors.servers.transport.endpoint import Endpoint
from hwmon.collectors.view import Process

# A process may yet exec, as numactl and shell scripts do; the older it is, the less likely.
LOOK_AGAIN_SHARE = 0.25  # of its age
LOOK_AGAIN_SECONDS = 300.0


@functools.cache
def _boot_id() -> str:
    """The head of the kernel's random id for this boot: PIDs and start times recur in the next."""
    with open("/proc/sys/kernel/random/boot_id", encoding="ascii") as file:
        return file.read(8)


class _Entry(NamedTuple):
    parent: int
    kind: str | None


class ProcessTable:
    """Looks at each process ever more rarely, so a refresh costs little more than a listing."""

    def __init__(self) -> None:
        self._entries: dict[int, _Entry] = {}
        self._children: dict[int, list[int]] = {}
        self._due: dict[int, float] = {}

    def refresh(self, now: float) -> None:
        pids = set(psutil.pids())
        self._due = {pid: due for pid, due in self._due.items() if pid in pids and due > now}
        entries = {}
        for pid in sorted(pids):
            entry = self._entries.get(pid)
            orphaned = entry and entry.parent and entry.parent not in pids
            if pid not in self._due or (orphaned and entry and entry.parent in self._entries):
                entry = self._look(pid, now)
            if entry:
                entries[pid] = entry
        if entries != self._entries:
            self._children = {}
            for pid, entry in entries.items():
                self._children.setdefault(entry.parent, []).append(pid)
        self._entries = entries

    def look_again(self, pids: tuple[int, ...]) -> None:
        """At the next refresh."""
        for pid in pids:
            self._due.pop(pid, None)

    def _look(self, pid: int, now: float) -> _Entry | None:
        if (stat := live_stat(pid)) is None:
            return None
        self._due[pid] = now + min(LOOK_AGAIN_SHARE * age_of(stat.start_ticks), LOOK_AGAIN_SECONDS)
        try:
            return _Entry(stat.parent, launch.recognise(psutil.Process(pid).cmdline()))
        except psutil.Error:
            return _Entry(stat.parent, None)

    def adopted(self) -> list[int]:
        """hwmon's children outside its session: the server that it runs, and that one's orphans."""
        found = []
        for pid in self._children.get(os.getpid(), ()):
            with contextlib.suppress(OSError):
                found += [pid] if os.getsid(pid) != os.getsid(0) else []
        return found

    def tree(self, root: int) -> tuple[int, ...]:
        pids, seen = [root], {root}
        for pid in pids:
            pids += [child for child in self._children.get(pid, ()) if child not in seen]
            seen.update(self._children.get(pid, ()))
        return tuple(pids)

    def kind(self, pid: int) -> str | None:
        entry = self._entries.get(pid)
        return entry.kind if entry else None

    def servers(self) -> list[int]:
        """Server processes, leaving out those that another server runs."""
        found = [pid for pid, entry in self._entries.items() if entry.kind]
        inner = {pid for root in found for pid in self.tree(root)[1:]}
        return [pid for pid in found if pid not in inner]


class ServerProcess:
    """One process, which stays itself even if its PID is used again."""

    def __init__(self, pid: int) -> None:
        self._process = psutil.Process(pid)
        self.pid = pid
        if (stat := live_stat(pid)) is None:
            raise psutil.NoSuchProcess(pid)
        # Not psutil's create_time, which in some versions follows the wall clock.
        self.started = stat.start_ticks
        self.arguments: list[str] = []
        self.environment: dict[str, str] = {}
        with contextlib.suppress(psutil.AccessDenied):
            self.arguments = self._process.cmdline()
            self.environment = self._process.environ()
        self.kind = launch.recognise(self.arguments)
        self.is_relay = launch.is_relay(self.arguments)
        self.run = f"{_boot_id()}-{pid}-{self.started}"
        self.frozen = Process(
            pid, self.started, self.kind, tuple(self.arguments), self.environment, self.run
        )

    @classmethod
    def find(cls, pid: int | None) -> "ServerProcess | None":
        try:
            return cls(pid) if pid else None
        except (psutil.Error, OverflowError):
            return None

    def status(self) -> str | None:
        """The main thread's state, as a letter; None once the process has ended."""
        stat = live_stat(self.pid)
        return stat.state if stat and stat.start_ticks == self.started else None

    @property
    def age(self) -> float:
        return age_of(self.started)

    def api_key(self) -> str | None:
        if keys := launch.option(self.arguments, "--api-key") or self.environment.get(
            "LLAMA_API_KEY"
        ):
            return keys.split(",")[0]
        path = launch.option(self.arguments, "--api-key-file")
        with contextlib.suppress(OSError, psutil.Error, IndexError):
            if path:
                path = os.path.join(self._process.cwd(), path)
                descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
                with open(descriptor, encoding="utf-8-sig", errors="replace") as file:
                    # Otherwise any user could name any file, and have hwmon send it to them.
                    if os.fstat(descriptor).st_uid == self._process.uids().real:
                        return file.read(4096).split()[0]
        return None

    def shares_network(self) -> bool:
        try:
            return os.path.samefile(f"/proc/{self.pid}/net/dev", "/proc/self/net/dev")
        except OSError:
            return True

    def stated_endpoint(self) -> Endpoint | None:
        return (
            launch.stated_endpoint(self.kind, self.arguments, self.environment)
            if self.kind
            else None
        )

    def endpoint(self) -> Endpoint | None:
        """The socket it listens on. Where its sockets cannot be seen, the one it was told to."""
        stated = self.stated_endpoint()
        try:
            found = self._listening(stated)
        except psutil.AccessDenied:
            found = stated if stated and stated.is_local and self.shares_network() else None
        except psutil.Error:
            return None
        prefix = launch.api_prefix(self.arguments, self.environment)
        return found._replace(prefix=prefix) if found else None

    def _listening(self, stated: Endpoint | None) -> Endpoint | None:
        if stated and stated.port is None:
            bound = any(str(c.laddr) == stated.host for c in self._process.net_connections("unix"))
            return Endpoint(os.path.join(self._process.cwd(), stated.host), None) if bound else None
        listening = sorted(
            (connection.family != socket.AF_INET, Endpoint.bound_to(*connection.laddr))
            for connection in self._process.net_connections("tcp")
            if connection.status == psutil.CONN_LISTEN and connection.laddr
        )
        endpoints = [endpoint for _, endpoint in listening]
        if stated and (same := [e for e in endpoints if e.port == stated.port]):
            return same[0]
        # vLLM and SGLang open ports for their workers long before the one for HTTP.
        return endpoints[0] if endpoints and self.kind not in ("vllm", "sglang") else None


def listener_of(endpoint: Endpoint, table: ProcessTable) -> int | None:
    """The local process behind an address."""
    for pid in table.servers():
        process = ServerProcess.find(pid)
        own = process.endpoint() if process else None
        if own and own.port == endpoint.port and (own.port or own.host == endpoint.host):
            return pid
    with contextlib.suppress(psutil.Error):
        for connection in psutil.net_connections("tcp" if endpoint.port else "unix"):
            address: object = connection.laddr
            if isinstance(address, tuple):
                matches = connection.status == psutil.CONN_LISTEN and address[1:] == (
                    endpoint.port,
                )
            else:
                matches = address == endpoint.host
            if matches and (process := ServerProcess.find(connection.pid)):
                return None if process.is_relay else process.pid
    return None
