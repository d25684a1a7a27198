"""What differs between two runs, and which predictions the second one put to the test."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from hwmon.model.runs import Prediction, Run

_FLAG = re.compile(r"--?[A-Za-z]|num_\w+ ")  # -1 is a value; Ollama's options have no dashes
_OLLAMA_BLOB = "--model sha256-"
_DESCRIBED = ("model", "quant", "build", "server")


class Change(NamedTuple):
    name: str  # model, quant, build or server; or a flag or a variable
    before: str | None  # None where it was not given, and empty for a flag with no value
    after: str | None


def changes_between(a: Run, b: Run) -> list[Change]:
    if not (a.settings and b.settings):  # it ended before it could be read
        return []
    before, after = _settings(a), _settings(b)
    # These always have a value, so one that is missing was not read, and may well be the same.
    unread = {name for name in _DESCRIBED if name not in before or name not in after}
    return [
        Change(name, before.get(name), after.get(name))
        for name in before | after
        if before.get(name) != after.get(name) and name not in unread
    ]


def tuning_arguments(run: Run) -> list[str]:
    """Without the one that only repeats the model's name, or gives Ollama's checksum for it."""
    return [
        argument
        for argument in run.arguments
        if argument != f"--model {run.model}" and not argument.startswith(_OLLAMA_BLOB)
    ]


def _settings(run: Run) -> dict[str, str]:
    described = dict(zip(_DESCRIBED, (run.model, run.quant, run.build, run.kind), strict=True))
    variables = (variable.partition("=") for variable in run.variables)
    return (
        {name: value for name, value in described.items() if value}
        | _flags(tuning_arguments(run))
        | {name: value for name, _, value in variables}
    )


def _flags(arguments: Iterable[str]) -> dict[str, str]:
    """Each flag's values, in order. A flag may be given twice, as --override-tensor is."""
    values: dict[str, list[str]] = {}
    flag = "arguments"  # for any words before the first flag
    for argument in arguments:
        value = argument
        if _FLAG.match(argument):
            flag, _, value = argument.partition(" ")
        values.setdefault(flag, []).append(value)
    return {flag: " ".join(filter(None, words)) for flag, words in values.items()}


def was_tried(prediction: Prediction, changes: Iterable[Change]) -> bool:
    return any(change.name in prediction.flags for change in changes)
