"""Every source. To add one, write its file and name it here."""

from hwmon.collectors.base import Collector
from hwmon.collectors.board import inventory, topology
from hwmon.collectors.cpu import clocks as cpu
from hwmon.collectors.cpu import pressure, rapl
from hwmon.collectors.gpu import collector as gpu
from hwmon.collectors.memory import amd_bandwidth, bmc, dimm, dimm_sensors, edac, latency, uncore
from hwmon.collectors.memory.bandwidth.collector import BandwidthCollector
from hwmon.collectors.process import cgroup, delays, ipc, numa
from hwmon.collectors.process import tree as process
from hwmon.collectors.servers import collector as server
from hwmon.collectors.servers.gguf.collector import ModelCollector

COLLECTORS: tuple[type[Collector], ...] = (
    dimm.DimmCollector,
    dimm_sensors.DimmSensorsCollector,
    bmc.BmcCollector,
    uncore.UncoreCollector,
    amd_bandwidth.AmdBandwidthCollector,
    latency.LatencyCollector,
    BandwidthCollector,
    topology.TopologyCollector,
    inventory.InventoryCollector,
    edac.EdacCollector,
    cpu.CpuCollector,
    rapl.RaplCollector,
    pressure.PressureCollector,
    server.ServerCollector,
    ModelCollector,
    process.ProcessCollector,
    delays.DelaysCollector,
    numa.NumaCollector,
    cgroup.CgroupCollector,
    ipc.IpcCollector,
    gpu.GpuCollector,
)
