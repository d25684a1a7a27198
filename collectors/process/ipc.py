"""Instructions and cycles on the CPUs that run the server.

Counters are opened for each CPU, up front: one for each thread would need privilege later on.
Reading one interrupts its CPU, so only a few are read.
"""

import errno
from collections import defaultdict
from collections.abc import Iterator

from hwmon.collectors.base import Collector
from hwmon.collectors.board.topology import read_sockets
from hwmon.collectors.health import Unsupported
from hwmon.collectors.host.perf import Counter
from hwmon.collectors.host.pmu import perf_denied
from hwmon.collectors.host.procfs import last_cpus
from hwmon.collectors.sample import Metric, Sample

# Linux, include/uapi/linux/perf_event.h.
PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES, PERF_COUNT_HW_INSTRUCTIONS = 0, 0, 1
CPUS_READ = 4

CYCLES = Metric(
    "hwmon_process_cycles_total", "User-mode cycles on a few of the server's busy CPUs.", "server"
)
INSTRUCTIONS = Metric(
    "hwmon_process_instructions_total", "User-mode instructions on the same CPUs.", "server"
)


class IpcCollector(Collector):
    name = "ipc"
    metrics = (CYCLES, INSTRUCTIONS)
    needs_server = True
    period = 6.0
    _counters: dict[tuple[int, int], Counter] | None = None

    def open(self) -> None:
        self.host.require_live("perf counters")
        self._counters = {}
        self._last: dict[int, list[int]] = {}
        self._totals: dict[str, list[int]] = defaultdict(lambda: [0, 0])
        for cpu in read_sockets(self.host):
            for event in (PERF_COUNT_HW_CPU_CYCLES, PERF_COUNT_HW_INSTRUCTIONS):
                try:
                    counter = self.host.open_counter(PERF_TYPE_HARDWARE, event, cpu, user_only=True)
                except PermissionError:
                    raise perf_denied(self.host) from None
                except OSError as error:
                    if error.errno in (errno.ENOENT, errno.EOPNOTSUPP, errno.ENOSYS, errno.ENODEV):
                        raise Unsupported("this CPU shows no PMU, as is usual in a VM") from None
                    raise
                self._counters[cpu, event] = counter

    def collect(self) -> Iterator[Sample]:
        current = {}
        for server in self.view.servers:
            cpus = set(last_cpus(self.host, self.view.busy_threads.get(server.name, ())))
            totals = self._totals[server.name]
            for cpu in sorted(cpus)[:CPUS_READ]:
                if counts := self._read(cpu):
                    current[cpu] = counts
                    for index, before in enumerate(self._last.get(cpu, ())):
                        totals[index] += counts[index] - before
            if totals[0]:
                yield from (
                    m.sample(t, server.name) for m, t in zip(self.metrics, totals, strict=True)
                )
        self._last = current

    def _read(self, cpu: int) -> list[int] | None:
        counters = ((self._counters or {}).get((cpu, event)) for event in (0, 1))
        counts = [count for c in counters if c and (count := c.read()) is not None]
        return counts if len(counts) == 2 else None

    def close(self) -> None:
        while self._counters:
            self._counters.popitem()[1].close()
