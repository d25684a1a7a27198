"""The system calls that Python's standard library lacks."""

import ctypes
import errno
import os

# Linux: arch/x86/entry/syscalls/syscall_64.tbl, include/uapi/asm-generic/unistd.h and
# arch/powerpc/kernel/syscalls/syscall.tbl.
_GENERIC = {"perf_event_open": 241, "mbind": 235, "move_pages": 239}
_NUMBERS = {
    "x86_64": {"perf_event_open": 298, "mbind": 237, "move_pages": 279},
    "aarch64": _GENERIC,
    "riscv64": _GENERIC,
    "ppc64le": {"perf_event_open": 319, "mbind": 259, "move_pages": 301},
}.get(os.uname().machine, {})

_libc = ctypes.CDLL(None, use_errno=True)
_libc.syscall.restype = ctypes.c_long


def call_libc(function: str, *arguments: object) -> int:
    """Call a function that returns -1 and sets errno on failure. Integers go as longs."""
    result: int = getattr(_libc, function)(
        *(ctypes.c_long(value) if isinstance(value, int) else value for value in arguments)
    )
    if result == -1:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return result


def syscall(name: str, *arguments: object) -> int:
    if name not in _NUMBERS:
        raise OSError(errno.ENOSYS, f"hwmon does not know {name} on {os.uname().machine}")
    return call_libc("syscall", _NUMBERS[name], *arguments)
