"""What a launch shows to be worth trying next, and what is its owner's to choose."""

import re
from collections.abc import Iterator

from hwmon.diagnosis.outlook import outlook
from hwmon.model.runs import TUNE, Step
from hwmon.rules.context import Context
from hwmon.servers.engines.common.tuner import Change, Plan, Proposal
from hwmon.servers.engines.registry import engine_of
from hwmon.speed.ledger import split_without_margin
from hwmon.speed.setup import Setup

DEFAULTS, DRAFTS, CACHE_TYPE, NO_MARGIN = "defaults", "no_drafts", "cache_type", "no_margin"
# They cost context, quality, or the free memory that keeps a server alive beside other programs.
TRADES = (NO_MARGIN, "smaller_context", CACHE_TYPE)
NEGLIGIBLE_GAIN = 1.03  # less than this is not worth the launches that would prove it
_VARIABLE = re.compile(r"`([A-Z_]+=\w+)`")  # one that a gain's words say to set


def steps_after(context: Context, setup: Setup) -> Iterator[Step]:
    """The server's own defaults; the predicted gains, best first; then what no model predicts."""
    tuner, read = setup.tuner, setup.read
    # A server that fits itself to a card would pay for any change with its context.
    same_context = tuner.same_context(read, setup.cache) if setup.placement.shares else ()

    def step(id: str, change: Change, by_model: bool = False) -> Step:
        kept = () if set(same_context[:1]) & set(change.flags) else same_context
        words = (*_VARIABLE.findall(change.words), *change.flags, *kept)
        return Step(id, words, change.without, by_model)

    if not (setup.run and engine_of(setup.run.kind).placing):
        return
    if defaults := tuner.defaults(read, setup.run):
        yield step(DEFAULTS, defaults)
    for gain in outlook(context, TUNE, NEGLIGIBLE_GAIN).gains:
        if gain.flags or gain.without:
            yield step(
                gain.id, Change(gain.change, gain.flags, gain.without), bool(gain.wait_ratio)
            )
    if setup.placement.offload.read < read.model.token_bytes:
        changes = tuner.experiments(read, setup.run, setup.threads, setup.memory.nodes)
        yield from (step(id, change) for id, change in changes.items())
        if split := split_without_margin(setup):
            whole = Proposal(Plan(read.model.layers, 0), setup.cache, split)
            yield step(NO_MARGIN, tuner.placement(read, setup.run, whole))
        if setup.batching.flash_attention and not setup.cache.is_quantized:  # it needs the former
            yield step(CACHE_TYPE, tuner.cache_type("q8_0"))
