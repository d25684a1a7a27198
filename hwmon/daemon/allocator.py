"""Keeps the C library from holding on to memory that hwmon has freed. Numbers: glibc's malloc.h."""

import contextlib

from hwmon.collectors.host.syscalls import call_libc

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -3, -8
# Blocks from this size up go back to the kernel when freed. A round or a scrape needs less.
LARGE_BYTES = 512 << 10


def keep_small() -> None:
    """Before any thread starts.

    By default each thread has an arena, and once a large block has been freed, blocks of that
    size stay in their arenas. One large reply from each server would then be held for ever.
    """
    with contextlib.suppress(AttributeError):  # musl has neither the call nor the habit
        call_libc("mallopt", M_ARENA_MAX, 1)  # Python runs one thread at a time anyway
        call_libc("mallopt", M_MMAP_THRESHOLD, LARGE_BYTES)
        call_libc("mallopt", M_TRIM_THRESHOLD, LARGE_BYTES)


def give_back() -> None:
    """Returns to the kernel what starting up used and freed."""
    with contextlib.suppress(AttributeError):
        call_libc("malloc_trim", 0)
