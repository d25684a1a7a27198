"""A read-only HTTP server on one thread. No client can make it grow."""

import contextlib
import logging
import re
import selectors
import socket
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import parse_qsl

from hwmon.config.values import format_address
from hwmon.model.errors import UserError

MAX_CONNECTIONS = 128
MAX_REQUEST_BYTES = 16 << 10
REQUEST_SECONDS = 10.0  # to send a whole request, and again to take the reply
IDLE_SECONDS = 300.0  # between requests; Prometheus keeps its connection open
_REQUEST_LINE = re.compile(r"([A-Z]{1,16}) (/[!-~]*) HTTP/1\.([01])\r?\n")
log = logging.getLogger(__name__)


class Response(NamedTuple):
    body: bytes
    content_type: str = "text/plain; charset=utf-8"
    status: int = 200
    headers: tuple[str, ...] = ()


Handler = Callable[[str, Mapping[str, str]], Response]


def refusal(status: int) -> Response:
    headers = ("Allow: GET, HEAD",) if status == 405 else ()
    return Response(f"{HTTPStatus(status).phrase}\n".encode(), status=status, headers=headers)


@dataclass
class _Client:
    socket: socket.socket
    deadline: float
    received: bytes = b""
    unsent: memoryview | None = None
    keep_open: bool = True


class HttpServer:
    def __init__(self, address: tuple[str, int]) -> None:
        family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        try:
            self._listener = socket.create_server(address, family=family, backlog=1024)
        except OSError as error:
            why = str(error.strerror).partition(" (")[0]
            raise UserError(
                f"cannot listen on {format_address(address)}: {why}. "
                "If hwmon is running already, use it; otherwise choose another with --listen."
            ) from None
        self._listener.setblocking(False)
        self.address: tuple[str, int] = self._listener.getsockname()[:2]
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._listener, selectors.EVENT_READ)
        self._clients: dict[socket.socket, _Client] = {}

    def start(self, handler: Handler) -> None:
        self._handler = handler
        threading.Thread(target=self._serve, name="http", daemon=True).start()

    def _serve(self) -> None:
        while True:
            soonest = min((client.deadline for client in self._clients.values()), default=None)
            for key, _ in self._selector.select(soonest and soonest - time.monotonic()):
                if key.data is None:
                    self._accept()
                elif key.data.socket in self._clients:
                    self._attend(key.data)
            now = time.monotonic()
            for client in [c for c in self._clients.values() if c.deadline <= now]:
                self._close(client)

    def _accept(self) -> None:
        try:
            connection, _ = self._listener.accept()
        except BlockingIOError:
            return
        except OSError:  # out of descriptors: do not spin
            time.sleep(0.1)
            return
        if len(self._clients) >= MAX_CONNECTIONS:  # a newcomer displaces the nearest to timing out
            self._close(min(self._clients.values(), key=lambda client: client.deadline))
        connection.setblocking(False)
        client = self._clients[connection] = _Client(connection, time.monotonic() + REQUEST_SECONDS)
        self._selector.register(connection, selectors.EVENT_READ, client)
        self._attend(client)

    def _attend(self, client: _Client) -> None:
        try:
            if client.unsent is None and not self._receive(client):
                return
            # One reply for each turn, so that a client that pipelines cannot starve the rest.
            if client.unsent is None and (reply := self._next_reply(client)):
                client.unsent, client.deadline = (
                    memoryview(reply),
                    time.monotonic() + REQUEST_SECONDS,
                )
            if client.unsent is not None:
                self._send(client, client.unsent)
        except OSError:
            self._close(client)
        if client.socket in self._clients:
            more = client.unsent is not None or _head_end(client.received)
            self._selector.modify(
                client.socket, selectors.EVENT_WRITE if more else selectors.EVENT_READ, client
            )

    def _receive(self, client: _Client) -> bool:
        if _head_end(client.received):
            return True
        try:
            data = client.socket.recv(MAX_REQUEST_BYTES)
        except BlockingIOError:
            return False
        if not data:
            self._close(client)
        elif client.keep_open:  # otherwise it has had its last reply, and this is discarded
            client.received += data
            client.deadline = min(client.deadline, time.monotonic() + REQUEST_SECONDS)
        return bool(data)

    def _send(self, client: _Client, unsent: memoryview) -> None:
        with contextlib.suppress(BlockingIOError):
            client.unsent = unsent[client.socket.send(unsent) :] or None
        if client.unsent is None:
            client.deadline = time.monotonic() + (IDLE_SECONDS if client.keep_open else 1)
            if not client.keep_open:  # closing with input unread would reset, and lose the reply
                client.received = b""
                client.socket.shutdown(socket.SHUT_WR)

    def _next_reply(self, client: _Client) -> bytes | None:
        end = _head_end(client.received)
        if not end and len(client.received) < MAX_REQUEST_BYTES:
            return None
        head, client.received = client.received[:end].decode("latin-1"), client.received[end:]
        match = _REQUEST_LINE.match(head)
        if not match or match[1] not in ("GET", "HEAD"):
            response = refusal(405 if match else 400 if end else 431)
            client.keep_open = False
        else:
            response = self._respond(match[2])
            ends = re.search(
                r"\n(connection:\s*close|content-length|transfer-encoding)", head.lower()
            )
            client.keep_open = match[3] == "1" and not ends
        lines = (
            f"HTTP/1.1 {response.status} {HTTPStatus(response.status).phrase}",
            f"Content-Type: {response.content_type}",
            f"Content-Length: {len(response.body)}",
            "Cache-Control: no-store",
            "X-Content-Type-Options: nosniff",
            *response.headers,
            *(() if client.keep_open else ("Connection: close",)),
        )
        body = b"" if match and match[1] == "HEAD" else response.body
        return "\r\n".join(lines).encode() + b"\r\n\r\n" + body

    def _respond(self, target: str) -> Response:
        path, _, query = target.partition("?")
        try:
            return self._handler(path, dict(parse_qsl(query)))
        except Exception:
            log.exception("answering a request failed")
            return refusal(500)

    def _close(self, client: _Client) -> None:
        if self._clients.pop(client.socket, None):
            self._selector.unregister(client.socket)
            client.socket.close()


def _head_end(received: bytes) -> int:
    """Where the request's head ends; 0 if it has not, within the limit."""
    match = re.search(rb"\n\r?\n", received[:MAX_REQUEST_BYTES])
    return match.end() if match else 0
