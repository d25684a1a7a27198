"""Every kind of gain. To add one, write a function of a `Fit` and name it here."""

from hwmon.model.outlook import Gain
from hwmon.speed.ceiling import ceiling_of, misfit
from hwmon.speed.gains import drafts, gpu, memory, threads
from hwmon.speed.gains.prediction import Fit
from hwmon.speed.setup import Decode, Setup

WORTHWHILE = 1.1  # a smaller gain would be lost in the spread between two runs
LEAST_BYTES = 100e6  # a token that reads less than this finds much of it in the CPU's cache

FOR_WEIGHTS_IN_RAM = (
    gpu.more_on_gpu,
    threads.more_threads,
    threads.fewer_threads,
    memory.numa_placement,
    memory.memory_speed,
    memory.empty_channels,
)
FOR_ANY = (drafts.no_drafts,)


def gains_of(setup: Setup, decode: Decode) -> list[Gain]:
    """Best first. Each is for that change alone."""
    fit = Fit(setup, decode)
    if misfit(setup, decode, ceiling_of(setup, decode)):
        return []
    can_predict = all(reads.ram >= LEAST_BYTES and fit.knows(reads) for reads in fit.possible_reads)
    kinds = (*FOR_WEIGHTS_IN_RAM, *FOR_ANY) if can_predict else FOR_ANY
    gains = (gain for kind in kinds for gain in kind(fit))
    worthwhile = (gain for gain in gains if gain.tokens_per_second >= WORTHWHILE * decode.speed)
    return sorted(worthwhile, key=lambda gain: -gain.tokens_per_second)
