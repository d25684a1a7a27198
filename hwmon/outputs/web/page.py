"""The page at `/`, and the same view as a report. One file that fetches nothing from outside."""

import os
from collections.abc import Callable, Sequence
from typing import NamedTuple

from hwmon.model.chart import Point
from hwmon.model.findings import Finding
from hwmon.model.snapshot import Snapshot
from hwmon.outputs import overview, timeline, verdict
from hwmon.outputs.overview import Overview
from hwmon.outputs.web import charts, dimm_map, ranges
from hwmon.outputs.web.axis import Axis
from hwmon.outputs.web.charts import Charts
from hwmon.outputs.web.ranges import Range
from hwmon.outputs.web.rendering import POLICY, render

HEADERS = (f"Content-Security-Policy: {POLICY}",)
MAX_LISTED = 60  # incidents
MAX_RECENT = 3  # of those, at the top of the page
MAX_ZOOMS = 12  # a report has no server to ask, so it holds this many incidents' charts ready


def _nothing_stored(start: float, end: float) -> Sequence[Point]:
    return ()


class Past(NamedTuple):
    points: Sequence[Point]
    incidents: Sequence[Finding]  # ended or open, each as at its worst
    # The points between two times, in more detail than `points` keeps of the distant past.
    detail: Callable[[float, float], Sequence[Point]] = _nothing_stored


def live(snapshot: Snapshot, past: Past, range_name: str) -> str:
    now, machine = snapshot.time, Overview(snapshot)
    shown = Range.parse(range_name, now)
    listed_from = now - ranges.NAMED["7d"]
    episodes = verdict.episodes(f for f in past.incidents if (f.until or now) >= listed_from)
    recent = verdict.episodes(verdict.since_yesterday(past.incidents, now))
    return render(
        "live.html",
        **_present(machine),
        where="demo" if machine.values(overview.SIMULATED) else os.uname().nodename,
        recent=verdict.gravest(recent, MAX_RECENT),
        recent_count=len(recent),
        range=shown,
        range_names=ranges.NAMED,
        charts=_charts(past, shown, timeline.stretch_at(now - shown.start), shown.end == now),
        episodes=verdict.gravest(episodes, MAX_LISTED),
        episode_count=len(episodes),
    )


def report(worst: Snapshot, whole: Snapshot, start: float, past: Past) -> str:
    """The verdict and the map are of the period's worst moment."""
    episodes = verdict.episodes(past.incidents)
    zooms = {}
    for episode in verdict.gravest(episodes, MAX_ZOOMS):
        zoom = Range.parse(ranges.zoom_to(episode), whole.time)
        if drawn := _charts(past, zoom):
            zooms[zoom.name] = drawn
    return render(
        "report.html",
        **_present(Overview(worst)),
        whole=whole,
        start=start,
        charts=_charts(past, Range(ranges.DEFAULT, start, whole.time)),
        zooms=zooms,
        episodes=verdict.gravest(episodes, MAX_LISTED),
        episode_count=len(episodes),
    )


def _present(machine: Overview) -> dict[str, object]:
    by_kind: dict[str, list[Finding]] = {}
    for finding in machine.snapshot.findings:
        by_kind.setdefault(finding.id, []).append(finding)
    return {
        "snapshot": machine.snapshot,
        "machine": machine,
        "lead": verdict.lead(machine),
        "findings_by_kind": by_kind.values(),
        "banks": dimm_map.banks(machine),
    }


def _charts(
    past: Past, shown: Range, stretch: float = 0, is_present: bool = False
) -> Charts | None:
    """`stretch` is the most that `past.points` have been thinned by, in that range."""
    points = [point for point in past.points if shown.start <= point.time <= shown.end]
    if shown.is_zoom and len(stored := past.detail(shown.start, shown.end)) > len(points):
        points = [*stored, *(point for point in points if point.time > stored[-1].time)]
        stretch = 0
    if not points:
        return None
    axis = Axis(points[0].time, shown.end)
    return charts.lay_out(
        points, axis, past.incidents, is_present=is_present, longest_gap=2 * stretch
    )
