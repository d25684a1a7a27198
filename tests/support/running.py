"""hwmon as a user runs it."""

import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

HWMON = (sys.executable, "-m", "hwmon")
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def hwmon(*arguments, **options):
    command = [*HWMON, *map(str, arguments)]
    options = {"capture_output": True, "text": True, "timeout": 180, "check": False} | options
    return subprocess.run(command, **options)  # noqa: PLW1510


def hwmon_json(*arguments, **options):
    """The exit status and the document."""
    result = hwmon(*arguments, "--json", **options)
    assert result.stdout, result.stderr
    return result.returncode, json.loads(result.stdout)


def eventually(condition, timeout=30, pause=0.1):
    """The first true value of `condition()`. The timeout only bounds a failure."""
    give_up = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < give_up, f"still not true after {timeout} s"
        time.sleep(pause)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def get(url, timeout=20):
    with _DIRECT.open(url, timeout=timeout) as reply:
        return reply.read().decode()


def values(document, name, *labels):
    """A series of a status document, by one label or by a tuple of several."""
    found = {}
    for sample in document["samples"]:
        if sample["name"] == f"hwmon_{name}":
            key = tuple(sample["labels"][label] for label in labels)
            found[key[0] if len(key) == 1 else key] = sample["value"]
    return found


def finding_ids(document, advice=False):
    return sorted({f["id"] for f in document["findings"] if advice or f["severity"] != "info"})


class Daemon:
    """`hwmon run` on a free port, with a state directory of its own. Use it in a `with`."""

    program = HWMON

    def __init__(self, *arguments, config=None, state_dir=None, prefix=(), verb="run", **options):
        self._scratch = tempfile.TemporaryDirectory()
        self.directory = Path(self._scratch.name)
        self.directory.chmod(0o777)
        self.state_dir = Path(state_dir or self.directory / "state")
        self.config = self.directory / "config.yaml"
        self.config.write_text(config or "")
        command = [*prefix, *self.program, verb, "--listen", "127.0.0.1:0"]
        if verb == "run":
            command += ["--state-dir", self.state_dir, "--config", self.config]
        with open(self.directory / "log", "ab") as log:
            options = {"stdout": log, "stderr": log, "stdin": subprocess.DEVNULL} | options
            self.process = subprocess.Popen([*map(str, [*command, *arguments])], **options)
        self.pid = self.process.pid

    def __enter__(self):
        try:
            self.address = eventually(self._address, 120)
            self.url = f"http://{self.address}"
            self.get("/healthz")
        except BaseException:
            self.__exit__(*sys.exc_info())
            raise
        return self

    def _address(self):
        match = re.search(r"http://(127\.0\.0\.1:\d+)/", self.log())
        assert match or self.process.poll() is None, self.log()
        return match and match[1]

    def __exit__(self, failure, *_):
        self.process.terminate()
        try:
            self.process.wait(20)
            # A thread can fail while every answer stays right, and only the log shows it.
            assert failure or "Traceback" not in self.log(), self.log()[-6000:]
        finally:
            self.process.kill()
            if failure:
                print(self.log()[-6000:])
            self._scratch.cleanup()

    def log(self):
        return (self.directory / "log").read_text(errors="replace")

    def get(self, path):
        return get(self.url + path, timeout=60)

    def status(self):
        return json.loads(self.get("/api/v1/status"))

    def values(self, name, *labels):
        return values(self.status(), name, *labels)

    def state_of(self, collector):
        return self.status()["collectors"][collector]["state"]

    def finding(self, id):
        return next((f for f in self.status()["findings"] if f["id"] == id), None)


def environment_with(**variables):
    return os.environ | {name: str(value) for name, value in variables.items()}
