"""Reads one machine's raw samples from a Prometheus server (its HTTP API, /api/v1/query)."""

import http.client
import json
import urllib.error
from typing import Any
from urllib.parse import urlencode

from hwmon.collectors.sample import printable
from hwmon.errors import UserError
from hwmon.history.spool import Spool
from hwmon.web import open_url

SLICE_SECONDS = 900
MAX_REPLY_BYTES = 128 << 20
TIMEOUT_SECONDS = 60


def read_prometheus(url: str, instance: str | None, start: float, end: float, spool: Spool) -> None:
    base = (url if "://" in url else f"http://{url}").rstrip("/")
    if not base.startswith(("http://", "https://")):
        raise UserError("--prometheus takes an http:// or https:// URL")
    matcher = f",instance={json.dumps(instance, ensure_ascii=False)}" if instance else ""
    while start < end:
        until = min(start + SLICE_SECONDS, end)
        query = f'{{__name__=~"hwmon_.+"{matcher}}}[{round((until - start) * 1000) + 1}ms]'
        try:
            for result in _ask(
                f"{base}/api/v1/query?" + urlencode({"query": query, "time": until})
            ):
                number = spool.number(result["metric"]["__name__"], result["metric"])
                if number is not None:
                    spool.add(
                        (float(time), number, float(value)) for time, value in result["values"]
                    )
        except (KeyError, TypeError, ValueError, AttributeError, RecursionError):
            raise UserError("the reply is not Prometheus's: check the URL") from None
        start = until


def _ask(url: str) -> Any:
    try:
        with open_url(url, None, {}, TIMEOUT_SECONDS) as reply:
            body = reply.read(MAX_REPLY_BYTES + 1)
    except urllib.error.HTTPError as error:
        detail = printable(error.read(300).decode(errors="replace"))
        raise UserError(f"Prometheus answered {error.code}: {detail}") from None
    except (OSError, http.client.HTTPException) as error:
        raise UserError(f"cannot reach Prometheus: {getattr(error, 'reason', error)}") from None
    if len(body) > MAX_REPLY_BYTES:
        raise UserError(f"Prometheus sent more than {MAX_REPLY_BYTES >> 20} MiB: give --instance")
    return json.loads(body)["data"]["result"]
