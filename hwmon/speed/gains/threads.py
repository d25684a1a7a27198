"""More threads, or fewer."""

import math
from collections.abc import Iterator

from hwmon.model import units
from hwmon.model.outlook import Gain
from hwmon.speed.ceiling import usual_in_ram
from hwmon.speed.gains.prediction import Change, Factor, Fit
from hwmon.speed.setup import Setup

# With nothing measured, speed is taken to grow as this power of the threads: between the
# straight line of a machine with bandwidth to spare and the plateau of one without.
SCALING = 0.7
ARITHMETIC_SCALING = 0.9  # where the bandwidth is known not to be the limit
# Threads that wait this much, though each could have a core, are sharing with other work.
CROWDED_OUT = 0.2


def more_threads(fit: Fit) -> Iterator[Gain]:
    setup, memory = fit.setup, fit.setup.memory
    # A server that is bound to some nodes would find its memory far from the others' cores.
    cores = setup.read.processors.cores * (len(setup.nodes) or memory.nodes) // memory.nodes
    working = min(setup.threads, _usable_cores(setup))
    is_crowded_out = setup.waiting > CROWDED_OUT and setup.threads == working
    if cores <= working or is_crowded_out:
        return
    linear, usual = cores / working, usual_in_ram(setup)
    now, then = (memory.measured_on(setup.nodes, threads) for threads in (working, cores))
    if now and then:
        # A few threads can fill a desktop's memory with plain reads, and yet not with decode's
        # arithmetic. Then more still help, until the share is an ordinary one.
        for_arithmetic = min(linear**ARITHMETIC_SCALING, usual.low * then / fit.ram_rate)
        ratio = max(then / now, for_arithmetic)
        factor = Factor.part_of(ratio, low=0.55, expected=1, high=1.25)
    else:
        peak = memory.theoretical_on(setup.nodes) or math.inf
        ratio = min(linear**SCALING, usual.typical * peak / fit.ram_rate)
        factor = Factor.part_of(ratio, low=0.25, expected=1, high=1.8)
    change = _set_threads(setup, cores)
    if (usable := _usable_cores(setup)) < cores:
        limit = "its CPU quota" if usable == _quota_cores(setup) else "taskset or its cpuset"
        words = f"{change.words}, and let it use that many cores: {limit} gives it {usable}"
        change = change._replace(words=words)
    yield fit.gain("more_threads", change, factor._replace(high=min(factor.high, linear)))


def fewer_threads(fit: Fit) -> Iterator[Gain]:
    """Threads wait for each other after every step, so one without a CPU holds up all."""
    setup = fit.setup
    cores = _usable_cores(setup)
    if setup.threads <= cores:
        return
    cpus = min(setup.read.processors.allowed_cpus, _quota_cores(setup))
    crowding = setup.threads / cpus
    # This run shows nothing of the machine's efficiency, so that of its kind has to do.
    if rate := setup.memory.measured_on(setup.nodes, cores):
        usual = usual_in_ram(setup)
        # Two threads on one core cost little, so then expect only the low end.
        expected = usual.typical if crowding > 1 else usual.low
        shares = (usual.floor, expected, usual.high)
        factor = Factor(*(max(share * rate / fit.ram_rate, 1) for share in shares))
    elif crowding > 1:
        factor = Factor(1, math.sqrt(crowding), 2 * crowding)
    else:
        return
    change = _set_threads(setup, cores)
    words = f"{change.words}: it runs {setup.threads} threads on {units.count_of(cores, 'core')}"
    yield fit.gain("fewer_threads", change._replace(words=words), factor)


def _quota_cores(setup: Setup) -> int:
    return max(int(setup.quota), 1) if setup.quota else setup.read.processors.cpus


def _usable_cores(setup: Setup) -> int:
    return min(setup.read.processors.allowed_cores, _quota_cores(setup))


def _set_threads(setup: Setup, count: int) -> Change:
    if setup.kind == "ollama":
        return Change(f"Put `PARAMETER num_thread {count}` in the model's Modelfile")
    return Change(f"Start it with `-t {count}`", flags=("-t", str(count)))
