"""Reads the dashboards, and asks Prometheus what Grafana would ask."""

import json
import re

from tests.support.tools import REPOSITORY

DASHBOARDS = REPOSITORY / "dashboards"
NAMES = ("machine", "fleet")


def dashboard(name):
    return json.loads((DASHBOARDS / f"{name}.json").read_text(encoding="utf-8"))


def panels(name):
    return [panel for panel in dashboard(name)["panels"] if panel["type"] != "row"]


def panel(name, title):
    (found,) = (each for each in panels(name) if each["title"] == title)
    return found


def fill(expr, instance=""):
    for name, value in {"instance": instance, "job": "hwmon", "__rate_interval": "10m"}.items():
        expr = expr.replace(f"${name}", value)
    assert "$" not in expr, f"an unknown variable in {expr}"
    return expr


def overridden_columns(each):
    overrides = each["fieldConfig"]["overrides"]
    return {o["matcher"]["options"] for o in overrides if o["matcher"]["id"] == "byName"}


def labels_in(*templates):
    return {label for text in templates for label in re.findall(r"{{(\w+)}}", text)}
