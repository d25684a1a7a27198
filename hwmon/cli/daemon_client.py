"""Asks a running daemon."""

import http.client
import json
from typing import Any

from hwmon.cli.options import config_path, shared
from hwmon.config.values import DEFAULT_ADDRESS, format_address
from hwmon.model.errors import UserError

TIMEOUT_SECONDS = 2.0
MAX_REPLY_BYTES = 32 << 20
_LOCAL = {"0.0.0.0": "127.0.0.1", "::": "::1", "localhost": "localhost", "::1": "::1"}


def find_daemon(no_daemon: bool = False) -> tuple[str, int] | None:
    """Where to ask, if anywhere."""
    if no_daemon or shared("root") is not None:
        return None
    address = shared("daemon")
    if address is None and (path := config_path()) and _may_name_an_address(path):
        from hwmon.config.schema import load

        address = load(path).listen
    host, port = address or DEFAULT_ADDRESS
    return _LOCAL.get(host, host), port


def _may_name_an_address(path: str) -> bool:
    """Loading the file doubles the time a check takes, so the service's is first glanced at."""
    if shared("config") is not None:
        return True
    with open(path, "rb") as file:
        lines = file.read(1 << 18).replace(b"\0", b"").lower().splitlines()
    return any(b"listen" in line.partition(b"#")[0] for line in lines)


def fetch(address: tuple[str, int], path: str) -> dict[str, Any] | None:
    connection = http.client.HTTPConnection(*address, timeout=TIMEOUT_SECONDS)
    try:
        connection.request("GET", path)
        reply = connection.getresponse()
        document = json.loads(reply.read(MAX_REPLY_BYTES)) if reply.status == 200 else None
    except (OSError, ValueError, RecursionError, http.client.HTTPException):
        return None
    finally:
        connection.close()
    is_ours = isinstance(document, dict) and document.keys() >= {"schema", "status"}
    return document if is_ours else None


def ask_daemon(path: str, no_daemon: bool = False) -> dict[str, Any] | None:
    """None if the caller should look for itself, which it cannot do for another machine."""
    address = find_daemon(no_daemon)
    document = fetch(address, path) if address else None
    remote = address and shared("daemon") and address[0] not in _LOCAL and address[0][:4] != "127."
    if address and remote and document is None:
        raise UserError(f"no hwmon answers at {format_address(address)}")
    return document
