"""Sampling for a few seconds, for the commands that can do without a daemon."""

from dataclasses import replace
from typing import Any

from hwmon.cli.options import load_settings, open_host
from hwmon.collectors.servers.target import Target
from hwmon.engine import monitor
from hwmon.history import directory as state


def look(seconds: float, target: Target | None = None) -> tuple[dict[str, Any], dict[str, Any]]:
    """The status document, and the explanation."""
    settings, host = load_settings(), open_host()
    host.state_directories = state.possible_directories(settings, host.live)
    if target:
        settings = replace(settings, servers=(target,))
    snapshot, explanation = monitor.look(
        host, settings, seconds, state.recall_learned(settings, host.live)
    )
    return snapshot.document() | {"window": seconds}, explanation | {"window": seconds}
