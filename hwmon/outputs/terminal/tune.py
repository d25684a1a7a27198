"""`hwmon tune`: a line for each launch, and then the table and the command to paste."""

import shlex
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from hwmon.model import units
from hwmon.model.runs import rounded
from hwmon.model.snapshot import SCHEMA
from hwmon.outputs.terminal.blocks import Block, Heading, Line, Styled, Table, Unbroken, dim
from hwmon.outputs.terminal.runs import NOTHING, briefly, estimate_document, interval
from hwmon.servers.command import Command
from hwmon.speed.changes import differences
from hwmon.tune.launcher import Attempt, Disturbed
from hwmon.tune.tuning import Tuning
from hwmon.tune.variants import LEAST_FOR_PROOF, MEASURES, Variant, Variants, context_of
from hwmon.tune.workload import MOST_REPLY, Shape


def _seconds(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds < 100 else f"{seconds:,.0f} s"


_COLUMNS: dict[str, tuple[str, Callable[[float], str]]] = {
    "wait_seconds": ("wait", _seconds),
    "first_token_seconds": ("first token", _seconds),
    "prefill_tokens_per_second": ("prefill", units.speed),
    "shallow_tokens_per_second": ("decode", units.speed),
    "deep_tokens_per_second": ("deep", units.speed),
    "gpu_memory_bytes": ("GPU", units.size),
    "load_seconds": ("load", _seconds),
}
_COLOURS = {"faster": "green", "slower": "red", "failed": "red"}


def name_of(variants: Variants, variant: Variant) -> str:
    if variant is variants.start:
        return "the start"
    return ", ".join(map(briefly, variants.changes(variant))) or "the same as the start"


def outcome(attempt: Attempt) -> str:
    if attempt.run and attempt.run.tuned:
        return f"a wait of {_seconds(attempt.run.tuned.wait_seconds)}"
    return (
        f"{'set aside' if isinstance(attempt.problem, Disturbed) else 'failed'}: {attempt.problem}"
    )


def finished(tuning: Tuning) -> list[Block]:
    variants = tuning.variants
    blocks: list[Block] = []
    if tuning.shape and any(map(variants.counted, variants.all)):
        note = "Speeds are tokens a second. Under each figure is its change, with a 95% interval."
        blocks += [_work(tuning.shape), "", _figures(variants), dim(f"  {note}"), ""]
    blocks.append(Table(list(_verdicts(variants))))
    blocks += [dim(f"  {note}") for note in _notes(tuning)]
    if not tuning.has_answer:
        return [*blocks, Heading(Styled("No answer: too little could be measured.", "yellow"))]
    blocks += [Heading(_conclusion(variants)), Unbroken(shlex.join(variants.best.command.words))]
    if trades := [_option_for(variants.best.command, each) for each in tuning.trades]:
        offer = "At a cost in context, quality or spare memory, it may be faster. Tune it with:"
        blocks += ["", offer]
        blocks += [Unbroken(f"  {option}") for option in trades]
    return blocks


def _option_for(best: Command, other: Command) -> str:
    """--try, unless a flag has to go too."""
    changes = differences(best.settings(), other.settings())
    if any(each.after is None or not each.name.startswith("-") for each in changes):
        return shlex.join(["--against", shlex.join(other.words)])
    return shlex.join(["--try", " ".join(each.written(each.after or "") for each in changes)])


def _work(shape: Shape) -> str:
    users = f", from each of {shape.users} users at once" if shape.users > 1 else ""
    requests = units.count_of(len(shape.turns), "request")
    work = f"The {shape.name} workload: {requests}, up to {shape.depth:,} tokens deep{users}."
    is_cut = any(turn.asked < turn.reply for turn in shape.turns)
    return work + f" Replies are reckoned from their first {MOST_REPLY} tokens." * is_cut


def _figures(variants: Variants) -> Table:
    shown = {
        MEASURES[name]: column
        for name, column in _COLUMNS.items()
        if any(variants.mean(each, MEASURES[name]) for each in variants.all)
    }
    rows: list[list[Line]] = []
    for number, variant in enumerate(variants.all, 1):
        if launches := len(variants.counted(variant)):
            means = ((variants.mean(variant, each), words) for each, (_, words) in shown.items())
            cells = (words(mean) if mean else NOTHING for mean, words in means)
            rows.append([str(number), str(launches), *cells])
            changes = [variants.against_start(variant, each) for each in shown]
            if any(changes):
                signed = (c and f"{c.ratio - 1:+.0%} ±{50 * (c.high - c.low):.0f}" for c in changes)
                rows.append(["", "", *(dim(each or "") for each in signed)])
    titles = ("", "launches", *(title for title, _ in shown.values()))
    return Table(rows, titles, right=range(1, len(titles)))


def _verdicts(variants: Variants) -> Iterator[list[Line]]:
    for number, variant in enumerate(variants.all, 1):
        verdict, speed = variants.verdict(variant), variants.speed(variant)
        words = "" if variants.counted(variant) else "not measured"
        if variant.failure:
            words = f"failed: {variant.failure}"
        elif speed:
            words = f"{verdict.replace('_', ' ')}: {speed.ratio - 1:+.0%} ({interval(speed)})"
        yield [str(number), name_of(variants, variant), Styled(words, _COLOURS.get(verdict, ""))]
        has, had = (variants.mean(each, context_of) for each in (variant, variants.reference))
        if has and had and round(has) != round(had):
            yield ["", "", f"its context holds {has:,.0f} tokens, not {had:,.0f}"]
        for reason, count in Counter(variants.set_aside(variant)).items():
            yield ["", "", dim(f"{count} set aside: {reason}")]


def _notes(tuning: Tuning) -> Iterator[str]:
    variants = tuning.variants
    if reused := sum(len(variants.counted(v)) - variants.counted_now(v) for v in variants.all):
        yield f"Of these launches, {reused} had been measured before."
        yield "A change is judged only on the tunings in which it took turns with the start."
    if tuning.why_no_steps:
        yield f"hwmon cannot choose what to try next, as {tuning.why_no_steps}. Give --try."
    best, reference = variants.best, variants.reference
    if best is not reference and variants.pairs(best) < LEAST_FOR_PROOF:
        yield f"The best is not proven: that takes {LEAST_FOR_PROOF} launches a side."
    if tuning.stopped:
        yield f"It stopped early, as {tuning.stopped}. Run it again to go on from here."
    runs = (launch.run for variant in variants.all for launch in variant.timed)
    if not tuning.request.text and any(run.drafted for run in runs):
        yield "Its drafts were made on filler. For your own speeds, give --prompt FILE."


def _conclusion(variants: Variants) -> str:
    best = variants.best
    number = variants.all.index(best) + 1
    if best is variants.start:
        found = (
            "Nothing was found to try" if len(variants.all) == 1 else "Nothing is clearly better"
        )
        return f"{found}. Keep your command:"
    if variants.reference is not variants.start or not (wait := variants.against_start(best)):
        return f"The start does not work. Number {number} is the best that does:"
    return f"Number {number} cuts the wait by {units.percent(1 - wait.ratio)}:"


def document(tuning: Tuning) -> dict[str, Any]:
    variants = tuning.variants
    return {
        "schema": SCHEMA,
        "best": _variant_document(variants, variants.best),
        "variants": [_variant_document(variants, each) for each in variants.all],
        "workload": tuning.shape and tuning.shape.name,
        "stopped": tuning.stopped or None,
        "next": [list(command.words) for command in tuning.trades],
    }


def _variant_document(variants: Variants, variant: Variant) -> dict[str, Any]:
    is_reference = variant is variants.reference and variants.counted(variant)
    against = estimate_document(variants.speed(variant))
    return {
        "command": list(variant.command.words),
        "changes": [change._asdict() for change in variants.changes(variant)],
        "launches": len(variants.counted(variant)),
        **{name: rounded(variants.mean(variant, each)) for name, each in MEASURES.items()},
        **(dict.fromkeys(against, 1.0) if is_reference else against),
        "verdict": variants.verdict(variant),
        "reason": variant.failure or None,
        "set_aside": variants.set_aside(variant),
    }
