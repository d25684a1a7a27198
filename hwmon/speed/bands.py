"""Sums up a run's decode in bands of like depth and concurrency, in constant space."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from hwmon.model.runs import Band

BAND_WIDTH = math.log(2) / 3  # three bands to each doubling of depth
# Shallow context costs little beside the weights, so shallow bands are wide: 0, 133, 301, 512, ...
DEPTH_OFFSET = 512
MAX_BANDS = 128  # a million tokens of depth are 33 bands, at each concurrency


class Measurement(NamedTuple):
    """Decode at one speed: a reply, several that ended together, or a part of a long one."""

    end: float
    tokens: float
    seconds: float  # summed over the requests, so tokens / seconds is the speed of one
    busy: int
    depth: float | None
    requests: int = 1


def depth_scale(depth: float | None) -> float:
    """Depth on a scale where an equal step changes the speed about equally."""
    return math.log(1 + max(depth or 0, 0) / DEPTH_OFFSET)


def _place(busy: int, depth: float | None) -> tuple[int, int]:
    return busy, -1 if depth is None else int(depth_scale(depth) / BAND_WIDTH)


def with_measurement(bands: Sequence[Band], new: Measurement) -> tuple[Band, ...]:
    by_place = {_place(band.busy, band.depth): band for band in bands}
    place = _place(new.busy, new.depth)
    if place in by_place or len(by_place) < MAX_BANDS:
        empty = Band(new.busy, new.depth, 0, 0, 0, 0, 0, 0)
        by_place[place] = _added(by_place.get(place, empty), new)
    return tuple(by_place[place] for place in sorted(by_place))


def _added(band: Band, new: Measurement) -> Band:
    """Welford's running mean and variance."""
    count = band.measurements + 1
    value = math.log(new.tokens / new.seconds)
    mean = band.log_mean + (value - band.log_mean) / count
    depth = band.depth
    if depth is not None and new.depth is not None:
        depth += (new.depth - depth) / count
    return Band(
        busy=band.busy,
        depth=depth,
        measurements=count,
        requests=band.requests + new.requests,
        tokens=band.tokens + new.tokens,
        seconds=band.seconds + new.seconds,
        log_mean=mean,
        log_squares=band.log_squares + (value - band.log_mean) ** 2 * (count - 1) / count,
    )
