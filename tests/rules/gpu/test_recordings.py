"""Faults staged against a real llama-server on an H100. tests/data/h100 says how."""

from tests.support.running import hwmon_json
from tests.support.tools import REPOSITORY

DATA = REPOSITORY / "tests/data/h100"


def test_the_releases_series_are_enough_to_name_a_neighbour_in_one_unbroken_incident():
    """Part of the way through it, a new request starts at a depth last seen before the fault."""
    findings = hwmon_json("replay", DATA / "release-gpu-shared.om.gz")[1]["findings"]
    warnings = [(f["id"], f["cause"]) for f in findings if f["severity"] == "warning"]
    assert warnings == [
        ("gpu_contention", None),
        ("decode_slow", "gpu_contention"),
        ("decode_slow", "settings_changed"),
    ]
    assert "gpu_unused" in {finding["id"] for finding in findings}
