"""This machine's own decode speed for a model, by context depth and concurrency."""

import math
from typing import Any, NamedTuple

from hwmon.collectors.servers import metrics
from hwmon.rules.context import Context
from hwmon.rules.diagnosis.pace import Pace

TOPIC = "baselines"
MATURE_SECONDS = 10.0
HORIZON_SECONDS = 1800.0  # of decoding; older speeds fade
MAX_MODELS = 32
SHALLOW = 256  # depths below this are all alike
FAR = 2.5  # times deeper than anything learned, where the trend so far says little
SPAN = 3.0  # a trend is taken from about this many times shallower
TREND_MARGIN, TREND_NOISE = 1.5, 0.1  # how far a measured trend may understate the true one


class Cell(NamedTuple):
    """The mean of what was seen in one band of depth, at one concurrency."""

    busy: int
    depth: float
    speed: float
    tokens_per_step: float | None
    cache_hits: float | None
    seconds: float

    @property
    def pass_seconds(self) -> float:
        """Unlike speed, this does not vary with how many drafts are accepted."""
        return (self.tokens_per_step or 1) / self.speed

    def compares_with(self, other: "Cell") -> bool:
        both_or_neither_count_passes = bool(self.tokens_per_step) == bool(other.tokens_per_step)
        return self.busy == other.busy and both_or_neither_count_passes


class Baseline(NamedTuple):
    like: Cell  # the nearest conditions that have been seen
    expected: float  # the least speed that the present depth and concurrency account for
    usual: Cell  # the best conditions that have been seen


def cell_key(depth: float | None, busy: int) -> str:
    return f"{busy}/{round(3 * math.log2(max(depth or 0, SHALLOW)))}"


def model_key(context: Context, server: str) -> str:
    info = context.history.newest_labels(metrics.INFO, server)
    return f"{server}/{info[1] if info else ''}"


def _record(context: Context, server: str) -> dict[str, Any]:
    record: dict[str, Any] = context.learned.get(TOPIC, {}).get(model_key(context, server), {})
    return record


def last_healthy(context: Context, server: str) -> float:
    """When decode was last seen at its baseline."""
    return min(float(_record(context, server).get("healthy", 0)), context.now)


def baseline_for(context: Context, server: str, depth: float | None, busy: int) -> Baseline | None:
    stored = {
        key: Cell(*fields) for key, fields in _record(context, server).get("cells", {}).items()
    }
    cells = {key: cell for key, cell in stored.items() if cell.seconds >= MATURE_SECONDS}
    if not cells:
        return None
    deep = max(depth or 0, SHALLOW)
    fewest = min(cell.busy for cell in cells.values())
    usual = min((c for c in cells.values() if c.busy == fewest), key=lambda cell: cell.depth)
    like = cells.get(cell_key(depth, busy)) or min(
        cells.values(),
        key=lambda c: abs(math.log(deep / c.depth)) + 2 * abs(math.log(busy / c.busy)),
    )
    peers = [cell for cell in cells.values() if cell.compares_with(like)]
    # A slow decline is partly learned as it goes, so the cells from before it have their say.
    anchors = [like, *(cell for cell in peers if deep / FAR < cell.depth < like.depth)]
    longest = min(cell.pass_seconds * _depth_allowance(peers, cell, deep) for cell in anchors)
    speed = like.speed * like.pass_seconds / longest
    like = like._replace(speed=max(like.speed, speed))
    return Baseline(like, speed / max(busy / like.busy, 1), usual)


def _depth_allowance(cells: list[Cell], anchor: Cell, depth: float) -> float:
    """How much longer a pass may take deeper than `anchor`. Time is linear in depth."""
    ratio = max(depth / anchor.depth, 1)
    shallower = [cell for cell in cells if cell.depth < anchor.depth / 1.2]
    if not shallower:
        return ratio
    before = min(shallower, key=lambda cell: abs(math.log(cell.depth / anchor.depth * SPAN)))
    growth = TREND_MARGIN * max(1 - before.pass_seconds / anchor.pass_seconds, 0) + TREND_NOISE
    trend = 1 + growth * (ratio - 1) / (1 - before.depth / anchor.depth)
    return min(ratio, max(trend, math.sqrt(ratio)) if ratio >= FAR else trend)


def remember(context: Context, server: str, pace: Pace) -> None:
    """Take a healthy pace into the baseline."""
    models = context.learned.setdefault(TOPIC, {})
    record = models.setdefault(model_key(context, server), {"cells": {}})
    since = last_healthy(context, server)
    weight = sum(stretch.seconds for stretch in pace.stretches if stretch.end > since + 1e-3)
    if not weight:
        return
    record["healthy"] = round(pace.stretches[0].end, 3)
    hits = context.history.value(metrics.CACHE_HITS, server)
    new = (max(pace.depth or 0, SHALLOW), pace.speed, pace.tokens_per_step, hits)
    key = cell_key(pace.depth, pace.busy)
    old = Cell(*record["cells"].get(key, (pace.busy, *new, 0)))
    seconds = min(old.seconds + weight, HORIZON_SECONDS)
    means = [_blend(a, b, weight / seconds) for a, b in zip(old[1:5], new, strict=True)]
    record["cells"][key] = [pace.busy, *means, round(seconds, 1)]
    if len(models) > MAX_MODELS:
        del models[min(models, key=lambda name: models[name]["healthy"])]


def _blend(old: float | None, new: float | None, share: float) -> float | None:
    if old is None or new is None:
        return new if old is None else old
    return float(f"{old + (new - old) * share:.6g}")
