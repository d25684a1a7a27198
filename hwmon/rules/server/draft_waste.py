"""Speculative decoding whose drafts are nearly all rejected.

Every drafted token is paid for twice, to make it and to check it, and only an accepted one saves
anything. Even a cheap drafter breaks even at about one in five.
"""

from collections.abc import Iterator
from typing import NamedTuple

from hwmon.model import units
from hwmon.model.findings import Outcome, Severity
from hwmon.rules.context import Context, Rule
from hwmon.rules.decoding import decoding
from hwmon.rules.kinds import Answer, CannotTell, Clear, Effect, Kind, Scope
from hwmon.rules.servers import decode_spans, engine, server_names

DRAFT_WASTE = Kind(
    id="draft_waste",
    title="wasted drafts",
    scope=Scope.SERVER,
    severity=Severity.INFO,
    effect=Effect.LIKELY,
    source="server",
    meaning="Drafts cost more than they save: over 8 requests, under 20% of them are accepted.",
    remedy="Run it without drafts, or with a draft model of the same family, and compare.",
    verify="hwmon runs",
)
WASTEFUL_SHARE, WORTHWHILE_SHARE = 0.2, 0.3  # of drafted tokens accepted; between, it stays as is
LEAST_DRAFTED = 40  # a fair drafter would have had a dozen of these accepted
# With fewer rejected tokens than this for each one generated, the waste is too small to matter.
LEAST_REJECTED_PER_TOKEN = 0.1
LATEST_REQUESTS = 8  # acceptance varies with the text, so it is taken over several


class Drafts(NamedTuple):
    tokens: float
    drafted: float
    accepted: float
    is_estimate: bool = False  # `drafted` is a lower bound


def judge(context: Context) -> Iterator[Answer]:
    for server in context.once(server_names):
        was = context.is_open(DRAFT_WASTE, server)
        drafts = latest_drafts(context, server)
        if drafts is None:
            continue
        if not drafts.drafted:
            if was:
                yield Clear(server, "it has stopped drafting", Outcome.GONE)
            continue
        share = drafts.accepted / drafts.drafted
        least = "at least " if drafts.is_estimate else ""
        figure = f"{drafts.accepted:,.0f} of {least}{drafts.drafted:,.0f} draft tokens accepted"
        is_costly = drafts.drafted - drafts.accepted >= LEAST_REJECTED_PER_TOKEN * drafts.tokens
        if share >= (WORTHWHILE_SHARE if was else WASTEFUL_SHARE) or not is_costly:
            # In RAM, checking a draft can cost nearly a pass for each of its tokens.
            doubt = "; only a run without them shows whether they pay" if is_costly else ""
            clear = Clear(server, figure + doubt, rules_out=not is_costly)
            yield CannotTell(server, figure) if drafts.is_estimate else clear
        elif drafts.drafted < LEAST_DRAFTED and not was:
            yield CannotTell(server, figure)
        else:
            yield DRAFT_WASTE.found(
                server,
                f"drafts cost more than they save: {figure}",
                f"That is {units.percent(share)}, and drafts pay from about "
                f"{units.percent(WASTEFUL_SHARE)}",
                remedy=engine(context, server).remedies.fewer_drafts,
                weight=1 - share,
            )


def latest_drafts(context: Context, server: str) -> Drafts | None:
    """The drafts of the working run's last replies, or of their parts until one has ended."""
    run = decoding(context, server).run
    spans = [s for s in context.once(decode_spans, server) if run and s.run == run.run]
    spans = [span for span in spans if span.requests][-LATEST_REQUESTS:] or spans
    if not (run and spans):
        return None
    drafted, accepted = sum(span.drafted for span in spans), sum(span.accepted for span in spans)
    options = engine(context, server).draft_models
    if drafted or not any(word.startswith(options) for word in run.arguments):
        return Drafts(sum(span.tokens for span in spans), drafted, min(accepted, drafted))
    # A draft model runs for every forward pass, and each accepted token saves one.
    tokens = sum(span.tokens for span in spans if span.passes)
    passes = sum(span.passes or 0 for span in spans)
    return Drafts(tokens, passes, max(tokens - passes, 0), is_estimate=True) if passes else None


RULE = Rule(DRAFT_WASTE, judge)
