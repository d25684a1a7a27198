import json

import click

from hwmon.cli import options
from hwmon.model.findings import EXIT_CODES

ROUNDS = 9


@click.command()
@options.json_option
@options.config_option
@options.root_option
def latency(as_json: bool) -> int:
    """Measure the memory latency of each pair of NUMA nodes."""
    from statistics import median_low

    from hwmon.collectors.health import OK, health_of
    from hwmon.collectors.memory.latency import LatencyCollector
    from hwmon.collectors.sample import Labels, Metric, Sample
    from hwmon.model.snapshot import Snapshot
    from hwmon.outputs.terminal.text import latency_matrix, safe
    from hwmon.outputs.verdict import series

    host = options.open_host()
    probe, health = LatencyCollector(host), OK
    readings: dict[tuple[Metric, Labels], list[float]] = {}
    try:
        probe.open()
        for _ in range(ROUNDS):
            for metric, labels, value in probe.collect():
                readings.setdefault((metric, labels), []).append(value)
    except Exception as error:
        health = health_of(error)
    samples = [Sample(*key, median_low(values)) for key, values in readings.items()]
    status = "ok" if health is OK else "unknown"
    document = Snapshot(host.clock.wall(), status, (), {"latency": health}, samples).document()
    if as_json:
        click.echo(json.dumps(document))
    elif health is OK:
        names = ("memory_latency_seconds", "memory_slow_latency_seconds")
        tables = (series(document, name, "cpu_node", "memory_node") for name in names)
        click.echo("\n".join(latency_matrix(*tables)).lstrip("\n"))
    else:
        click.echo(f"hwmon: {safe(health.reason)}. {health.remedy}", err=True)
    return EXIT_CODES[status]
