"""Every rule. To add one, write its file and name it here."""

from hwmon.rules.board import advice, hardware_changes
from hwmon.rules.context import Learner, Rule
from hwmon.rules.cpu import limits as cpu_limits
from hwmon.rules.cpu import scheduling
from hwmon.rules.diagnosis import decode_slow
from hwmon.rules.gpu import faults as gpu_faults
from hwmon.rules.memory import (
    dimm_heating,
    dimm_throttling,
    dimms,
    numa_placement,
    throttle_learning,
)
from hwmon.rules.memory import latency as memory_latency
from hwmon.rules.server import faulting
from hwmon.rules.server import health as server_health

RULES: tuple[Rule, ...] = (
    dimms.throttle_points,
    dimm_heating.dimm_heating,
    dimm_throttling.dimm_throttling,
    memory_latency.memory_latency,
    hardware_changes.ecc_errors,
    hardware_changes.hardware_missing,
    cpu_limits.cpu_thermal,
    cpu_limits.cpu_power_cap,
    gpu_faults.gpu_slowdown,
    gpu_faults.pcie_degraded,
    gpu_faults.gpu_lost,
    gpu_faults.server_off_gpu,
    server_health.server_down,
    server_health.server_hung,
    faulting.slow_load,
    faulting.paging,
    scheduling.cpu_quota,
    scheduling.cpu_contention,
    numa_placement.numa_placement,
    advice.empty_channels,
    advice.memory_speed,
    advice.unequal_memory,
    advice.gpu_power_limit,
    advice.quad_rank,
    decode_slow.decode_slow,  # last: its cause is one of the findings above
)

LEARNERS: tuple[Learner, ...] = (
    throttle_learning.learn_throttle_point,
    decode_slow.learn_baselines,
    memory_latency.learn_latency,
    gpu_faults.learn_gpu_use,
    hardware_changes.learn_hardware,
    server_health.learn_progress,
)
