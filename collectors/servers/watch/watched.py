"""One server over time: its process, its answers and its log, brought together as samples."""

from collections.abc import Iterator

from hwmon.collectors.health import Failed, Unavailable, Unsupported
from hwmon.collectors.host.clock import Clock
from hwmon.collectors.sample import Sample, printable
from hwmon.collectors.servers import metrics
from hwmon.collectors.servers.adapters.reading import LOADING, SLEEPING, Hints, Reading, Totals
from hwmon.collectors.servers.discovery import launch
from hwmon.collectors.servers.discovery.locator import Locator
from hwmon.collectors.servers.target import Target
from hwmon.collectors.servers.transport.client import Refused, Silent
from hwmon.collectors.servers.watch.activity import Activity
from hwmon.collectors.servers.watch.logs import FileFollower, JournalFollower, LogFacts
from hwmon.collectors.servers.watch.poller import Outcome, Poller
from hwmon.collectors.servers.watch.stall import StallClock

SILENT_SECONDS = 5.0
_FROZEN, _RUNNABLE = ("T", "t"), "R"  # states in /proc/PID/stat


class Watch:
    def __init__(
        self, target: Target, locator: Locator, clock: Clock, log: LogFacts | None
    ) -> None:
        self.target = target
        self.locator = locator
        self.problem: Exception | None = None
        self.has_served = False
        self.last_alive = self._time = clock.now()
        self._clock = clock
        self._log = log or LogFacts(target.cache_pattern)
        self._follower: FileFollower | JournalFollower | None = None
        if target.log:
            self._follower = FileFollower(target.log, self._log)
        elif target.unit:
            self._follower = JournalFollower(target.unit, self._log)
        self._totals = Totals()
        self._load_seconds: float | None = None
        self._poller = Poller(target, self.locator, self._log, clock.now)
        self._reading: Reading | None = None
        self._forget_process()

    def _forget_process(self) -> None:
        self._was_ready = self._refused = self._timed_out = False
        self._loading_since: float | None = None
        self._load_is_certain = self._load_is_timed = False
        self._stall = StallClock()
        self._activity = Activity()

    def begin(self) -> None:
        """Look at the process, and send a poll unless one is still out."""
        now = self._clock.now()
        self._elapsed, self._time = now - self._time, now
        self._take(self._poller.outcome(0))
        known = self.locator.main is not None
        listening = self._reading is not None or self._timed_out or self._poller.waiting
        changed = self.locator.update(now, listening)
        # A URL's process is found only once it listens; that is no new server.
        if changed and (known or not listening):
            self._poller.stop()
            self._poller = Poller(self.target, self.locator, self._log, self._clock.now)
            self._reading, self.problem = None, None
            self._forget_process()
            if known:
                self._log.forget_process()
        main = self.locator.main
        if main:
            self.last_alive = now
        self._activity.measure(self.locator.pids if main and not main.is_relay else (), now)
        if self.locator.endpoint and not self._poller.waiting:
            self._poller.begin(self._hints(now))

    def _hints(self, now: float) -> Hints:
        main, workers = self.locator.main, self._activity.take_workers()
        # An unknown program that rests may only be passing requests on.
        working = bool(workers) if main and main.kind else bool(workers) or None
        runners = self._poller.runners() if workers else {}
        resting = frozenset(place.port for pid, place in runners.items() if pid not in workers)
        return Hints(now, working, self.locator.sleeps(), resting)

    def _take(self, outcome: Outcome | None) -> None:
        if outcome is None:
            return
        self._refused, self._timed_out = isinstance(outcome, Refused), isinstance(outcome, Silent)
        if isinstance(outcome, Reading):
            self._reading, self.problem = outcome, outcome.problem
            self._was_ready |= outcome.state != LOADING
        elif not self._timed_out:
            self._reading, self.problem = None, None if self._refused else outcome

    def finish(self, timeout: float) -> Iterator[Sample]:
        self._take(self._poller.outcome(timeout))
        name, reading = self.target.name, self._reading
        waited = self._clock.now() - self._poller.began if self._poller.waiting else 0
        silent = self._timed_out or waited >= SILENT_SECONDS
        loading = self._loading()
        self._time_load(loading, silent)
        self.has_served |= self._was_ready
        self._run_stall_clock(loading, silent or waited >= self._elapsed > 0)
        unit = self.locator.unit
        yield from metrics.UP.if_known(self._up(loading, silent), name)
        yield metrics.LOADING.sample(int(loading), name)
        yield metrics.STALLED.sample(round(self._stall.seconds, 1), name)
        yield from metrics.LOAD_SECONDS.if_known(self._load_seconds, name)
        if unit:
            yield metrics.STOPPED.sample(int(unit.stopped_on_purpose), name)
        totals = self._totals.update({self._poller: reading.totals} if reading else {})
        for key, value in (self._log.totals | totals).items():
            yield metrics.TOTALS[key].sample(round(value, 3), name)
        if reading and not loading:
            yield from self._gauges(reading, silent)
        self._explain_blindness(silent)

    def _gauges(self, reading: Reading, silent: bool) -> Iterator[Sample]:
        name, main = self.target.name, self.locator.main
        flags = launch.fingerprint(main.arguments) if main else ""
        yield metrics.INFO.sample(1, name, printable(reading.model), flags)
        yield metrics.SLEEPING.sample(int(reading.state == SLEEPING), name)
        if silent and not reading.busy:  # it was idle, but may well be in a batch by now
            return
        for metric, value in (
            (metrics.BUSY, reading.busy),
            (metrics.PREFILLING, reading.prefilling),
            (metrics.QUEUED, reading.queued),
            (metrics.CONTEXT, reading.context),
            (metrics.CONTEXT_CEILING, reading.context_ceiling),
            (metrics.FAILED_MODELS, reading.failed_models),
            (metrics.CACHE_HITS, self._log.cache_hit_ratio),
        ):
            yield from metric.if_known(value, name)

    def _loading(self) -> bool:
        if self._reading:
            return self._reading.state == LOADING
        main = self.locator.main
        if main is None or self._was_ready or self.problem or self.locator.lost:
            return False
        if self._poller.heard:  # it is up, and hwmon's first poll is waiting for a batch
            self._was_ready = True
            return False
        if self.locator.status in _FROZEN and not self._load_is_certain:
            return False
        # Some servers bind their port, or answer on it, only once the model is in.
        return bool(self.locator.endpoint or (main.kind and main.shares_network()))

    def _up(self, loading: bool, silent: bool) -> int | None:
        if loading or self._refused:
            return 0
        if self.locator.endpoint is None:
            return int(self.locator.main is not None)
        if silent:  # some builds answer nothing in the middle of a batch
            if self._activity.working is not None:
                return int(self._is_computing())
            return int(self._poller.heard or bool(self._reading and self._reading.busy))
        return 1 if self._reading else None

    def _is_computing(self) -> bool:
        """Waiting for a CPU counts, and so does a process that is out of sight."""
        status = self.locator.status
        return status not in _FROZEN and (
            status == _RUNNABLE or self._activity.working is not False
        )

    def _time_load(self, loading: bool, silent: bool) -> None:
        main = self.locator.main
        age = main.age if main and not self._load_is_timed else None
        if loading:
            if self._loading_since is None:
                self._loading_since = self._time - (age or 0)
                self._activity.begin_load()
            # A first reply that is merely late does not make the process's whole life a load.
            unready = self._reading or self._refused or not self.locator.endpoint
            self._load_is_certain |= bool(unready or silent)
        elif self._reading:
            if self._loading_since is not None and self._load_is_certain:
                self._load_seconds = round(self._clock.now() - self._loading_since, 1)
            elif age is not None and (self.target.command or age <= self._elapsed):
                self._load_seconds = round(age, 1)  # it fitted between two rounds
            self._loading_since, self._load_is_certain, self._load_is_timed = None, False, True
        elif self._refused:
            self._loading_since, self._load_is_certain = None, False

    def _run_stall_clock(self, loading: bool, unanswered: bool) -> None:
        reading = self._reading
        busy = bool(reading and (reading.busy or reading.queued))
        port_closed = self._refused and self.locator.main is not None
        progress: object
        if loading:
            # Without its process in sight, a load's progress cannot be judged.
            progress = self._activity.load_progress
            pending = progress is not None
        else:
            pending = busy or unanswered or port_closed or self.locator.status in _FROZEN
            progress = reading and (
                {key: value for key, value in reading.totals.items() if key != "decode_seconds"},
                reading.progress,
            )
        decoding = reading is not None and reading.prefilling == 0 and busy
        # Unanswered, a server that was decoding may have gone on to the next request's prompt.
        computing = self._is_computing() and (unanswered or not decoding)
        in_batch = loading or (
            not decoding and (unanswered or bool(reading and reading.prefilling))
        )
        self._stall.update(self._elapsed, pending, progress, computing, in_batch)

    def _explain_blindness(self, silent: bool) -> None:
        main = self.locator.main
        if main and main.kind and self.locator.endpoint is None and not main.shares_network():
            self.problem = Unsupported(
                "the server is in another network namespace, such as a container's",
                "Name its published port with --server URL.",
            )
        elif self._follower and not silent:
            try:
                self._follower.catch_up()
            except OSError as error:
                self.problem = self.problem or Failed(
                    f"cannot read the log: {error.strerror}", "Correct the server's `log`."
                )
            except Unavailable as error:
                self.problem = self.problem or error

    def close(self) -> None:
        self._poller.stop()
        if self._follower:
            self._follower.close()
