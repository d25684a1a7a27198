"""Whether a context that the server does not show could be what has slowed it.

Ollama and older llama-servers tell nothing of a cached prompt, so their depth is a lower bound.
Even so, a context grows only by what is generated and read. It cannot explain a fall within one
request, nor a sudden one between two requests with little read between them.
"""

from hwmon.collectors.servers import metrics
from hwmon.collectors.servers.events import RequestFinished
from hwmon.history.recent import KEEP_EVENTS_SECONDS
from hwmon.rules.context import Context
from hwmon.rules.decoding import SLOW, decoding, last_healthy
from hwmon.speed.baseline import baseline_at, mature_cells
from hwmon.speed.pace import MOST_REQUESTS, Pace, timed_requests

HALVING_TOKENS = 5000  # the least that has halved a real model's speed
PREFILL_TO_DECODE = 100  # the most by which reading tokens outruns making them
UNBOUNDED_SHARE = 0.01  # of the baseline: with no bound on the depth, nearly any speed fits


def is_hidden(context: Context, server: str, pace: Pace) -> bool:
    if _ceiling(context, server, pace):
        return True
    requests = _requests(context, server)
    return bool(requests) and not requests[-1].depth_known


def least_speed(context: Context, server: str, pace: Pace, already_named: bool) -> float | None:
    """The least that a hidden depth could account for; None if it cannot be the reason."""
    now = decoding(context, server)
    if now.speeds is None or now.baseline is None or not is_hidden(context, server, pace):
        return None
    if not (already_named or pace.has_requests) and _fell_within_one_request(context, server):
        return None
    if ceiling := _ceiling(context, server, pace):
        deepest = baseline_at(mature_cells(now.speeds), ceiling, pace.busy)
        return deepest.expected if deepest else None
    requests = _requests(context, server)
    if _fell_suddenly(requests):
        return None
    began = now.setup.run.since if now.setup.run else 0
    all_are_seen = len(requests) < MOST_REQUESTS and context.now - began < KEEP_EVENTS_SECONDS
    if not (all_are_seen and pace.has_requests):
        return UNBOUNDED_SHARE * now.baseline.expected
    deepest_possible = sum(request.tokens + _tokens_read(request) for request in requests)
    return now.baseline.expected / (1 + deepest_possible / HALVING_TOKENS)


def _ceiling(context: Context, server: str, pace: Pace) -> float | None:
    """A finished request may tell a depth that the samples during it did not."""
    return None if pace.has_requests else context.history.value(metrics.CONTEXT_CEILING, server)


def _requests(context: Context, server: str) -> list[RequestFinished]:
    return timed_requests(context.history, server, decoding(context, server).setup.run_id)


def _fell_within_one_request(context: Context, server: str) -> bool:
    history, seconds = context.history, context.now - last_healthy(context, server)
    busy, depth = history.get(metrics.BUSY, server), history.get(metrics.CONTEXT, server)
    depths = list(depth.recent(seconds)) if depth else []
    never_paused = busy is not None and all(busy.recent(seconds))
    none_ended = not history.events(RequestFinished, server, seconds)
    return never_paused and none_ended and depths == sorted(depths)


def _tokens_read(request: RequestFinished) -> float:
    """At the most."""
    by_time = (request.prefill_seconds or 0) * PREFILL_TO_DECODE * request.tokens / request.seconds
    return request.prompt_tokens or by_time


def _fell_suddenly(requests: list[RequestFinished]) -> bool:
    """Whether the speed dropped at some request, by more than its tokens explain, and stayed."""
    speeds = [request.tokens / request.seconds for request in requests]
    for index in range(1, len(requests)):
        before = speeds[index - 1]
        deeper_by = requests[index - 1].tokens + _tokens_read(requests[index])
        if max(speeds[index:]) < SLOW * before / (1 + deeper_by / HALVING_TOKENS):
            return True
    return False
