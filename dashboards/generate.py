"""Writes machine.json and fleet.json, beside this file or into the directory given."""

import json
import sys
from pathlib import Path

from grafana_foundation_sdk.cog.encoder import JSONEncoder

from hwmon.dashboards.generator.fleet import fleet
from hwmon.dashboards.generator.machine import machine


def write(directory: Path) -> None:
    for name, board in (("machine", machine()), ("fleet", fleet())):
        document = json.loads(JSONEncoder().encode(board.build()))
        # Links to a panel go by its id, and the SDK gives none.
        for number, panel in enumerate(document["panels"], 1):
            panel["id"] = number
        # The SDK always sets this, and it tucks them away in a menu.
        for control in (*document["links"], *document["annotations"]["list"]):
            del control["placement"]
        text = json.dumps(document, indent=2, sort_keys=True, ensure_ascii=False)
        (directory / f"{name}.json").write_text(text + "\n", encoding="utf-8")


if __name__ == "__main__":
    write(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent)
