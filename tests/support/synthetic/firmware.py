"""Synthetic SMBIOS tables."""

import re
import struct

TYPES = {"DDR3": 0x18, "DDR4": 0x1A, "DDR5": 0x22}


def structure(kind, handle, length, numbers=(), strings=()):
    """`numbers` are (offset, format, value), and `strings` (offset, text)."""
    fields = bytearray(length)
    struct.pack_into("<BBH", fields, 0, kind, length, handle)
    for offset, form, value in numbers:
        struct.pack_into(f"<{form}", fields, offset, value)
    for index, (offset, _) in enumerate(strings, 1):
        fields[offset] = index
    return bytes(fields) + b"\0".join(text.encode() for _, text in strings) + b"\0\0"


def memory_device(locator, bank="BANK", mib=32768, ranks=2, rated=2400, actual=2400, **more):
    numbers = [
        (0x04, "H", more.get("array", 1)),
        (0x0C, "H", min(mib, 0x7FFF)),
        (0x1C, "I", mib if mib >= 0x7FFF else 0),
        (0x12, "B", TYPES.get(more.get("kind", "DDR4"), 2)),
        (0x15, "H", rated),
        (0x1B, "B", ranks),
        (0x20, "H", actual),
    ]
    strings = [(0x10, locator), (0x11, bank), (0x18, "SERIAL123"), (0x1A, more.get("part", "P"))]
    return structure(17, 0x1100, 40, numbers, strings)


def processor(model, populated=True):
    return structure(
        4, 0x400, 42, [(0x18, "B", 0x41 * populated)], [(0x10, model), (0x20, "CPUSERIAL")]
    )


def system(maker):
    return structure(
        1, 0x100, 27, [(0x08, "16s", b"UUID-UUID-UUID-U")], [(0x04, maker), (0x07, "BOXSERIAL")]
    )


def from_dmidecode(text):
    """The table that dmidecode's text describes, as far as hwmon reads it."""
    table = b""
    for block in text.split("\nHandle ")[1:]:
        kind = int(re.search(r"DMI type (\d+)", block)[1])
        fields = dict(re.findall(r"^\t([^:\t]+): (.*?)\s*$", block, re.MULTILINE))

        def number(*names, fields=fields):
            digits = (re.match(r"\d+", fields.get(name, "")) for name in names)
            return next((int(match[0]) for match in digits if match), 0)

        if kind == 1:
            table += system(fields["Manufacturer"])
        elif kind == 4:
            table += processor(fields["Version"] or "-", fields["Status"].startswith("Populated"))
        elif kind == 17:
            table += memory_device(
                fields["Locator"],
                fields["Bank Locator"],
                number("Size") * (1024 if "GB" in fields["Size"] else 1),
                number("Rank"),
                number("Speed"),
                number("Configured Memory Speed", "Configured Clock Speed"),
                kind=fields["Type"],
                part=fields["Part Number"] or "-",
            )
    return table
