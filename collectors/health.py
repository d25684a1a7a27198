"""Why a source gave no samples. Operating-system errors are translated here and nowhere else."""

from typing import ClassVar, NamedTuple

from hwmon.collectors.sample import printable

NEEDS_ROOT = "Run hwmon with sudo, or as a service (sudo hwmon install)."


class Health(NamedTuple):
    state: str  # ok, unsupported, denied, failed, stale or disabled
    reason: str = ""
    remedy: str = ""


OK = Health("ok")


class Unavailable(Exception):
    state: ClassVar[str]

    def __init__(self, reason: str, remedy: str = "") -> None:
        super().__init__(reason)
        self.health = Health(self.state, printable(reason, 400), remedy)


class Unsupported(Unavailable):
    """This machine has no such source."""

    state = "unsupported"


class Denied(Unavailable):
    """The source exists, but this process may not read it."""

    state = "denied"

    def __init__(self, reason: str, remedy: str = NEEDS_ROOT) -> None:
        super().__init__(reason, remedy)


class Failed(Unavailable):
    """The source should work, and does not."""

    state = "failed"

    def __init__(
        self, reason: str, remedy: str = "hwmon keeps trying. If this lasts, look at dmesg."
    ) -> None:
        super().__init__(reason, remedy)


def health_of(error: Exception) -> Health:
    if isinstance(error, Unavailable):
        return error.health
    if isinstance(error, OSError):
        where = f"{error.filename}: " if error.filename else ""
        kind = Denied if isinstance(error, PermissionError) else Failed
        return kind(f"{where}{error.strerror or error}").health
    return Failed(f"{type(error).__name__}: {error}", "This is a bug in hwmon: report it.").health
