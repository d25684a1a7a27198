"""What differs between two runs, and which predictions the second one put to the test."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from hwmon.model.runs import Prediction, Run

_FLAG = re.compile(r"--?[A-Za-z]")  # -1 is a value


class Change(NamedTuple):
    name: str  # model, quant, build or server; or a flag or a variable
    before: str | None  # None where it was not given, and empty for a flag with no value
    after: str | None


def changes_between(a: Run, b: Run) -> list[Change]:
    before, after = _settings(a), _settings(b)
    return [
        Change(name, before.get(name), after.get(name))
        for name in before | after
        if before.get(name) != after.get(name)
    ]


def tuning_arguments(run: Run) -> list[str]:
    """Without the one that only repeats the model's name."""
    return [argument for argument in run.arguments if argument != f"--model {run.model}"]


def _settings(run: Run) -> dict[str, str]:
    described = {"model": run.model, "quant": run.quant, "build": run.build, "server": run.kind}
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
