"""Servers that run a llama-server for each model: router mode, llama-swap and Ollama."""

from collections.abc import Callable, Sequence
from typing import NamedTuple
from urllib.parse import quote

from hwmon.collectors.health import Unavailable, Unsupported
from hwmon.collectors.servers.adapters.llama import Llama, ModelGone
from hwmon.collectors.servers.adapters.reading import (
    LOADING,
    READY,
    SLEEPING,
    Hints,
    Reading,
    Totals,
)
from hwmon.collectors.servers.discovery.launch import sleeps_when_idle, stated_endpoint
from hwmon.collectors.servers.transport.client import Client, Refused, objects
from hwmon.collectors.servers.transport.endpoint import Endpoint

MAX_MODELS = 64


class Child(NamedTuple):
    model: str
    endpoint: Endpoint
    query: str = ""
    sleeps: bool | None = None
    port: int | None = None  # its own, where `endpoint` is the router's


class Proxy:
    """Adds up the loaded models. It never asks in a way that could load one."""

    def __init__(self, client: Client, clock: Callable[[], float], scrape_metrics: bool) -> None:
        self.client = client
        self._clock, self._scrape_metrics = clock, scrape_metrics
        self._adapters: dict[Child, Llama] = {}
        self._counted: dict[Child, dict[str, float]] = {}
        self._totals = Totals()
        self.gone: set[Child] = set()  # at the last poll

    def combine(self, children: Sequence[Child], hints: Hints, loading: bool) -> Reading:
        self._adapters = {
            child: self._adapters.get(child) or self._adapter(child)
            for child in children[:MAX_MODELS]
        }
        readings: dict[Child, Reading] = {}
        problem, self.gone = None, set()
        for child, adapter in self._adapters.items():
            # Another model's work is no reason to keep this one awake.
            working = hints.working and (child.port or child.endpoint.port) not in hints.resting
            try:
                readings[child] = adapter.poll(Hints(hints.now, working, child.sleeps))
            except ModelGone:
                self.gone.add(child)
            except Refused:
                continue  # unloaded since it was listed
            except Unavailable as error:
                problem = error
        # A child that missed a poll must not come back as a new one, and be counted twice.
        self._counted = {
            child: self._counted.get(child, {}) | readings.get(child, Reading()).totals
            for child in self._adapters
        }
        busy = {child: reading for child, reading in readings.items() if reading.busy}
        states = {reading.state for reading in readings.values()}
        loading |= LOADING in states
        return Reading(
            state=LOADING if loading and not busy else SLEEPING if states == {SLEEPING} else READY,
            model="+".join(sorted(child.model for child in busy or children)),
            busy=sum(reading.busy or 0 for reading in busy.values()),
            prefilling=sum(reading.prefilling or 0 for reading in busy.values()),
            queued=sum(reading.queued or 0 for reading in readings.values()),
            context=max((reading.context or 0 for reading in busy.values()), default=0),
            context_ceiling=max((r.context_ceiling or 0 for r in busy.values()), default=0) or None,
            totals=self._totals.update(self._counted),
            progress=[reading.progress for reading in readings.values()],
            problem=problem or next((r.problem for r in readings.values() if r.problem), None),
        )

    def _adapter(self, child: Child) -> Llama:
        same = child.endpoint == self.client.endpoint
        client = self.client if same else self.client.at(child.endpoint)
        return Llama(client, self._clock, None, self._scrape_metrics, child.query)


class Router(Proxy):
    """llama-server started without a model."""

    def poll(self, hints: Hints) -> Reading:
        children, loading, failed = [], False, 0
        for model in objects(self.client.get("/models").json(dict).get("data")):
            status = next(iter(objects([model.get("status")])), {})
            name, arguments = str(model.get("id")), status.get("args")
            loading |= status.get("value") == "loading"
            failed += bool(status.get("failed"))
            if status.get("value") in ("loaded", "sleeping"):
                query = f"?model={quote(name, safe='', errors='replace')}&autoload=false"
                words = [*map(str, arguments)] if isinstance(arguments, list) else []
                sleeps = sleeps_when_idle(words, {}) if words else None
                stated = stated_endpoint("llama", words, {})
                port = stated.port if stated else None
                children.append(Child(name, self.client.endpoint, query, sleeps, port))
        gone_before = self.gone  # once may be a model that is being unloaded
        reading = self.combine(children, hints, loading)
        reading.failed_models = failed + len(gone_before & self.gone)
        return reading


class LlamaSwap(Proxy):
    def poll(self, hints: Hints) -> Reading:
        children, loading = [], False
        for model in objects(self.client.get("/running").json(dict).get("running")):
            loading |= model.get("state") == "starting"
            try:
                # Straight to the child: going through /upstream would reset its idle timer.
                endpoint = Endpoint.parse(str(model.get("proxy")))
            except ValueError:
                continue
            # A reply may not send hwmon to another machine, nor a remote one to this machine.
            nearby = endpoint.port is not None and endpoint.is_local
            if model.get("state") == "ready" and nearby and self.client.endpoint.is_local:
                command = model.get("cmd")
                sleeps = sleeps_when_idle(command.split(), {}) if isinstance(command, str) else None
                children.append(Child(str(model.get("model")), endpoint, sleeps=sleeps))
        return self.combine(children, hints, loading)


class Ollama(Proxy):
    def __init__(
        self,
        client: Client,
        clock: Callable[[], float],
        runners: Callable[[], dict[int, Endpoint]],
    ) -> None:
        super().__init__(client, clock, scrape_metrics=False)
        self._runners = runners

    def poll(self, hints: Hints) -> Reading:
        models = objects(self.client.get("/api/ps").json(dict).get("models"))
        names = "+".join(sorted(str(model.get("name")) for model in models))
        children = [Child("", endpoint, sleeps=False) for endpoint in self._runners().values()]
        reading = self.combine(children, hints, loading=False)
        reading.model = names
        if models and not children:
            reading.busy = reading.prefilling = reading.queued = reading.context = None
            reading.problem = Unsupported(
                "Ollama tells its speed only to the client",
                "From version 0.30 its runner is llama-server, which hwmon reads on the same host.",
            )
        return reading
