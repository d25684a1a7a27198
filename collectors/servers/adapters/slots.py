"""Counts tokens in the middle of requests, from successive replies of llama-server's /slots."""

from dataclasses import dataclass
from typing import Any

from hwmon.collectors.servers.transport.client import count, objects

MAX_SLOTS = 4096


@dataclass
class Slot:
    task: int | None
    busy: bool
    decoded: int
    depth: int | None  # prompt plus generated tokens, on builds that say
    prefilled: int | None
    capacity: int | None
    speculative: bool
    counted: int = 0  # of this task's tokens; 0 until it is known to be decoding
    prompt: int | None = None  # worked out by the adapter, where `depth` is missing
    prompt_exact: bool = False

    @classmethod
    def parse(cls, fields: dict[str, Any]) -> "Slot":
        token = fields.get("next_token")  # an object in older builds, then a list of one
        token = token if isinstance(token, dict) else next(iter(objects(token)), {})
        return cls(
            task=count(fields.get("id_task")),
            busy=bool(fields.get("is_processing", fields.get("state"))),  # `state`: ik_llama.cpp
            decoded=count(token.get("n_decoded")) or 0,
            depth=count(fields.get("n_prompt_tokens")),
            prefilled=count(fields.get("n_prompt_tokens_processed")),
            capacity=count(fields.get("n_ctx")),
            speculative=bool(fields.get("speculative")),
        )


class SlotTracker:
    def __init__(self) -> None:
        self.tokens = 0
        self.passes = 0  # forward passes, as long as nothing is drafted
        self.prefilled = 0
        self.decode_seconds = 0.0
        self._slots: list[Slot] = []
        self._time: float | None = None

    @property
    def busy(self) -> list[Slot]:
        return [slot for slot in self._slots if slot.busy]

    @property
    def speculative(self) -> bool:
        return any(slot.speculative for slot in self._slots)

    @property
    def shows_prefill(self) -> bool:
        return any(slot.prefilled is not None for slot in self._slots)

    @property
    def tasks(self) -> tuple[int | None, ...]:
        return tuple(slot.task for slot in self._slots)

    def update(self, reply: list[dict[str, Any]], now: float) -> None:
        slots = [Slot.parse(fields) for fields in reply[:MAX_SLOTS]]
        earlier: list[Slot | None] = [*self._slots, *[None] * len(slots)]
        was_decoding = [slot.task for slot in self.busy if slot.counted]
        undisturbed = len(was_decoding) == len(self.busy)
        rises = [self._advance(slot, before) for slot, before in zip(slots, earlier, strict=False)]
        self._slots = slots
        self.tokens += sum(rises)
        self.passes += max(rises, default=0)
        # Only time in which the same requests were decoding throughout says how fast decode is.
        same_requests = was_decoding and was_decoding == [slot.task for slot in self.busy]
        if same_requests and undisturbed and self._time is not None:
            self.decode_seconds += now - self._time
        self._time = now

    def _advance(self, slot: Slot, before: Slot | None) -> int:
        """Carry over what is known of the slot's task, and return its new tokens."""
        same_task = before is not None and before.task == slot.task
        if before and same_task:
            slot.counted, slot.prompt = before.counted, before.prompt
            slot.prompt_exact = before.prompt_exact
        self.prefilled += max(
            (slot.prefilled or 0) - (before.prefilled or 0 if before and same_task else 0), 0
        )
        if not slot.busy and self._time is None:  # finished before hwmon looked
            slot.counted = slot.decoded
            return 0
        if before and same_task and before.busy and not slot.busy and not slot.decoded:
            # Builds with `depth` zero the count when a request ends, but keep the depth.
            return max((slot.depth or 0) - (before.depth or 0), 0) if slot.counted else 0
        # During prefill, builds without `depth` show the last request's count under the new task.
        moved = before is not None and same_task and before.decoded != slot.decoded
        if slot.counted or moved or not slot.busy or slot.depth is not None:
            rise = max(slot.decoded - slot.counted, 0)
            slot.counted += rise
            return rise
        return 0
