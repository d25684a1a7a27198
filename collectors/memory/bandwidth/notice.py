"""How a load test tells a daemon that it is running, and hands over its result.

The test listens on an abstract Unix socket that is named after the daemon's state directory.
That takes no permission, so it works for a user who may not write there, and the socket goes
when the test does, however it ends. The daemon connects, and reads until the test closes.
"""

import contextlib
import os
import socket
import zlib

from hwmon.collectors.memory.bandwidth.stored import MAX_BYTES

_SEND_SECONDS = 1.0


def _address(directory: str) -> str:
    return f"\0hwmon-load-test-{zlib.crc32(os.fsencode(os.path.realpath(directory))):08x}"


class Notice:
    """The test's end. Raises OSError with EADDRINUSE if another test is running."""

    def __init__(self, directory: str) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        try:
            self._socket.bind(_address(directory))
        except OSError:
            self._socket.close()
            raise
        self._socket.listen()
        self._socket.setblocking(False)

    def hand_over(self, result: bytes) -> bool:
        """Whether anyone was watching, and took it."""
        taken = False
        with contextlib.suppress(BlockingIOError):  # nobody else is waiting
            while True:
                watcher, _ = self._socket.accept()
                with watcher, contextlib.suppress(OSError):  # it has left since
                    watcher.settimeout(_SEND_SECONDS)
                    watcher.sendall(result)
                    taken = True
        return taken

    def close(self) -> None:
        self._socket.close()


class Watcher:
    """The daemon's end. It never waits."""

    def __init__(self, directory: str) -> None:
        self._address = _address(directory)
        self._connection: socket.socket | None = None
        self._received = b""

    def poll(self) -> tuple[bool, bytes]:
        """Whether a test has run since the last poll, and its result if it has ended with one."""
        connection = self._connection = self._connection or self._connect()
        if connection is None:
            return False, b""
        try:
            while len(self._received) < MAX_BYTES and (chunk := connection.recv(MAX_BYTES)):
                self._received += chunk
        except BlockingIOError:
            return True, b""
        except ConnectionError:  # it ended without a result
            self._received = b""
        result, self._received = self._received, b""
        self.close()
        return True, result

    def _connect(self) -> socket.socket | None:
        connection = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        if connection.connect_ex(self._address) == 0:
            return connection
        connection.close()
        return None

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None
