"""The system calls that Python's standard library lacks, in all builds or in conda's."""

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
}.get(os.uname().machine, {}) | {"pidfd_open": 434}  # newer calls have one number everywhere

MPOL_PREFERRED, MPOL_BIND = 1, 2  # Linux, include/uapi/linux/mempolicy.h
_MFD_CLOEXEC = 1  # Linux, include/uapi/linux/memfd.h
_MASK_WORD_BITS = 8 * ctypes.sizeof(ctypes.c_ulong)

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


def file_in_memory(name: str) -> int:
    """A descriptor that no full or read-only disk can refuse."""
    return call_libc("memfd_create", name.encode(), _MFD_CLOEXEC)


def bind_to_node(address: int, size: int, node: int, policy: int) -> None:
    """Say where a range's pages are to go when they are first written."""
    word, bit = divmod(node, _MASK_WORD_BITS)
    mask = (ctypes.c_ulong * (word + 1))()
    mask[word] = 1 << bit
    bits = _MASK_WORD_BITS * len(mask) + 1  # the kernel ignores the last bit that it is told of
    syscall("mbind", address, size, policy, mask, bits, 0)
