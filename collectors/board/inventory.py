"""What is fitted: DIMMs as SMBIOS lists them, and NVIDIA GPUs as the PCI bus does."""

from collections import Counter
from collections.abc import Iterator

from hwmon.collectors.base import Collector
from hwmon.collectors.board.slot_names import channels_per_socket, positions
from hwmon.collectors.board.smbios import (
    MEMORY_ARRAY,
    MEMORY_DEVICE,
    PROCESSOR,
    SYSTEM,
    Inventory,
    parse_table,
    parse_udev,
)
from hwmon.collectors.board.topology import read_sockets
from hwmon.collectors.health import Denied, Unavailable, Unsupported
from hwmon.collectors.host.machine import Host
from hwmon.collectors.host.pci import DEVICES, find_functions
from hwmon.collectors.sample import Metric, Sample

TABLE = "/sys/firmware/dmi/tables/DMI"
ENTRIES = "/sys/firmware/dmi/entries"
UDEV_COPY = "/run/udev/data/+dmi:id"
NVIDIA = 0x10DE


def _metric(name: str, help: str, *labels: str) -> Metric:
    return Metric(name, help, "locator", "socket", *labels)


SIZE = _metric("hwmon_dimm_size_bytes", "Size of the module in a filled slot (SMBIOS type 17).")
RANKS = _metric("hwmon_dimm_ranks", "Ranks of the module.")
RATED_SPEED = _metric("hwmon_dimm_rated_transfers_per_second", "The speed that it is sold for.")
SPEED = _metric("hwmon_dimm_configured_transfers_per_second", "The speed that it runs at.")
INFO = _metric(
    "hwmon_dimm_info",
    "Always 1. The module's kind, and its position where the board's names make that certain.",
    "technology",
    "part",
    "dimm",
)
SLOTS = Metric("hwmon_memory_slots", "DIMM slots on the board, filled or not.")
CHANNELS = Metric("hwmon_memory_channels", "Channels that the fitted CPUs and the board offer.")
FILLED_CHANNELS = Metric(
    "hwmon_memory_filled_channels", "The most channels that the fitted DIMMs can be filling."
)
GPU_COUNT = Metric("hwmon_gpus", "NVIDIA GPUs on the PCI bus, whether or not a driver has them.")
GPU_PRESENT = Metric("hwmon_gpu_present", "1 for each NVIDIA GPU on the PCI bus.", "address")


def read_inventory(host: Host) -> Inventory:
    denied = False
    kinds = tuple(f"{kind}-" for kind in (SYSTEM, PROCESSOR, MEMORY_ARRAY, MEMORY_DEVICE))
    entries = [name for name in host.entries(ENTRIES) if name.startswith(kinds)]
    entries.sort(key=lambda name: (len(name), name))
    for paths in ([TABLE], [f"{ENTRIES}/{name}/raw" for name in entries]):
        try:
            if (inventory := parse_table(b"".join(map(host.read_bytes, paths)))).slots:
                return inventory
        except PermissionError:
            denied = True
        except FileNotFoundError:
            continue
    if (inventory := parse_udev(host.optional(UDEV_COPY) or "")).slots:
        return inventory._replace(maker=host.optional("/sys/class/dmi/id/sys_vendor") or "")
    if denied:
        raise Denied("only root may read the SMBIOS table, and udev keeps no copy")
    raise Unsupported("the firmware lists no memory devices in SMBIOS")


def describe(inventory: Inventory, processor: str, sockets: int) -> Iterator[Sample]:
    slots = inventory.slots
    places = positions(slots, inventory.maker, sockets)
    # Some boards give every slot the same locator, and tell them apart by bank, or not at all.
    names = [slot.locator for slot in slots]
    if len(set(names)) < len(names):
        names = [f"{slot.bank} {slot.locator}".strip() for slot in slots]
    if len(set(names)) < len(names):
        names = [f"{name} #{index}" for index, name in enumerate(names)]
    filled = []
    for slot, place, name in zip(slots, places, names, strict=True):
        if not slot.filled:
            continue
        filled.append(place)
        labels = (name, "" if place.socket is None else place.socket)
        yield INFO.sample(1, *labels, slot.technology, slot.part, place.dimm)
        yield from SIZE.if_known(slot.size_bytes, *labels)
        yield from RANKS.if_known(slot.ranks, *labels)
        yield from RATED_SPEED.if_known(slot.rated_mts and slot.rated_mts * 10**6, *labels)
        yield from SPEED.if_known(slot.configured_mts and slot.configured_mts * 10**6, *labels)
    yield SLOTS.sample(len(slots))
    if per_socket := channels_per_socket(processor):
        distinct = {(p.socket, p.channel or index) for index, p in enumerate(filled)}
        most = sum(
            min(count, per_socket * (sockets if socket is None else 1))
            for socket, count in Counter(socket for socket, _ in distinct).items()
        )
        yield CHANNELS.sample(min(per_socket * sockets, len(slots)))
        yield FILLED_CHANNELS.sample(most)


class InventoryCollector(Collector):
    name = "inventory"
    metrics = (
        SIZE,
        RANKS,
        RATED_SPEED,
        SPEED,
        INFO,
        SLOTS,
        CHANNELS,
        FILLED_CHANNELS,
        GPU_COUNT,
        GPU_PRESENT,
    )
    period = 30.0
    retry_after = 30.0

    def open(self) -> None:
        """None of this changes until the next boot."""
        self._samples = [
            GPU_PRESENT.sample(1, function.address)
            for function in find_functions(self.host, NVIDIA)
            if (self.host.optional(f"{DEVICES}/{function.address}/class") or "").startswith("0x03")
        ]
        if self.host.exists(DEVICES):
            self._samples.append(GPU_COUNT.sample(len(self._samples)))
        self._problem: Unavailable | None = None
        try:
            inventory = read_inventory(self.host)
        except Unavailable as problem:
            self._problem = problem
        else:
            sockets = len(inventory.processors) or len(set(read_sockets(self.host).values())) or 1
            # A guest's DIMMs are invented, and say nothing of channels.
            cpu = self.host.cpu()
            processor = "" if cpu.virtual else " ".join([*inventory.processors[:1], cpu.name])
            self._samples += describe(inventory, processor, sockets)

    def collect(self) -> Iterator[Sample]:
        yield from self._samples
        if self._problem:
            raise self._problem.with_traceback(None)
