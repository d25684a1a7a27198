"""Holds a server's latest speed against its ceiling. This is advice, and raises no finding."""

from collections.abc import Iterator

from hwmon.collectors.sample import Sample
from hwmon.collectors.servers import metrics
from hwmon.collectors.servers.events import RequestFinished
from hwmon.model import series
from hwmon.model.outlook import Gain, Outlook
from hwmon.rules.context import Context
from hwmon.rules.decoding import decoding
from hwmon.rules.servers import is_down, server_names
from hwmon.speed.ceiling import cannot_judge, ceiling_of, judge, misfit, unlike_others
from hwmon.speed.gains.registry import gains_of
from hwmon.speed.pace import LOOK_BACK_SECONDS
from hwmon.speed.setup import Decode, Setup, Unknown, setup_of

REFRESH_SECONDS = 15.0  # of the series: about one scrape, and rare enough to cost nothing
DRAFTING_REQUESTS = 8  # acceptance varies with the text, so it is taken over several


def outlook(context: Context, server: str) -> Outlook:
    try:
        setup = _setup(context, server)
    except Unknown as why:
        return Outlook(*cannot_judge(str(why)))
    decode = _decode(context, server)
    return judge(setup, decode, gains_of(setup, decode) if decode else ())


def gains_for(context: Context, server: str) -> tuple[Gain, ...]:
    return outlook(context, server).gains


class CeilingSeries:
    """Each server's ceiling and its share of it, as samples."""

    def __init__(self) -> None:
        self._samples: list[Sample] = []
        self._worked_out = float("-inf")

    def samples(self, context: Context) -> list[Sample]:
        if not 0 <= context.now - self._worked_out < REFRESH_SECONDS:
            self._worked_out = context.now
            servers = [name for name in context.once(server_names) if not is_down(context, name)]
            self._samples = [sample for name in servers for sample in _samples(context, name)]
        return self._samples


def _samples(context: Context, server: str) -> Iterator[Sample]:
    try:
        setup = _setup(context, server)
    except Unknown:
        return
    decode = _decode(context, server)
    ceiling = ceiling_of(setup, decode)
    for device in ceiling.devices:
        yield series.TOKEN_BYTES.sample(device.token_bytes, server, device.device)
    if ceiling.tokens_per_second:
        yield series.CEILING.sample(round(ceiling.tokens_per_second, 2), server)
    # Machines are ranked by the share, so one that cannot be compared is left out.
    if (
        decode
        and ceiling.share
        and not (misfit(setup, decode, ceiling) or unlike_others(setup, decode))
    ):
        yield series.CEILING_SHARE.sample(round(ceiling.share, 3), server)


def _setup(context: Context, server: str) -> Setup:
    run = decoding(context, server).setup.run
    return setup_of(context.history, server, run.run if run else None)


def _decode(context: Context, server: str) -> Decode | None:
    last = decoding(context, server).last
    if last is None:
        return None
    decode = Decode(last.latest_speed, last.depth or 0, last.busy, last.tokens_per_step or 1)
    tokens, drafted, accepted = _drafts(context, server)
    if drafted and (steps := tokens - accepted) > 0:
        return decode._replace(tokens_per_step=tokens / steps, drafted_per_step=drafted / steps)
    return decode


def _drafts(context: Context, server: str) -> tuple[float, float, float]:
    """Tokens lately made, drafted and accepted: by the run's requests, or else by the totals."""
    history, run = context.history, decoding(context, server).setup.run
    requests = [
        each for each in history.events(RequestFinished, server) if run and each.run == run.run
    ]
    if requests := requests[-DRAFTING_REQUESTS:]:
        return (
            sum(request.tokens for request in requests),
            sum(request.drafted or 0 for request in requests),
            sum(request.accepted or 0 for request in requests),
        )
    seconds = min(LOOK_BACK_SECONDS, context.now - run.since) if run else LOOK_BACK_SECONDS
    totals = (
        history.get(metric, server)
        for metric in (metrics.TOKENS, metrics.DRAFTED, metrics.ACCEPTED)
    )
    tokens, drafted, accepted = (total.rise(max(seconds, 0)) if total else 0 for total in totals)
    return tokens, drafted, accepted
