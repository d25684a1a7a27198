"""Charts on one time axis. Lines are SVG that stretches; words are HTML, so they stay readable."""

import math
import time
from collections.abc import Callable, Sequence
from html import escape
from typing import NamedTuple

from hwmon.model import units
from hwmon.model.chart import Point
from hwmon.model.findings import Finding

WIDTH, HEIGHT = 1000, 100
_TICK_SECONDS = (15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 14400, 21600, 43200, 86400)


class Line(NamedTuple):
    label: str
    style: str
    points: list[tuple[float, float | None]]

    @property
    def values(self) -> list[float]:
        return [value for _, value in self.points if value is not None]


class Axis(NamedTuple):
    start: float
    end: float

    def x(self, moment: float) -> float:
        share = (moment - self.start) / max(self.end - self.start, 1)
        return round(WIDTH * min(max(share, 0), 1), 1)

    def ticks(self) -> list[float]:
        span = self.end - self.start
        step = next((s for s in _TICK_SECONDS if span / s <= 5), 86400 * math.ceil(span / 432000))
        offset = time.localtime(self.start).tm_gmtoff  # so that they fall on local round times
        first = math.ceil((self.start + offset) / step)
        return [n * step - offset for n in range(first, int((self.end + offset) // step) + 1)]


def _scale(low: float, high: float) -> list[float]:
    """Three to five round values that take in a range."""
    rough = max(high - low, abs(high) / 10, 1e-3) / 3
    magnitude = 10 ** math.floor(math.log10(rough))
    step = next(m * magnitude for m in (1, 2, 5, 10) if m * magnitude >= rough)
    return [n * step for n in range(math.floor(low / step), math.floor(high / step) + 2)]


def _path(line: Line, axis: Axis, y: Callable[[float], float]) -> str:
    longest = math.inf if line.style == "forecast" else max(100, (axis.end - axis.start) / 150)
    commands, previous = [], None
    for moment, value in line.points:
        if value is not None:
            joined = previous is not None and moment - previous <= longest
            commands.append(
                f"{'L' if joined else 'M'}{axis.x(moment)} {y(value)}{'' if joined else 'h.1'}"
            )
        previous = None if value is None else moment
    return f'<path class="{line.style}" d="{"".join(commands)}"/>'


def _shade(incidents: Sequence[Finding], axis: Axis, now: float) -> str:
    """One band for each stretch of a severity, however many findings overlap in it."""
    shapes = []
    for severity in ("warning", "critical"):
        bands: list[list[float]] = []
        for since, until in sorted(
            (f.since, f.until or now) for f in incidents if f.severity == severity
        ):
            if bands and since <= bands[-1][1]:
                bands[-1][1] = max(bands[-1][1], until)
            else:
                bands.append([since, until])
        shapes += [
            f'<rect class="{severity}" x="{axis.x(a)}" '
            f'width="{axis.x(b) - axis.x(a):.1f}" height="{HEIGHT}"/>'
            for a, b in bands
        ]
    return "".join(shapes)


def _chart(title: str, lines: list[Line], axis: Axis, shade: str, least_top: float | None) -> str:
    """`least_top` starts the scale at zero, and keeps a flat line from filling it."""
    lines = [line for line in lines if line.values]
    if not lines:
        return ""
    values = [value for line in lines for value in line.values]
    marks = (
        _scale(min(values), max(values))
        if least_top is None
        else _scale(0, max(*values, least_top))
    )

    def y(value: float) -> float:
        return round(HEIGHT * (marks[-1] - value) / (marks[-1] - marks[0]), 1)

    grid = "".join(f"M0 {y(mark)}H{WIDTH}" for mark in marks)
    legend = "".join(
        f'<span><i class="{ln.style}"></i>{escape(ln.label)}</span>' for ln in lines if ln.label
    )
    labels = "".join(f'<span style="top:{y(mark)}%">{mark:g}</span>' for mark in marks)
    return (
        f'<figure><figcaption><b>{title}</b>{legend}</figcaption><div class="plot">'
        f'<div class="scale">{labels}</div><svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" '
        f'aria-label="{title}" preserveAspectRatio="none">{shade}<path class="grid" d="{grid}"/>'
        f"{''.join(_path(line, axis, y) for line in lines)}</svg></div></figure>"
    )


def _forecast(last: Point) -> Line:
    if not (last.eta and last.eta <= 900 and last.celsius and last.throttle_point):
        return Line("", "", [])
    ends = [(last.time, max(last.celsius.values())), (last.time + last.eta, last.throttle_point)]
    return Line("forecast", "forecast", list(ends))


def charts(points: Sequence[Point], incidents: Sequence[Finding], is_live: bool) -> str:
    if len(points) < 2:
        return '<p class="quiet">The charts begin after a few readings.</p>'

    def line(
        label: str, style: str, pick: Callable[[Point], float | None], factor: float = 1
    ) -> Line:
        return Line(
            label, style, [(p.time, None if (v := pick(p)) is None else v * factor) for p in points]
        )

    forecast = _forecast(points[-1]) if is_live else Line("", "", [])
    axis = Axis(points[0].time, max([points[-1].time, *(t for t, _ in forecast.points)]))
    shade = _shade(incidents, axis, points[-1].time)
    sockets = sorted({socket for point in points for socket in point.celsius})[:8]
    heat = [
        Line(
            f"socket {s}" if s else "hottest",
            f"s{n % 4}",
            [(p.time, p.celsius.get(s)) for p in points],
        )
        for n, s in enumerate(sockets)
    ]
    heat += [line("throttle point", "limit", lambda p: p.throttle_point), forecast]
    speed = [line("now", "s0", lambda p: p.speed), line("baseline", "base", lambda p: p.baseline)]
    figures = "".join(
        _chart(title, lines, axis, shade, least_top)
        for title, lines, least_top in (
            ("Hottest DIMM, °C", heat, None),
            ("Memory cycles throttled, %", [line("", "lost", lambda p: p.throttled, 100)], 10),
            (
                "Memory latency, ns",
                [line("slowest pair of nodes", "s2", lambda p: p.latency, 1e9)],
                100,
            ),
            ("Decode, tokens/s", speed, 1),
        )
    )
    span = axis.end - axis.start
    form = "%H:%M:%S" if span < 300 else "%H:%M" if span <= 86400 else "%d %b %H:%M"
    ticks = "".join(
        f'<span style="left:{axis.x(t) / 10:.1f}%">{units.local_time(t, form)}</span>'
        for t in axis.ticks()
    )
    return (
        f'{figures}<div class="times">{ticks}</div>'
        if figures
        else '<p class="quiet">Nothing to chart.</p>'
    )
