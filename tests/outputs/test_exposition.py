"""The text that is kept between scrapes must be what prometheus_client would write afresh."""

import math
import random
from types import SimpleNamespace

import pytest
from prometheus_client.exposition import choose_encoder
from prometheus_client.metrics_core import CounterMetricFamily, GaugeMetricFamily

from hwmon.collectors.sample import Metric
from hwmon.outputs.exposition import Exposition

METRICS = (Metric("hwmon_a_total", "A\\ count.", "name"), Metric("hwmon_b_info", "B.", "name"))
NAMES = ("plain", "", 'a "b" 1', "line\nbreak", "\r\u2028 é", "{0} %s \\")
VALUES = (0, 1, -2.5, 1e-7, 12345678, 2**63, math.inf)


def written_afresh(samples, accept):
    families = {}
    for metric, labels, value in samples:
        kind = CounterMetricFamily if metric.is_counter else GaugeMetricFamily
        family = families.setdefault(metric, kind(metric.name, metric.help, labels=metric.labels))
        family.add_metric(labels, value)
    return choose_encoder(accept)[0](SimpleNamespace(collect=families.values))


@pytest.mark.parametrize("accept", ["", "application/openmetrics-text; version=1.0.0"])
def test_values_and_series_come_and_go(accept):
    chance, exposition, names = random.Random(1), Exposition(), NAMES
    for _ in range(200):
        if chance.random() < 0.3:
            names = chance.sample(NAMES, chance.randint(0, 3))
        samples = [each.sample(chance.choice(VALUES), name) for each in METRICS for name in names]
        assert exposition.scrape(samples, accept).body == written_afresh(samples, accept)
