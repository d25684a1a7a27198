"""Whether a stopped server has let go of its address and its memory."""

import contextlib
import os
import socket
import stat

import psutil

from hwmon.collectors.servers.transport.endpoint import Endpoint

FREED_BYTES_PER_SECOND = 256 << 20
STEADY_SECONDS = 0.4


def is_listening(endpoint: Endpoint) -> bool:
    try:
        if endpoint.port is not None:
            socket.create_connection((endpoint.host, endpoint.port), 0.2).close()
        else:
            with socket.socket(socket.AF_UNIX) as probe:
                probe.settimeout(0.2)
                probe.connect(endpoint.host)
    except OSError as error:
        return isinstance(error, TimeoutError | BlockingIOError | PermissionError)
    return True


def remove_dead_socket(endpoint: Endpoint | None) -> None:
    """llama-server leaves its socket file behind, and then cannot bind to it."""
    if endpoint and endpoint.port is None and not is_listening(endpoint):
        with contextlib.suppress(OSError):
            if stat.S_ISSOCK(os.lstat(endpoint.host).st_mode):
                os.unlink(endpoint.host)


class MemoryRelease:
    """Pinned memory goes on being freed after its process has gone."""

    def __init__(self) -> None:
        self._last: tuple[float, int] | None = None

    def is_over(self, now: float) -> bool:
        last, available = self._last, psutil.virtual_memory().available
        if last and now - last[0] < STEADY_SECONDS:
            return False
        self._last = (now, available)
        if last is None or now - last[0] > 5:
            return False
        return available - last[1] < FREED_BYTES_PER_SECOND * (now - last[0])
