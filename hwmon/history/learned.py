"""What was learned, to and from its stored JSON, through every version of that."""

import contextlib
from typing import Any

import msgspec

from hwmon.model.learned import VERSION, Cell, Learned

_Document = dict[str, Any]
_UNREADABLE = (msgspec.MsgspecError, RecursionError, ValueError, TypeError, LookupError)


def encode_learned(learned: Learned) -> bytes:
    return msgspec.json.encode(learned)


def decode_learned(text: str | bytes) -> Learned:
    """A topic that cannot be read is as good as never learned, and spoils no other."""
    try:
        document = msgspec.json.decode(text, type=dict[str, Any])
    except _UNREADABLE:
        return Learned()
    is_version_1 = "version" not in document
    learned = Learned()
    for field in msgspec.structs.fields(Learned):
        with contextlib.suppress(AttributeError, *_UNREADABLE):
            stored = document[field.name]
            if is_version_1 and field.name in _FROM_VERSION_1:
                stored = _FROM_VERSION_1[field.name](stored)
            setattr(learned, field.name, msgspec.convert(stored, field.type))
    learned.version = VERSION
    return learned


def _baselines_from_version_1(models: _Document) -> list[_Document]:
    """They were keyed by `server/model`, and knew nothing of settings."""
    records = []
    for key, record in models.items():
        server, _, model = key.partition("/")
        cells = {name: _cell_from_version_1(*row) for name, row in record["cells"].items()}
        records.append(record | {"server": server, "model": model, "cells": cells})
    return records


def _cell_from_version_1(
    busy: int,
    depth: float,
    speed: float,
    tokens_per_step: float | None,
    cache_hits: float | None,
    seconds: float,
) -> object:
    return msgspec.to_builtins(Cell(busy, depth, speed, seconds, tokens_per_step, cache_hits))


def _latency_from_version_1(means: _Document) -> _Document:
    return {key: {"value": value, "readings": count} for key, (value, count) in means.items()}


_FROM_VERSION_1 = {"baselines": _baselines_from_version_1, "latency": _latency_from_version_1}
