"""Headless Chromium."""

import os
import subprocess
import tempfile

from tests.support.tools import require_tool

_QUIET = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--hide-scrollbars"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)


def browse(url, *flags):
    """The page's DOM after its scripts have run for a while, and what it said on the console."""
    browser = require_tool("chromium", "chromium-browser", "google-chrome")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        command = [browser, *_QUIET, f"--user-data-dir={profile}", "--enable-logging=stderr"]
        command += (
            ["--no-sandbox"] if os.geteuid() == 0 else []
        )  # it will not start as root otherwise
        command += ["--virtual-time-budget=5000", "--dump-dom", *flags, url]
        result = subprocess.run(command, capture_output=True, text=True, timeout=180, check=True)
    return result.stdout, [
        line
        for line in result.stderr.splitlines()
        if ":CONSOLE" in line and "source: chrome:" not in line
    ]
