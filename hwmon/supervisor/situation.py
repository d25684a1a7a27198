"""All that the supervisor is told of the rest of hwmon."""

from typing import NamedTuple

from hwmon.collectors.view import Server
from hwmon.config.settings import Supervision


class Vitals(NamedTuple):
    """What the last round found of one server."""

    read_at: float = float("-inf")
    up: bool = False  # neither loading nor known to be down
    answering: bool = False  # and its replies make sense
    hung: bool = False
    off_gpu: bool = False


class Situation(NamedTuple):
    limits: Supervision
    restarts: tuple[float, ...] = ()  # the times of earlier ones, even from before hwmon started
    server: Server | None = None
    vitals: Vitals = Vitals()
    throttling: bool = False  # of the DIMMs
    gpu_memory_is_falling: bool = False
