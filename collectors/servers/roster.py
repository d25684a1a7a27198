"""The servers to watch, and what is known of them now. Collectors share nothing else."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from hwmon.collectors.servers.discovery.unit import UnitState
from hwmon.collectors.servers.transport.endpoint import Endpoint
from hwmon.collectors.servers.watch.logs import CACHE_PATTERN, LogFacts

KINDS = ("llama", "vllm", "sglang", "ollama", "llama-swap")


@dataclass(frozen=True)
class Target:
    """A server as its owner named it."""

    name: str
    url: Endpoint | None = None
    pid: int | None = None
    unit: str | None = None
    command: tuple[str, ...] = field(default=(), repr=False)
    kind: str | None = None
    api_key: str | None = field(default=None, repr=False)
    api_key_file: str | None = None
    log: str | None = None
    cache_pattern: str = CACHE_PATTERN
    sleeps: bool | None = None  # None: go by its command line
    scrape_metrics: bool = True
    restart: bool = True

    @staticmethod
    def default_name(unit: str | None, url: Endpoint | None) -> str:
        return unit.removesuffix(".service") if unit else str(url) if url else "server"


class Server(NamedTuple):
    """A running server."""

    name: str
    pid: int
    started: float  # in ticks since boot; with the PID, it tells one process from the next
    pids: tuple[int, ...]  # the whole tree
    endpoint: Endpoint | None


class Thread(NamedTuple):
    pid: int
    tid: int


class Roster:
    """Each attribute has one writer, who replaces values whole, so readers need no lock."""

    def __init__(self, targets: Sequence[Target] = ()) -> None:
        self.targets = tuple(targets)  # none: look among the processes
        self.servers: tuple[Server, ...] = ()  # written by the server collector
        self.units: dict[str, UnitState] = {}  # written by the server collector
        self.busy_threads: dict[str, tuple[Thread, ...]] = {}  # by the process collector
        self.child_pid: int | None = None  # written by the supervisor
        self.child_log = LogFacts()
