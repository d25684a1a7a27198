"""Whether a round can be left out, because nothing that needs every one is going on."""

from hwmon.collectors.servers import metrics
from hwmon.engine.monitor import SIGHT, Monitor
from hwmon.model.findings import Severity
from hwmon.model.snapshot import Snapshot

# Whichever is shorter. A series lapses after 20 s, and a resting source is read every 14.
MOST_INTERVALS, MOST_SECONDS = 3, 6.0
# A hung server uses no CPU either, and only these tell it from one that has nothing to do.
_PENDING_WORK = (metrics.BUSY, metrics.QUEUED, metrics.LOADING, metrics.NO_PROGRESS)


def may_skip_round(monitor: Monitor, last: Snapshot, skipped: int) -> bool:
    """`skipped` rounds have been left out since the one that gave `last`."""
    intervals = skipped + 2  # from that round to the next, if this one is left out too
    is_too_long = (
        intervals > MOST_INTERVALS or intervals * monitor.engine.settings.interval > MOST_SECONDS
    )
    if is_too_long or monitor.sampler.supervised:  # a restart must rest on a close watch
        return False
    return monitor.sampler.servers_still_rest() and not _needs_watching(last)


def _needs_watching(snapshot: Snapshot) -> bool:
    """Any program can heat the DIMMs, so a machine that shows them is never left alone."""
    return any(finding.severity is not Severity.INFO for finding in snapshot.findings) or any(
        metric in SIGHT or (value and metric in _PENDING_WORK)
        for metric, _, value in snapshot.samples
    )
