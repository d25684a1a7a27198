"""GET requests with a limit on the whole exchange, in time and in size."""

import errno
import http.client
import io
import json
import math
import socket
import time
from typing import Any, NamedTuple

from hwmon.collectors.health import Denied, Failed
from hwmon.collectors.servers.transport.endpoint import Endpoint

MAX_REPLY_BYTES = 16 << 20  # older builds put every slot's whole prompt in /slots
MAX_JSON_CONTAINERS = 500_000  # each takes twenty times its text once parsed
# Some builds answer only between batches. Giving up sooner would just queue another poll.
TIMEOUT_SECONDS = 120.0
CONNECT_SECONDS = 5.0


class Refused(Exception):
    """Nothing is listening."""


class Silent(Exception):
    """The server did not answer in time."""


class BadReply(Failed):
    def __init__(self, reason: str) -> None:
        super().__init__(reason, "Check the server's URL, with its --api-prefix if it has one.")


class Reply(NamedTuple):
    path: str
    status: int
    body: bytes

    def json(self, kind: type) -> Any:
        """The body, which must be a `kind`. Errors never quote it: it may hold a prompt."""
        if self.status != 200:
            raise BadReply(f"{self.path} answered {self.status}")
        containers = self.body.count(b"{") + self.body.count(b"[")
        try:
            value = json.loads(self.body) if containers <= MAX_JSON_CONTAINERS else None
        except (ValueError, RecursionError):
            value = None
        if not isinstance(value, kind):
            raise BadReply(f"{self.path} did not answer with the JSON expected")
        return value


def count(value: object) -> int | None:
    """A field of a reply, if it is a plausible count."""
    if isinstance(value, int | float) and 0 <= value < 2**63 and math.isfinite(value):
        return int(value)
    return None


def objects(value: object) -> list[dict[str, Any]]:
    """The objects in a field of a reply that should be a list of them."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


class _Deadline(io.RawIOBase):
    """A socket's timeout applies to each read, so a server that drips bytes would outlast it."""

    def __init__(self, connection: socket.socket, seconds: float) -> None:
        self._connection = connection
        self._end = time.monotonic() + seconds
        self._room = 2 * MAX_REPLY_BYTES  # http.client reads some malformed chunks without limit

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        left = self._end - time.monotonic()
        if left <= 0:
            raise TimeoutError
        self._connection.settimeout(left)
        received = self._connection.recv_into(buffer)
        self._room -= received
        if self._room < 0:
            raise http.client.HTTPException
        return received

    def makefile(self, _mode: str) -> io.BufferedReader:
        return io.BufferedReader(self)


class Client:
    def __init__(
        self, endpoint: Endpoint, api_key: str | None = None, timeout: float = TIMEOUT_SECONDS
    ) -> None:
        self.endpoint = endpoint
        self.successes = 0  # replies with status 200
        self._api_key = api_key
        self._timeout = timeout

    def at(self, endpoint: Endpoint) -> "Client":
        """A client for one of this server's children. They are not given its key."""
        return Client(endpoint, None, self._timeout)

    def get(self, path: str) -> Reply:
        """Redirects are not followed and proxies not used, so the key goes nowhere else."""
        host = "localhost" if self.endpoint.port is None else str(self.endpoint)
        lines = [f"GET {self.endpoint.prefix}{path} HTTP/1.1", f"Host: {host}", "Connection: close"]
        if self._api_key and self._api_key.isprintable():
            lines.append(f"Authorization: Bearer {self._api_key}")
        route = path.partition("?")[0]
        try:
            with self._connect() as connection:
                connection.sendall("\r\n".join([*lines, "User-Agent: hwmon", "", ""]).encode())
                source: Any = _Deadline(connection, self._timeout)
                with http.client.HTTPResponse(source, method="GET") as response:
                    response.begin()
                    body = response.read(MAX_REPLY_BYTES + 1)
        except (TimeoutError, BlockingIOError):  # the latter: a unix socket's backlog is full
            raise Silent from None
        except (ConnectionError, FileNotFoundError):
            raise Refused from None
        except PermissionError:
            raise Denied(f"hwmon may not connect to {self.endpoint}") from None
        except (http.client.HTTPException, ValueError, OverflowError):
            raise BadReply(f"{route} did not answer in HTTP") from None
        except OSError as error:
            if error.errno in (errno.EHOSTUNREACH, errno.ENETUNREACH, errno.EHOSTDOWN):
                raise Refused from None
            raise BadReply(f"cannot reach {self.endpoint}: {error.strerror}") from None
        if len(body) > MAX_REPLY_BYTES:
            raise BadReply(f"{route} answered with more than {MAX_REPLY_BYTES >> 20} MiB")
        if response.status in (401, 403):
            raise Denied(
                f"{route} answered {response.status}",
                "Set api_key_file for this server in the configuration, or HWMON_API_KEY.",
            )
        self.successes += response.status == 200
        return Reply(route, response.status, body)

    def _connect(self) -> socket.socket:
        host, port = self.endpoint.host, self.endpoint.port
        if port is None:
            connection = socket.socket(socket.AF_UNIX)
            try:
                connection.settimeout(CONNECT_SECONDS)
                connection.connect(host)
            except OSError:
                connection.close()
                raise
            return connection
        connection = socket.create_connection((host, port), CONNECT_SECONDS)
        if self.endpoint.tls:
            import ssl

            return ssl.create_default_context().wrap_socket(connection, server_hostname=host)
        return connection
