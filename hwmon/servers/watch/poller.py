"""Asks one server process how it is, on a thread of its own, with one request in flight."""

import contextlib
import socket
from collections.abc import Callable
from typing import NamedTuple

from hwmon.collectors.health import Denied, Failed, Unavailable
from hwmon.collectors.host.worker import Worker
from hwmon.model.servers.state import Phase
from hwmon.net.client import TIMEOUT_SECONDS, Client, Refused, Silent
from hwmon.net.endpoint import Endpoint
from hwmon.net.exchange import NotHttp
from hwmon.servers.discovery.locator import Locator
from hwmon.servers.engines.common.generic import Generic, has_inference_routes
from hwmon.servers.engines.common.reading import (
    Adapter,
    AdapterContext,
    Hints,
    NotServing,
    Reading,
    says_loading,
)
from hwmon.servers.engines.registry import make_adapter
from hwmon.servers.target import Target
from hwmon.servers.watch.logs import LogFacts
from hwmon.servers.watch.search import NOT_HTTP, REFUSED, SILENT, NoServer, Search
from hwmon.servers.watch.state import NoAnswer

DENIED_PAUSE_SECONDS = 60.0  # the server logs a warning for each refusal


class PollResult(NamedTuple):
    answer: Phase | NoAnswer
    reading: Reading | None = None
    problem: Exception | None = None


class Poller:
    def __init__(
        self,
        target: Target,
        locator: Locator,
        facts: LogFacts,
        clock: Callable[[], float],
        was_recognised: bool = False,
    ) -> None:
        self.began = 0.0
        self.endpoint: Endpoint | None = None  # where the server answers; None during a search
        # Once a known kind of server has been seen here, a bare health check is a stranger's.
        self.was_recognised = was_recognised
        self._target, self._locator = target, locator
        self._context = AdapterContext(clock, facts, target.scrape_metrics, make_adapter)
        self._worker = Worker(f"poll {target.name}", self._poll, self._poll_between_rounds)
        self._search = Search(self._client_for)
        self._addresses: tuple[Endpoint, ...] = ()
        self._adapter: Adapter | None = None
        self._successes = 0  # the client's, when this poll began
        self._proven = False  # whether the adapter has ever had a reading of the loaded server
        self._name_misled = False
        self._hints = Hints(0)
        self._connection: socket.socket | None = None  # the latest, even from between rounds
        self._has_connected = False  # since this poll began
        self._denied: tuple[float, Unavailable] | None = None

    @property
    def waiting(self) -> bool:
        return self._worker.busy

    @property
    def has_connected(self) -> bool:
        """Whether the poll that is in flight has found something listening."""
        return self.waiting and self._has_connected

    @property
    def heard(self) -> bool:
        """Whether any of this poll has been answered: /health is, even in the middle of a batch."""
        adapter = self._adapter
        return self.waiting and adapter is not None and adapter.client.successes > self._successes

    def has_tried(self, addresses: tuple[Endpoint, ...]) -> bool:
        return set(addresses) <= set(self._addresses)

    def begin(self, hints: Hints, addresses: tuple[Endpoint, ...]) -> None:
        self._successes = self._adapter.client.successes if self._adapter else 0
        self._hints, self._addresses, self.began = hints, addresses, hints.now
        self._has_connected = False
        self._worker.begin()

    def result(self, timeout: float) -> PollResult | None:
        return self._worker.result(timeout)

    def hang_up(self) -> None:
        """Gives up the request that is in flight."""
        if self._connection:
            with contextlib.suppress(OSError):
                self._connection.shutdown(socket.SHUT_RDWR)

    def stop(self) -> None:
        self._worker.stop()

    def _client_for(self, endpoint: Endpoint, timeout: float, key: str | None = None) -> Client:
        return Client(endpoint, key, timeout, connect=self._connect)

    def _connect(self, endpoint: Endpoint) -> socket.socket:
        self._connection, self._has_connected = self._locator.connect(endpoint), True
        return self._connection

    def _poll_between_rounds(self) -> float | None:
        if self._adapter and self.endpoint and self._proven:
            # The next poll meets the same trouble, and reports it.
            with contextlib.suppress(Exception):
                return self._adapter.poll_between_rounds()
        return None

    def _poll(self) -> PollResult:
        try:
            result = self._ask(self.endpoint) if self.endpoint else self._look_for_server()
        except Exception as error:
            result = PollResult(Phase.GARBLED, problem=error)
        if result.problem:  # its frames would keep a large reply alive
            result.problem.__traceback__ = result.problem.__context__ = None
        return result

    def _look_for_server(self) -> PollResult:
        search, failure = self._search, None
        for address in search.speakers(self._addresses, self._hints.now):
            result = self._ask(address)
            if result.answer not in (Phase.NOT_SERVING, NoAnswer.REFUSED):
                return result
            if isinstance(result.problem, NotServing):
                plain = next(a for a in self._addresses if a[:2] == address[:2])
                search.results[plain] = result.problem.health.reason
                if self._is_expected(plain) or result.problem.is_failure:
                    failure = result
        tried = NoServer(search.results)
        if failure:
            return failure if len(search.results) == 1 else failure._replace(problem=tried)
        if self.was_recognised and any(map(self._is_expected, search.having(NOT_HTTP))):
            return PollResult(Phase.NOT_SERVING, problem=tried)  # another program has its port
        # Any other socket is open, or it would not be listed, so its refusal is no closed port.
        if search.results.keys() - filter(self._is_expected, search.having(REFUSED, SILENT)):
            return PollResult(NoAnswer.UNCLEAR, problem=tried)
        return PollResult(NoAnswer.SILENCE if search.having(SILENT) else NoAnswer.REFUSED)

    def _is_expected(self, address: Endpoint) -> bool:
        """Whether the server's owner, or its own command line, says that it serves there."""
        main = self._locator.main
        stated = main.stated_endpoint() if main else None
        return address == self._target.url or (stated is not None and address.port == stated.port)

    def _wrong_url(self, address: Endpoint) -> Failed | None:
        url = self._target.url
        if url is None or url[:2] == address[:2]:
            return None
        remedy = "Correct the URL, or what should lead from it to the server, and restart hwmon."
        return Failed(f"it answers at {address}, and not at {url}", remedy)

    def _ask(self, endpoint: Endpoint) -> PollResult:
        self.endpoint = endpoint
        try:
            reading = self._read(endpoint)
        except Silent:
            return PollResult(NoAnswer.SILENCE)
        except (Refused, NotHttp, NotServing) as error:
            self.endpoint = None
            # Unless the process is known to be the same, whatever answers next may be another.
            if not (self._proven and self._locator.main and self._locator.main.kind):
                self._adapter = None
            if isinstance(error, Refused):
                return PollResult(NoAnswer.REFUSED)
            if isinstance(error, NotServing):
                self._name_misled |= not (self._proven or error.is_failure)
            return PollResult(Phase.NOT_SERVING, problem=error)
        except Exception as error:
            if not self._proven:
                self._adapter = None
            return PollResult(Phase.GARBLED, problem=error)
        return PollResult(reading.state, reading, self._wrong_url(endpoint) or reading.problem)

    def _read(self, endpoint: Endpoint) -> Reading:
        if self._denied and self._hints.now - self._denied[0] < DENIED_PAUSE_SECONDS:
            return self._read_without_key(endpoint, self._denied[1])
        try:
            if self._adapter is None or self._adapter.client.endpoint != endpoint:
                self._adapter = None
                self._adapter = self._make_adapter(endpoint)
            reading = self._adapter.poll(self._hints)
        except Denied as error:
            self._adapter, self._denied = None, (self._hints.now, error)
            return self._read_without_key(endpoint, error)
        if reading.state is not Phase.LOADING:
            self._proven = True
            self.was_recognised |= not isinstance(self._adapter, Generic)
        elif not self._proven:  # a router cannot be told from a plain server until it is ready
            self._adapter = None
        return reading

    def _make_adapter(self, endpoint: Endpoint) -> Adapter:
        main = self._locator.main
        # Its name may promise routes that it lacks, as some llamafiles' do.
        kind = self._target.kind or (main.kind if main and not self._name_misled else None)
        client = self._client_for(endpoint, TIMEOUT_SECONDS, self._locator.api_key())
        adapter = make_adapter(kind, client, self._context)
        is_bare = isinstance(adapter, Generic) and kind is None
        if is_bare and self.was_recognised and not has_inference_routes(client.get):
            raise NotServing("another program answers in the server's place")
        self._proven, self._successes = False, client.successes
        return adapter

    def _read_without_key(self, endpoint: Endpoint, denial: Unavailable) -> Reading:
        """The reading from /health alone, which needs no key on any server that hwmon knows."""
        try:
            health = self._client_for(endpoint, TIMEOUT_SECONDS).get("/health")
        except Denied:
            if self.was_recognised and not (self._locator.main and self._locator.main.kind):
                raise NotServing("another program answers in the server's place") from None
            return Reading(problem=denial)
        if says_loading(health):
            return Reading(Phase.LOADING)
        if health.status >= 500:
            raise NotServing(f"/health answered {health.status}", health.status)
        return Reading(problem=denial)
