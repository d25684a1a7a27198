"""What `hwmon explain` prints."""

from hwmon.model import units
from hwmon.outputs.terminal.text import badge, dim, finding_lines, heading, safe, table
from hwmon.outputs.verdict import Document

_NO_SPEED = {
    "loading": "is loading its model",
    "down": "is down",
    "unreadable": "does not show hwmon its speed, and may or may not be decoding",
    "prefill": "is reading a prompt, and is not decoding yet",
    "too_few_tokens": "is at work, but has not decoded steadily for long enough to be timed",
    "not_decoding": "is not decoding",
}


def _speed_line(document: Document) -> str:
    speed, baseline = document["tokens_per_second"], document["baseline_tokens_per_second"]
    if document["server"] is None:
        return "No inference server was seen, so there is no speed to judge."
    name = safe(document["server"])
    if slowdown := document["slowdown"]:
        return f"{name} is slow: {safe(slowdown['summary'])}."
    if speed is None:
        why = document["why_no_speed"]
        later = why != "unreadable" and not document["likeliest"] and "origin" not in document
        return f"{name} {_NO_SPEED[why]}." + " Run this in the middle of a long request." * later
    if baseline is None:
        return f"{name}: {units.speed(speed)} tokens/s. No baseline yet: hwmon run learns one."
    return (
        f"{name} is not slow: {units.speed(speed)} tokens/s, "
        f"{units.percent(speed / baseline)} of its baseline of {units.speed(baseline)}."
    )


def explain_lines(document: Document) -> list[str]:
    lines = [_speed_line(document)]
    if "origin" in document:
        lines.append(
            dim(f"As of {units.local_time(document['time'])}, in {safe(document['origin'])}.")
        )
    if ratio := document["instructions_per_cycle"]:
        lines.append(f"It runs {ratio:.2f} instructions a cycle; waiting for memory lowers that.")
    if cause := document["likeliest"]:
        lines += [heading(f"Likeliest cause: {safe(document['cause'])}") + finding_lines(cause)[0]]
        lines += finding_lines(cause)[1:]
    if suspects := document["suspects"]:
        rows = [
            [badge(s["severity"]), safe(s["id"]), safe(f"{s['subject']}: {s['summary']}")]
            for s in suspects
        ]
        lines += [heading("Other suspects, likeliest first"), *table(rows)]
    if cleared := document["ruled_out"]:
        lines += [
            heading("Ruled out"),
            *table([[safe(c["suspect"]), safe(c["figure"])] for c in cleared]),
        ]
    if unchecked := document["unchecked"]:
        rows = [
            [safe(u["suspect"]), f"{safe(u['reason'])}. {dim(safe(u['remedy']))}"]
            for u in unchecked
        ]
        lines += [heading("Could not be checked"), *table(rows)]
    return lines
