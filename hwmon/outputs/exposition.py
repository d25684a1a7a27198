"""/metrics."""

from collections.abc import Iterable, Iterator, Sequence

from prometheus_client.exposition import generate_latest
from prometheus_client.metrics_core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.metrics_core import Metric as Family
from prometheus_client.registry import Collector

from hwmon.collectors.sample import Metric, Sample

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class _OneFamily(Collector):
    def __init__(self, metric: Metric, samples: Iterable[Sample]) -> None:
        kind = CounterMetricFamily if metric.is_counter else GaugeMetricFamily
        self._family = kind(metric.name, metric.help, labels=metric.labels)
        for sample in samples:
            self._family.add_metric(sample.labels, sample.value)

    def collect(self) -> Iterator[Family]:
        yield self._family


class Exposition:
    """Most families do not change between scrapes, so each one's text is kept until it does."""

    def __init__(self) -> None:
        self._rendered: dict[Metric, tuple[list[Sample], bytes]] = {}

    def render(self, samples: Sequence[Sample]) -> bytes:
        families: dict[Metric, list[Sample]] = {}
        for sample in samples:
            families.setdefault(sample.metric, []).append(sample)
        self._rendered = {
            metric: known
            if (known := self._rendered.get(metric)) and known[0] == members
            else (members, generate_latest(_OneFamily(metric, members)))
            for metric, members in families.items()
        }
        return b"".join(text for _, text in self._rendered.values())
