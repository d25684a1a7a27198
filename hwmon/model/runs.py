"""The record of a run: one life of one model in one server.

This is a stored format. A new field needs a default; any other change needs a migration.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Annotated, Any

from msgspec import Meta, Struct

from hwmon.model.servers.events import End

# The record of a live run is brought up to date at least this often, even while it is idle.
SEEN_EVERY_SECONDS = 300.0
RECENT_RUNS = 40  # in the daemon's memory: so many of the latest, and so many worth keeping
MODEL_FILE = "model-file"  # among a run's conditions
TUNE = "tune"  # the server's name in the runs that `hwmon tune` launches

# Checked when a record is read, so that a damaged one is skipped and breaks no sum.
_Count = Annotated[int, Meta(gt=0, lt=2**53)]
_Amount = Annotated[float, Meta(gt=1e-9, lt=1e15)]
_Depth = Annotated[float, Meta(ge=0, lt=1e15)]
_Time = Annotated[float, Meta(ge=0, lt=1e11)]


class Band(Struct, frozen=True, omit_defaults=True):
    """The decode that was measured at one concurrency, in one band of context depth."""

    busy: _Count
    depth: _Depth | None  # the mean, in tokens; the least, where the server hides it
    measurements: _Count
    requests: Annotated[int, Meta(ge=0, lt=2**53)]  # in a run, a part of a long reply is one too
    tokens: _Amount
    seconds: _Amount
    # Speeds differ by ratios, so their statistics are kept in logarithms.
    log_mean: Annotated[float, Meta(gt=-50, lt=50)]
    log_squares: Annotated[float, Meta(ge=0, lt=1e15)]  # the sum of squared deviations from that
    most_depth: _Depth | None = None  # where the server hides the depth
    tokens_per_pass: _Amount | None = None
    cache_hits: float | None = None  # the expert cache's rate
    best: _Amount | None = None  # in a baseline: the highest speed that it has had once full

    @property
    def speed(self) -> float:
        """Tokens a second, for one request."""
        return self.tokens / self.seconds

    @property
    def is_hidden(self) -> bool:
        return self.most_depth is not None


class Prediction(Struct, frozen=True, omit_defaults=True):
    """A gain that `hwmon explain` offered during a run."""

    id: str
    change: str
    tokens_per_second: float
    low: float
    high: float
    flags: tuple[str, ...] = ()  # the flags and variables that `change` is about
    prefill_tokens_per_second: float | None = None


class Step(Struct, frozen=True, omit_defaults=True):
    """A change to a command that may shorten the wait. Its id is a gain's, or an experiment's."""

    id: str
    flags: tuple[str, ...] = ()
    without: tuple[str, ...] = ()
    by_model: bool = False  # its gain was predicted


class Tuned(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What `hwmon tune` measured of a launch, by the client's clock."""

    command: str = ""  # checksums: launches that share both can be pooled
    work: str = ""
    tuning: str = ""  # the same for launches that took turns
    wait_seconds: _Amount  # summed over the workload's requests
    first_token_seconds: _Amount  # their mean
    context: _Count | None = None
    shares_context: bool = False  # among its requests
    gpu_bytes: _Depth | None = None
    other_cpus: _Depth = 0.0
    steps: tuple[Step, ...] = ()
    why_no_steps: str = ""


class Run(Struct, frozen=True, kw_only=True, omit_defaults=True):
    id: int  # what people type
    key: str  # the run's name in events
    server: str
    since: _Time
    seen: _Time  # when hwmon last saw it
    until: float | None = None

    kind: str = ""
    model: str = ""
    quant: str = ""
    build: str = ""
    settings: str = ""  # a checksum: runs that share it were launched alike
    arguments: tuple[str, ...] = ()
    variables: tuple[str, ...] = ()
    conditions: tuple[str, ...] = ()
    load_seconds: float | None = None

    requests: int = 0
    decode: tuple[Band, ...] = ()
    depth_is_hidden: bool = False  # for some replies, only a lower bound of it was known
    set_aside: tuple[Band, ...] = ()  # decode under a fault
    faults: tuple[str, ...] = ()  # the findings for which it was set aside
    prefill: tuple[Band, ...] = ()  # of long prompts, each at the depth of its middle
    prefill_tokens: int = 0
    prefill_seconds: float = 0.0
    drafted: int = 0
    accepted: int = 0
    findings: tuple[str, ...] = ()  # all that bore on it, advice included
    predictions: tuple[Prediction, ...] = ()

    end: End | None = None
    signal: int | None = None
    exit_status: int | None = None
    out_of_memory: bool = False

    tuned: Tuned | None = None

    @property
    def launches(self) -> "tuple[Run, ...]":
        """Itself, unless it stands for several."""
        return (self,)

    @property
    def name(self) -> str:
        """As it is typed."""
        return ",".join(str(run.id) for run in self.launches)

    @property
    def decode_speed(self) -> float | None:
        """Tokens a second for one request. Time under a fault counts only if there is no other."""
        bands = self.decode or self.set_aside
        seconds = sum(band.seconds for band in bands)
        return sum(band.tokens for band in bands) / seconds if seconds else None

    @property
    def prefill_speed(self) -> float | None:
        return self.prefill_tokens / self.prefill_seconds if self.prefill_seconds else None

    @property
    def draft_acceptance(self) -> float | None:
        return self.accepted / self.drafted if self.drafted else None

    @property
    def seconds_set_aside(self) -> float:
        return sum(band.seconds for band in self.set_aside)

    def is_running(self, now: float) -> bool:
        """A run with no end may also be one that hwmon stopped watching."""
        return self.until is None and now - self.seen < 2 * SEEN_EVERY_SECONDS

    def document(self) -> dict[str, Any]:
        """An entry of `hwmon runs --json`."""
        return {
            "id": self.id,
            "server": self.server,
            "since": self.since,
            "until": self.until,
            "model": self.model,
            "quant": self.quant or None,
            "build": self.build or None,
            "arguments": list(self.arguments),
            "variables": list(self.variables),
            "conditions": list(self.conditions),
            "load_seconds": rounded(self.load_seconds),
            "requests": self.requests,
            "decode_tokens_per_second": rounded(self.decode_speed),
            "decode_by_depth": [_band_document(band) for band in self.decode],
            "prefill_tokens_per_second": rounded(self.prefill_speed),
            "draft_acceptance": rounded(self.draft_acceptance),
            "findings": list(self.findings),
            "seconds_set_aside": rounded(self.seconds_set_aside),
            "end": self.end.value if self.end else None,
            "signal": self.signal,
            "exit_status": self.exit_status,
            "out_of_memory": self.out_of_memory,
        }


def worth_keeping(runs: Iterable[Run]) -> list[Run]:
    """The RECENT_RUNS that would be missed most. Servers take turns, and so do their settings.

    A proxy reloads its models all day, and that must not push out the owner's few trials.
    """

    def in_turns(runs: Iterable[Run], group: Callable[[Run], object]) -> list[Run]:
        turns: defaultdict[object, Iterator[int]] = defaultdict(itertools.count)
        return sorted(runs, key=lambda run: next(turns[group(run)]))

    newest_first = sorted(runs, key=lambda run: (-run.seen, -run.id))
    by_settings = in_turns(newest_first, lambda run: (run.server, run.settings))
    return in_turns(by_settings, lambda run: run.server)[:RECENT_RUNS]


def _band_document(band: Band) -> dict[str, Any]:
    return {
        "depth": round(band.depth) if band.depth else None,
        "busy": band.busy,
        "tokens": round(band.tokens),
        "tokens_per_second": rounded(band.speed),
    }


def rounded(value: float | None) -> float | None:
    """To five figures, which is more than any measurement here is good for."""
    return None if value is None else float(f"{value:.5g}")


def may_be_alike(one: str, other: str) -> bool:
    """Whether two checksums of settings agree as far as both go: what is not known may be alike."""
    return one.startswith(other) or other.startswith(one)
