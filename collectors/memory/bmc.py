"""DIMM temperatures from the board's BMC, through ipmitool."""

import re
from collections.abc import Iterator

from hwmon.collectors.base import Collector
from hwmon.collectors.health import Denied, Failed, Unsupported
from hwmon.collectors.host.command import CommandMenu, find_tool
from hwmon.collectors.memory.dimm import TEMPERATURE
from hwmon.collectors.sample import Sample, printable

DEVICES = ("/dev/ipmi0", "/dev/ipmi/0", "/dev/ipmidev/0")  # the ones that ipmitool tries
PERIOD_SECONDS = 10.0
MAX_BACK_OFF_SECONDS = 600.0

_DIMM = re.compile(r"DIMM|DDR\d", re.IGNORECASE)
# Regulators, margins below a limit, and voltages carry DIMM names too.
_NOT_A_DIMM = re.compile(r"VR|MRGN|MARGIN|VDIMM|VMEM|VOLT|PMIC", re.IGNORECASE)
_DEGREES = re.compile(r"[|,]\s*(-?[0-9]{1,3}(?:\.[0-9]+)?)\s*[|,]?\s*degrees C")


def parse_temperatures(text: str) -> dict[str, float]:
    """Sensor names and degrees, from the plain or CSV form of `sdr`, or from `sensor`."""
    found: dict[str, float] = {}
    for line in (line[:300] for line in text.splitlines()):
        name, reading = re.split("[|,]", line)[0], _DEGREES.search(line)
        if not reading or not _DIMM.search(name) or _NOT_A_DIMM.search(name):
            continue
        if 0 < float(reading[1]) <= 126:  # 0 is an empty group of slots
            name = base = printable(re.sub(r"[ _]temp\s*$", "", name, flags=re.IGNORECASE), 64)
            if name in found:
                name = f"{base} #{len(found) + 1}"
            found[name] = float(reading[1])
    return found


class BmcCollector(Collector):
    name = "bmc"
    metrics = (TEMPERATURE,)
    period = PERIOD_SECONDS
    deadline = 25.0
    _menu: CommandMenu | None = None

    def open(self) -> None:
        self.host.require_live("a BMC")
        if self._has_device():  # without one, keep no privileged helper around
            self._start_helper()

    def _has_device(self) -> bool:
        return any(map(self.host.exists, DEVICES))

    def _start_helper(self) -> CommandMenu:
        command = [find_tool("ipmitool", "ipmitool"), "-c", "sdr", "type", "Temperature"]
        self._menu = CommandMenu([command], self.deadline - 5)
        return self._menu

    def collect(self) -> Iterator[Sample]:
        # Unless this read works, wait longer for the next: a struggling BMC needs the rest.
        self.period = min(2 * self.period, MAX_BACK_OFF_SECONDS)
        try:
            output = (self._menu or self._start_helper()).run()
        except Unsupported:
            if self._has_device():
                raise
            raise self._no_bmc() from None
        if "Could not open device" in output.text:  # ipmitool says the same when it is refused
            self.close()
            raise Denied("only root may open /dev/ipmi0") if self._has_device() else self._no_bmc()
        temperatures = parse_temperatures(output.text)
        if output.status and not temperatures:
            raise Failed(f"ipmitool: {output.text}", "Try sudo ipmitool sdr type Temperature.")
        if not temperatures:
            raise Unsupported("the BMC has no DIMM temperature sensor")
        self.period = PERIOD_SECONDS
        for name, celsius in temperatures.items():
            yield TEMPERATURE.sample(celsius, name, "", "", "", "ipmi")

    @staticmethod
    def _no_bmc() -> Unsupported:
        return Unsupported("there is no BMC", "If the board has one: sudo modprobe ipmi_devintf.")

    def close(self) -> None:
        if self._menu:
            self._menu.close()
            self._menu = None
