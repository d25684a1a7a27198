"""Stages faults against a real llama-server on a real GPU, and prints what hwmon names.

    python -m benchmarks.hardware.gpu_faults dense     the whole model on the GPU, and three faults
    python -m benchmarks.hardware.gpu_faults experts   experts in RAM, and other work on the memory

Each begins with five healthy minutes. It needs a GPU build of llama-server, PyTorch, 8 GiB of
GPU memory and about 16 cores. It changes none of the GPU's settings.
"""

import argparse
import contextlib
import gzip
import itertools
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from tests.support.real import make_quantized_gguf
from tests.support.real.llama import LlamaServer
from tests.support.running import Daemon, environment_with, eventually, free_port, hwmon

NAMING_SECONDS, CLEARING_SECONDS = 30, 60
GIVE_UP_SECONDS = 40
CPUS = sorted(os.sched_getaffinity(0))
SERVER_CPUS, OTHER_CPUS = CPUS[: len(CPUS) // 2], CPUS[len(CPUS) // 2 :]
# A conversation: tokens in the reply, and seconds until the next request.
DENSE_TURNS = ((300, 1), (2500, 0), (80, 3), (900, 0), (4000, 2), (500, 0))
EXPERTS_TURNS = ((80, 1), (600, 0), (30, 3), (250, 0), (1000, 2), (150, 0))
MATRIX_PRODUCTS = """
import torch
a = torch.randn(8192, 8192, device="cuda", dtype=torch.bfloat16)
print(flush=True)
while True:
    (a @ a).sum().item()
"""
COPIES = """
source, target = bytearray(b"x" * (256 << 20)), memoryview(bytearray(256 << 20))
print(flush=True)
while True:
    target[:] = source
"""


def pinned(cpus):
    return ("taskset", "-c", ",".join(map(str, cpus)))


class Stage:
    """A server that is kept in conversation, and the faults that can be put on it."""

    def __init__(self, model, flags, turns):
        self._model, self._flags, self._turns = model, flags, turns
        self._port, self._running = free_port(), contextlib.ExitStack()
        self.speeds = []  # of each reply, by the server's own timing

    def __enter__(self):
        self._start(*self._flags)
        return self

    def __exit__(self, *_):
        self._running.close()

    def _start(self, *flags, **variables):
        """The last server is stopped as its owner would stop it, so that it has not crashed."""
        self._running.close()
        flags = ("--port", self._port, "--metrics", "-c", 8192, *flags)
        options = {"prefix": pinned(SERVER_CPUS), "env": environment_with(**variables)}
        server = self._running.enter_context(LlamaServer(self._model, *flags, **options))
        done = threading.Event()
        client = threading.Thread(target=self._converse, args=(server, done))
        client.start()

        @self._running.callback
        def stop():
            done.set()
            client.join()
            server.process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                server.process.wait(10)

    def _converse(self, server, done):
        for number, (tokens, pause) in enumerate(itertools.cycle(self._turns)):
            with server.stream(tokens, f"{number}: hello") as reply:
                while reply.running and not done.is_set():
                    reply.wait(0.1)
            if reply.final:
                self.speeds.append(reply.final["timings"]["predicted_per_second"])
            if done.wait(pause):
                return

    @contextlib.contextmanager
    def _beside(self, script, cpus):
        """One process on each CPU. The fault is on once every one has printed a line."""
        commands = ([*pinned([cpu]), sys.executable, "-c", script] for cpu in cpus)
        with contextlib.ExitStack() as stack:
            others = [subprocess.Popen(command, stdout=subprocess.PIPE) for command in commands]
            for other in others:
                stack.enter_context(other)
                stack.callback(other.kill)
            assert all(other.stdout.readline() for other in others)
            yield

    def gpu_shared(self):
        return self._beside(MATRIX_PRODUCTS, OTHER_CPUS[-1:])

    def memory_shared(self):
        return self._beside(COPIES, OTHER_CPUS)

    @contextlib.contextmanager
    def too_few_layers(self):
        self._start("-ngl", 16, "-t", len(SERVER_CPUS))
        yield
        self._start(*self._flags)

    @contextlib.contextmanager
    def no_device(self):
        self._start("-ngl", 99, "-t", 2, CUDA_VISIBLE_DEVICES=-1)
        yield
        self._start(*self._flags)


# The model's shape, the server's flags, the conversation, and each fault with its finding.
PARTS = {
    "dense": (
        {"layers": 32, "embd": 4096, "ff": 14336, "experts": 0, "used": 0},
        ("-ngl", 99),
        DENSE_TURNS,
        {
            Stage.gpu_shared: "decode_slow/gpu_contention",
            Stage.too_few_layers: "gpu_unused",
            Stage.no_device: "gpu_unused",
        },
    ),
    "experts": (
        {"layers": 24, "embd": 2048, "ff": 1024, "experts": 64, "used": 8},
        ("-ngl", 99, "--cpu-moe", "-t", len(SERVER_CPUS)),
        EXPERTS_TURNS,
        {Stage.memory_shared: "decode_slow/memory_contention"},
    ),
}


def open_findings(daemon):
    """By id, and for a slowdown by its cause too."""
    findings = daemon.status()["findings"]
    return {"/".join(filter(None, (f["id"], f["cause"]))): f for f in findings}


def warnings(daemon):
    return {name: f for name, f in open_findings(daemon).items() if f["severity"] != "info"}


def seconds_until(condition, limit):
    began = time.monotonic()
    with contextlib.suppress(AssertionError):
        eventually(condition, limit, pause=0.5)
        return time.monotonic() - began
    return float("inf")


def show(findings):
    for name, finding in findings.items():
        print(f"    {finding['severity']} {name}: {finding['summary']}")
        for line in (*finding["evidence"], finding["remedy"]):
            print(f"      {line}")


def stay_healthy(stage, daemon, seconds):
    raised, end = {}, time.monotonic() + seconds
    while time.monotonic() < end:
        raised |= warnings(daemon)
        time.sleep(1)
    speeds = f"{min(stage.speeds, default=0):.0f} to {max(stage.speeds, default=0):.0f} tokens/s"
    print(f"{seconds} healthy seconds, {len(stage.speeds)} replies at {speeds}:", end=" ")
    print(f"{len(raised)} warnings")
    show(raised)
    return not raised


def try_fault(stage, daemon, fault, expected):
    """When it was on, by the wall clock, and how long it took to be named and to clear."""
    with fault(stage):
        began = time.time()
        named = seconds_until(lambda: expected in open_findings(daemon), GIVE_UP_SECONDS)
        found, ended = open_findings(daemon), time.time()

    def is_clear():
        is_back = any(daemon.values("server_decode_tokens_per_second", "server").values())
        return is_back and not warnings(daemon) and expected not in open_findings(daemon)

    cleared = seconds_until(is_clear, CLEARING_SECONDS)
    print(f"{fault.__name__}: {expected} named in {named:.0f} s, all clear {cleared:.0f} s after")
    show(found)
    in_time = named <= NAMING_SECONDS and cleared <= CLEARING_SECONDS
    return in_time, {"fault": fault.__name__, "finding": expected, "from": began, "until": ended}


def main(part, model, healthy, keep):
    shape, flags, turns, faults = PARTS[part]
    with tempfile.TemporaryDirectory() as scratch:
        if model is None:
            model = Path(scratch, f"{part}.gguf")
            make_quantized_gguf.write(str(model), **shape, quant="q4_0")
        state = Path(scratch, "state")
        with Stage(model, flags, turns) as stage, Daemon(state_dir=state) as daemon:
            eventually(lambda: daemon.values("server_gpu_memory_bytes", "server"))
            quiet = stay_healthy(stage, daemon, healthy)
            results = [try_fault(stage, daemon, *each) for each in faults.items()]
        if keep:
            recording = hwmon("export", "--state-dir", state, "--since", "1h", check=True).stdout
            (keep / f"{part}.om.gz").write_bytes(gzip.compress(recording.encode()))
            (keep / f"{part}.json").write_text(json.dumps([r[1] for r in results], indent=1) + "\n")
    return quiet and all(in_time for in_time, _ in results)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("--model", type=Path, help="one of that shape, made already")
    parser.add_argument("--healthy", type=int, default=300, help="seconds before the faults")
    parser.add_argument("--keep", type=Path, help="a folder for the recording and its times")
    sys.exit(not main(**vars(parser.parse_args())))
