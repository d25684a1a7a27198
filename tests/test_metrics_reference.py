import re
import subprocess
import sys

from hwmon.model.series import CATALOG
from tests.support.tools import REPOSITORY

DOCS = REPOSITORY / "docs"


def test_the_reference_is_current(tmp_path):
    subprocess.run(
        [sys.executable, DOCS / "generate_metrics.py", tmp_path], check=True, timeout=180
    )
    current = (tmp_path / "metrics.md").read_bytes() == (DOCS / "metrics.md").read_bytes()
    assert current, "docs/metrics.md is out of date: run python docs/generate_metrics.py"


def test_it_lists_the_whole_catalog():
    text = (DOCS / "metrics.md").read_text(encoding="utf-8")
    assert set(re.findall(r"^\| `(\w+)` \|", text, re.MULTILINE)) == CATALOG.keys()
