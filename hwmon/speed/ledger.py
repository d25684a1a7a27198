"""What takes up each device's memory: under the running launch, or under a proposed one."""

from collections.abc import Iterator, Sequence

from hwmon.model.outlook import DeviceMemory
from hwmon.model.servers.shape import Offload
from hwmon.servers.engines.common.tuner import Batching, Cache, Layer, Plan
from hwmon.speed.ceiling import RAM
from hwmon.speed.machine import Card
from hwmon.speed.placement import (
    FIT_MARGIN,
    LEAST_OVERHEAD,
    cache_bytes,
    fill,
    placed_bytes,
    scratch_bytes,
)
from hwmon.speed.setup import Setup

# The driver's pool grows beyond the buffers of the load: by up to 42 MiB on an H200, and by 350 MB
# on one owner's RTX 3090. Most of that comes with the first long prompt.
POOL_GROWTH, WARM_POOL_GROWTH = 256 * 2**20, 32 * 2**20


def ledger_of(setup: Setup) -> list[DeviceMemory]:
    """Each card in use, and then RAM. Unified memory is all RAM."""
    model, cache, offload = setup.read.model, setup.cache, setup.placement.offload
    cards = [
        entry for card in setup.cards if not card.integrated for entry in _of_card(setup, card)
    ]
    on_cards = (offload.stored, cache_bytes(model, cache, offload.blocks)) if cards else (0, 0)
    weights = max(model.stored_bytes - on_cards[0], 0)
    context = round(sum(map(cache.size, model.blocks)) - on_cards[1])
    is_unified = bool(setup.placement.shares) and not cards
    scratch = round(_modelled_scratch(setup)) if is_unified else None
    size, free = setup.memory.size, round(setup.spare_ram) or None
    # Mapped weights can be dropped and read again, so the kernel counts them as free.
    if free and setup.batching.is_mapped and not is_unified:
        free = max(free - weights, 0)
    own = weights + context + (scratch or 0)
    others = round(max(size - free - own, 0)) if size and free is not None else None
    return [*cards, DeviceMemory(RAM, size, weights, context, scratch, others, free)]


def _of_card(setup: Setup, card: Card) -> Iterator[DeviceMemory]:
    """Scratch is whatever else it is seen to hold, so that the parts add up."""
    share, offload = setup.placement.shares.get(card.name, 0), setup.placement.offload
    if not (share or card.held):
        return
    weights = share * (offload.stored + setup.read.tuning.draft_bytes)
    context = share * cache_bytes(setup.read.model, setup.cache, offload.blocks)
    held = card.held or weights + context + _modelled_scratch(setup)
    weights = round(min(weights, held))
    context = round(min(context, held - weights))
    scratch, others = round(held - weights - context), round(max(card.size - card.free - held, 0))
    size, free = round(card.size), round(card.free)
    yield DeviceMemory(card.name, size, weights, context, scratch, others, free)


def _modelled_scratch(setup: Setup) -> float:
    model = setup.read.model
    is_split = setup.placement.offload.stored < model.stored_bytes
    return scratch_bytes(model, setup.cache, setup.batching, is_split)


def room_on(setup: Setup, card: Card) -> float:
    """For weights and context, if the server were started afresh."""
    model, shares = setup.read.model, setup.placement.shares
    # Where the placement is a range, its low end promises no room that may be scratch.
    present = (*setup.placement.bounds, setup.placement.offload)[0]
    placed = placed_bytes(model, setup.cache, present)
    holdings = [each.held for each in setup.cards if each.name in shares and each.held]
    if card.name in shares and holdings:
        scratch = max((sum(holdings) - placed) / len(holdings), LEAST_OVERHEAD)
    else:
        scratch = _modelled_scratch(setup) + setup.read.tuning.draft_bytes
    held = card.held if card.held is not None else shares.get(card.name, 0) * (placed + scratch)
    return card.free + held - scratch - FIT_MARGIN


def placed_again(setup: Setup, batching: Batching) -> Offload:
    """What a server that places itself would put on its cards with other batches."""
    model, cache, offload = setup.read.model, setup.cache, setup.placement.offload
    more = scratch_bytes(model, cache, batching) - scratch_bytes(model, cache, setup.batching)
    room = placed_bytes(model, cache, offload) - more * len(setup.placement.shares)
    return fill(model, room, cache)


def deal(layers: Sequence[Layer], cache: Cache, rooms: Sequence[float]) -> list[int] | None:
    """How many of the layers each card takes, in order; None if they do not all fit.

    Cards take runs of layers by count, whatever their size. The last layers are the heavy ones
    where the first keep their experts in RAM, so the last card is filled first.
    """
    left, counts = list(layers), []
    for room in reversed(rooms):
        count, free = 0, room
        while left and (size := left[-1].size(cache)) <= free:
            free, count = free - size, count + 1
            left.pop()
        counts.append(count)
    return None if left else counts[::-1]


def split_without_margin(setup: Setup) -> list[int] | None:
    """How the cards in use would share the whole model, if they could with nothing to spare."""
    model, tuning = setup.read.model, setup.read.tuning
    scratch = scratch_bytes(model, setup.cache, setup.batching, is_split=False) + tuning.draft_bytes
    in_use = (card for card in setup.cards if card.name in setup.placement.shares)
    rooms = [card.free + card.held - scratch for card in in_use if card.held]
    return deal(setup.tuner.layers(model, tuning, Plan(model.layers, 0)), setup.cache, rooms)


def growth_bytes(setup: Setup, is_warm: bool, depth: float = 0) -> float:
    """How much more of a card a prompt that fills the context could take, after one so deep."""
    cache, blocks = setup.cache, setup.read.model.blocks
    unpacked = 0.0
    if cache.is_quantized and not cache.in_ram:  # some builds unpack one block's cache to 16 bits
        elements = max(block.context.keys + block.context.values for block in blocks)
        unpacked = 2 * elements * max(cache.tokens - depth, 0)
    # The margin that servers leave by themselves is meant to cover this.
    return min((WARM_POOL_GROWTH if is_warm else POOL_GROWTH) + unpacked, FIT_MARGIN / 2)
