"""One counting perf event. Layout and flags: Linux, include/uapi/linux/perf_event.h."""

import ctypes
import os
import struct
from typing import Protocol

from hwmon.collectors.host.syscalls import syscall

_ATTR = struct.Struct("IIQQQQQ16x")  # PERF_ATTR_SIZE_VER0
_READING = struct.Struct("QQQ")
_FORMAT_TIME_ENABLED_AND_RUNNING = 1 | 2
_EXCLUDE_KERNEL_AND_HYPERVISOR = 1 << 5 | 1 << 6
_FLAG_FD_CLOEXEC = 8


class Counter(Protocol):
    def read(self) -> int | None:
        """The count since opening; None if the event has not been given a counter lately."""

    def close(self) -> None: ...


class Scaler:
    """Allows for multiplexing, step by step: scaling the total instead could make it fall."""

    def __init__(self) -> None:
        self._total = 0
        self._last = (0, 0, 0)

    def update(self, count: int, enabled: int, running: int) -> int | None:
        counted, wanted, ran = (
            now - before for now, before in zip((count, enabled, running), self._last, strict=True)
        )
        if ran == 0 and wanted != 0:
            return None
        self._last = (count, enabled, running)
        if counted > 0 and ran > 0:
            self._total += counted * max(wanted, ran) // ran
        return self._total


class PerfCounter:
    def __init__(self, pmu_type: int, config: int, cpu: int, user_only: bool = False) -> None:
        flags = _EXCLUDE_KERNEL_AND_HYPERVISOR if user_only else 0
        attributes = _ATTR.pack(
            pmu_type, _ATTR.size, config, 0, 0, _FORMAT_TIME_ENABLED_AND_RUNNING, flags
        )
        buffer = ctypes.create_string_buffer(attributes)
        self._descriptor = syscall("perf_event_open", buffer, -1, cpu, -1, _FLAG_FD_CLOEXEC)
        self._scaler = Scaler()

    def read(self) -> int | None:
        data = os.read(self._descriptor, _READING.size)
        return self._scaler.update(*_READING.unpack(data)) if data else None

    def close(self) -> None:
        os.close(self._descriptor)
