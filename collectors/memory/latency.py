"""Memory latency from each node that has CPUs to each node that has memory."""

import errno
import os
import re
from collections.abc import Iterator

from hwmon.collectors.base import Collector
from hwmon.collectors.board.topology import read_nodes
from hwmon.collectors.health import Denied, Failed
from hwmon.collectors.host.cpus import parse_cpu_list
from hwmon.collectors.memory.chase import Chain, Passes, load_library
from hwmon.collectors.sample import Metric, Sample

# No DRAM answers this fast, and no cache this slowly.
LEAST_DRAM_SECONDS = 35e-9
LEAST_RATIO_TO_CACHED = 3
# The pairs to probe grow with the square of the nodes, so a large machine is probed less often.
PERIOD_SECONDS, MANY_NODES_PERIOD_SECONDS = 10.0, 30.0
MANY_NODES = 5

LATENCY = Metric(
    "hwmon_memory_latency_seconds",
    "Time for one load that misses every cache: the median pass of a pointer chase.",
    "cpu_node",
    "memory_node",
)
SLOW_LATENCY = Metric(
    "hwmon_memory_slow_latency_seconds",
    "The same for the slow passes: the 90th percentile.",
    "cpu_node",
    "memory_node",
)


def typical_and_slow(passes: Passes) -> tuple[float, float]:
    count = len(passes.flushed)
    typical, slow = passes.flushed[count // 2], passes.flushed[count * 9 // 10]
    if typical < max(LEAST_DRAM_SECONDS, LEAST_RATIO_TO_CACHED * passes.cached):
        raise Failed(
            f"the probe did not miss the cache: {typical * 1e9:.0f} ns flushed, "
            f"{passes.cached * 1e9:.0f} ns cached",
            "This is expected under emulation, which ignores cache flushes.",
        )
    return round(typical, 10), round(slow, 10)


class LatencyCollector(Collector):
    name = "latency"
    metrics = (LATENCY, SLOW_LATENCY)
    period = PERIOD_SECONDS

    def open(self) -> None:
        self.host.require_live("a latency probe")
        self._library = load_library()
        self._chains: dict[int, Chain] = {}

    def collect(self) -> Iterator[Sample]:
        nodes = read_nodes(self.host)
        allowed_cpus = os.sched_getaffinity(0)
        mems = re.search(r"Mems_allowed_list:\s*(\S+)", self.host.read("/proc/self/status"))
        allowed_nodes = parse_cpu_list(mems[1]) if mems else nodes.keys()
        memory_nodes = [n for n in nodes if n in allowed_nodes and nodes[n].memory_bytes != 0]
        self.period = MANY_NODES_PERIOD_SECONDS if len(nodes) >= MANY_NODES else PERIOD_SECONDS
        try:
            for cpu_node, node in nodes.items():
                if not (cpus := node.cpus & allowed_cpus):
                    continue
                # Only this thread, and to the whole node, so the scheduler can pick an idle CPU.
                os.sched_setaffinity(0, cpus)
                for memory_node in memory_nodes:
                    if chain := self._chain(memory_node, bind=len(nodes) > 1):
                        typical, slow = typical_and_slow(chain.walk())
                        yield LATENCY.sample(typical, cpu_node, memory_node)
                        yield SLOW_LATENCY.sample(slow, cpu_node, memory_node)
        finally:
            os.sched_setaffinity(0, allowed_cpus)

    def _chain(self, node: int, bind: bool) -> Chain | None:
        if node not in self._chains:
            try:
                self._chains[node] = Chain(self._library, node if bind else None)
            except PermissionError:
                raise Denied(
                    "mbind is not permitted, so the probe cannot choose a node",
                    "Allow mbind in the seccomp profile (Docker: --cap-add SYS_NICE).",
                ) from None
            except OSError as error:
                if error.errno != errno.EINVAL:  # EINVAL: the cpuset no longer has this node
                    raise
        return self._chains.get(node)
