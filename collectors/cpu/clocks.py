"""Each CPU package's delivered clock, temperature and thermal throttling."""

import re
from collections.abc import Iterator
from statistics import median_high

from hwmon.collectors.base import Collector
from hwmon.collectors.health import Unsupported
from hwmon.collectors.host.chips import Chip, find_chips, read_celsius
from hwmon.collectors.host.cpus import CPUS, read_sockets
from hwmon.collectors.host.procfs import last_cpus
from hwmon.collectors.sample import Metric, Sample

RESCAN_SECONDS = 60.0

FREQUENCY = Metric(
    "hwmon_cpu_frequency_hertz",
    "Median clock of the CPUs running the server; with none, the socket's highest.",
    "socket",
)
BASE_FREQUENCY = Metric("hwmon_cpu_base_frequency_hertz", "The rated clock.", "socket")
TEMPERATURE = Metric(
    "hwmon_cpu_temperature_celsius", "Package temperature (coretemp or k10temp).", "socket"
)
TEMPERATURE_LIMIT = Metric(
    "hwmon_cpu_temperature_limit_celsius", "Where the package throttles (TjMax).", "socket"
)
THROTTLES = Metric(
    "hwmon_cpu_thermal_throttles_total",
    "Times the package was throttled for heat (package_throttle_count).",
    "socket",
)


class CpuCollector(Collector):
    name = "cpu"
    metrics = (FREQUENCY, BASE_FREQUENCY, TEMPERATURE, TEMPERATURE_LIMIT, THROTTLES)
    period = 6.0
    _scanned = float("-inf")

    def collect(self) -> Iterator[Sample]:
        if self.host.clock.now() - self._scanned >= RESCAN_SECONDS:
            self._scan()
        samples = [sample for socket in self._cpus for sample in self._clocks(socket)]
        if not samples and not self._sensors:
            raise Unsupported("the kernel shows no CPU clock or temperature, as is usual in a VM")
        yield from samples
        scanned, self._scanned = self._scanned, float("-inf")  # look again if a read fails
        for socket, (path, limit) in self._sensors.items():
            yield TEMPERATURE.sample(read_celsius(self.host, path), socket)
            yield from TEMPERATURE_LIMIT.if_known(limit, socket)
        self._scanned = scanned

    def _scan(self) -> None:
        self._cpus: dict[int, list[int]] = {}
        for cpu, socket in read_sockets(self.host).items():
            self._cpus.setdefault(socket, []).append(cpu)
        self._sensors: dict[int, tuple[str, float | None]] = {}
        chips = find_chips(self.host, ("coretemp", "k10temp"))
        for chip in chips:
            if chip.driver == "coretemp":
                self._find_package_sensor(chip)
        # First-generation EPYC has a k10temp for each die, in PCI order: take each socket's first.
        amd = sorted((chip for chip in chips if chip.driver == "k10temp"), key=lambda c: c.device)
        dies_per_socket = max(len(amd) // max(len(self._cpus), 1), 1)
        for socket, chip in zip(sorted(self._cpus), amd[::dies_per_socket], strict=False):
            self._sensors[socket] = (f"{chip.directory}/temp1_input", None)
        self._scanned = self.host.clock.now()

    def _find_package_sensor(self, chip: Chip) -> None:
        for name in self.host.entries(chip.directory):
            if not name.endswith("_label"):
                continue
            stem = f"{chip.directory}/{name.removesuffix('_label')}"
            label = self.host.optional(f"{stem}_label") or ""
            if match := re.fullmatch(r"(?:Package|Physical) id ([0-9]{1,4})", label):
                limit = self.host.optional_int(f"{stem}_crit")
                sensor = (f"{stem}_input", limit / 1000 if limit and limit > 0 else None)
                self._sensors.setdefault(int(match[1]), sensor)
                return

    def _clocks(self, socket: int) -> Iterator[Sample]:
        cpus = self._cpus[socket]
        threads = [thread for group in self.view.busy_threads.values() for thread in group]
        busy = set(last_cpus(self.host, threads)).intersection(cpus)
        paths = (f"{CPUS}/cpu{cpu}/cpufreq/scaling_cur_freq" for cpu in busy or cpus)
        if kilohertz := [value for path in paths if (value := self.host.optional_int(path))]:
            typical = median_high(kilohertz) if busy else max(kilohertz)
            yield FREQUENCY.sample(round(typical, -3) * 1000, socket)  # to the nearest MHz
            yield from BASE_FREQUENCY.if_known(self._base_hertz(cpus[0]), socket)
        # Every CPU of a package repeats the package's count.
        count = self.host.optional_int(
            f"{CPUS}/cpu{cpus[0]}/thermal_throttle/package_throttle_count"
        )
        yield from THROTTLES.if_known(count, socket)

    def _base_hertz(self, cpu: int) -> float | None:
        if kilohertz := self.host.optional_int(f"{CPUS}/cpu{cpu}/cpufreq/base_frequency"):
            return kilohertz * 1000
        # AMD gives it through CPPC (Linux Documentation/admin-guide/acpi/cppc_sysfs.rst).
        if megahertz := self.host.optional_int(f"{CPUS}/cpu{cpu}/acpi_cppc/nominal_freq"):
            return megahertz * 10**6
        match = re.search(r"@ ([0-9]\.[0-9]{1,3}) ?GHz", self.host.cpu().name)
        return round(float(match[1]) * 1e9) if match else None
