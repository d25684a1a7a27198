"""Asks one server process how it is, with one poll in flight however long it takes."""

from collections.abc import Callable

from hwmon.collectors.health import Denied, Unavailable, Unsupported
from hwmon.collectors.host.worker import Worker
from hwmon.collectors.servers.adapters.reading import LOADING, Adapter, Hints, Reading
from hwmon.collectors.servers.adapters.registry import make_adapter
from hwmon.collectors.servers.discovery.locator import Locator
from hwmon.collectors.servers.target import Target
from hwmon.collectors.servers.transport.client import Client, Refused, Silent
from hwmon.collectors.servers.transport.endpoint import Endpoint
from hwmon.collectors.servers.watch.logs import LogFacts

DENIED_PAUSE_SECONDS = 60.0  # the server logs a warning for each refusal
Outcome = Reading | Exception


class Poller:
    def __init__(
        self, target: Target, locator: Locator, log: LogFacts, clock: Callable[[], float]
    ) -> None:
        self.began = 0.0
        self._target, self._locator, self._log, self._clock = target, locator, log, clock
        self._worker: Worker[Outcome] = Worker(f"poll {target.name}", self._poll)
        self._adapter: Adapter | None = None
        self._client: Client | None = None
        self._successes = 0  # the client's, when this poll began
        self._proven = False  # whether the adapter has ever made sense of the server
        self._hints = Hints(0, None, None)
        self._denied: tuple[float, Unavailable] | None = None

    @property
    def waiting(self) -> bool:
        return self._worker.busy

    @property
    def heard(self) -> bool:
        """Whether any of this poll has been answered: /health is, even in the middle of a batch."""
        client = self._client
        return client is not None and client.successes > self._successes

    def begin(self, hints: Hints) -> None:
        self._successes = self._client.successes if self._client else 0
        self._hints, self.began = hints, hints.now
        self._worker.begin()

    def outcome(self, timeout: float) -> Outcome | None:
        return self._worker.result(timeout)

    def runners(self) -> dict[int, Endpoint]:
        llamas = (runner for runner in self._locator.runners() if runner.kind == "llama")
        return {runner.process.pid: runner.endpoint for runner in llamas if runner.endpoint}

    def stop(self) -> None:
        self._worker.stop()

    def _poll(self) -> Outcome:
        try:
            return self._ask()
        except (Refused, Silent) as error:
            # Unless the process is known to be the same, whatever answers next may be another.
            if isinstance(error, Refused) and not self._locator.main:
                self._adapter = None
            return error
        except Exception as error:
            if not self._proven:  # its kind may have been guessed from a proxy's error page
                self._adapter = None
            return error

    def _ask(self) -> Reading:
        endpoint, main = self._locator.endpoint, self._locator.main
        if endpoint is None:
            raise Unsupported("the process listens on no socket")
        if self._denied and self._hints.now - self._denied[0] < DENIED_PAUSE_SECONDS:
            loading = Client(endpoint).get("/health").status == 503
            return Reading(LOADING) if loading else Reading(problem=self._denied[1])
        try:
            if self._adapter is None:
                self._client, self._successes = Client(endpoint, self._locator.api_key()), 0
                self._proven = False
                self._adapter = make_adapter(
                    self._target.kind or (main.kind if main else None),
                    self._client,
                    self._clock,
                    self._log,
                    self._target.scrape_metrics,
                    self.runners,
                )
            reading = self._adapter.poll(self._hints) if self._adapter else Reading(LOADING)
            self._proven = True
            return reading
        except Denied as error:
            self._adapter, self._denied = None, (self._hints.now, error)
            return Reading(problem=error)
