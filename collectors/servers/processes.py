"""This machine's processes, through psutil: which are servers, their trees and their sockets."""

import contextlib
import os
import socket
from typing import NamedTuple

import psutil

from . import launch
from .endpoint import Endpoint

YOUNG_SECONDS = 10.0  # a new process may yet exec, as numactl and shell scripts do
FULL_SCAN_SECONDS = 300.0


class _Entry(NamedTuple):
    parent: int
    kind: str | None
    seen: float


class Work(NamedTuple):
    cpu_seconds: float
    read_bytes: int
    resident_bytes: int


class ProcessTable:
    """Looks at each process when it appears, so a refresh costs little more than a listing."""

    def __init__(self) -> None:
        self._entries: dict[int, _Entry] = {}
        self._children: dict[int, list[int]] = {}
        self._scanned = float("-inf")

    def refresh(self, now: float) -> None:
        first = not self._entries
        everything = now - self._scanned >= FULL_SCAN_SECONDS
        entries = {}
        for pid in psutil.pids():
            entry = self._entries.get(pid)
            if entry is None or everything or now - entry.seen < YOUNG_SECONDS:
                entry = self._look(pid, entry, float("-inf") if first else now)
            if entry:
                entries[pid] = entry
        if entries != self._entries:
            self._children = {}
            for pid, entry in entries.items():
                self._children.setdefault(entry.parent, []).append(pid)
        self._entries = entries
        if everything:
            self._scanned = now

    @staticmethod
    def _look(pid: int, known: _Entry | None, now: float) -> _Entry | None:
        try:
            process = psutil.Process(pid)
            parent = process.ppid()
            kind = launch.recognise(process.cmdline())
        except psutil.Error:
            return known
        return _Entry(parent, kind, known.seen if known else now)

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
        self.started = self._process.create_time()
        self.arguments: list[str] = []
        self.environment: dict[str, str] = {}
        with contextlib.suppress(psutil.AccessDenied):
            self.arguments = self._process.cmdline()
            self.environment = self._process.environ()
        self.kind = launch.recognise(self.arguments)

    @classmethod
    def find(cls, pid: int | None) -> "ServerProcess | None":
        try:
            return cls(pid) if pid else None
        except (psutil.Error, OverflowError):
            return None

    def status(self) -> str | None:
        """psutil's word for the main thread's state; None once the process has ended."""
        try:
            status = self._process.status() if self._process.is_running() else None
        except psutil.Error:
            return None
        return None if status == psutil.STATUS_ZOMBIE else status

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
            if matches and connection.pid:
                return connection.pid
    return None


def measure_work(pids: tuple[int, ...]) -> Work:
    cpu, read, resident = 0.0, 0, 0
    for pid in pids:
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(pid)
            times = process.cpu_times()
            cpu += times.user + times.system
            resident += process.memory_info().rss
            io = process.io_counters()
            read += io.read_bytes + io.read_chars
    return Work(cpu, read, resident)
