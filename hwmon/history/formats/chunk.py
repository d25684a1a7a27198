"""A stretch of readings as one self-contained record: JSON in columns, compressed with zlib.

    [{"times": [ms, step, ...], "series": [[name, [label values], kind, [values]], ...]}, ...]

There is one object for each source. Kind "=" is one value for every time, "+" is whole numbers
as differences, and "" is plain values with null where a series had none.
"""

import json
import zlib
from collections.abc import Iterable
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from hwmon.collectors.sample import Labels, Metric, Sample

CONSTANT, DIFFERENCES, PLAIN = "=", "+", ""

Batch = Iterable[tuple[str, float, list[Sample]]]  # source, time, samples


class Column(NamedTuple):
    name: str
    labels: Labels
    points: list[tuple[float, float]]


def pack(value: object) -> bytes:
    return zlib.compress(json.dumps(value, separators=(",", ":")).encode())


def _differences(numbers: list[Any]) -> list[int]:
    return [numbers[0], *(b - a for a, b in pairwise(numbers))]


def encode(batch: Batch) -> bytes:
    sources: dict[str, list[tuple[float, list[Sample]]]] = {}
    for source, time, samples in batch:
        if samples:
            sources.setdefault(source, []).append((time, samples))
    return pack([_encode_source(readings) for readings in sources.values()])


def _encode_source(readings: list[tuple[float, list[Sample]]]) -> dict[str, Any]:
    columns: dict[tuple[Metric, Labels], list[float | None]] = {}
    for index, (_, samples) in enumerate(readings):
        for metric, labels, value in samples:
            if (column := columns.get((metric, labels))) is None:
                column = columns[metric, labels] = [None] * len(readings)
            column[index] = value
    series: list[list[object]] = []
    for (metric, labels), values in columns.items():
        if values.count(values[0]) == len(values):
            series.append([metric.name, labels, CONSTANT, values[:1]])
        elif all(type(value) is int for value in values):
            series.append([metric.name, labels, DIFFERENCES, _differences(values)])
        else:
            series.append([metric.name, labels, PLAIN, values])
    series.sort(key=lambda column: str(column[0]))  # like next to like packs better
    return {"times": _differences([round(time * 1000) for time, _ in readings]), "series": series}


def decode(record: bytes) -> list[Column]:
    columns = []
    for source in json.loads(zlib.decompress(record)):
        times = [ms / 1000 for ms in accumulate(source["times"])]
        for name, labels, kind, stored in source["series"]:
            values = stored
            if kind == CONSTANT:
                values = stored * len(times)
            elif kind == DIFFERENCES:
                values = accumulate(stored)
            points = [(t, v) for t, v in zip(times, values, strict=True) if v is not None]
            columns.append(Column(name, tuple(labels), points))
    return columns
