"""Memory-controller events for each Xeon generation, as `event | umask << 8`.

Source: intel/perfmon, */events/*uncore*.json; the names below take the prefix UNC_M_.
The kernel accepts a wrong code silently, so an unknown model gets none.
"""

from typing import NamedTuple

from hwmon.collectors.host.machine import Cpu


class Events(NamedTuple):
    clock: tuple[int, ...]
    critical_throttle: tuple[int, ...]
    any_throttle: tuple[int, ...]
    high_priority_refresh: tuple[int, ...]
    transfers: tuple[int, ...]  # 64 bytes each; several events are added up


# Reads and writes share one counter, so the set fits the four programmable counters and the
# fixed one. A fifth event would have the kernel swap counters on a timer, on the server's CPUs.
_SANDY_BRIDGE = Events(
    clock=(0x00FF,),  # the fixed counter (Linux uncore.h, UNCORE_FIXED_EVENT)
    critical_throttle=(0x0086,),  # POWER_CRITICAL_THROTTLE_CYCLES
    any_throttle=(0xFF41,),  # POWER_THROTTLE_CYCLES, any rank
    high_priority_refresh=(0x0405,),  # DRAM_REFRESH.HIGH
    transfers=(0x0F04,),  # CAS_COUNT.ALL
)
_ICE_LAKE = Events(
    clock=(0x0000,),  # CLOCKTICKS; the fixed counter runs at half the rate
    critical_throttle=(0x0386,),  # POWER_CRIT_THROTTLE_CYCLES.SLOT0 | SLOT1
    any_throttle=(0x0346,),  # POWER_THROTTLE_CYCLES.SLOT0 | SLOT1
    high_priority_refresh=(0x0445,),  # DRAM_REFRESH.HIGH
    transfers=(0x3F04,),  # CAS_COUNT.ALL
)
_SAPPHIRE_RAPIDS = _ICE_LAKE._replace(
    clock=(0x0101,),  # CLOCKTICKS; sysfs's `clockticks` is HCLK
    high_priority_refresh=(0x2445,),  # DRAM_REFRESH.HIGH
    transfers=(0xFF05,),  # CAS_COUNT.ALL
)
_GRANITE_RAPIDS = Events(
    clock=(0x0101,),  # CLOCKTICKS
    critical_throttle=(0x0389,),  # POWER_CRITICAL_THROTTLE_CYCLES.SLOT0 | SLOT1
    any_throttle=(0x0F46,),  # POWER_THROTTLE_CYCLES: bandwidth, RAPL and MR4
    high_priority_refresh=(),
    transfers=(0xFF05, 0xFF06),  # CAS_COUNT_SCH0.ALL and CAS_COUNT_SCH1.ALL
)

# Family 6 models: Linux arch/x86/include/asm/intel-family.h.
BROADWELL_DE, ICE_LAKE_SP = 0x56, 0x6A
_BY_MODEL = {
    **dict.fromkeys((0x2D, 0x3E, 0x3F, 0x4F, 0x55, BROADWELL_DE), _SANDY_BRIDGE),
    **dict.fromkeys((ICE_LAKE_SP, 0x6C), _ICE_LAKE),
    **dict.fromkeys((0x8F, 0xCF), _SAPPHIRE_RAPIDS),
    **dict.fromkeys((0xAD, 0xAE, 0xAF), _GRANITE_RAPIDS),
}


def events_for(cpu: Cpu) -> Events | None:
    return _BY_MODEL.get(cpu.model) if (cpu.vendor, cpu.family) == ("GenuineIntel", 6) else None


def throttle_event(model: str, critical: bool) -> str:
    """A throttle event as `perf stat -e` takes it, for a model in hexadecimal."""
    events = {f"{number:x}": found for number, found in _BY_MODEL.items()}.get(model, _SANDY_BRIDGE)
    config = (events.critical_throttle if critical else events.any_throttle)[0]
    return f"uncore_imc/event={config & 0xFF:#x},umask={config >> 8:#x}/"
