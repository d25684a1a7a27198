"""Holds `hwmon tune` against llama.cpp's defaults, a grid and llama-dyno, on a real GPU.

    python -m benchmarks.hardware.tune DENSE.gguf MOE.gguf DIRECTORY [CASE…]

tune  It starts from a plausible first command, on a card that is too small for the model.
grid  Twenty settings, up to those that do not load, are timed once on short replies. The best, the
      best that leaves room for a long prompt, and the choice of the `tune` case then take turns at
      the whole workload.
dyno  llama-dyno, if it is installed, tunes the same model. Its flags are timed on the workload.

A CASE is part of a name, such as `moe-chat` or `grid`. The cases suit 16 cores and the models of
tests/support/real/make_realistic_gguf.py. Each takes 3 to 10 minutes.
"""

import itertools
import json
import math
import subprocess
import time
from dataclasses import asdict
from functools import partial
from statistics import geometric_mean
from typing import NamedTuple
from unittest import mock

import pynvml

from benchmarks.hardware.gains import CORES, Trial
from benchmarks.hardware.ledger import MIB, run_cases
from hwmon.net.client import Client
from hwmon.net.endpoint import Endpoint
from hwmon.net.exchange import NO_REPLY
from hwmon.speed.ledger import POOL_GROWTH
from hwmon.tune import requests
from hwmon.tune.workload import PRESETS, filler, prompts
from tests.support.real.llama import LlamaServer
from tests.support.running import HWMON
from tests.support.tools import require_tool

SHORT_REPLY, TURNS = 24, 2
PINNED = "--load-mode none"


class Case(NamedTuple):
    model: str
    workload: str
    card_gib: float
    context: int
    flags: str
    grid: tuple[tuple[str, ...], ...] = ()  # one of each

    @property
    def settings(self):
        return [" ".join(each).split() for each in itertools.product(*self.grid)]


def _each(flag, *values):
    return tuple(f"{flag} {value}" for value in values)


_THREADS = ("", f"-t {CORES // 2}")
CASES = {
    "dense-chat": Case(
        "dense",
        "chat",
        10,
        8192,
        "-ngl 32",
        (_each("-ngl", *range(37, 42)), ("", PINNED), _THREADS),
    ),
    "moe-chat": Case(
        "moe",
        "chat",
        16,
        8192,
        "-ngl 99 --n-cpu-moe 20",
        (_each(f"-ngl 99 {PINNED} -ncmoe", *range(8, 13)), _each("-ub", 512, 2048), _THREADS),
    ),
    "dense-agent": Case("dense", "agent", 12, 20480, ""),
    "moe-agent": Case(
        "moe",
        "agent",
        16,
        20480,
        "",
        (_each(f"-ngl 99 {PINNED} -ncmoe", *range(12, 17)), _each("-ub", 512, 2048), _THREADS),
    ),
}


class Timing(NamedTuple):
    wait: float = math.inf  # where it did not load, or did not survive
    free_mib: float = 0


class TuneTrial(Trial):
    def _flags(self, case, flags):
        """The empty values leave the server's own threads and slots as they are."""
        return ["-c", case.context, *flags, "-np", "", *["-t", ""] * ("-t" not in flags)]

    def time(self, case, flags, reply=None):
        """The wait as `hwmon tune` reckons it, from replies of at most so many tokens."""
        shape, text = PRESETS[case.workload], filler()
        whole = shape.turns[0].reply
        shape = shape._replace(turns=[turn._replace(reply=reply or whole) for turn in shape.turns])
        try:
            with LlamaServer(self.models[case.model], *self._flags(case, flags)) as server:
                client = Client(Endpoint.parse(f"127.0.0.1:{server.port}"), timeout=600)
                talk = prompts(shape, text, requests.warm_up(client, "", text), 0)
                answers = [
                    each._replace(unmade=whole - each.tokens)
                    for each in requests.converse(client, "", talk)
                ]
                card = pynvml.nvmlDeviceGetMemoryInfo(pynvml.nvmlDeviceGetHandleByIndex(0))
                timing = Timing(requests.wait_for(answers), card.free / MIB)
        except (AssertionError, *NO_REPLY):
            timing = Timing()
        print(f"  {' '.join(flags):64}{timing.wait:6.1f} s, {timing.free_mib:5.0f} MiB free")
        return timing

    def _answer(self, name):
        return self.directory / f"{name.partition('-')[2]}.json"

    def tune(self, name, case):
        start = [require_tool("llama-server"), "-m", self.models[case.model], "-c", case.context]
        options = ["--json", "--state-dir", self.state, "--workload", case.workload]
        command = [*HWMON, "tune", *options, "--", *start, *case.flags.split()]
        with self.staged(case), self._answer(name).open("w") as file:
            began = time.monotonic()
            subprocess.run(list(map(str, command)), stdout=file, check=False)
        answer = json.loads(self._answer(name).read_text())
        launches = sum(each["launches"] or 1 for each in answer["variants"])
        print(f"  {launches} launches in {time.monotonic() - began:.0f} s")
        for each in answer["variants"]:
            print(
                f"  {'*' if each == answer['best'] else ' '} {' '.join(each['command'][5:]):62}",
                *(each[key] for key in ("launches", "wait_seconds", "verdict", "reason")),
            )

    def grid(self, name, case):
        choice = json.loads(self._answer(name).read_text())["best"]["command"][5:]
        with self.staged(case):
            ranked = sorted((self.time(case, each, SHORT_REPLY), each) for each in case.settings)
            roomy = next(flags for timing, flags in ranked if timing.free_mib >= POOL_GROWTH / MIB)
            print("  The whole workload:")
            finalists = dict.fromkeys(map(tuple, (choice, ranked[0][1], roomy)))
            turns = [[self.time(case, flags).wait for flags in finalists] for _ in range(TURNS)]
        own, *others = map(geometric_mean, zip(*turns, strict=True))
        print("  Its wait against theirs:", *(f"{own / each - 1:+.1%}" for each in others))

    def dyno(self, _name, case):
        from llama_dyno import tune

        # It reads the card's whole size, and would not see that most of that is filled.
        size = mock.patch.object(tune, "_detect_vram_mib", lambda: int(case.card_gib * 1024))
        with self.staged(case), size:
            began, tune.console.quiet = time.monotonic(), True
            result = tune.run_tune(self.models[case.model])
            print(f"  {len(result.trials)} trials in {time.monotonic() - began:.0f} s")
            self.write(dyno=[asdict(each) for each in result.trials])
            words = result.winning_params.to_flag_list()
            pairs = zip(words[::2], words[1::2], strict=True)
            self.time(
                case, [word for each in pairs if each[0] not in ("-p", "-n") for word in each]
            )

    def cases(self):
        for name, case in CASES.items():
            for method in (self.tune, *(self.grid, self.dyno) * bool(case.grid)):
                yield f"{method.__name__}-{name}", partial(method, case=case)


if __name__ == "__main__":
    run_cases(TuneTrial, __doc__)
