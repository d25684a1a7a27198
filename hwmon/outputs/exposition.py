"""/metrics."""

import gzip
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from prometheus_client.exposition import choose_encoder, gzip_accepted
from prometheus_client.metrics_core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.metrics_core import Metric as Family
from prometheus_client.registry import Collector

from hwmon.collectors.sample import Metric, Sample

GZIP_LEVEL = 1  # the cheapest; such repetitive text still shrinks about sixfold
MAX_FORMATS = 4  # whose text is kept; a client can make up any number of versions
_END = b"# EOF\n"  # OpenMetrics ends with this, once
Encoder = Callable[[Collector], bytes]
_Texts = dict[Metric, tuple[list[Sample], bytes]]


class Scrape(NamedTuple):
    body: bytes
    content_type: str
    is_gzipped: bool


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
        self._texts: dict[str, _Texts] = {}  # by content type

    def scrape(
        self, samples: Sequence[Sample], accept: str = "", accept_encoding: str = ""
    ) -> Scrape:
        """In the format and encoding that a request's headers ask for."""
        encoder, content_type = choose_encoder(accept)
        texts = _encode(samples, encoder, self._texts.get(content_type, {}))
        if len(self._texts) >= MAX_FORMATS:
            self._texts.clear()
        self._texts[content_type] = texts
        body = b"".join(text for _, text in texts.values())
        if "openmetrics" in content_type:
            body += _END
        if gzip_accepted(accept_encoding):
            return Scrape(gzip.compress(body, GZIP_LEVEL), content_type, is_gzipped=True)
        return Scrape(body, content_type, is_gzipped=False)


def _encode(samples: Sequence[Sample], encoder: Encoder, earlier: _Texts) -> _Texts:
    families: dict[Metric, list[Sample]] = {}
    for sample in samples:
        families.setdefault(sample.metric, []).append(sample)
    texts = {}
    for metric, members in families.items():
        earlier_members, text = earlier.get(metric, (None, b""))
        if members != earlier_members:
            text = encoder(_OneFamily(metric, members)).removesuffix(_END)
        texts[metric] = (members, text)
    return texts
