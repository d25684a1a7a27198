"""The kernel's hardware-monitoring chips (Documentation/hwmon/sysfs-interface.rst)."""

from typing import NamedTuple

from hwmon.collectors.health import Failed
from hwmon.collectors.host.machine import Host
from hwmon.collectors.sample import printable

CLASS = "/sys/class/hwmon"


class Chip(NamedTuple):
    driver: str
    directory: str
    device: str  # the bus address, such as 0-0018; the hwmonN name where there is none


def find_chips(host: Host, drivers: tuple[str, ...]) -> list[Chip]:
    chips = []
    for number in host.numbered(CLASS, "hwmon"):
        base = f"{CLASS}/hwmon{number}"
        for directory in (base, f"{base}/device"):  # older drivers keep their files on the device
            if (driver := host.optional(f"{directory}/name")) is not None:
                if driver in drivers:
                    device = host.link_name(f"{base}/device") or f"hwmon{number}"
                    chips.append(Chip(driver, directory, printable(device)))
                break
    return chips


def read_celsius(host: Host, path: str) -> float:
    celsius = host.read_int(path) / 1000
    if not -40 <= celsius <= 150:
        raise Failed(f"{path} gives {celsius:g} °C, which no sensor can measure")
    return celsius
