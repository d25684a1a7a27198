"""Synthetic /sys and /proc trees, laid out as the kernel lays them out."""

import os
import struct
from pathlib import Path

BUSES = ("7f", "ff")
# For each layout, each channel's thermal function and TAD function: (position, low byte of id).
LAYOUTS = {
    1: [
        (("14.0", 0xB0), ("13.2", 0xAA)),
        (("14.1", 0xB1), ("13.3", 0xAB)),
        (("15.0", 0xB4), ("13.4", 0xAC)),
        (("15.1", 0xB5), ("13.5", 0xAD)),
    ],
    2: [
        (("14.0", 0xB0), ("13.2", 0xAA)),
        (("14.1", 0xB1), ("13.3", 0xAB)),
        (("17.0", 0xD0), ("16.2", 0x6A)),
        (("17.1", 0xD1), ("16.3", 0x6B)),
    ],
}


class Tree:
    def __init__(self, root):
        self.root = Path(root)
        (self.root / "sys").mkdir(parents=True, exist_ok=True)

    def __str__(self):
        return str(self.root)

    def write(self, path, content):
        file = self.root / path.lstrip("/")
        file.parent.mkdir(parents=True, exist_ok=True)
        fresh = file.with_name(f".{file.name}")
        fresh.write_bytes(content if isinstance(content, bytes) else f"{content}\n".encode())
        return fresh.replace(file)

    def cpus(self, sockets=2, each=2, model=0x4F, vendor="GenuineIntel", family=6, name=None):
        name = name or "Intel(R) Xeon(R) CPU E5-2696 v4 @ 2.20GHz"
        fields = {"vendor_id": vendor, "cpu family": family, "model": model, "model name": name}
        self.write("proc/cpuinfo", "\n".join(f"{k}\t: {v}" for k, v in fields.items()))
        self.write("proc/sys/kernel/random/boot_id", "0001")
        for cpu in range(sockets * each):
            self.write(f"sys/devices/system/cpu/cpu{cpu}/topology/physical_package_id", cpu // each)
        for node in range(sockets):
            base = f"sys/devices/system/node/node{node}"
            self.write(f"{base}/cpulist", f"{node * each}-{node * each + each - 1}")
            self.write(f"{base}/meminfo", f"Node {node} MemTotal: {96 << 20} kB")
        return self

    def function(self, address, device_id, registers=(), size=4096, vendor=0x8086, kind=0x088000):
        config = bytearray(4096)
        struct.pack_into("<HH", config, 0, vendor, device_id)
        for offset, value in dict(registers).items():
            struct.pack_into("<I", config, offset, value)
        base = f"sys/bus/pci/devices/0000:{address}"
        self.write(f"{base}/config", bytes(config[:size]))
        self.write(f"{base}/vendor", f"{vendor:#06x}")
        self.write(f"{base}/device", f"{device_id:#06x}")
        self.write(f"{base}/class", f"{kind:#08x}")

    def poke(self, address, offset, data):
        """In place, as hardware changes under an open descriptor."""
        with open(self.root / f"sys/bus/pci/devices/0000:{address}/config", "r+b") as config:
            os.pwrite(config.fileno(), bytes(data), offset)

    def channel(self, bus, thermal, tad, slots, limit=93):
        """`slots` holds a temperature, or None for an empty slot, which reads 85."""
        filled = [celsius is not None for celsius in slots]
        registers = {0x108: 0x38070215}
        for slot, celsius in enumerate(slots):
            registers[0x120 + 4 * slot] = 0x640054 | limit << 8
            registers[0x150 + 4 * slot] = 0x07000000 | (85 if celsius is None else celsius)
        self.function(f"{bus}:{thermal[0]}", thermal[1], registers)
        dimmmtrs = {0x80 + 4 * slot: 0x1C5074 if f else 0xF0000 for slot, f in enumerate(filled)}
        self.function(f"{bus}:{tad[0]}", tad[1], dimmmtrs)

    def xeon(self, controllers=2, high=0x6F00, slots=(45, None, None), buses=BUSES, each=2):
        """A Broadwell-EP; a Haswell-EP with high=0x2F00. `buses` are in socket order."""
        self._layout, self._buses = LAYOUTS[controllers], buses
        self.cpus(len(buses), each)
        for socket, bus in enumerate(buses):
            self.function(f"{bus}:10.5", high | 0x1E, {0x40: socket, 0x54: 0o76543210}, 256)
            for (place, low), (tad_place, tad_low) in self._layout:
                self.channel(bus, (place, high | low), (tad_place, high | tad_low), slots)
            if controllers == 1:
                self.function(f"{bus}:17.0", high | 0xD0, size=256)  # the phantom channel
        return self

    def heat(self, socket, channel, celsius, slot=0):
        address = f"{self._buses[socket]}:{self._layout[channel][0][0]}"
        self.poke(address, 0x150 + 4 * slot, [celsius])

    def chip(self, number, driver, device=None, **files):
        """A hwmon chip. Returns its directory."""
        base = f"sys/class/hwmon/hwmon{number}"
        for name, content in {**files, "name": driver}.items():
            self.write(f"{base}/{name}", content)
        if device:
            (self.root / "sys/devices" / device).mkdir(parents=True, exist_ok=True)
            (self.root / base / "device").symlink_to(f"../../../devices/{device}")
        return self.root / base
