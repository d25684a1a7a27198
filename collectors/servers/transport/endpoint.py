"""Where a server listens."""

from typing import NamedTuple
from urllib.parse import urlsplit

_LOOPBACK_FOR = {"0.0.0.0": "127.0.0.1", "::": "::1", "": "127.0.0.1"}


class Endpoint(NamedTuple):
    host: str  # the socket's path, if `port` is None
    port: int | None
    prefix: str = ""
    tls: bool = False

    @classmethod
    def bound_to(cls, host: str, port: int | None) -> "Endpoint":
        return cls(_LOOPBACK_FOR.get(host, host), port)

    @classmethod
    def parse(cls, url: str) -> "Endpoint":
        """`http://HOST:PORT/PREFIX`, `HOST:PORT`, `unix:PATH` or the path of a socket."""
        if url.lower().startswith("unix:"):
            path = url[5:].removeprefix("//")
            return cls(path, None)
        if url.startswith(("/", "./")):
            return cls(url, None)
        parts = urlsplit(url if "://" in url else f"http://{url}")
        if parts.username or parts.password or parts.query:
            raise ValueError("put a key in api_key or api_key_file, not in the URL")
        if parts.scheme not in ("http", "https") or not parts.hostname or " " in url:
            raise ValueError("expected http://HOST:PORT, https://HOST:PORT or unix:PATH")
        tls = parts.scheme == "https"
        prefix = parts.path.rstrip("/").removesuffix("/v1")  # people paste their client's base URL
        host = _LOOPBACK_FOR.get(parts.hostname, parts.hostname)
        return cls(host, parts.port or (443 if tls else 80), prefix, tls)

    @property
    def is_local(self) -> bool:
        return self.port is None or self.host in ("localhost", "::1") or self.host[:4] == "127."

    def __str__(self) -> str:
        if self.port is None:
            return self.host
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"
