"""How fast a server is decoding, leaving out idle time, prefill and the edges of requests."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from hwmon.collectors.servers import metrics
from hwmon.history.recent import Series
from hwmon.rules.context import Context

WINDOW_SECONDS = 12.0
LOOK_BACK_SECONDS = 180.0
IDLE_SECONDS = 20.0  # with no decoding for this long, or for three rounds, there is no pace


class Stretch(NamedTuple):
    """The time between two samples, all of it spent decoding."""

    start: float
    end: float
    seconds: float
    tokens: float
    steps: float | None
    busy: int
    depth: float | None
    sure: bool  # otherwise one request may have ended, and another begun, between the samples


class Pace(NamedTuple):
    stretches: list[Stretch]  # newest first
    speed: float  # tokens a second, for one request
    tokens_per_step: float | None  # for one request; above 1 with accepted drafts
    busy: int
    depth: float | None

    @property
    def best_half(self) -> float:
        """One stall slows one half of a window; a slowdown slows both."""
        middle = (len(self.stretches) + 1) // 2
        return max(_speed(self.stretches[:middle]), _speed(self.stretches[middle - 1 :]))

    @property
    def is_sure(self) -> bool:
        return all(stretch.sure for stretch in self.stretches)

    @property
    def is_even(self) -> bool:
        """Unbroken and regular, as a string of short requests with pauses between them is not."""
        speeds = [_speed([stretch]) for stretch in self.stretches]
        unbroken = all(later.start == earlier.end for later, earlier in pairwise(self.stretches))
        return unbroken and min(speeds) >= 0.72 * max(speeds)


def _speed(stretches: list[Stretch]) -> float:
    return sum(s.tokens for s in stretches) / sum(s.seconds * s.busy for s in stretches)


def measure_pace(
    context: Context, server: str, seconds: float = WINDOW_SECONDS, least: int = 3
) -> Pace | None:
    """The pace over the last `seconds` of decoding under like conditions."""
    chosen: list[Stretch] = []
    total = 0.0
    for stretch in _stretches(context, server):
        if chosen and not _alike(stretch, chosen[0]):
            break
        chosen.append(stretch)
        total += stretch.seconds
        if total >= seconds and len(chosen) >= least:
            break
    enough = (total >= seconds and len(chosen) >= least) or (context.one_shot and chosen)
    if not enough or context.now - chosen[0].end > max(IDLE_SECONDS, 3 * chosen[0].seconds):
        return None
    tokens, steps = sum(s.tokens for s in chosen), sum(s.steps or 0 for s in chosen)
    if not tokens:  # that is a hang
        return None
    stepped = steps and all(stretch.steps is not None for stretch in chosen)
    depths = [stretch.depth for stretch in chosen if stretch.depth is not None]
    return Pace(
        chosen,
        _speed(chosen),
        tokens / steps / chosen[0].busy if stepped else None,
        chosen[0].busy,
        sum(depths) / len(depths) if depths else None,
    )


def _alike(a: Stretch, b: Stretch) -> bool:
    shallow, deep = sorted((a.depth or 0, b.depth or 0))
    return a.busy == b.busy and deep <= 2 * shallow + 2048


def _rise(series: Series | None, start: float, end: float) -> float | None:
    ends = (series.at(start), series.at(end)) if series else (None, None)
    return None if ends[0] is None or ends[1] is None else ends[1] - ends[0]


def _stretches(context: Context, server: str) -> Iterator[Stretch]:
    tokens, steps, busy, depth, timed, prompt = (
        context.history.get(metric, server)
        for metric in (
            *(metrics.TOKENS, metrics.STEPS, metrics.BUSY),
            *(metrics.CONTEXT, metrics.DECODE_SECONDS, metrics.PROMPT),
        )
    )
    if tokens is None or not tokens.rise(LOOK_BACK_SECONDS):
        return
    for index in range(len(tokens.times) - 1, tokens.start_of(LOOK_BACK_SECONDS), -1):
        start, end = tokens.times[index - 1], tokens.times[index]
        made = tokens.values[index] - tokens.values[index - 1]
        slots = busy.at(end) if busy else 1
        if not slots or slots < 1 or _rise(busy, start, end):
            continue
        seconds = _rise(timed, start, end)
        sure = seconds is not None
        if seconds is None:  # the server's adapter did not time it, so go by the signs
            around = tokens.values[max(index - 2, 0) : index + 2]
            if len(around) < 4 or not all(a < b for a, b in pairwise(around)):
                continue
            deepened = _rise(depth, start, end) or 0
            before = _rise(depth, tokens.times[index - 2], start) or 0
            # In one request the depth grows by the tokens made. It may also be kept level, or be
            # growing steadily; any other change is a new request.
            sure, level, steady = (
                abs(deepened - x) <= 3 + max(made, x) / 20 for x in (made, 0, before)
            )
            if _rise(prompt, start, end) or not (sure or level or steady or slots > 1):
                continue
            seconds, sure = end - start, sure and not level
        elif seconds < 0.8 * (end - start):
            continue
        stepped, deep = _rise(steps, start, end), depth.at(end) if depth else None
        yield Stretch(start, end, seconds, made, stepped, int(slots), deep, sure)
