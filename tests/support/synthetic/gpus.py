"""Synthetic sysfs for graphics cards, with the links and bridges that captures lack."""

import struct

PORT = "0000:00:01.1"


def link_files(lanes, gigatransfers, prefix="current"):
    return {f"{prefix}_link_width": lanes, f"{prefix}_link_speed": f"{gigatransfers:.1f} GT/s PCIe"}


def error_files(correctable=0, fatal=0):
    return {
        "aer_dev_correctable": f"RxErr {correctable}\nTOTAL_ERR_COR {correctable}",
        "aer_dev_nonfatal": "TOTAL_ERR_NONFATAL 0",
        "aer_dev_fatal": f"TOTAL_ERR_FATAL {fatal}",
    }


class Device:
    """A PCI function at the end of a chain of addresses."""

    def __init__(self, tree, *chain, **files):
        self.tree, self.path = tree, "/".join(("sys/devices/pci0000:00", *chain))
        self.write(files)
        self.link(f"sys/bus/pci/devices/{chain[-1]}")

    def write(self, files):
        for name, content in files.items():
            self.tree.write(f"{self.path}/{name}", content)
        return self

    def link(self, path):
        link = self.tree.root / path
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(self.tree.root / self.path)


def firmware_table(version=(1, 3), size=120, **at):
    """A `gpu_metrics` file. Each keyword is a struct format with its offset: `Q112=1 << 36`."""
    table = bytearray(b"\xff" * size)
    struct.pack_into("<HBB", table, 0, size, *version)
    for field, value in at.items():
        struct.pack_into(f"<{field[0]}", table, int(field[1:]), value)
    return bytes(table)


def radeon(tree, number=1, bus=1, slot_lanes=16, lanes=16):
    """A busy RX 7900 XTX behind its own two bridges, in a Gen 4 slot."""
    port = f"0000:00:{bus:02x}.1"
    chain = [port, *(f"0000:{bus * 16 + step:02x}:00.0" for step in range(3))]
    Device(tree, port, uevent="PCI_ID=1022:14DB", **link_files(slot_lanes, 16, "max"))
    edge = link_files(lanes, 16) | link_files(16, 32, "max") | error_files(correctable=3)
    Device(tree, *chain[:2], uevent="PCI_ID=1002:1478", **edge)
    Device(tree, *chain[:3], uevent="PCI_ID=1002:1479", **link_files(16, 32))
    sensors = {"temp1_input": 60_000, "temp2_input": 75_000, "temp3_input": 80_000}
    sensors |= {"temp1_crit": 100_000, "temp2_crit": 110_000, "temp3_crit": 108_000}
    sensors |= {"freq1_input": 2_400_000_000, "freq2_input": 1_249_000_000}
    card = Device(tree, *chain, **link_files(16, 32)).write(
        {
            "uevent": f"DRIVER=amdgpu\nPCI_ID=1002:744C\nPCI_SLOT_NAME={chain[-1]}",
            "power/runtime_status": "active",
            "power/control": "auto",
            "gpu_busy_percent": 97,
            "mem_info_vram_used": 6 << 30,
            "mem_info_vram_total": 24 << 30,
            "pp_dpm_sclk": "0: 500Mhz\n1: 31Mhz *\n2: 2500Mhz",
            "pp_dpm_mclk": "0: 96Mhz\n1: 1249Mhz *",
            "gpu_metrics": firmware_table(Q112=0),
            **{f"hwmon/hwmon3/{name}": value for name, value in sensors.items()},
        }
    )
    card.link(f"sys/class/drm/card{number}/device")
    card.address = chain[-1]
    return card
