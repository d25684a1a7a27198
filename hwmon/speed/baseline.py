"""This machine's own decode speed for a model, by context depth and concurrency.

Speeds are kept in cells. For conditions that no cell has seen, the nearest one is extended: a pass
takes longer in a straight line with depth, and at worst in proportion to the number of requests.
"""

import math
from typing import NamedTuple

from msgspec.structs import replace

from hwmon.model.learned import Cell, Speeds
from hwmon.speed.pace import Pace

MATURE_SECONDS = 10.0  # of decoding, before a cell counts
HORIZON_SECONDS = 1800.0  # of decoding; older speeds fade
SHALLOW = 256  # depths below this are all alike
BANDS_PER_DOUBLING = 3
BUSY_DISTANCE = 2  # twice the requests is as far off as four times the depth
# No model's attention costs as much as its weights at a lesser depth than this. Real ones need
# 5,000 tokens or more; this allows for a toy model on a CPU.
LEAST_HALVING_DEPTH = 1750
FAR = 2.5  # times deeper than anything learned, where the trend so far says little
TREND_SPAN = 3.0  # a trend is taken from about this many times shallower,
LEAST_TREND_SPAN = 1.2  # and from no nearer than this
TREND_MARGIN, TREND_NOISE = 1.5, 0.1  # how far a measured trend may understate the true one


class Baseline(NamedTuple):
    like: Cell  # the nearest conditions that have been seen
    expected: float  # the least speed that the present depth and concurrency account for
    usual: Cell  # the best conditions that have been seen


def pass_seconds(cell: Cell) -> float:
    """Unlike speed, this does not vary with how many drafts are accepted."""
    return (cell.tokens_per_step or 1) / cell.speed


def _cell_key(depth: float, busy: int) -> str:
    return f"{busy}/{round(BANDS_PER_DOUBLING * math.log2(depth))}"


def mature_cells(speeds: Speeds) -> list[Cell]:
    """Chat passes through a band in a reply or two, so thin neighbours are pooled."""
    mature = []
    thin: Cell | None = None
    for cell in sorted(speeds.cells.values(), key=lambda cell: (cell.busy, cell.depth)):
        if cell.seconds >= MATURE_SECONDS:
            mature.append(cell)
            thin = None
            continue
        thin = _merged(thin, cell) if thin and thin.busy == cell.busy else cell
        if thin.seconds >= MATURE_SECONDS:
            mature.append(thin)
            thin = None
    return mature


def baseline_at(cells: list[Cell], depth: float | None, busy: int) -> Baseline | None:
    if not cells:
        return None
    deep = max(depth or 0, SHALLOW)

    def distance(cell: Cell) -> float:
        return abs(math.log(deep / cell.depth)) + BUSY_DISTANCE * abs(math.log(busy / cell.busy))

    usual = min(cells, key=lambda cell: (cell.busy, cell.depth))
    like = min(cells, key=distance)
    peers = [cell for cell in cells if _passes_compare(cell, like)]
    # A slow decline is partly learned as it goes, so the cells from before it have their say.
    anchors = [like, *(cell for cell in peers if deep / FAR < cell.depth < like.depth)]
    longest_pass = min(pass_seconds(cell) * _depth_allowance(peers, cell, deep) for cell in anchors)
    speed = like.speed * pass_seconds(like) / longest_pass
    crowding = max(busy / like.busy, 1)
    return Baseline(replace(like, speed=max(like.speed, speed)), speed / crowding, usual)


def _passes_compare(a: Cell, b: Cell) -> bool:
    both_or_neither_count_passes = bool(a.tokens_per_step) == bool(b.tokens_per_step)
    return a.busy == b.busy and both_or_neither_count_passes


def _depth_allowance(cells: list[Cell], anchor: Cell, depth: float) -> float:
    """How many times longer than the anchor's a pass may take at a greater depth."""
    deeper_by = max(depth - anchor.depth, 0)
    any_model = 1 + deeper_by / max(anchor.depth, LEAST_HALVING_DEPTH)
    shallower = [cell for cell in cells if cell.depth < anchor.depth / LEAST_TREND_SPAN]
    if not shallower:
        return any_model
    before = min(shallower, key=lambda cell: abs(math.log(cell.depth * TREND_SPAN / anchor.depth)))
    growth_so_far = max(1 - pass_seconds(before) / pass_seconds(anchor), 0)
    spans_further = deeper_by / (anchor.depth - before.depth)
    by_trend = 1 + growth_so_far * spans_further
    with_margin = 1 + (TREND_MARGIN * growth_so_far + TREND_NOISE) * spans_further
    if depth >= FAR * anchor.depth:
        with_margin = max(with_margin, math.sqrt(any_model))
    in_proportion = 1 + deeper_by / anchor.depth  # as if the weights cost nothing
    return min(with_margin, max(any_model, by_trend), in_proportion)


def remember(speeds: Speeds, pace: Pace, cache_hits: float | None, since: float) -> None:
    """Take in the part of a healthy pace that is newer than `since`."""
    worth = sum(stretch.worth for stretch in pace.stretches if stretch.end > since + 1e-3)
    if not worth:
        return
    speeds.healthy = round(pace.end, 3)
    depth = max(pace.depth or 0, SHALLOW)
    new = Cell(pace.busy, depth, pace.speed, worth, pace.tokens_per_step, cache_hits)
    key = _cell_key(depth, pace.busy)
    speeds.cells[key] = _merged(speeds.cells.get(key, replace(new, seconds=0)), new)


def _merged(old: Cell, new: Cell) -> Cell:
    seconds = min(old.seconds + new.seconds, HORIZON_SECONDS)
    share = min(new.seconds / seconds, 1) if seconds > 0 else 1

    def blend(before: float, after: float) -> float:
        return float(f"{before + (after - before) * share:.6g}")  # short, as it is stored

    def blend_known(before: float | None, after: float | None) -> float | None:
        if before is None or after is None:
            return after if before is None else before
        return blend(before, after)

    return Cell(
        new.busy,
        blend(old.depth, new.depth),
        blend(old.speed, new.speed),
        round(seconds, 1),
        blend_known(old.tokens_per_step, new.tokens_per_step),
        blend_known(old.cache_hits, new.cache_hits),
    )
