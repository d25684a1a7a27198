"""Requests timed from outside, by polls of llama-server's /slots.

Two polls inside a request give its speed. They are sent when the server's CPU time says that work
has begun, and ever more rarely after that. What is timed runs from the first of them to the last.
"""

from dataclasses import dataclass
from typing import NamedTuple

from hwmon.collectors.servers.adapters.slots import Slot
from hwmon.collectors.servers.events import Timing
from hwmon.collectors.servers.timing.cpu import GLANCE_SECONDS
from hwmon.collectors.servers.timing.request import Request

LEAST_TIMED_SECONDS = 0.15  # over less, the delay of a reply is too large a part
PREFILL_POLL_SECONDS = 0.5  # the reply that follows may be short
# Work shows a little before a slot does, as the prompt is tokenised first.
POLLS_FOR_UNEXPLAINED_WORK = 2
# The gap between polls, as a share of a reply's length so far. At most that much goes untimed.
GAP_SHARE = 0.2
# A request's start is known to within the gap between two looks: this share of its prefill.
MAX_PREFILL_ERROR = 0.2


class Point(NamedTuple):
    time: float
    tokens: int


@dataclass
class _Open:
    """A request in progress."""

    slot: Slot
    not_before: float | None  # when the server was last known not to have begun it
    seen: float
    busy: int = 1
    first: Point | None = None
    last: Point | None = None


class PollTimer:
    def __init__(self) -> None:
        self._open: dict[int, _Open] = {}  # by slot
        self._slots: list[Slot] = []
        self._polled: float | None = None
        self._quiet: float | None = None  # the last poll, or the last look that saw no work
        self._fruitless_polls = 0
        self._ended: list[Request] = []

    def take(self) -> list[Request]:
        ended, self._ended = self._ended, []
        return ended

    def wants_poll(self, now: float, working: bool | None) -> bool:
        """Whether a poll between rounds is worth its cost, and its line in the server's log."""
        if self._polled is None:
            return False
        if not self._open:
            if working is False:
                self._quiet, self._fruitless_polls = now, 0
            return bool(working) and self._fruitless_polls < POLLS_FOR_UNEXPLAINED_WORK
        if working is False and not self._fruitless_polls:  # it has just ended, or is stuck
            self._fruitless_polls = 1
            return True
        gap = min(self._gap(request, self._polled) for request in self._open.values())
        return working is not False and now - self._polled >= gap

    @staticmethod
    def _gap(request: _Open, polled: float) -> float:
        if request.first is None:
            return min(polled - request.seen, PREFILL_POLL_SECONDS)
        return max(GAP_SHARE * (polled - request.first.time), LEAST_TIMED_SECONDS)

    def update(self, slots: list[Slot], sent: float, now: float) -> None:
        """Take in the reply to a poll that was `sent`."""
        earlier, self._slots = dict(enumerate(self._slots)), slots
        busy = sum(slot.busy for slot in slots)
        was_open, self._open = self._open, {}
        for number, slot in enumerate(slots):
            request, before = was_open.get(number), earlier.get(number)
            if request and not (slot.busy and slot.task == request.slot.task):
                self._close(request)
                request = None
            if slot.busy:
                request = request or _Open(slot, self._quiet, sent)
                self._advance(request, slot, before, Point(now, slot.decoded))
                request.busy = max(request.busy, busy)
                self._open[number] = request
            elif before and before.task != slot.task:  # it began and ended between two polls
                self._ended.append(_describe(slot, slot.counted / 2))
        self._fruitless_polls = 0 if busy and not was_open else self._fruitless_polls + (not busy)
        self._polled = self._quiet = now

    @staticmethod
    def _advance(request: _Open, slot: Slot, before: Slot | None, point: Point) -> None:
        request.slot = slot
        if request.last and point.tokens < request.last.tokens:  # that count was a leftover
            request.first = request.last = None
        is_new_count = before is not None and slot.generating and before.decoded != slot.decoded
        if point.tokens and (slot.counted or is_new_count or request.first):
            request.first = request.first or point
            request.last = point

    def _close(self, request: _Open) -> None:
        first, last = request.first, request.last
        if first is None or last is None or last.time - first.time < LEAST_TIMED_SECONDS:
            self._ended.append(_describe(request.slot, request.slot.counted / 2, request.busy))
            return
        ended = _describe(request.slot, (first.tokens + last.tokens) / 2, request.busy)
        ended.tokens, ended.seconds = last.tokens - first.tokens, last.time - first.time
        ended.steps = None if request.slot.speculative else ended.tokens
        if ended.tokens and request.not_before is not None:
            first_token = first.time - (first.tokens - 1) * ended.seconds / ended.tokens
            # The look that saw no work covered the time before it.
            doubt = max(request.seen - request.not_before, GLANCE_SECONDS) / 2
            prefill = first_token - (request.seen - doubt)
            if doubt <= MAX_PREFILL_ERROR * prefill:
                ended.prefill_seconds = prefill
        self._ended.append(ended)


def _describe(slot: Slot, tokens_at_middle: float, busy: int = 1) -> Request:
    prompt = slot.prompt if slot.depth is None else max(slot.depth - slot.counted, 0)
    return Request(
        Timing.POLLS,
        busy=busy,
        depth=(prompt or 0) + int(tokens_at_middle),
        depth_known=slot.depth is not None or slot.prompt_exact,
        prompt_tokens=slot.prefilled or None,
        cached_tokens=slot.cached if slot.prefilled else None,
        task=slot.task,
    )
