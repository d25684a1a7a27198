"""What happens to a server. The subject of each event is the server's name.

A run is one life of one model in one server. Behind a proxy, each child is a run.
"""

from enum import Enum
from typing import ClassVar

from hwmon.collectors.event import Ending, Fact
from hwmon.model.spans import DecodeSpan, PrefillSpan
from hwmon.model.weights import Positive


class RunBegan(Fact, frozen=True, kw_only=True, tag="run_began"):
    """Sent once the model is loaded, and again if hwmon restarts or learns more about the run."""

    run: str  # an id that stays the same across restarts of hwmon
    since: float  # when its process started, or else when it was first seen
    kind: str  # of server: llama, ollama, vllm and so on
    model: str  # the model's name, never its path
    settings: str  # a checksum of the model, build, arguments, variables and conditions
    build: str = ""
    # Only those that bear on speed, and with values only where these are known to be harmless.
    arguments: tuple[str, ...] = ()
    variables: tuple[str, ...] = ()  # NAME=value
    conditions: tuple[str, ...] = ()  # a name and a value, of what no flag shows
    load_seconds: float | None = None
    context: Positive | None = None  # the most tokens in one conversation, where the server says
    model_buffers: dict[str, int] = {}  # noqa: RUF012 (msgspec copies it). Bytes, as its log says
    vectors: tuple[str, ...] | None = None  # the build's sets, such as AVX2, as its log says
    has_spans: bool = False  # a recording of a run without them is given them as it is read

    @property
    def about(self) -> str:
        return self.run


class End(str, Enum):
    STOPPED = "stopped"  # by its owner
    UNLOADED = "unloaded"  # by its proxy, or to sleep
    RESTARTED = "restarted"  # by hwmon
    CRASHED = "crashed"
    UNKNOWN = "unknown"  # it went, and nothing shows why


class Cause(str, Enum):
    """Of a crash. Each is a want of memory."""

    OUT_OF_MEMORY = "out_of_memory"
    GPU_OUT_OF_MEMORY = "gpu_out_of_memory"


class RunEnded(Ending, frozen=True, kw_only=True, tag="run_ended"):
    is_final: ClassVar[bool] = True

    run: str
    end: End
    of_runner: bool = False  # a proxy's child ended, and not the server itself
    of_worker: bool = False  # a worker's death brought it down, and the status is the worker's
    while_loading: bool = False  # so no RunBegan has told the next three
    since: float | None = None
    kind: str = ""
    model: str = ""
    signal: int | None = None
    exit_status: int | None = None
    cause: Cause | None = None
    out_of_memory: tuple[str, ...] = ()  # the evidence of such a kill
    errors: tuple[str, ...] = ()  # those recognised in its log, in hwmon's own words
    log: str = ""  # where its log is, as a phrase
    log_unseen: bool = False  # so that having no errors shows nothing
    arguments: tuple[str, ...] = ()  # of a crash, as RunBegan has them
    variables: tuple[str, ...] = ()
    last_lines: tuple[str, ...] = ()  # only in what 0.1.0 stored: see history/upgrade/log_lines.py

    @property
    def about(self) -> str:
        return self.run


class Outage(Fact, frozen=True, kw_only=True, tag="outage"):
    """A found server has gone without being asked to, and is missed until it is back."""

    kind: str
    crashed: bool = False  # otherwise nothing shows how it ended


class OutageEnded(Ending, frozen=True, kw_only=True, tag="outage_ended"):
    """The server is back, or is no longer missed."""


ALL = (RunBegan, PrefillSpan, DecodeSpan, RunEnded, Outage, OutageEnded)
