"""A server's own /metrics."""

import math

from hwmon.collectors.servers.transport.client import BadReply, Reply


def parse_metrics(reply: Reply, prefix: str, names: tuple[str, ...]) -> dict[str, float]:
    """The named series, each summed over its labels. A `mode` label is kept, as `name/mode`."""
    from prometheus_client.parser import text_string_to_metric_families

    wanted = tuple(prefix + name + end for name in names for end in " {")
    # vLLM sends thousands of histogram lines; parse only the few that are wanted.
    lines = (ln for ln in reply.body.decode(errors="replace").split("\n") if ln.startswith(wanted))
    values: dict[str, float] = {}
    try:
        for family in text_string_to_metric_families("\n".join(lines)):
            for sample in family.samples:
                name = sample.name.removeprefix(prefix)
                if "mode" in sample.labels:
                    name += "/" + sample.labels["mode"]
                if 0 <= sample.value < 2**63 and math.isfinite(sample.value):
                    values[name] = values.get(name, 0) + sample.value
    except (ValueError, LookupError, OverflowError):
        raise BadReply(f"{reply.path} is not in Prometheus's format") from None
    return values


def renamed(values: dict[str, float], **names: str) -> dict[str, float]:
    """Those of `values` that are present, under hwmon's names for them."""
    return {ours: values[theirs] for ours, theirs in names.items() if theirs in values}
