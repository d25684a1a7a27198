"""The kernel's hardware-monitoring chips (Documentation/hwmon/sysfs-interface.rst)."""

from typing import NamedTuple

from hwmon.collectors.health import Failed
from hwmon.collectors.host.machine import Host
from hwmon.collectors.sample import printable

CLASS = "/sys/class/hwmon"
COLDEST_CELSIUS, HOTTEST_CELSIUS = -40, 150  # the widest range that such sensors are rated for


class Chip(NamedTuple):
    driver: str
    directory: str
    device: str  # the bus address, such as 0-0018; the hwmonN name where there is none


def find_chips(host: Host, drivers: tuple[str, ...]) -> list[Chip]:
    chips = []
    for number in host.numbered(CLASS, "hwmon"):
        base = f"{CLASS}/hwmon{number}"
        # Older drivers keep their files on the device.
        directory = base if host.exists(f"{base}/name") else f"{base}/device"
        driver = host.optional(f"{directory}/name") or ""
        if driver in drivers:
            device = host.link_name(f"{base}/device") or f"hwmon{number}"
            chips.append(Chip(driver, directory, printable(device)))
    return chips


def read_celsius(host: Host, path: str) -> float:
    celsius = host.read_int(path) / 1000  # the file holds millidegrees
    if not COLDEST_CELSIUS <= celsius <= HOTTEST_CELSIUS:
        raise Failed(f"{path} gives {celsius:g} °C, which no sensor can measure")
    return celsius
