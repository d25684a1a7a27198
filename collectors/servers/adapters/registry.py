"""Tells one kind of server from another, with requests that are harmless on all of them."""

from collections.abc import Callable

from hwmon.collectors.health import Denied
from hwmon.collectors.servers.adapters.llama import Llama
from hwmon.collectors.servers.adapters.proxies import LlamaSwap, Ollama, Router
from hwmon.collectors.servers.adapters.reading import Adapter
from hwmon.collectors.servers.adapters.sglang import Sglang
from hwmon.collectors.servers.adapters.vllm import Vllm
from hwmon.collectors.servers.transport.client import Client
from hwmon.collectors.servers.transport.endpoint import Endpoint
from hwmon.collectors.servers.watch.logs import LogFacts


def identify(client: Client) -> str:
    denied = None
    try:
        props = client.get("/props")
        if props.status == 503 or (props.status == 200 and props.body.lstrip().startswith(b"{")):
            return "llama"
    except Denied as error:  # SGLang guards every path but its metrics
        denied = error
    for path, marker, kind in (
        ("/running", b'"running"', "llama-swap"),
        ("/api/version", b'"version"', "ollama"),
        ("/metrics", b"vllm:", "vllm"),
        ("/metrics", b"sglang:", "sglang"),
        ("/get_model_info", b'"model_path"', "sglang"),
    ):
        try:
            reply = client.get(path)
        except Denied:
            continue
        if reply.status == 200 and marker in reply.body:
            return kind
    if denied:
        raise denied
    return "llama"


def make_adapter(
    kind: str | None,
    client: Client,
    clock: Callable[[], float],
    log: LogFacts,
    scrape_metrics: bool,
    runners: Callable[[], dict[int, Endpoint]],
) -> Adapter | None:
    """The adapter for a server; None while it is loading, when a router cannot be told apart."""
    kind = kind or identify(client)
    if kind == "vllm":
        return Vllm(client)
    if kind == "sglang":
        return Sglang(client)
    if kind == "ollama":
        return Ollama(client, clock, runners)
    if kind == "llama-swap":
        return LlamaSwap(client, clock, scrape_metrics)
    props = client.get("/props")
    if props.status == 503:
        return None
    if props.status == 200 and props.json(dict).get("role") == "router":
        return Router(client, clock, scrape_metrics)
    return Llama(client, clock, log, scrape_metrics)
