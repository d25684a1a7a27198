"""Requests to URLs that the owner gave."""

import base64
import urllib.request
from typing import Any
from urllib.parse import unquote, urlsplit


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *_: Any, **__: Any) -> None:
        return None


def open_url(url: str, data: bytes | None, headers: dict[str, str], timeout: float) -> Any:
    """Like urlopen, but takes `user:password@` from the URL, and never sends it on elsewhere."""
    parts = urlsplit(url)
    credentials, _, host = parts.netloc.rpartition("@")
    if credentials:
        headers = headers | {
            "Authorization": "Basic " + base64.b64encode(unquote(credentials).encode()).decode()
        }
    request = urllib.request.Request(parts._replace(netloc=host).geturl(), data, headers)
    return urllib.request.build_opener(_NoRedirects).open(request, timeout=timeout)
