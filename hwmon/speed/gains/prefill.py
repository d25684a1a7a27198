"""Faster prefill, where weights lie in RAM and a GPU does the sums.

Each micro-batch then copies those weights to the card, however few tokens it has. So prefill takes
the number of micro-batches times one copy, and the GPU's own time, which is modelled.
"""

import functools
import math
from collections.abc import Iterator

from hwmon.model import units
from hwmon.model.outlook import Gain
from hwmon.model.servers.shape import Offload
from hwmon.servers.engines.common.tuner import Batching
from hwmon.speed.gains import gpu
from hwmon.speed.gains.prediction import LOOSE_SPREAD, RUN_SPREAD, Factor, Fit
from hwmon.speed.ledger import placed_again
from hwmon.speed.placement import FIT_MARGIN
from hwmon.speed.setup import Setup
from hwmon.speed.wait import is_long

MICRO_BATCHES = (1024, 2048, 4096)
NEARLY_AS_GOOD = 1.1  # a larger batch must shorten the wait by this much more, for its memory
LEAST_ON_GPU = 32  # tokens. A smaller batch stays on the CPU, and copies nothing
# Scratch for each token of a micro-batch: its activations and logits, and its row of the mask.
# These are the largest that any build takes, as the server must still load.
SCRATCH_BYTES, MASK_BYTES = 0.6 * 2**20, 6
# A card reads this many tokens in the time that it takes to read a token's weights: 5 to 7 for an
# MoE and 13 for a dense model on an H100, and about 20 for a dense one on GDDR cards.
DENSE_LEAD, MOE_LEAD, LEAD_ERROR = 15.0, 7.0, 2.0
PINNED_SHARE = Factor(0.6, 0.8, 0.9)  # of the link's nominal rate; 0.76 to 0.88 was measured
SPARE_SHARE = (
    0.8  # of the RAM that could be had, as pinned pages can be neither dropped nor swapped
)
LOAD_RATE = 1.5e9  # bytes a second, to read a cached file into pinned memory


class Copying:
    """How a run's recent prompts spent their time."""

    def __init__(self, setup: Setup, card_rate: float) -> None:
        model, prompts, even = setup.read.model, setup.work.timed_prompts, setup.even_depth
        self.setup, self.seconds = setup, sum(prompt.seconds for prompt in prompts)
        self.size = model.stored_bytes - setup.placement.offload.stored  # of the weights in RAM
        lead = MOE_LEAD if any(block.experts for block in model.blocks) else DENSE_LEAD
        tokens = sum(each.tokens * (1 + (each.depth + each.tokens / 2) / even) for each in prompts)
        self.sums = tokens * model.token_bytes / card_rate / lead  # the GPU's own seconds
        self._lengths = [(each.requests, each.tokens / (each.requests or 1)) for each in prompts]
        self.batches = functools.cache(self._batches)

    @staticmethod
    @functools.lru_cache(maxsize=1)  # several gains ask, one after another
    def of(fit: Fit) -> "Copying | None":
        """None unless the run copies weights, and has read a prompt that did."""
        setup = fit.setup
        rates = [c.bytes_per_second for c in setup.cards if c.name in setup.placement.shares]
        if not (rates and rates[0] and setup.batching.copies):
            return None
        copying = Copying(setup, rates[0])
        return copying if copying.size > 0 and copying.batches(setup.batching) >= 1 else None

    def _batches(self, batching: Batching) -> float:
        count, in_a_batch = 0.0, math.ceil(batching.batch / batching.micro)
        for requests, tokens in self._lengths:
            whole, rest = divmod(tokens, batching.batch)
            full, last = divmod(rest, batching.micro)
            count += requests * (whole * in_a_batch + full + min(last / LEAST_ON_GPU, 1))
        return count

    def speedup(self, batching: Batching, offload: Offload, rate: Factor | None = None) -> Factor:
        """How many times as fast prefill would be. `rate` is a new rate of copying."""
        setup, before = self.setup, self.seconds
        copied = self.batches(batching) * (setup.read.model.stored_bytes - offload.stored)

        def after(sums: float, new_rate: float | None) -> float:
            sums = min(sums, before * 0.9)
            present_rate = self.batches(setup.batching) * self.size / (before - sums)
            return sums + copied / max(present_rate, new_rate or 0)

        errors = (LEAD_ERROR, 1, 1 / LEAD_ERROR)
        low, expected, high = (
            before / after(self.sums * error, new)
            for error, new in zip(errors, rate or (None,) * 3, strict=True)
        )
        spread = RUN_SPREAD**2 if any(map(is_long, setup.work.prompts)) else LOOSE_SPREAD
        return Factor(min(low, expected) / spread, expected, max(high, expected) * spread)


def larger_batch(fit: Fit) -> Iterator[Gain]:
    now = fit.setup.batching
    copying = Copying.of(fit)
    if copying is None or not now.flash_attention:  # without it, scratch grows with every head
        return
    best: Gain | None = None
    for micro in (size for size in MICRO_BATCHES if size > now.micro):
        gain = _with_batch(fit, copying, now._replace(micro=micro, batch=max(now.batch, micro)))
        if gain and (not best or (gain.wait_ratio or 1) * NEARLY_AS_GOOD < (best.wait_ratio or 1)):
            best = gain
    yield from filter(None, [best])


def _with_batch(fit: Fit, copying: Copying, batching: Batching) -> Gain | None:
    setup, offload, tuning = fit.setup, fit.setup.placement.offload, fit.setup.read.tuning
    context = max(setup.cache.tokens, fit.decode.depth)
    scratch = (batching.micro - setup.batching.micro) * (SCRATCH_BYTES + MASK_BYTES * context)
    change = setup.tuner.micro_batch(batching, setup.batching)
    cost = f"It takes up to {units.size(scratch)} more of each card's memory"
    cards = [card for card in setup.cards if card.name in setup.placement.shares]
    # A server that places itself gives up only what it needs. Flags must suit the worst build.
    if fit.can_predict and tuning.context and setup.tuner.places_itself(tuning, setup.run):
        left = placed_again(setup, batching)
        reads = setup.reads(fit.decode.depth, left)
    elif all(card.free >= scratch + FIT_MARGIN / 2 for card in cards):
        return fit.unchanged("larger_batch", change, copying.speedup(batching, offload), cost)
    elif fit.can_predict and (move := gpu.best_placement(fit, setup.cache, scratch)):
        change, left, reads = change.and_also(move.change), move.offload, move.reads
    else:
        return None
    cost += f", and about {units.size(offload.stored - left.stored)} more weights stay in RAM"
    prefill = copying.speedup(batching, left)
    return fit.gain("larger_batch", change, moved=reads, prefill=prefill, cost=cost)


def pinned_weights(fit: Fit) -> Iterator[Gain]:
    setup = fit.setup
    copying = Copying.of(fit)
    link = next((card.link for card in setup.cards if card.name in setup.placement.shares), None)
    if not (copying and link and setup.batching.is_mapped):
        return
    if copying.size > SPARE_SHARE * setup.spare_ram:
        return
    rate = Factor(*(share * link for share in PINNED_SHARE))
    cost = (
        f"It takes {units.size(copying.size)} of RAM that nothing else can then use, "
        f"and each load about {units.duration(copying.size / LOAD_RATE)} more"
    )
    speedup = copying.speedup(setup.batching, setup.placement.offload, rate)
    yield fit.unchanged("pinned_weights", setup.tuner.pinned(setup.run), speedup, cost)
