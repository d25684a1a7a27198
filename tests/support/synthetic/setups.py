"""Runs on made-up machines, for the ceiling and the gains."""

import functools
import shlex
import tempfile
from pathlib import Path

import msgspec

from hwmon.collectors.memory.bandwidth.events import SUBJECT, BandwidthMeasured, BandwidthPoint
from hwmon.model.servers.shape import ModelRead, Processors
from hwmon.servers.engines.common.launch import Launch
from hwmon.servers.engines.common.tuner import Batching
from hwmon.servers.engines.llama_cpp.options import OPTIONS
from hwmon.servers.engines.llama_cpp.placement import is_ik, tuning_of
from hwmon.servers.engines.registry import FORK_TUNER, engine_of
from hwmon.speed.gains.registry import gains_of
from hwmon.speed.machine import Card, Memory
from hwmon.speed.placement import place
from hwmon.speed.setup import Decode, Setup
from hwmon.speed.verdict import judge
from hwmon.weights.gguf.model import classify, read_parts, summarize
from tests.support.synthetic import headers

GIB = 2**30
SIXTEEN_CORES = Processors(cores=16, cpus=16, allowed_cores=16, allowed_cpus=16, uses_gpu=False)
SHAPES = {"dense": headers.llama, "moe": headers.small_moe, "large_moe": headers.large_moe}


def measured(gigabytes_by_threads, node=0):
    points = [
        BandwidthPoint(node, threads, 1e9 * rate) for threads, rate in gigabytes_by_threads.items()
    ]
    return BandwidthMeasured(time=0, subject=SUBJECT, measured=0, points=tuple(points))


# Measured on 16 Xeon vCPUs beside an H100.
XEON_VM = Memory(measured=measured({1: 8.8, 2: 17.2, 4: 33.3, 8: 62.5, 16: 80.4}))


def h100(held=0.0, free=78.0):
    return Card("gpu0", 3352e9, free * GIB, held * GIB)


@functools.cache
def header_of(shape):
    with tempfile.TemporaryDirectory() as directory:
        return read_parts(str(headers.write_sparse(Path(directory, "m.gguf"), *SHAPES[shape]())))


def model_read(shape="dense", flags="", variables=None, processors=SIXTEEN_CORES, **fields):
    return _read(header_of(shape), shlex.split(flags), variables, processors, **fields)


def _read(header, words, variables=None, processors=SIXTEEN_CORES, **fields):
    weights = classify(header)
    model = summarize(header, weights)
    parsed = Launch(OPTIONS, ["llama-server", *words], variables or {})
    tuning = tuning_of(parsed, model, weights, processors.cpus, is_ik(parsed))
    fields = {"time": 0, "subject": "s", "run": "r", **fields}
    return ModelRead(model=model, tuning=tuning, processors=processors, **fields)


def placed(read, cards, logged):
    return place(read, cards, logged, FORK_TUNER.cache(read.tuning, None), Batching())


def setup_for(read, memory=XEON_VM, cards=None, logged=None, kind="llama", **fields):
    """With no `cards`, the machine has a GPU that is full of other things."""
    cards, tuner = (h100(free=0),) if cards is None else tuple(cards), engine_of(kind).tuner
    placement = placed(read, cards, FORK_TUNER.on_gpus(logged) if logged else None)
    cache = tuner.cache(read.tuning, fields.get("run"))
    return Setup(read, placement, memory, cards, tuner, cache=cache, **fields)


def advise(header, words):
    """Whatever is read must be storable, and give an answer with ranges in order."""
    read = msgspec.json.decode(msgspec.json.encode(_read(header, words)), type=ModelRead)
    setup, decode = setup_for(read, cards=[h100(held=2, free=3)]), Decode(10, depth=300)
    for gain in judge(setup, decode, gains_of(setup, decode)).gains:
        assert 0 < gain.low <= gain.tokens_per_second <= gain.high
