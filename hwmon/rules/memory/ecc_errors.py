"""Memory errors that hwmon saw arrive. Counts since boot may be years old."""

from collections.abc import Iterator

from hwmon.collectors.memory import edac
from hwmon.model import units
from hwmon.model.findings import Severity
from hwmon.rules.context import Context, Rule
from hwmon.rules.kinds import Answer, Clear, Found, Kind, Scope
from hwmon.rules.memory.heat.dimms import slot_names

ECC_ERRORS = Kind(
    id="ecc_errors",
    title="memory errors",
    scope=Scope.MACHINE,
    source="edac",
    meaning="Errors that arrived in the last 5 minutes. Critical if any was uncorrected.",
    remedy="Cool and reseat the DIMM; replace it if this goes on.",
    verify="grep -r . /sys/devices/system/edac/mc --include '*_[cu]e_count' | grep -v ':0$'",
)
WINDOW_SECONDS = 300.0


def judge(context: Context) -> Iterator[Answer]:
    history = context.history
    for labels in history.all(edac.CORRECTED) | history.all(edac.UNCORRECTED):
        counts = [history.get(metric, *labels) for metric in (edac.CORRECTED, edac.UNCORRECTED)]
        corrected, uncorrected = (count.rise(WINDOW_SECONDS) if count else 0 for count in counts)
        if corrected or uncorrected:
            yield _found(context, labels[0], corrected, uncorrected)
        else:
            yield Clear(labels[0], "no new error")


def _found(context: Context, slot: str, corrected: float, uncorrected: float) -> Found:
    kind = "uncorrected" if uncorrected else "corrected"
    evidence = [
        f"{corrected:,.0f} corrected and {uncorrected:,.0f} uncorrected in the last 5 minutes"
    ]
    if name := context.once(slot_names).get(slot):
        evidence.append(f"The board calls this slot {name}")
    return ECC_ERRORS.found(
        slot,
        units.count_of(uncorrected or corrected, f"new {kind} memory error"),
        *evidence,
        severity=Severity.CRITICAL if uncorrected else Severity.WARNING,
        remedy="Replace the DIMM." if uncorrected else "",
        weight=corrected + uncorrected,
    )


RULE = Rule(ECC_ERRORS, judge)
