"""A read-only HTTP server: waitress, set up so that no client can starve a scrape."""

import contextlib
import logging
import socket
import threading
from collections.abc import Callable, Iterable, Mapping
from http import HTTPStatus
from typing import Any, NamedTuple, cast
from urllib.parse import parse_qsl

from waitress.channel import HTTPChannel
from waitress.parser import HTTPRequestParser
from waitress.server import TcpWSGIServer

from hwmon.config.values import EVERY_INTERFACE, format_address
from hwmon.model.errors import UserError

MAX_CONNECTIONS = 128
MAX_REQUEST_BYTES = 16 << 10
MAX_UNSENT_BYTES = 256 << 10  # held for a client that sends more requests and reads no reply
REQUEST_SECONDS = 10.0  # to send a whole request, and to take more of a reply
IDLE_SECONDS = 300.0  # between requests; Prometheus keeps its connection open
SWEEP_SECONDS = 5  # how often those two are enforced, and so how often an idle server wakes
# What monitoring systems ask for is answered on the thread that reads it. That spares it a
# hand-over, and any wait behind a page: all other routes share one worker thread.
MONITORING_PATHS = ("/metrics", "/healthz", "/api/v1/status")
METHODS = ("GET", "HEAD")
_UNLIMITED = 1 << 30
log = logging.getLogger(__name__)


class Accepts(NamedTuple):
    """A request's Accept and Accept-Encoding headers."""

    types: str = ""
    encodings: str = ""


class Response(NamedTuple):
    body: bytes
    content_type: str = "text/plain; charset=utf-8"
    status: int = 200
    headers: tuple[str, ...] = ()  # each is `Name: value`


Handler = Callable[[str, Mapping[str, str], Accepts], Response]


def refusal(status: int) -> Response:
    headers = (f"Allow: {', '.join(METHODS)}",) if status == 405 else ()
    return Response(f"{HTTPStatus(status).phrase}\n".encode(), status=status, headers=headers)


class HttpServer:
    """Listens from the moment it is made, and answers once it is started."""

    def __init__(self, address: tuple[str, int]) -> None:
        try:
            self._listener = _listen(*address)
        except OSError as error:
            why = str(error.strerror).partition(" (")[0]
            raise UserError(
                f"cannot listen on {format_address(address)}: {why}. "
                "If hwmon is running already, use it; otherwise choose another with --listen."
            ) from None
        self.address: tuple[str, int] = self._listener.getsockname()[:2]

    def start(self, handler: Handler) -> None:
        self._handler = handler
        logging.getLogger("waitress").setLevel(logging.ERROR)  # a client must not fill the log
        server = _Server(self._application, self._listener)
        threading.Thread(target=server.run, name="http", daemon=True).start()

    def _application(self, request: dict[str, Any], begin: Callable[..., Any]) -> Iterable[bytes]:
        method = request["REQUEST_METHOD"]
        response = self._respond(request) if method in METHODS else refusal(405)
        headers = [
            ("Content-Type", response.content_type),
            ("Content-Length", str(len(response.body))),
            ("Cache-Control", "no-store"),
            ("X-Content-Type-Options", "nosniff"),
            *(tuple(header.split(": ", 1)) for header in response.headers),
        ]
        begin(f"{response.status} {HTTPStatus(response.status).phrase}", headers)
        return [] if method == "HEAD" else [response.body]

    def _respond(self, request: dict[str, Any]) -> Response:
        query = dict(parse_qsl(request["QUERY_STRING"]))
        accepts = Accepts(request.get("HTTP_ACCEPT", ""), request.get("HTTP_ACCEPT_ENCODING", ""))
        try:
            return self._handler(request["PATH_INFO"], query, accepts)
        except Exception:
            log.exception("answering a request failed")
            return refusal(500)


def _listen(host: str, port: int) -> socket.socket:
    both = host == EVERY_INTERFACE and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both or ":" in host else socket.AF_INET
    return socket.create_server((host, port), family=family, dualstack_ipv6=both)


class _BodilessRequest(HTTPRequestParser):
    """Is answered as soon as its head has come. No route takes a body, so none is stored."""

    def parse_header(self, header_plus: bytes) -> None:
        super().parse_header(header_plus)
        if self.body_rcv is not None:
            self.body_rcv, self.content_length, self.expect_continue = None, 0, False
            # Or the body would be taken for the next request.
            self.headers = {**self.headers, "CONNECTION": "close"}


class _Connection(HTTPChannel):
    parser_class = _BodilessRequest
    _request_began: float | None = None
    _has_asked = False
    is_reading = answers_itself = False

    def received(self, data: bytes) -> bool:
        if self.request is None:
            self._request_began = self.last_activity
        self.is_reading, self.answers_itself = True, False
        # A request typed into nc has bare line feeds, in which waitress would see no end.
        taken = super().received(data.replace(b"\r", b"").replace(b"\n", b"\r\n"))
        self.is_reading = False
        if self.answers_itself:
            self.service()
        return taken

    def service(self) -> None:
        self._has_asked = True
        if self.total_outbufs_len > MAX_UNSENT_BYTES:
            # waitress then drops the waiting requests, and closes after the replies it has made.
            self.connected = False
        super().service()

    def deadline(self) -> float:
        if self.request is not None and self._request_began:  # dripping bytes buys no time
            return self._request_began + REQUEST_SECONDS
        is_between_requests = self._has_asked and not self.total_outbufs_len
        return self.last_activity + (IDLE_SECONDS if is_between_requests else REQUEST_SECONDS)


class _Server(TcpWSGIServer):
    """At its limit waitress would stop accepting. Here a newcomer takes the place of an idler."""

    channel_class = _Connection

    def __init__(self, application: Any, listener: socket.socket) -> None:
        super().__init__(
            application,
            _sock=listener,
            sockinfo=(listener.family, listener.type, listener.proto, listener.getsockname()),
            bind_socket=False,
            threads=1,
            ident="hwmon",
            connection_limit=_UNLIMITED,
            max_request_header_size=MAX_REQUEST_BYTES,
            # Otherwise a large reply goes to a temporary file, and a slow reader holds a thread.
            outbuf_overflow=_UNLIMITED,
            outbuf_high_watermark=_UNLIMITED,
            asyncore_use_poll=True,  # a large machine's counters use more descriptors than select
            asyncore_loop_timeout=SWEEP_SECONDS,
            cleanup_interval=1,
            clear_untrusted_proxy_headers=False,  # none is read
            log_socket_errors=False,
        )

    def _connections(self) -> list[_Connection]:
        return list(cast("dict[int, _Connection]", self.active_channels).values())

    def handle_accept(self) -> None:
        earlier = self._connections()
        # First, or the newcomer would get the closed one's descriptor and its pending events.
        super().handle_accept()
        if len(self._connections()) > MAX_CONNECTIONS:
            min(earlier, key=lambda c: (bool(c.requests), c.deadline())).handle_close()

    def maintenance(self, now: float) -> None:
        for connection in self._connections():
            if connection.socket and not connection.requests and connection.deadline() <= now:
                connection.will_close = True
                # That takes effect when the socket can be written, which a full one never can.
                with contextlib.suppress(OSError):
                    connection.socket.shutdown(socket.SHUT_RDWR)

    def add_task(self, task: Any) -> None:
        path = getattr(task.requests[0], "path", "")  # a malformed request has none
        if task.is_reading and path in MONITORING_PATHS:
            task.answers_itself = True  # once it has let go of its lock
        else:
            super().add_task(task)
