"""llama-server and ik_llama.cpp. Features are detected by the fields present, never by version."""

import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from hwmon.collectors.health import Unsupported
from hwmon.collectors.servers.adapters.exposition import parse_metrics, renamed
from hwmon.collectors.servers.adapters.reading import LOADING, SLEEPING, Hints, Reading
from hwmon.collectors.servers.adapters.slots import Slot, SlotTracker
from hwmon.collectors.servers.transport.client import BadReply, Client, Refused, count, objects
from hwmon.collectors.servers.watch.logs import LogFacts

_METRICS = (
    "n_decode_total",
    "n_tokens_max",
    "requests_processing",
    "requests_deferred",
    "prompt_tokens_total",
    "prompt_tokens_cached_total",
    "tokens_predicted_total",
    "kv_cache_tokens",
    "spec_decode_num_draft_tokens_total",
    "spec_decode_num_accepted_tokens_total",
)
_OFF = (404, 501)
# Each poll of an idle server puts a line in its log, so after a while they thin out.
ATTENTIVE_SECONDS = 60.0
IDLE_POLL_SECONDS = 10.0


class ModelGone(Refused):
    """A router cannot reach a model that it lists as loaded. It does not always see one die."""


class Llama:
    def __init__(
        self,
        client: Client,
        clock: Callable[[], float],
        log: LogFacts | None = None,
        scrape_metrics: bool = True,
        query: str = "",
    ) -> None:
        self._client, self._clock, self._log, self._query = client, clock, log, query
        self._has_slots, self._has_metrics = True, scrape_metrics
        self._tracker = SlotTracker()
        self._metrics: dict[str, float] = {}
        self._reading = Reading()
        self._asked: float | None = None
        self._active = clock()
        self._steps = self._unclaimed = 0.0
        self._prompt_before: float | None = None
        self._uncounted: float | None = None  # the server's total less hwmon's, when last idle

    def poll(self, hints: Hints) -> Reading:
        if not self._query:
            status = self._client.get("/health").status
            if status == 503:
                return Reading(LOADING)
            if status != 200:
                raise BadReply(f"/health answered {status}")
        reply = self._client.get("/props" + self._query)
        if reply.status == 503:
            return Reading(LOADING)
        if self._query and reply.status == 400:  # the router has just unloaded it
            raise Refused
        if self._query and reply.status in (500, 502):
            raise ModelGone
        props = {} if reply.status in _OFF else reply.json(dict)
        model = os.path.basename(str(props.get("model_path") or props.get("model_alias") or ""))
        if props.get("is_sleeping"):
            return replace(self._reading, state=SLEEPING, model=model, busy=0, prefilling=0)
        if self._should_ask(hints, props):
            self._reading = self._ask()
        return replace(self._reading, model=model)

    def _should_ask(self, hints: Hints, props: dict[str, Any]) -> bool:
        """/slots, and on some builds /metrics, restart the server's idle timer."""
        if self._reading.busy or self._reading.queued or hints.working:
            return True
        sleeps = hints.sleeps if "is_sleeping" in props else False
        if sleeps is not False and "prompt_tokens_cached_total" in self._metrics:
            return bool(self._scrape().get("requests_processing"))  # harmless on these builds
        if self._asked is None:
            return True
        idle, waited = hints.now - self._active, hints.now - self._asked
        if sleeps is False:
            return hints.working is None or idle < ATTENTIVE_SECONDS or waited >= IDLE_POLL_SECONDS
        if sleeps and hints.working is not None:
            return False
        # Nothing else shows work. Ever longer gaps let an idle timer of any length run out.
        return waited >= idle / 3

    def _scrape(self) -> dict[str, float]:
        if not self._has_metrics:
            return {}
        reply = self._client.get("/metrics" + self._query)
        self._has_metrics = reply.status not in _OFF
        return parse_metrics(reply, "llamacpp:", _METRICS) if reply.status == 200 else {}

    def _ask(self) -> Reading:
        tracker, first = self._tracker, self._asked is None
        tasks_before, was_decoding = tracker.tasks, any(slot.counted for slot in tracker.busy)
        if self._has_slots:
            reply = self._client.get("/slots" + self._query)
            self._has_slots = reply.status not in _OFF
            if self._has_slots:
                tracker.update(objects(reply.json(list)), self._clock())
        self._asked = self._clock()
        before = self._metrics
        changed = tracker.busy or self._reading.busy or tracker.tasks != tasks_before
        # Scraping resets two of the server's gauges for other scrapers, so do it only for a reason.
        if changed or first or not self._has_slots:
            self._metrics = self._scrape()
        reading = (
            self._from_slots(before, was_decoding) if self._has_slots else self._from_metrics()
        )
        if first and any(not slot.counted and slot.decoded for slot in tracker.busy):
            # The request's tokens so far are counted by the next poll, and are no burst of speed.
            for name in ("tokens", "steps"):
                reading.totals.pop(name, None)
        if reading.busy or tracker.tasks != tasks_before:
            self._active = self._asked
        reading.queued = count(self._metrics.get("requests_deferred"))
        reading.totals |= renamed(
            self._metrics,
            drafted="spec_decode_num_draft_tokens_total",
            accepted="spec_decode_num_accepted_tokens_total",
        )
        reading.progress = (tracker.tasks, self._metrics.get("n_decode_total"))
        return reading

    def _from_slots(self, before: dict[str, float], was_decoding: bool) -> Reading:
        tracker, busy = self._tracker, self._tracker.busy
        if not busy:
            self._add_unseen_tokens()
        totals: dict[str, float] = {
            "tokens": tracker.tokens,
            "decode_seconds": round(tracker.decode_seconds, 3),
        }
        passes, self._tracker.passes = tracker.passes, 0
        if not tracker.speculative:
            self._steps += passes
            totals["steps"] = self._steps
        elif "n_decode_total" in before and "n_decode_total" in self._metrics:
            made = max(self._metrics["n_decode_total"] - before["n_decode_total"], 0)
            # Prefill batches are passes too. But decode may have begun a poll before it showed.
            decoding = passes or was_decoding
            self._steps += made + self._unclaimed if decoding else 0
            self._unclaimed = made if busy and not decoding else 0
            totals["steps"] = self._steps
        if tracker.shows_prefill:
            totals["prompt"] = tracker.prefilled
        else:
            totals |= renamed(self._metrics, prompt="prompt_tokens_total")
        reading = Reading(
            busy=len(busy), prefilling=sum(not s.counted for s in busy), totals=totals
        )
        self._size_prompts(busy, before)
        reading.context, reading.context_ceiling = self._depth(busy)
        return reading

    def _add_unseen_tokens(self) -> None:
        """The server's own total, which moves when requests end, has those between polls too."""
        finished = self._metrics.get("tokens_predicted_total")
        if finished is None:
            return
        if self._uncounted is not None:
            self._tracker.tokens = max(self._tracker.tokens, int(finished - self._uncounted))
        self._uncounted = finished - self._tracker.tokens

    def _size_prompts(self, busy: list[Slot], before: dict[str, float]) -> None:
        """Work out prompt lengths on builds whose /slots does not give the depth."""
        read = self._metrics.get("prompt_tokens_total")
        record = self._metrics.get("n_tokens_max", 0)
        for slot in busy:
            logged = self._log.prompt_tokens(slot.task) if self._log else None
            if logged is not None:
                slot.prompt, slot.prompt_exact = logged, True
            elif slot.prompt_exact or not slot.counted:
                continue
            elif len(busy) == 1 and record > before.get("n_tokens_max", record):
                slot.prompt, slot.prompt_exact = max(int(record) - slot.counted, 0), True
            elif slot.prompt is None and read is not None and self._prompt_before is not None:
                slot.prompt = max(int(read - self._prompt_before), 0)  # misses a cached prefix
        if all(slot.counted for slot in busy):
            self._prompt_before = read

    def _depth(self, busy: list[Slot]) -> tuple[int | None, int | None]:
        if not busy:
            return 0, None
        if all(slot.depth is not None for slot in busy):
            return max(slot.depth or 0 for slot in busy), None
        if "kv_cache_tokens" in self._metrics:  # ik_llama.cpp
            return int(self._metrics["kv_cache_tokens"]), None
        depth = max((slot.prompt or 0) + slot.counted for slot in busy)
        if all(slot.prompt_exact for slot in busy):
            return depth, None
        ceiling = count(self._metrics.get("n_tokens_max")) or busy[0].capacity
        return depth, max(ceiling, depth) if ceiling else None

    def _from_metrics(self) -> Reading:
        """Without /slots. Passes are tokens only with one request, no drafts and no prefill."""
        totals = renamed(
            self._metrics,
            tokens="n_decode_total",
            steps="n_decode_total",
            prompt="prompt_tokens_total",
        )
        reading = Reading(busy=count(self._metrics.get("requests_processing")), totals=totals)
        if not self._metrics:
            reading.problem = Unsupported(
                "the server offers neither /slots nor /metrics, so its speed cannot be seen",
                "Start it with --slots, or without --no-slots.",
            )
        return reading
