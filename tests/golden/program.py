"""The `hwmon` program under test. Nothing in this folder imports hwmon itself."""

import json
import os
import subprocess
from pathlib import Path

from tests.support import running

RELEASE = Path(__file__).with_name("release")
PROGRAM = (os.environ["HWMON_PROGRAM"],) if "HWMON_PROGRAM" in os.environ else running.HWMON
CAPTURE = RELEASE / "capture.tar.gz"
INCIDENT = RELEASE / "incident.om.gz"
SLOW_RESTART = RELEASE / "slow-restart.om.gz"
QUICK = ("--window", "0.1")


def hwmon(*arguments):
    command = [*PROGRAM, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=180, check=False)


def hwmon_json(*arguments):
    result = hwmon(*arguments, "--json")
    assert result.stdout, result.stderr
    return json.loads(result.stdout)


class Daemon(running.Daemon):
    program = PROGRAM
