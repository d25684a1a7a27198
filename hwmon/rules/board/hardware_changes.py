"""New ECC errors, and hardware that was there at the last boot and is gone."""

from collections.abc import Iterator

from hwmon.collectors.board import inventory, topology
from hwmon.collectors.memory import dimm, edac
from hwmon.model import units
from hwmon.model.findings import CRITICAL, WARNING, Finding
from hwmon.rules.context import Context
from hwmon.rules.memory.dimms import slot_names

ERROR_SECONDS = 300.0
TOPIC = "hardware"


def ecc_errors(context: Context) -> Iterator[Finding]:
    """Only errors that hwmon saw arrive: counts since boot may be years old."""
    history = context.history
    for labels in history.all(edac.CORRECTED) | history.all(edac.UNCORRECTED):
        counts = [history.get(metric, *labels) for metric in (edac.CORRECTED, edac.UNCORRECTED)]
        corrected, uncorrected = (count.rise(ERROR_SECONDS) if count else 0 for count in counts)
        if not (corrected or uncorrected):
            continue
        kind = "uncorrected" if uncorrected else "corrected"
        evidence = [
            f"{corrected:,.0f} corrected and {uncorrected:,.0f} uncorrected in the last 5 minutes"
        ]
        if name := context.once(slot_names).get(labels[0]):
            evidence.append(f"The board calls this slot {name}")
        yield Finding(
            "ecc_errors",
            CRITICAL if uncorrected else WARNING,
            labels[0],
            units.count_of(uncorrected or corrected, f"new {kind} memory error"),
            tuple(evidence),
            "Replace the DIMM."
            if uncorrected
            else "Cool and reseat the DIMM; replace it if this goes on.",
            "grep -r . /sys/devices/system/edac/mc --include '*_[cu]e_count' | grep -v ':0$'",
            weight=corrected + uncorrected,
        )


def _fitted(context: Context) -> dict[str, list[str]]:
    """What is there now, of each kind that can be seen at all."""
    history, found = context.history, {}
    gpus = sorted(labels[0] for labels in history.all(inventory.GPU_PRESENT))
    if history.get(inventory.SLOTS):
        found["DIMM"] = sorted(labels[0] for labels in history.all(inventory.INFO))
    elif channels := history.values(dimm.CHANNEL_DIMMS):
        found["DIMM on a channel"] = sorted(
            f"socket{socket}/channel{channel} #{number + 1}"
            for (socket, channel), count in channels.items()
            for number in range(min(int(count), 3))
        )
    if history.get(inventory.GPU_COUNT):
        found["GPU"] = gpus
    return found


def _boot(context: Context) -> str:
    return (context.history.newest_labels(topology.BOOT) or ("",))[0]


def _expected(context: Context) -> dict[str, list[str]]:
    known = context.learned.get(TOPIC, {})
    seen, before = known.get("seen", {}), known.get("before", {})
    if known.get("boot") != _boot(context):
        return dict(seen)
    return {kind: max(seen.get(kind, []), before.get(kind, []), key=len) for kind in seen | before}


def hardware_missing(context: Context) -> Iterator[Finding]:
    expected = _expected(context)
    for kind, present in context.once(_fitted).items():
        # Count, rather than match names: moving a card to another slot is not losing it.
        if (lacking := len(expected.get(kind, ())) - len(present)) > 0:
            noun = kind.split()[0]
            gone = ", ".join(sorted(set(expected[kind]) - set(present)))
            yield Finding(
                "hardware_missing",
                WARNING,
                noun.lower(),
                f"{units.count_of(lacking, noun)} fewer than before: {gone}",
                (f"There were {len(expected[kind])} at the last boot, and are {len(present)} now",),
                "Reseat it. If it was taken out on purpose, run hwmon forget hardware.",
                "lspci -d 10de:" if noun == "GPU" else "sudo dmidecode -t 17",
            )


def learn_hardware(context: Context) -> None:
    fitted, boot = context.once(_fitted), _boot(context)
    # Wait for the boot's name: the first round may have heard from some sources only.
    if not fitted or not context.history.all(topology.SOCKET_CPUS):
        return
    known = context.learned.setdefault(TOPIC, {"boot": boot, "seen": {}})
    if known["boot"] != boot:
        known.update(boot=boot, before=known["seen"], seen={})
    for kind, present in fitted.items():
        known["seen"][kind] = max(present, known["seen"].get(kind, []), key=len)
