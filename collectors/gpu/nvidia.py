"""NVIDIA GPUs, through NVML. Names, units and codes: NVIDIA's nvml.h. Every field is optional."""

from collections.abc import Iterator
from typing import Any

from hwmon.collectors.base import Collector
from hwmon.collectors.gpu.metrics import CLOCK as CLOCK
from hwmon.collectors.gpu.metrics import DEFAULT_POWER_LIMIT as DEFAULT_POWER_LIMIT
from hwmon.collectors.gpu.metrics import INFO as INFO
from hwmon.collectors.gpu.metrics import LINK_GENERATION as LINK_GENERATION
from hwmon.collectors.gpu.metrics import LINK_WIDTH as LINK_WIDTH
from hwmon.collectors.gpu.metrics import MAX_LINK_GENERATION as MAX_LINK_GENERATION
from hwmon.collectors.gpu.metrics import MAX_LINK_WIDTH as MAX_LINK_WIDTH
from hwmon.collectors.gpu.metrics import MEMORY_CLOCK as MEMORY_CLOCK
from hwmon.collectors.gpu.metrics import MEMORY_SIZE as MEMORY_SIZE
from hwmon.collectors.gpu.metrics import MEMORY_TEMPERATURE as MEMORY_TEMPERATURE
from hwmon.collectors.gpu.metrics import MEMORY_USED as MEMORY_USED
from hwmon.collectors.gpu.metrics import POWER as POWER
from hwmon.collectors.gpu.metrics import POWER_LIMIT as POWER_LIMIT
from hwmon.collectors.gpu.metrics import REPLAYS as REPLAYS
from hwmon.collectors.gpu.metrics import SERVER_MEMORY as SERVER_MEMORY
from hwmon.collectors.gpu.metrics import SLOWDOWN as SLOWDOWN
from hwmon.collectors.gpu.metrics import SLOWDOWN_TEMPERATURE as SLOWDOWN_TEMPERATURE
from hwmon.collectors.gpu.metrics import TEMPERATURE as TEMPERATURE
from hwmon.collectors.gpu.metrics import UP as UP
from hwmon.collectors.gpu.metrics import UTILIZATION as UTILIZATION
from hwmon.collectors.health import Denied, Failed, Unsupported
from hwmon.collectors.sample import Metric, Sample, printable

NO_PERMISSION, DRIVER_NOT_LOADED, LIBRARY_NOT_FOUND, GPU_IS_LOST = 4, 9, 12, 15
VERSION_MISMATCH, UNKNOWN_ERROR = 18, 999
TEMPERATURE_GPU, THRESHOLD_SLOWDOWN, CLOCK_SM, CLOCK_MEM = 0, 1, 1, 2
FIELD_MEMORY_TEMPERATURE = 82
REASONS = {
    "idle": 0x01,
    "power_cap": 0x04,
    "hardware": 0x08,
    "software_thermal": 0x20,
    "hardware_thermal": 0x40,
    "power_brake": 0x80,
}

# metric, factor to base units, function after "nvmlDeviceGet", arguments after the handle
_NUMBERS: tuple[tuple[Metric, float, str, tuple[int, ...]], ...] = (
    (SLOWDOWN_TEMPERATURE, 1, "TemperatureThreshold", (THRESHOLD_SLOWDOWN,)),
    (POWER, 1e-3, "PowerUsage", ()),
    (POWER_LIMIT, 1e-3, "EnforcedPowerLimit", ()),
    (DEFAULT_POWER_LIMIT, 1e-3, "PowerManagementDefaultLimit", ()),
    (CLOCK, 10**6, "ClockInfo", (CLOCK_SM,)),
    (MEMORY_CLOCK, 10**6, "ClockInfo", (CLOCK_MEM,)),
    (LINK_GENERATION, 1, "CurrPcieLinkGeneration", ()),
    (MAX_LINK_GENERATION, 1, "MaxPcieLinkGeneration", ()),
    (LINK_WIDTH, 1, "CurrPcieLinkWidth", ()),
    (MAX_LINK_WIDTH, 1, "MaxPcieLinkWidth", ()),
    (REPLAYS, 1, "PcieReplayCounter", ()),
)


class _Lost(Exception):
    pass


def _text(value: str | bytes) -> str:
    return printable(value.decode(errors="replace") if isinstance(value, bytes) else value)


class GpuCollector(Collector):
    name = "gpu"
    metrics = (
        *(UP, INFO, TEMPERATURE, MEMORY_TEMPERATURE, UTILIZATION, SLOWDOWN, MEMORY_USED),
        *(MEMORY_SIZE, SERVER_MEMORY, *(row[0] for row in _NUMBERS)),
    )
    period = 4.0
    deadline = 10.0
    _nvml: Any = None

    def _start(self) -> None:
        """Not in `open`: NVML needs no privilege, starts a thread, and can hang."""
        nvml = self.host.nvml()
        try:
            nvml.nvmlInit()
        except nvml.NVMLError as error:
            if error.value in (LIBRARY_NOT_FOUND, DRIVER_NOT_LOADED):
                raise Unsupported("no NVIDIA driver is loaded") from None
            if error.value == NO_PERMISSION:
                remedy = "Add hwmon's user to the group that owns /dev/nvidiactl."
                raise Denied("NVML refused this user", remedy) from None
            if error.value == VERSION_MISMATCH:
                remedy = "The driver was upgraded while loaded: reboot."
                raise Failed(
                    "the NVIDIA driver and its library differ in version", remedy
                ) from None
            raise Failed(f"NVML did not start (error {error.value})") from None
        self._nvml = nvml

    def collect(self) -> Iterator[Sample]:
        if self._nvml is None:
            self._start()
        try:
            count = self._nvml.nvmlDeviceGetCount()
        except self._nvml.NVMLError as error:
            self._nvml = None
            raise Failed(f"NVML cannot list the GPUs (error {error.value})") from None
        held: dict[int, int] = {}
        complete, lost = count > 0, []
        for index in range(count):
            try:
                handle = self._ask("HandleByIndex", index, lost_codes=(GPU_IS_LOST, UNKNOWN_ERROR))
                if handle is not None:
                    yield from list(self._device(handle, index))  # all of it, or none
                complete &= handle is not None and self._add_holdings(handle, held)
            except _Lost:
                complete = False
                lost.append(str(index))
                yield UP.sample(0, index)
        if complete:
            for server in self.view.servers:
                yield SERVER_MEMORY.sample(
                    sum(held.get(pid, 0) for pid in server.pids), server.name
                )
        if lost:
            raise Failed(f"GPU {', '.join(lost)} is lost", "Look for Xid in dmesg, and reboot.")

    def _ask(
        self, name: str, *arguments: object, lost_codes: tuple[int, ...] = (GPU_IS_LOST,)
    ) -> Any:
        """None if this binding, driver or card does not have the field."""
        function = getattr(self._nvml, "nvmlDeviceGet" + name, None)
        try:
            return function(*arguments) if function else None
        except self._nvml.NVMLError as error:
            if error.value in lost_codes:
                raise _Lost from None
            return None

    def _newest(self, names: tuple[str, ...], *arguments: object) -> Any:
        answers = (self._ask(name, *arguments) for name in names)
        return next((answer for answer in answers if answer is not None), None)

    def _device(self, handle: object, gpu: int) -> Iterator[Sample]:
        yield UP.sample(1, gpu)
        name, pci = self._ask("Name", handle), self._ask("PciInfo", handle)
        # NVML's domain has eight digits, and sysfs's four.
        yield INFO.sample(1, gpu, _text(name or ""), _text(pci.busId)[-12:].lower() if pci else "")
        celsius = self._newest(("TemperatureV", "Temperature"), handle, TEMPERATURE_GPU)
        yield from TEMPERATURE.if_known(celsius, gpu)
        for metric, factor, function, arguments in _NUMBERS:
            if (value := self._ask(function, handle, *arguments)) is not None:
                yield metric.sample(round(value * factor, 1), gpu)
        if rates := self._ask("UtilizationRates", handle):
            yield UTILIZATION.sample(rates.gpu / 100, gpu)
        # The first version of this call counts the driver's reserve as used; nvidia-smi does not.
        version = getattr(self._nvml, "nvmlMemory_v2", None)
        memory = version and self._ask("MemoryInfo", handle, version)
        if memory := memory or self._ask("MemoryInfo", handle):
            yield MEMORY_USED.sample(memory.used, gpu)
            yield MEMORY_SIZE.sample(memory.total, gpu)
        reasons = self._newest(
            ("CurrentClocksEventReasons", "CurrentClocksThrottleReasons"), handle
        )
        if reasons is not None:
            for reason, bit in REASONS.items():
                yield SLOWDOWN.sample(int(bool(reasons & bit)), gpu, reason)
        # The call succeeds even where the field does not, and then holds 0.
        for field in self._ask("FieldValues", handle, [FIELD_MEMORY_TEMPERATURE]) or ():
            if field.nvmlReturn == 0 and field.value.uiVal:
                yield MEMORY_TEMPERATURE.sample(field.value.uiVal, gpu)

    def _add_holdings(self, handle: object, held: dict[int, int]) -> bool:
        """Add each process's memory on a GPU. False if that cannot be known."""
        if not self.view.servers:
            return True
        computing = self._ask("ComputeRunningProcesses", handle)
        drawing = self._ask("GraphicsRunningProcesses", handle) or []  # Vulkan builds
        sizes = {process.pid: process.usedGpuMemory for process in [*drawing, *(computing or ())]}
        for pid, size in sizes.items():
            held[pid] = held.get(pid, 0) + (size or 0)
        return computing is not None and None not in sizes.values()
