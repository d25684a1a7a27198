"""What a server's command line and environment say about it."""

import os
import re
import zlib
from collections.abc import Mapping, Sequence

from hwmon.collectors.servers.transport.endpoint import Endpoint

_DEFAULT_PORTS = {"llama": 8080, "llama-swap": 8080, "ollama": 11434, "vllm": 8000, "sglang": 30000}
_SECRET_OPTIONS = ("--api-key", "--hf-token", "-hft", "--admin-api-key")
# These hold a server's port, or stand in for it, while its work is done in another process.
_RELAYS = re.compile(
    r"docker(-proxy)?|podman|conmon|kubectl|rootless(kit|port)|pasta|slirp4netns|sshd?|socat"
    r"|nginx|caddy|haproxy|traefik|systemd(-socket-proxyd)?"
)


def is_relay(arguments: Sequence[str]) -> bool:
    program = arguments[0].partition(":")[0] if arguments else ""  # as in `nginx: worker`
    return bool(_RELAYS.fullmatch(os.path.basename(program)))


def recognise(arguments: Sequence[str]) -> str | None:
    """The kind of server that a command line runs, if any."""
    words = [os.path.basename(word) for word in arguments[:4]]
    if words and words[0].startswith("python"):
        words = [word for word in words[1:] if word not in ("-m", "-u")]
    program, verb = [*words, "", ""][:2]
    if program in ("llama-server", "ik_llama-server", "ik-llama-server"):
        return "llama"
    if program == "llama-swap":
        return "llama-swap"
    if verb == "serve" and program in ("ollama", "vllm", "sglang"):
        return program
    if program.startswith("vllm.entrypoints."):
        return "vllm"
    return "sglang" if program == "sglang.launch_server" else None


def option(arguments: Sequence[str], *names: str) -> str | None:
    """The value of the last `--name VALUE` or `--name=VALUE`."""
    value = None
    for word, following in zip(arguments, [*arguments[1:], None], strict=False):
        name, equals, attached = word.partition("=")
        if name.replace("_", "-") in names:
            value = attached if equals else following
    return value


def sleeps_when_idle(arguments: Sequence[str], environment: Mapping[str, str]) -> bool:
    seconds = option(arguments, "--sleep-idle-seconds")
    seconds = seconds or environment.get("LLAMA_ARG_SLEEP_IDLE_SECONDS")
    return seconds is not None and not seconds.startswith("-")


def stated_endpoint(
    kind: str, arguments: Sequence[str], environment: Mapping[str, str]
) -> Endpoint | None:
    """Where the server was told to listen."""
    host, port = option(arguments, "--host"), option(arguments, "--port")
    if kind == "llama":
        host = host or environment.get("LLAMA_ARG_HOST")
        port = port or environment.get("LLAMA_ARG_PORT")
    elif address := option(arguments, "--listen", "-listen") or (
        environment.get("OLLAMA_HOST") if kind == "ollama" else None
    ):
        host, port = _host_and_port(address)
    if host and host.endswith(".sock"):
        return Endpoint(host, None)
    if port and not (port.isascii() and port.isdigit() and len(port) < 6 and 0 < int(port) < 65536):
        return None
    return Endpoint.bound_to(host or "", int(port) if port else _DEFAULT_PORTS[kind])


def _host_and_port(address: str) -> tuple[str, str]:
    """Ollama also takes a URL, and overlooks quotes around it."""
    place = address.strip(" \"'").removeprefix("http://").partition("/")[0]
    host, _, port = place[1:].partition("]") if place.startswith("[") else place.partition(":")
    return host, port.removeprefix(":")


def api_prefix(arguments: Sequence[str], environment: Mapping[str, str]) -> str:
    prefix = option(arguments, "--api-prefix") or environment.get("LLAMA_ARG_API_PREFIX", "")
    return prefix.rstrip("/") if prefix.isprintable() and " " not in prefix else ""


def secrets(arguments: Sequence[str], environment: Mapping[str, str]) -> list[str]:
    """The keys that a launch was given, the API key first."""
    values = [option(arguments, "--api-key"), environment.get("LLAMA_API_KEY")]
    values += [option(arguments, name) for name in _SECRET_OPTIONS[1:]]
    return [key for value in values if value for key in value.split(",") if key]


def fingerprint(arguments: Sequence[str]) -> str:
    """Tells launches with different flags apart, and says nothing of their keys."""
    hidden = secrets(arguments, {})
    kept = [word for word in arguments if not any(key in word for key in hidden)]
    return f"{zlib.crc32(' '.join(kept).encode(errors='replace')):08x}"
