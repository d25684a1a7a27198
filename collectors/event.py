"""Events: typed records of what happened, which travel beside samples.

To add one, subclass `Event`, `Fact` or `Ending` with a `tag`, and list it in its collector's
`events`. Events are stored, so a tag never changes and a new field needs a default.
"""

from typing import ClassVar

import msgspec


class Event(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, tag_field="event"):
    time: float  # by the same clock as samples
    subject: str  # the server, card or part that it happened to

    @property
    def about(self) -> str:
        """What a later fact or ending must be about, to replace this one."""
        return self.subject


class Fact(Event, frozen=True, kw_only=True):
    """Stays in force, however old, until a newer one of its type or an ending replaces it."""


class Ending(Event, frozen=True, kw_only=True):
    """Ends every fact about the same thing."""

    is_final: ClassVar[bool] = False  # the thing cannot come back, so later facts are stale
