"""What `hwmon explain` prints: the verdict, what to do about it, and then the reasoning."""

from hwmon.model import units
from hwmon.model.explanation import Explanation, Unchecked
from hwmon.model.snapshot import Snapshot
from hwmon.outputs import speed, verdict
from hwmon.outputs.terminal import parts
from hwmon.outputs.terminal.blocks import Block, Heading, Line, Table, bold, dim, section


def explain_blocks(snapshot: Snapshot, explanation: Explanation) -> list[Block]:
    """Of the snapshot, only its heading is used: that is all that a daemon sends with this."""
    blocks: list[Block] = [bold(speed.statement(explanation))]
    if speed.would_show_later(explanation) and not snapshot.origin:
        blocks.append("Run this while the server is answering a request.")
    if snapshot.origin:
        blocks.append(dim(f"As of {units.local_time(snapshot.time)}, in {snapshot.origin}."))
    if cause := explanation.likeliest:
        blocks += [Heading(f"Likeliest cause: {explanation.cause}"), *parts.finding_in_full(cause)]
    if ratio := explanation.instructions_per_cycle:
        blocks += ["", f"It runs {ratio:.2f} instructions a cycle; waiting for memory lowers that."]
    return [
        *blocks,
        *section("Other suspects, likeliest first", parts.finding_rows(explanation.suspects)),
        *section("Ruled out", [[each.suspect, each.figure] for each in explanation.ruled_out]),
        *_unchecked(explanation.unchecked),
    ]


def _unchecked(suspects: tuple[Unchecked, ...]) -> list[Block]:
    rows: list[list[Line]] = [
        [each.suspect, (verdict.sentence(each.reason), dim(f" {each.remedy}"))]
        for each in suspects
        if not each.absent
    ]
    absent = "; ".join(each.suspect for each in suspects if each.absent)
    folded = [[dim(f"Nothing here measures: {absent}.")]] if absent else []
    return [Heading("Could not be checked"), Table(rows), Table(folded)] if suspects else []
