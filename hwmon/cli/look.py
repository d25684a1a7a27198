"""Sampling for a few seconds, for the commands that can do without a daemon."""

from dataclasses import replace

from hwmon.cli.options import load_settings, open_host
from hwmon.collectors.servers.target import Target
from hwmon.engine import monitor
from hwmon.history import directory as state
from hwmon.model.explanation import Explanation
from hwmon.model.snapshot import Snapshot


def look(seconds: float, target: Target | None = None) -> tuple[Snapshot, Explanation]:
    settings, host = load_settings(), open_host()
    host.state_directories = state.possible_directories(settings, host.live)
    if target:
        settings = replace(settings, servers=(target,))
    snapshot, explanation = monitor.look(
        host, settings, seconds, state.recall_learned(settings, host.live)
    )
    return snapshot._replace(window=seconds), explanation
