"""A server's explanation in words, for the terminal, the page and the Markdown report alike."""

from hwmon.model import units
from hwmon.model.explanation import Explanation, NoSpeed
from hwmon.model.outlook import Verdict

_NO_SPEED = {
    NoSpeed.LOADING: "is loading its model",
    NoSpeed.DOWN: "is down",
    NoSpeed.UNREADABLE: "does not show hwmon its speed, and may or may not be decoding",
    NoSpeed.PREFILL: "is reading a prompt, and is not decoding yet",
    NoSpeed.TOO_FEW_TOKENS: "is at work, but has not decoded steadily for long enough to be timed",
    NoSpeed.NOT_DECODING: "is not decoding",
}


def verdict_of(explanation: Explanation) -> Verdict:
    """A daemon of version 1 sends none, and may call a server slow that has since died."""
    if explanation.why_no_speed is NoSpeed.DOWN:
        return Verdict.DOWN
    if explanation.slowdown and explanation.verdict is Verdict.CANNOT_JUDGE:
        return Verdict.SLOW
    return explanation.verdict


def latest_speed(explanation: Explanation) -> float | None:
    return explanation.tokens_per_second or explanation.last_tokens_per_second


def age(explanation: Explanation) -> str:
    """Of that speed; empty if it is the present one."""
    if explanation.tokens_per_second or explanation.speed_age_seconds is None:
        return ""
    return f"{units.duration(explanation.speed_age_seconds)} ago"


def against_baseline(explanation: Explanation) -> str:
    """A baseline shows only that a speed is usual here, never that it is good."""
    speed, baseline = latest_speed(explanation), explanation.baseline_tokens_per_second
    if not (speed and baseline):
        return ""
    return f"{units.percent(speed / baseline)} of its usual {units.speed(baseline)}"


def statement(explanation: Explanation) -> str:
    """The first sentence: what state the server is in."""
    name, speed = explanation.server, latest_speed(explanation)
    if name is None:
        return "No inference server was seen, so there is no speed to judge."
    if verdict_of(explanation) is Verdict.DOWN:
        return f"{name} is down."
    if explanation.slowdown:
        return f"{name} is slow: {explanation.slowdown.summary}."
    if speed is None:
        return f"{name} {_NO_SPEED[explanation.why_no_speed or NoSpeed.NOT_DECODING]}."
    figure = ", ".join(filter(None, (f"{units.speed(speed)} tokens/s", age(explanation))))
    usual = f" ({against_baseline(explanation)})" if against_baseline(explanation) else ""
    return f"{name}: {figure}{usual}."


def would_show_later(explanation: Explanation) -> bool:
    """Whether there is no speed only because of when hwmon looked."""
    is_timing = explanation.why_no_speed not in (None, NoSpeed.UNREADABLE, NoSpeed.DOWN)
    return is_timing and not (latest_speed(explanation) or explanation.likeliest)
