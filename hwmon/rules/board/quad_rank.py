"""Modules that need more air than a desktop case gives them."""

from collections.abc import Iterator

from hwmon.collectors.board import inventory
from hwmon.model import units
from hwmon.model.findings import Severity
from hwmon.rules.context import Context, Rule
from hwmon.rules.kinds import Answer, Clear, Kind, Scope

QUAD_RANK = Kind(
    id="quad_rank",
    title="quad-rank DIMMs",
    scope=Scope.MACHINE,
    severity=Severity.INFO,
    source="inventory",
    meaning="These modules run hot, and are made for forced air.",
    remedy="In a tower or an open frame, point a fan at them.",
    verify="sudo dmidecode -t 17",
)


def judge(context: Context) -> Iterator[Answer]:
    ranks = context.history.values(inventory.RANKS).values()
    if count := sum(rank >= 4 for rank in ranks):
        yield QUAD_RANK.found(
            "memory",
            f"{units.count_of(count, 'quad-rank DIMM')}: these run hot, and need airflow",
            "They are made for a server chassis, which forces air through them",
        )
    elif ranks:
        yield Clear("memory", f"no DIMM has more than {units.count_of(max(ranks), 'rank')}")


RULE = Rule(QUAD_RANK, judge)
