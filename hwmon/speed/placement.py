"""Which of a model's bytes lie in RAM, and which on each GPU.

The server's log is believed first, then its flags. Each is checked against the GPU memory that
it holds, since a server that finds no GPU runs on the CPU without complaint. Where the
server chose for itself, that memory is all there is to go by, and it gives a range.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from hwmon.model.outlook import Evidence
from hwmon.model.servers.shape import ModelRead, Offload, Tuning
from hwmon.model.weights import Block, Model
from hwmon.servers.engines.common.tuner import Batching, Cache
from hwmon.speed.machine import Card

# What a server holds on a card besides weights and context: the driver's share, and scratch.
LEAST_OVERHEAD, MOST_OVERHEAD = 2**30 / 8, 2 * 2**30
DRIVER_BYTES = 640 * 2**20  # 600 to 690 MiB on an H200. A smaller card needs less
# A token's activations grow with the model's width, and so with the root of a block's bytes.
# Fitted to a dense model of 14B and an MoE of 30B.
DENSE_WIDTH, MOE_WIDTH = 22, 35
LARGEST_TENSOR = 0.4  # of a block. Prefill copies one at a time to the card
HEADS_WITHOUT_FLASH = 40  # each then has its own scores, in 32 bits
FIT_MARGIN = 2**30  # left free on each card by a server that places itself
DEPTH_STEP = 256  # attention covers whole steps
AGREEMENT = 0.03  # between the log and the flags; buffers are padded


class Placement(NamedTuple):
    evidence: Evidence
    offload: Offload  # the likeliest
    shares: Mapping[str, float]  # of that, by card
    bounds: tuple[Offload, ...] = ()  # the least and the most, where it is not certain


class Reads(NamedTuple):
    """Bytes of weights and context for one token."""

    ram: float
    cards: Mapping[str, float]
    gpu_blocks: int = 0


def place(
    read: ModelRead, cards: Sequence[Card], logged: int | None, cache: Cache, batching: Batching
) -> Placement | None:
    """`logged` is the bytes on GPUs, by its log. None if nothing shows what is on a GPU in use."""
    model, asked = read.model, read.tuning.offload
    holdings = [card.held for card in cards if card.held is not None]
    held = sum(holdings) if holdings else None
    shares = _shares(cards)
    if (stored := logged) is not None:
        if not stored:
            return Placement(Evidence.LOG, Offload(), {})
        agrees = asked and abs(asked.stored - stored) <= AGREEMENT * stored
        offload = asked if asked and agrees else fill(model, stored)
        return Placement(Evidence.LOG, offload, shares) if shares else None
    if held == 0 or (held is None and read.processors.uses_gpu is False):
        return Placement(Evidence.NO_GPU, Offload(), {})
    if asked and not asked.stored:
        return Placement(Evidence.FLAGS, asked, {})
    if asked and shares and (held is None or asked.stored <= held):
        return Placement(Evidence.FLAGS, asked, shares)
    if held is None:
        return None
    usual = scratch_bytes(model, cache, batching) + read.tuning.draft_bytes
    likeliest, *bounds = (
        fill(model, held - overhead * len(shares), cache)
        for overhead in (usual, max(MOST_OVERHEAD, 2 * usual), LEAST_OVERHEAD)
    )
    # Had it run short of room, it would have left little more than its margin.
    in_use = (card for card in cards if card.name in shares)
    has_room = all(card.integrated or card.free > 1.5 * FIT_MARGIN for card in in_use)
    if has_room and bounds[-1].read == model.token_bytes:
        return Placement(Evidence.GPU_MEMORY, bounds[-1], shares)
    return Placement(Evidence.GPU_MEMORY, likeliest, shares, tuple(bounds))


def _shares(cards: Sequence[Card]) -> dict[str, float]:
    """Layers follow one another through the cards, so each reads about what it holds."""
    used = {card.name: card.held for card in cards if card.held}
    if not used:
        return {cards[0].name: 1.0} if len(cards) == 1 else {}
    # A card that holds next to nothing has only been opened.
    weights = {name: held - LEAST_OVERHEAD for name, held in used.items() if held > FIT_MARGIN}
    weights = weights or used
    return {name: size / sum(weights.values()) for name, size in weights.items()}


def fill(model: Model, room: float, cache: Cache | None = None) -> Offload:
    """What a server puts in so many bytes: first what every token reads, then experts.

    With a `cache`, each block's context takes room too.
    """
    stored = blocks = 0
    room += 2**20  # the log rounds its figures
    if model.output <= room:
        stored, room = model.output, room - model.output
    for block in reversed(model.blocks):
        needed = block.whole + (cache.size(block) if cache and not cache.in_ram else 0)
        if needed > room:
            return Offload(blocks, stored, stored)
        stored, blocks, room = stored + block.whole, blocks + 1, room - needed
    experts = sum(block.experts for block in model.blocks)
    part = min(room / experts, 1) if experts else 0
    experts_read = sum(block.experts_read for block in model.blocks)
    return Offload(blocks, stored + round(part * experts), stored + round(part * experts_read))


def reads_of(read: ModelRead, offload: Offload, shares: Mapping[str, float], depth: float) -> Reads:
    model, tuning = read.model, read.tuning
    depth = DEPTH_STEP * math.ceil(depth / DEPTH_STEP)
    # Recurrent state is read, and then written.
    context = [_kept_bytes(b, tuning, depth) + 2 * b.context.state for b in model.blocks]
    first_on_gpu = len(context) if tuning.context_in_ram else len(context) - offload.blocks
    on_gpu = offload.read + sum(context[first_on_gpu:])
    in_ram = max(model.token_bytes - offload.read, 0) + sum(context[:first_on_gpu])
    cards = {name: share * on_gpu for name, share in shares.items()} if on_gpu else {}
    return Reads(in_ram, cards, offload.blocks)


def cache_bytes(model: Model, cache: Cache, blocks: int) -> float:
    """What the contexts of so many of the last blocks take on GPUs."""
    return 0 if cache.in_ram else sum(map(cache.size, model.blocks[len(model.blocks) - blocks :]))


def placed_bytes(model: Model, cache: Cache, offload: Offload) -> float:
    """What those weights and their blocks' contexts take on GPUs."""
    return offload.stored + cache_bytes(model, cache, offload.blocks)


def scratch_bytes(model: Model, cache: Cache, batching: Batching, is_split: bool = True) -> float:
    """What a card needs besides weights and context. `is_split`: some weights are in RAM."""
    block = model.blocks[-1]
    width = (MOE_WIDTH if block.experts else DENSE_WIDTH) * math.sqrt(
        block.whole + block.experts_read
    )
    mask = cache.tokens * (2 if batching.flash_attention else 4 * HEADS_WITHOUT_FLASH)
    copied = LARGEST_TENSOR * (block.experts or block.whole) * (is_split and batching.copies)
    return DRIVER_BYTES + batching.micro * (width + mask) + copied


def with_size_seen(
    read: ModelRead, cards: Sequence[Card], offload: Offload, cache: Cache, batching: Batching
) -> Cache:
    """The cache of a server that chose its size, by the GPU memory that nothing else explains."""
    held = [card.held for card in cards if card.held]
    is_split = offload.stored < read.model.stored_bytes
    small, large = (cache._replace(tokens=tokens) for tokens in (2**14, 2**15))

    def taken(cache: Cache) -> float:
        scratch = len(held) * scratch_bytes(read.model, cache, batching, is_split)
        return placed_bytes(read.model, cache, offload) + scratch

    if cache.in_ram or not (held and offload.blocks) or taken(large) <= taken(small):
        return cache
    tokens = 2**14 * (1 + (sum(held) - taken(small)) / (taken(large) - taken(small)))
    # Below this, the doubt about scratch is as large as the context.
    return (
        cache._replace(tokens=1024 * int(tokens / 1024), is_known=True) if tokens > 2**14 else cache
    )


def _kept_bytes(block: Block, tuning: Tuning, tokens: float) -> float:
    context = block.context
    for_each = context.keys * tuning.key_bytes + context.values * tuning.value_bytes
    return for_each * min(tokens, context.window or tokens)
