"""The state of a systemd unit (org.freedesktop.systemd1(5))."""

import subprocess
from typing import NamedTuple

from hwmon.collectors.health import Failed
from hwmon.collectors.host.command import find_tool, tool_environment

_PROPERTIES = (
    "LoadState,ActiveState,MainPID,Result,"
    "ActiveExitTimestampMonotonic,ExecMainExitTimestampMonotonic"
)


class UnitState(NamedTuple):
    active: str  # active, activating, deactivating, inactive or failed
    pid: int | None
    stopped_on_purpose: bool


def parse_unit(name: str, text: str) -> UnitState:
    fields = dict(line.partition("=")[::2] for line in text.splitlines())
    if fields.get("LoadState") == "not-found" or "ActiveState" not in fields:
        raise Failed(f"systemd has no unit {name}", "Check the name: systemctl list-unit-files")

    def number(key: str) -> int:
        return int(fields[key]) if fields.get(key, "").isdecimal() else 0

    left_active = number("ActiveExitTimestampMonotonic")
    exited = number("ExecMainExitTimestampMonotonic")
    active = fields["ActiveState"]
    # A stop job takes the unit out of `active` before its process exits; a death comes first.
    # The exit status cannot tell them apart: a stopped llama-server may exit 1, or be killed.
    died = 0 < exited <= left_active or fields.get("Result") in ("watchdog", "oom-kill")
    never_ran = left_active == 0 and active == "failed"
    stopped = active in ("inactive", "failed", "deactivating") and not (died or never_ran)
    return UnitState(active, number("MainPID") or None, stopped)


def read_unit(name: str) -> UnitState:
    command = [find_tool("systemctl", "systemd"), "show", f"--property={_PROPERTIES}", "--", name]
    try:
        result = subprocess.run(
            command, capture_output=True, text=True, env=tool_environment(), timeout=20, check=False
        )
    except subprocess.TimeoutExpired:
        raise Failed("systemctl show did not answer") from None
    if result.returncode:
        raise Failed(f"systemctl show: {result.stderr}", "--unit needs a running systemd.")
    return parse_unit(name, result.stdout)
