"""vLLM, through its /metrics (vllm/v1/metrics/loggers.py)."""

import re

from hwmon.collectors.servers.adapters.exposition import parse_metrics, renamed
from hwmon.collectors.servers.adapters.reading import Hints, Reading
from hwmon.collectors.servers.transport.client import BadReply, Client, Refused, Reply, count

_TOTALS = {
    "tokens": "generation_tokens_total",
    "steps": "iteration_tokens_total_count",
    "prompt": "prompt_tokens_total",
    "drafted": "spec_decode_num_draft_tokens_total",
    "accepted": "spec_decode_num_accepted_tokens_total",
}


def model_name(reply: Reply) -> str:
    match = re.search(rb'model_name="([^"\n]{1,200})"', reply.body)
    return match[1].decode(errors="replace") if match else ""


class Vllm:
    def __init__(self, client: Client) -> None:
        self._client = client

    def poll(self, hints: Hints) -> Reading:
        if self._client.get("/health").status == 503:
            raise Refused  # the front end answers, but the engine is dead
        reply = self._client.get("/metrics")
        gauges = ("num_requests_running", "num_requests_waiting")
        values = parse_metrics(reply, "vllm:", (*_TOTALS.values(), *gauges))
        busy, queued = (count(values.get(name)) for name in gauges)
        return Reading(
            model=model_name(reply),
            busy=busy,
            queued=queued,
            totals=renamed(values, **_TOTALS),
            problem=None if values else BadReply("/metrics has no vllm: series"),
        )
