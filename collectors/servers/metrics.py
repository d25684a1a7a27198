"""The series that describe a server."""

from hwmon.collectors.sample import Metric


def _metric(name: str, help: str, *labels: str) -> Metric:
    return Metric(name, help, "server", *labels)


UP = _metric("hwmon_server_up", "1 if the server is ready or asleep, else 0.")
LOADING = _metric("hwmon_server_loading", "1 while the server is loading a model.")
SLEEPING = _metric("hwmon_server_sleeping", "1 while the server has unloaded its model to sleep.")
STOPPED = _metric("hwmon_server_stopped", "1 while an operator has the server's unit stopped.")
INFO = _metric(
    "hwmon_server_info",
    "Always 1. The model in use, and a checksum of the server's flags.",
    "model",
    "launch",
)
LOAD_SECONDS = _metric(
    "hwmon_server_load_duration_seconds", "How long the last load that hwmon saw took."
)
STALLED = _metric("hwmon_server_stalled_seconds", "Time with work pending and no progress.")
BUSY = _metric("hwmon_server_busy_slots", "Requests being worked on.")
PREFILLING = _metric("hwmon_server_prefilling_slots", "Of those, the ones reading their prompt.")
QUEUED = _metric("hwmon_server_queued_requests", "Requests waiting for a slot.")
CONTEXT = _metric("hwmon_server_context_tokens", "Context depth of the deepest busy request.")
CONTEXT_CEILING = _metric(
    "hwmon_server_context_ceiling_tokens",
    "The most that the depth can be. Present when the server gives only a lower bound.",
)
FAILED_MODELS = _metric("hwmon_server_failed_models", "Models of a router whose process died.")
CACHE_HITS = _metric(
    "hwmon_server_expert_cache_hit_ratio", "Expert-cache hits between the last two log lines."
)
TOKENS = _metric("hwmon_server_decoded_tokens_total", "Tokens generated; moves during a request.")
STEPS = _metric("hwmon_server_decode_steps_total", "Forward passes that generated tokens.")
DECODE_SECONDS = _metric(
    "hwmon_server_decode_seconds_total",
    "Time between polls in which the same requests were decoding throughout.",
)
PROMPT = _metric("hwmon_server_prompt_tokens_total", "Prompt tokens processed.")
DRAFTED = _metric("hwmon_server_draft_tokens_total", "Tokens proposed by speculative decoding.")
ACCEPTED = _metric("hwmon_server_accepted_draft_tokens_total", "Draft tokens that were accepted.")

TOTALS = {
    "tokens": TOKENS,
    "steps": STEPS,
    "decode_seconds": DECODE_SECONDS,
    "prompt": PROMPT,
    "drafted": DRAFTED,
    "accepted": ACCEPTED,
}
ALL = (
    *(UP, LOADING, SLEEPING, STOPPED, INFO, LOAD_SECONDS, STALLED, BUSY, PREFILLING, QUEUED),
    *(CONTEXT, CONTEXT_CEILING, FAILED_MODELS, CACHE_HITS, *TOTALS.values()),
)
