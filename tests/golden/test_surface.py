"""A program written against the release keeps working: names may be added, and never removed."""

import json

import pytest

from tests.golden.program import CAPTURE, INCIDENT, QUICK, RELEASE, hwmon, hwmon_json
from tests.golden.surface import PARTS, PINNED


@pytest.mark.parametrize("part", PARTS)
def test_everything_released_is_still_offered(part, tmp_path):
    released = set(json.loads(PINNED.read_text())[part])
    assert sorted(released - set(PARTS[part](tmp_path))) == []


def test_every_released_configuration_key_and_choice_is_accepted():
    document = hwmon_json(
        "check", "--root", CAPTURE, "--config", RELEASE / "every-key.yaml", *QUICK
    )
    assert "error" not in document
    assert document["collectors"]["edac"]["state"] == "disabled"


@pytest.mark.parametrize("command", ["check", "explain"])
def test_a_verdict_is_the_exit_code(command, tree):
    assert hwmon(command, "--root", tree, *QUICK).returncode == 3
    assert hwmon(command, "--root", tree.xeon(), *QUICK).returncode == 0
    tree.heat(0, 0, 77)
    assert hwmon(command, "--root", tree, *QUICK).returncode == 1


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (("replay", INCIDENT), 2),
        (("--version",), 0),
        (("check", "--nonsense"), 3),
        (("nonsense",), 3),
        (("replay", "/no/such/file"), 3),
        (("check", "--config", "/no/such/file"), 3),
        (("run", "--config", "/no/such/file"), 78),
        (("install", "--dry-run"), 0),
    ],
    ids=lambda value: str(value[-1])[-14:] if isinstance(value, tuple) else value,
)
def test_the_other_exit_codes(arguments, status):
    assert hwmon(*arguments).returncode == status


@pytest.mark.parametrize(("command", "status"), [("true", 0), ("/no/such/program", 1)])
def test_run_exits_with_its_command(command, status, tree):
    result = hwmon("run", "--root", tree.xeon(), "--listen", "127.0.0.1:0", "--", command)
    assert result.returncode == status, result.stderr


def test_dashboards_writes_the_same_files(tmp_path):
    assert hwmon("dashboards", tmp_path).returncode == 0
    assert {path.name for path in tmp_path.iterdir()} >= {
        *("machine.json", "fleet.json", "alerts.yml", "prometheus.yml"),
        *("grafana-dashboards.yml", "grafana-datasource.yml"),
    }
