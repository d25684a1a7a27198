"""Real Prometheus and Alertmanager servers, on loopback and in a directory of their own."""

import contextlib
import json
import subprocess
import urllib.error
from urllib.parse import urlencode

import pytest
import yaml

from tests.support.running import eventually, free_port, get
from tests.support.tools import require_tool


def promtool(*arguments, **options):
    command = [require_tool("promtool"), *map(str, arguments)]
    return subprocess.run(
        command, capture_output=True, text=True, timeout=300, check=False, **options
    )


def load(recording, directory):
    """Puts an OpenMetrics file where `prometheus(directory)` finds it."""
    result = promtool("tsdb", "create-blocks-from", "openmetrics", recording, directory / "data")
    assert result.returncode == 0, result.stdout + result.stderr


def scraping(*targets):
    """The job of the shipped configuration, sped up."""
    job = {"job_name": "hwmon", "static_configs": [{"targets": list(targets)}]}
    return {"global": {"scrape_interval": "1s"}, "scrape_configs": [job]}


class Server:
    def __init__(self, address):
        self.address = address
        self.url = f"http://{address}"

    def api(self, path, **parameters):
        try:
            return json.loads(get(f"{self.url}/api/v1/{path}?{urlencode(parameters)}", 120))["data"]
        except urllib.error.HTTPError as error:
            raise AssertionError(f"{parameters}: {error.read().decode()}") from None

    def query(self, expr, time=None):
        return self.api("query", query=expr, **({"time": time} if time else {}))["result"]

    def query_range(self, expr, start, end, step):
        return self.api("query_range", query=expr, start=start, end=end, step=step)["result"]


@contextlib.contextmanager
def _serving(tool, directory, config, *flags):
    server = Server(f"127.0.0.1:{free_port()}")
    file, log = directory / f"{tool}-test.yml", directory / f"{tool}.log"
    file.write_text(yaml.safe_dump(config))
    command = [require_tool(tool), f"--config.file={file}", *flags]
    with log.open("wb") as output:
        process = subprocess.Popen(
            [*command, f"--web.listen-address={server.address}"], stdout=output, stderr=output
        )

    def ready():
        ended = process.poll() is not None
        if ended and "default.tmpl: no such file" in log.read_text():
            pytest.skip("Debian's Alertmanager lacks its templates; see .ci/install-tools")
        assert not ended, log.read_text()
        with contextlib.suppress(OSError):
            get(f"{server.url}/-/ready")
            return True

    try:
        eventually(ready, 120)
        yield server
    finally:
        process.kill()
        process.wait()


def prometheus(directory, config=None):
    storage = (f"--storage.tsdb.path={directory / 'data'}", "--storage.tsdb.retention.time=50y")
    return _serving("prometheus", directory, config or {}, *storage)


def alertmanager(directory, webhook):
    config = {
        "route": {"receiver": "test", "group_by": ["..."], "group_wait": "0s"},
        "receivers": [{"name": "test", "webhook_configs": [{"url": webhook}]}],
    }
    flags = (f"--storage.path={directory / 'alerts'}", "--cluster.listen-address=")
    return _serving("prometheus-alertmanager", directory, config, *flags)
