"""What the gains ask of an engine: where its flags put weights, and how to word each change."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol, TypeVar

from hwmon.model.servers.events import RunBegan
from hwmon.model.servers.shape import F16_BYTES, ModelRead, Offload, Tuning
from hwmon.model.weights import Block, Model

C = TypeVar("C")  # a card


class Change(NamedTuple):
    """What to type or do. See `Gain`."""

    words: str
    flags: tuple[str, ...] = ()
    without: tuple[str, ...] = ()

    def because(self, why: str) -> "Change":
        return self._replace(words=f"{self.words}: {why}")

    def and_also(self, other: "Change") -> "Change":
        words = f"{self.words}. To make room: {other.words[0].lower()}{other.words[1:]}"
        return Change(words, self.flags + other.flags, self.without + other.without)


class Batching(NamedTuple):
    """How a run reads its prompts."""

    micro: int = 512  # tokens in one pass
    batch: int = 2048  # tokens between two looks at its other requests
    is_mapped: bool = False  # its weights in RAM are a mapped file, which copies slowly
    copies: bool = True  # whether a GPU does the sums of those weights too
    flash_attention: bool = True


class Plan(NamedTuple):
    """A placement that an owner can ask for."""

    layers: int  # on GPUs, counting the output
    cpu_moe: int  # blocks whose experts stay in RAM


class Cache(NamedTuple):
    """What a run sets aside for its contexts. Source: llama.cpp's llama-kv-cache*.cpp."""

    tokens: int = 4096  # in one conversation; 0 for the most that the model was trained on
    is_known: bool = False  # otherwise the server chose, and `tokens` is the least that it would
    streams: int = 1  # conversations that each have so many
    sharers: int = 1  # slots that share each of those
    key_bytes: float = F16_BYTES
    value_bytes: float = F16_BYTES
    in_ram: bool = False
    full_windows: bool = False  # a sliding window keeps every token too
    micro_batch: int = 512

    @property
    def is_quantized(self) -> bool:
        return min(self.key_bytes, self.value_bytes) < F16_BYTES

    def size(self, block: Block) -> float:
        kept, cells = block.context, self.tokens
        if kept.is_shared:
            return 0
        if kept.window and not self.full_windows:
            cells = min(cells, kept.window * self.sharers + self.micro_batch)
        for_each = kept.keys * self.key_bytes + kept.values * self.value_bytes
        return self.streams * (for_each * 256 * math.ceil(cells / 256) + kept.state * self.sharers)


class Layer(NamedTuple):
    """What one layer puts on a GPU."""

    stored: int
    read: int  # of that, for one token
    block: Block | None = None  # the output has none

    def size(self, cache: Cache) -> float:
        return self.stored + (cache.size(self.block) if self.block and not cache.in_ram else 0)


def offload_of(layers: Sequence[Layer]) -> Offload:
    blocks = sum(layer.block is not None for layer in layers)
    return Offload(blocks, sum(each.stored for each in layers), sum(each.read for each in layers))


class Proposal(NamedTuple):
    plan: Plan
    cache: Cache
    split: Sequence[int]  # the layers on each card
    fits: str = ""  # what goes where, as a clause
    is_idle: bool = False  # the server uses no GPU now
    cards_differ: bool = False
    is_smaller: bool = False  # its context is smaller than the present one


class Tuner(Protocol):
    """The answers that are given here suit an engine that leaves its owner nothing to place."""

    program: str = "it"  # what to start under a wrapper

    def cache(self, tuning: Tuning, run: RunBegan | None) -> Cache: ...

    def batching(self, run: RunBegan | None) -> Batching: ...

    def threads(self, count: int) -> Change: ...

    def no_drafts(self, tuning: Tuning) -> Change: ...

    def cache_type(self, name: str) -> Change: ...

    def layers(self, model: Model, tuning: Tuning, plan: Plan) -> Sequence[Layer]:
        """What a plan would put on the GPUs, in the order in which it is dealt out to them."""
        return ()

    def chosen(self, run: RunBegan, opened: list[C], every: list[C]) -> list[C]:
        """Of the cards that it has opened, those that it can be told to fill, in its order."""
        return []

    def on_gpus(self, buffers: Mapping[str, int]) -> int:
        """The bytes on GPUs, among the buffers that its log names."""
        return sum(buffers.values())

    def placement(self, read: ModelRead, run: RunBegan | None, proposal: Proposal) -> Change:
        return Change(f"Run it on the GPU: {proposal.fits}")

    def micro_batch(self, wanted: Batching, now: Batching) -> Change:
        return Change(f"Have it read {wanted.micro} tokens of a prompt at a time")

    def pinned(self, run: RunBegan | None) -> Change:
        return Change("Have it load its weights into pinned memory")

    def flash_attention(self) -> Change:
        return Change("Try it with flash attention")

    def places_itself(self, tuning: Tuning, run: RunBegan | None) -> bool:
        """Whether, at each start, it puts on its cards as many weights as there is room for."""
        return False

    def same_context(self, read: ModelRead, cache: Cache) -> tuple[str, ...]:
        """The flags that keep a context which the server chose."""
        return ()

    def defaults(self, read: ModelRead, run: RunBegan | None) -> Change | None:
        """Leaves speed to the server, if its owner has not."""
        return None

    def experiments(
        self, read: ModelRead, run: RunBegan | None, threads: int, nodes: int
    ) -> dict[str, Change]:
        """By id, what may help where the CPU runs some of the model. Only a launch can tell."""
        return {}
