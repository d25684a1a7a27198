"""Which CPUs there are, as the kernel lists them."""

import re

from hwmon.collectors.health import Failed
from hwmon.collectors.host.machine import Host

CPUS = "/sys/devices/system/cpu"
MAX_CPUS = 1 << 16


def parse_cpu_list(text: str) -> frozenset[int]:
    """The kernel's list format, such as `0-9,20-29`."""
    cpus: set[int] = set()
    for part in filter(None, text.strip("\0\n ").split(",")):
        match = re.fullmatch(r"([0-9]{1,5})(?:-([0-9]{1,5}))?", part)
        if not match or int(match[2] or match[1]) >= MAX_CPUS:
            raise Failed(f"{text[:40]!r} is not a list of CPUs")
        cpus.update(range(int(match[1]), int(match[2] or match[1]) + 1))
    return frozenset(cpus)


def read_sockets(host: Host) -> dict[int, int]:
    """The socket of each online CPU. An offline CPU has no topology."""
    sockets = {}
    for cpu in host.numbered(CPUS, "cpu"):
        socket = host.optional_int(f"{CPUS}/cpu{cpu}/topology/physical_package_id")
        if socket is not None:
            sockets[cpu] = max(socket, 0)  # -1 where the firmware names no package
    return sockets
