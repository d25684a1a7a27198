"""Stages real faults against a real llama-server, and prints what hwmon names. Needs root.

python -m benchmarks.servers.staged_faults [HEALTHY_SECONDS]   on this machine
python -m benchmarks.servers.staged_faults rig                 the two that need two sockets
"""

import contextlib
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import threading
import time
from pathlib import Path

from tests.support.real.llama import LlamaServer, make_model
from tests.support.running import Daemon, eventually, free_port
from tests.support.tools import REPOSITORY, require_tool

IN_RIG = Path("/rig/command").exists()
CPU = max(os.sched_getaffinity(0))
CGROUPS = Path("/sys/fs/cgroup")
VERSION_2 = (CGROUPS / "cgroup.controllers").exists()
NAMING_SECONDS, CLEARING_SECONDS = 30, 150


class Stage:
    """A server on one CPU that is kept decoding, and the faults that can be put on it."""

    def __init__(self, model, stack):
        self.port, self.prompt, self._model, self._running = free_port(), "hi", model, True
        self._servers = stack.enter_context(contextlib.ExitStack())
        self.server = None
        self.start()
        threading.Thread(target=self._keep_busy, daemon=True).start()
        stack.callback(setattr, self, "_running", False)

    def stop(self):
        """As an owner would: a SIGKILL is a crash, and hwmon would say so."""
        server, self.server = self.server, None
        if server:
            server.process.terminate()
            server.process.wait()
        self._servers.close()

    def start(self, *flags, prefix=()):
        self.stop()
        flags = (
            "--port",
            self.port,
            "--metrics",
            "--no-mmap" if IN_RIG else "--mmap",
            "-c",
            8192,
            *flags,
        )
        server = LlamaServer(self._model, *flags, prefix=(*prefix, "taskset", "-c", CPU))
        self.server = self._servers.enter_context(server)

    def _keep_busy(self):
        while self._running:
            server, prompt = self.server, self.prompt
            if server:
                with contextlib.suppress(OSError), server.stream(600, prompt) as stream:
                    while stream.running and (server, prompt) == (self.server, self.prompt):
                        time.sleep(0.05)
            time.sleep(0.05)

    @contextlib.contextmanager
    def _limited(self, controller, name, value):
        group = CGROUPS / ("" if VERSION_2 else controller)
        if not VERSION_2:  # stay inside whatever limits this benchmark is under
            lines = Path("/proc/self/cgroup").read_text().splitlines()
            group /= next(
                ln.split(":")[2] for ln in lines if controller in ln.split(":")[1].split(",")
            )[1:]
        staged = group / f"hwmon-staged-{os.getpid()}"
        staged.mkdir()
        try:
            (staged / name).write_text(value)
            yield staged / "cgroup.procs"
        finally:
            for pid in (staged / "cgroup.procs").read_text().split():
                (group / "cgroup.procs").write_text(pid)
            staged.rmdir()

    @contextlib.contextmanager
    def shared_core(self):
        with subprocess.Popen(
            ["taskset", "-c", str(CPU), "sh", "-c", "while :; do :; done"]
        ) as hog:
            yield
            hog.kill()

    @contextlib.contextmanager
    def cpu_quota(self):
        limit = ("cpu.max", "40000 100000") if VERSION_2 else ("cpu.cfs_quota_us", "40000")
        with self._limited("cpu", *limit) as members:
            members.write_text(str(self.server.pid))
            yield

    @contextlib.contextmanager
    def too_many_threads(self):
        self.start("-t", 8)
        yield
        self.start()

    @contextlib.contextmanager
    def memory_limit(self):
        name = "memory.max" if VERSION_2 else "memory.limit_in_bytes"
        with self._limited("memory", name, "100M") as members:
            self.stop()  # pages count against whoever first reads them
            with open(self._model, "rb") as model:
                os.fsync(model.fileno())
                os.posix_fadvise(model.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            self.start(prefix=("sh", "-c", f'echo $$ >{members} && exec "$@"', "sh"))
            yield

    @contextlib.contextmanager
    def growing_context(self):
        prompt = "a" * 6000
        self.prompt = prompt
        self.server.complete(1, prompt)  # reading the prompt is not decoding, and is not timed
        yield
        self.prompt = "hi"

    @contextlib.contextmanager
    def wrong_node(self):
        subprocess.run(["migratepages", str(self.server.pid), "1", "0"], check=False)
        yield
        subprocess.run(["migratepages", str(self.server.pid), "0", "1"], check=False)

    @contextlib.contextmanager
    def throttle_counter(self):
        for celsius, rate in ((79, 450), (45, 0)):
            subprocess.run(["rig-hw", "imc-temp", "ff:14.0", str(celsius)], check=True)
            subprocess.run(["rig-hw", "imc-rate", "ff:14.0", "0", "0x86", str(rate)], check=True)
            if rate:
                yield


HERE = (
    (Stage.shared_core, "cpu_contention"),
    (Stage.cpu_quota, "cpu_quota"),
    (Stage.too_many_threads, "cpu_contention"),
    (Stage.memory_limit, "paging"),
    (Stage.growing_context, "context_depth"),
)
TWO_SOCKETS = ((Stage.wrong_node, "numa_placement"), (Stage.throttle_counter, "dimm_throttling"))


def raised(daemon):
    """Findings by their ids, and decode_slow by its cause, leaving out fixed advice."""
    findings = daemon.status()["findings"]
    return {
        f"decode_slow/{f['cause']}" if f["cause"] else f["id"]: f
        for f in findings
        if f["severity"] != "info" or f["cause"]
    }


def seconds_until(condition, limit):
    began = time.monotonic()
    with contextlib.suppress(AssertionError):
        eventually(condition, limit, pause=0.5)
        return time.monotonic() - began
    return float("inf")


def try_fault(stage, daemon, fault, expected):
    with fault(stage):
        began = time.monotonic()
        named = seconds_until(lambda: any(expected in name for name in raised(daemon)), 60)
        time.sleep(max(began + NAMING_SECONDS - time.monotonic(), 0))
        found = raised(daemon)
    cleared = seconds_until(lambda: not raised(daemon), CLEARING_SECONDS)
    print(
        f"{fault.__name__.replace('_', ' '):17} {named:5.0f} s {cleared:6.0f} s  {', '.join(found)}"
    )
    for finding in found.values():
        print(f"{'':36}  {finding['summary']}", flush=True)
    return named <= NAMING_SECONDS and cleared <= CLEARING_SECONDS


def main(healthy_seconds=600):
    os.sched_setaffinity(0, os.sched_getaffinity(0) - {CPU})
    with contextlib.ExitStack() as stack:
        scratch = stack.enter_context(tempfile.TemporaryDirectory(dir=Path.home()))
        stage = Stage(Path("/src/random-60.gguf") if IN_RIG else make_model(scratch, 120), stack)
        daemon = stack.enter_context(Daemon("--server", stage.server.url))
        quiet = seconds_until(lambda: raised(daemon), int(healthy_seconds)) == float("inf")
        print(f"{healthy_seconds} healthy seconds raised: {', '.join(raised(daemon)) or 'nothing'}")
        print(f"{'staged':17} {'named':>7} {'cleared':>8}  named as", flush=True)
        results = [try_fault(stage, daemon, *each) for each in (TWO_SOCKETS if IN_RIG else HERE)]
    return quiet and all(results)


def in_the_rig():
    """Boots the guest with a folder that holds hwmon, its libraries, the server and a model."""
    server = Path(require_tool("llama-server"))
    with tempfile.TemporaryDirectory() as folder:
        for name in ("hwmon", "tests", "benchmarks"):
            shutil.copytree(REPOSITORY / name, Path(folder, name))
        heavy = shutil.ignore_patterns(
            "mypy*", "*mypyc*", "ruff*", "atheris*", "pip*", "__editable__*"
        )
        shutil.copytree(sysconfig.get_path("purelib"), Path(folder, "site"), ignore=heavy)
        Path(folder, "llama/lib").mkdir(parents=True)
        for word in subprocess.check_output(["ldd", server], text=True).split():
            if word.startswith(str(server.parent)):
                shutil.copy(word, Path(folder, "llama/lib"))
        Path(folder, "llama/bin").mkdir()
        shutil.copy(server, Path(folder, "llama/bin"))
        make_model(folder, 60)
        script = "rig-hw imc; export HWMON_TOOLS=/src PYTHONPATH=/src/site; "
        script += "python3 -m benchmarks.servers.staged_faults 30"
        guest = [REPOSITORY / "tests/rig/guest", "-s", folder, "-t", "900", "bash", "-c", script]
        environment = os.environ | {
            "RIG_APPEND": "numa_balancing=disable"
        }  # it would mend the fault
        return subprocess.run(guest, env=environment, check=False).returncode == 0


if __name__ == "__main__":
    sys.exit(not (in_the_rig() if sys.argv[1:] == ["rig"] else main(*sys.argv[1:])))
