"""/metrics."""

import functools
import gzip
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from prometheus_client.exposition import choose_encoder, gzip_accepted
from prometheus_client.metrics_core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.metrics_core import Metric as Family
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from hwmon.collectors.sample import Labels, Metric, Sample

GZIP_LEVEL = 1  # the cheapest; such repetitive text still shrinks about sixfold
MAX_FORMATS = 4  # whose text is kept; a client can make up any number of versions
_END = b"# EOF\n"  # OpenMetrics ends with this, once
Encoder = Callable[[Collector], bytes]
_as_go_writes: Callable[[float], str] = floatToGoString


class Scrape(NamedTuple):
    body: bytes
    content_type: str
    is_gzipped: bool


class _OneFamily(Collector):
    def __init__(self, metric: Metric, series: Iterable[Labels]) -> None:
        kind = CounterMetricFamily if metric.is_counter else GaugeMetricFamily
        self._family = kind(metric.name, metric.help, labels=metric.labels)
        for labels in series:
            self._family.add_metric(labels, 0)

    def collect(self) -> Iterator[Family]:
        yield self._family


class _Form:
    """A family's text, as prometheus_client writes it, with a blank for each value."""

    def __init__(self, metric: Metric, series: list[Labels], encoder: Encoder) -> None:
        self.series = series
        text = encoder(_OneFamily(metric, series)).removesuffix(_END).decode()
        lines = text.removesuffix("\n").split("\n")  # a label may hold other line breaks
        self._head = "".join(f"{line}\n" for line in lines[: -len(series)])
        self._names = [line.rpartition(" ")[0] for line in lines[-len(series) :]]

    def filled(self, samples: list[Sample]) -> bytes:
        named = zip(self._names, samples, strict=True)
        lines = [f"{name} {_as_go_writes(sample.value)}\n" for name, sample in named]
        return (self._head + "".join(lines)).encode()


class _Written(NamedTuple):
    samples: list[Sample]
    form: _Form
    text: bytes


class Exposition:
    """Few families change between scrapes, and those only in their values, so the rest is kept."""

    def __init__(self) -> None:
        self._written: dict[str, dict[Metric, _Written]] = {}  # by content type

    def scrape(
        self, samples: Sequence[Sample], accept: str = "", accept_encoding: str = ""
    ) -> Scrape:
        """In the format and encoding that a request's headers ask for."""
        encoder, content_type, is_gzipped = _negotiate(accept, accept_encoding)
        families = _write(samples, encoder, self._written.get(content_type, {}))
        if len(self._written) >= MAX_FORMATS:
            self._written.clear()
        self._written[content_type] = families
        body = b"".join([family.text for family in families.values()])
        if "openmetrics" in content_type:
            body += _END
        if is_gzipped:
            body = gzip.compress(body, GZIP_LEVEL)
        return Scrape(body, content_type, is_gzipped)


@functools.lru_cache(MAX_FORMATS)
def _negotiate(accept: str, accept_encoding: str) -> tuple[Encoder, str, bool]:
    return *choose_encoder(accept), gzip_accepted(accept_encoding)


def _write(
    samples: Sequence[Sample], encoder: Encoder, earlier: dict[Metric, _Written]
) -> dict[Metric, _Written]:
    families: dict[Metric, list[Sample]] = defaultdict(list)
    for sample in samples:
        families[sample.metric].append(sample)
    written = {}
    for metric, members in families.items():
        last = earlier.get(metric)
        if last is None or members != last.samples:
            series = [sample.labels for sample in members]
            form = last.form if last else None
            if form is None or form.series != series:
                form = _Form(metric, series, encoder)
            last = _Written(members, form, form.filled(members))
        written[metric] = last
    return written
