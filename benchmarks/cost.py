"""hwmon beside node_exporter, both scraped every 2 s: CPU, scrape time and memory."""

import contextlib
import http.client
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.table import Table
from hwmon.capture import archive
from tests.support.llama import LlamaServer, make_model
from tests.support.running import HWMON, Daemon, eventually, free_port
from tests.support.tools import require_shared, require_tool

WARM_UP_ROUNDS = 5


def cpu_seconds(pid):
    """The process and its helpers, to the nanosecond."""
    tree = [pid, *(child.pid for child in psutil.Process(pid).children(recursive=True))]
    return sum(time.clock_gettime(~each << 3 | 2) for each in tree)  # clock_getcpuclockid(3)


@contextlib.contextmanager
def node_exporter(*flags):
    address = f"127.0.0.1:{free_port()}"
    command = [require_tool("prometheus-node-exporter"), f"--web.listen-address={address}", *flags]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        process.address = address
        eventually(lambda: psutil.Process(process.pid).net_connections())
        try:
            yield process
        finally:
            process.kill()


def side_by_side(programs, seconds):
    """For each program: CPU ms a round, median scrape ms, and resident MiB."""
    connections = [http.client.HTTPConnection(program.address) for program in programs]
    scrapes, rounds, start = [[], []], int(seconds // 2), time.monotonic()
    for number in range(-WARM_UP_ROUNDS, rounds):
        if number == 0:
            before, scrapes = [cpu_seconds(program.pid) for program in programs], [[], []]
        for index, connection in enumerate(connections):
            time.sleep(
                max(start + 2 * (number + WARM_UP_ROUNDS) + index + 0.5 - time.monotonic(), 0)
            )
            began = time.perf_counter()
            connection.request("GET", "/metrics")
            assert connection.getresponse().read()
            scrapes[index].append(time.perf_counter() - began)
    return zip(
        *(
            (
                1000 * (cpu_seconds(program.pid) - used) / rounds,
                1000 * statistics.median(times),
                psutil.Process(program.pid).memory_info().rss / 2**20,
            )
            for program, used, times in zip(programs, before, scrapes, strict=True)
        ),
        strict=True,
    )


def wall_milliseconds(*commands):
    times = [[] for _ in commands]
    for _ in range(25):
        for command, taken in zip(commands, times, strict=True):
            began = time.perf_counter()
            subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
            taken.append(1000 * (time.perf_counter() - began))
    return map(statistics.median, times)


def main(seconds=100):
    table = Table()
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch, "tree")
        archive.unpack(
            str(require_shared("machines/sysfs-oracle-x6-2-2xe5-2630v4.tar.gz")), str(root)
        )
        with (
            Daemon("--root", root) as daemon,
            node_exporter(f"--path.sysfs={root}/sys", f"--path.procfs={root}/proc") as peer,
        ):
            cpu, scrape, memory = side_by_side((daemon, peer), seconds)
            table.row("Oracle X6-2 tree: CPU a round", *cpu, "ms", 0.4)
            table.row("Oracle X6-2 tree: median scrape", *scrape, "ms", 0.25)
            table.row("Oracle X6-2 tree: resident memory", *memory, "MiB", 2.25)
            check = [*HWMON, "check", "--daemon", daemon.address]
            floor = [sys.executable, "-c", "import click, json, http.client"]
            table.row(
                "hwmon check, against importing its libraries",
                *wall_milliseconds(check, floor),
                "ms",
                2,
            )
        with (
            LlamaServer(make_model(scratch, 120), "--metrics") as server,
            server.stream(16000),
            Daemon() as daemon,
            node_exporter() as peer,
        ):
            cpu, _, memory = side_by_side((daemon, peer), seconds)
            assert (
                daemon.state_of("latency") == "ok"
                and daemon.values("server_decoded_tokens_total")[()]
            )
            table.row("live, with the probe and a busy server: CPU", *cpu, "ms", 1)
            print(f"resident, live: {memory[0]:.0f} MiB; NVML {daemon.state_of('gpu')}")
    return table.all_met


if __name__ == "__main__":
    sys.exit(not main(*map(int, sys.argv[1:])))
