"""A chain of pointers in one node's memory, and the C code that times a walk along it."""

import contextlib
import ctypes
import errno
import importlib.util
import mmap
from typing import NamedTuple

from hwmon.collectors.health import Failed, Unsupported
from hwmon.collectors.host.syscalls import MPOL_BIND, bind_to_node

CHAIN_BYTES = 16 << 20
HUGE_PAGE_BYTES = 2 << 20
PASSES, LOADS_PER_PASS = 11, 192
_SEED = 0x9E3779B97F4A7C15


class Passes(NamedTuple):
    flushed: list[float]  # seconds a load in each pass, ascending
    cached: float


def load_library() -> ctypes.CDLL:
    spec = importlib.util.find_spec("hwmon.collectors._chase")
    if spec is None or spec.origin is None:
        raise Unsupported(
            "the latency probe was not built: no C compiler was found when hwmon was installed",
            "Install gcc, then install hwmon again.",
        )
    library = ctypes.CDLL(spec.origin)  # CDLL releases the GIL for the length of each call
    pointer, count = ctypes.c_void_p, ctypes.c_uint32
    library.chase_cell_bytes.restype = ctypes.c_size_t
    library.chase_link.argtypes = [pointer, pointer, count, ctypes.c_uint64]
    library.chase_run.argtypes = [pointer, pointer, count, count, count, count, pointer, pointer]
    return library


class Chain:
    def __init__(self, library: ctypes.CDLL, node: int | None) -> None:
        """Build the chain on `node`, or wherever the kernel likes if there is only one."""
        self._library = library
        self._count = CHAIN_BYTES // library.chase_cell_bytes()
        self._order = (ctypes.c_uint32 * self._count)()
        self._position = 0
        self._memory = mmap.mmap(-1, CHAIN_BYTES + HUGE_PAGE_BYTES, mmap.MAP_PRIVATE)
        start = ctypes.addressof(ctypes.c_char.from_buffer(self._memory))
        self._cells = start + -start % HUGE_PAGE_BYTES  # the next boundary of a huge page
        # A fork would otherwise split the huge pages, and change what is measured.
        self._memory.madvise(mmap.MADV_DONTFORK)
        with contextlib.suppress(OSError):  # a kernel without transparent huge pages
            self._memory.madvise(mmap.MADV_HUGEPAGE)
        if node is not None:
            bind_to_node(self._cells, CHAIN_BYTES, node, MPOL_BIND)
        _check(library.chase_link(self._cells, self._order, self._count, _SEED))

    def walk(self) -> Passes:
        flushed, cached = (ctypes.c_double * PASSES)(), ctypes.c_double()
        chain = (self._cells, self._order, self._count, self._position)
        _check(
            self._library.chase_run(*chain, LOADS_PER_PASS, PASSES, flushed, ctypes.byref(cached))
        )
        self._position = (self._position + PASSES * LOADS_PER_PASS) % self._count
        return Passes(sorted(flushed), cached.value)


def _check(code: int) -> None:
    if code == errno.ENOTSUP:
        raise Unsupported("the probe can flush cache lines only on x86-64 and aarch64")
    if code:
        raise Failed(f"the probe returned {errno.errorcode[code]}")
