"""SGLang and KTransformers (python/sglang/srt/observability/metrics_collector.py).

/health is never asked: it generates a token.
"""

from hwmon.collectors.health import Unsupported
from hwmon.collectors.servers.adapters.exposition import parse_metrics, renamed
from hwmon.collectors.servers.adapters.reading import LOADING, Hints, Reading
from hwmon.collectors.servers.adapters.vllm import model_name
from hwmon.collectors.servers.transport.client import Client, count

_METRICS = (
    "realtime_tokens_total",
    "gen_throughput",
    "num_running_reqs",
    "num_queue_reqs",
    "num_used_tokens",
)


class Sglang:
    def __init__(self, client: Client) -> None:
        self._client = client

    def poll(self, hints: Hints) -> Reading:
        reply = self._client.get("/metrics")
        if reply.status == 503:
            return Reading(LOADING)
        values = parse_metrics(reply, "sglang:", _METRICS)
        if not values:
            remedy = "Start SGLang with --enable-metrics."
            return Reading(problem=Unsupported("SGLang publishes no metrics", remedy))
        busy, used = count(values.get("num_running_reqs")), count(values.get("num_used_tokens"))
        return Reading(
            model=model_name(reply),
            busy=busy,
            queued=count(values.get("num_queue_reqs")),
            context=used // busy if busy and used else None,
            # generation_tokens_total moves only when a request ends.
            totals=renamed(
                values,
                tokens="realtime_tokens_total/decode",
                prompt="realtime_tokens_total/prefill_compute",
            ),
            progress=values,
        )
