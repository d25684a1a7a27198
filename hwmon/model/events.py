"""Every type of event, for reading stored ones back."""

from hwmon.collectors.event import Event
from hwmon.collectors.registry import COLLECTORS

OWN: tuple[type[Event], ...] = ()  # those that hwmon makes itself, beside the collectors'
CATALOG = (*(kind for collector in COLLECTORS for kind in collector.events), *OWN)
