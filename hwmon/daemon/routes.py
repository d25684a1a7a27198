"""What the daemon serves. All of it comes from the last round: no request touches hardware."""

import json
import threading
from collections import deque
from collections.abc import Mapping

from hwmon.collectors.health import Health
from hwmon.daemon.http import Response, refusal
from hwmon.engine.monitor import Monitor, Round
from hwmon.model.findings import Finding
from hwmon.model.snapshot import Snapshot
from hwmon.outputs.exposition import CONTENT_TYPE, Exposition
from hwmon.outputs.timeline import Timeline

MAX_INCIDENTS = 200
LATE_SECONDS = 30.0
_LATE = Health("stale", "hwmon's sampling loop has stalled", "Restart hwmon.")


class Routes:
    def __init__(self, monitor: Monitor) -> None:
        self.lock = threading.Lock()  # held while the monitor's history is changing
        self.timeline = Timeline()
        self.incidents: deque[Finding] = deque(maxlen=MAX_INCIDENTS)
        self.snapshot = Snapshot(0, "unknown", (), {}, (), _LATE)
        self._monitor = monitor
        self._exposition = Exposition()
        self._published = float("-inf")
        self._cache: dict[tuple[str, str], Response] = {}

    def publish(self, result: Round) -> None:
        """Called with the lock held."""
        self.snapshot, self._published = result.snapshot, self._monitor.host.clock.now()
        self.timeline.add(result.snapshot.time, result.snapshot.samples)
        self.incidents.extend(result.ended)
        self._cache = {}

    def answer(self, path: str, query: Mapping[str, str]) -> Response:
        age = self._monitor.host.clock.now() - self._published
        late = age > LATE_SECONDS + 2 * self._monitor.engine.settings.interval
        if path == "/healthz":
            return Response(f"{_LATE.reason}\n".encode(), status=503) if late else Response(b"ok\n")
        if late:
            snapshot = Snapshot(self.snapshot.time, "unknown", (), {}, (), _LATE)
            return _json(snapshot.document()) if path == "/api/v1/status" else refusal(503)
        cache, key = self._cache, (path, query.get("range", "") if path == "/" else "")
        response = cache.get(key) or self._render(*key)
        if response.status == 200 and len(cache) < 16:
            cache[key] = response
        return response

    def _render(self, path: str, period: str) -> Response:
        if path == "/metrics":
            return Response(self._exposition.render(self.snapshot.samples), CONTENT_TYPE)
        if path == "/api/v1/status":
            return _json(self.snapshot.document())
        with self.lock:
            snapshot, points = self.snapshot, list(self.timeline.points)
            incidents = [*self.incidents, *self._monitor.ongoing()]
            if path == "/api/v1/explain":
                return _json(self._monitor.explain(snapshot))
        if path == "/api/v1/timeline":
            return _json(snapshot.heading() | {"points": [point.document() for point in points]})
        if path == "/":
            from hwmon.outputs.web import page

            html = page.live(snapshot, points, incidents, period)
            return Response(html.encode(), "text/html; charset=utf-8", headers=page.HEADERS)
        return refusal(404)


def _json(document: object) -> Response:
    return Response(json.dumps(document).encode() + b"\n", "application/json")
