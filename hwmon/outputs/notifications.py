"""Tells the owner when a finding opens and clears, without ever holding up sampling."""

import json
import logging
import os
import subprocess
import threading
import time
from collections import deque
from collections.abc import Sequence

from hwmon.collectors.health import OK, Health
from hwmon.collectors.host.command import tool_environment
from hwmon.collectors.servers.transport import web
from hwmon.collectors.servers.transport.exchange import NO_REPLY
from hwmon.config.settings import Channel
from hwmon.model.findings import Finding, Severity
from hwmon.model.snapshot import SCHEMA

BURST, REFILL_SECONDS = 10, 30.0
RETRY_SECONDS = (1, 2, 5, 15, 60, 300)
TIMEOUT_SECONDS = 15
MAX_QUEUED = 100
log = logging.getLogger(__name__)


def compose(channel: Channel, event: str, finding: Finding) -> tuple[bytes, dict[str, str]]:
    """The body, and the headers for a webhook."""
    host = os.uname().nodename
    if channel.format == "json":
        document = {"schema": SCHEMA, "event": event, "host": host, "finding": finding.document()}
        return json.dumps(document).encode() + b"\n", {"Content-Type": "application/json"}
    opened = event == "opened"
    word = finding.severity.upper() if opened else "CLEARED"
    lines = [f"{word} {finding.id} {finding.subject}: {finding.summary}"]
    lines += [finding.remedy] if opened else []
    # ntfy takes these. The subject is outside text, and stays out of headers.
    headers = {
        "Content-Type": "text/plain; charset=utf-8",
        "Title": f"{host}: {word} {finding.id}".encode("ascii", "replace").decode(),
        "Priority": "low"
        if not opened
        else "urgent"
        if finding.severity is Severity.CRITICAL
        else "default",
    }
    return "\n".join(lines).encode() + b"\n", headers


def deliver(channel: Channel, body: bytes, headers: dict[str, str]) -> str | None:
    """What went wrong, if anything, in words that do not give away the URL."""
    return _post(channel.webhook, body, headers) if channel.webhook else _run(channel.command, body)


def _post(url: str, body: bytes, headers: dict[str, str]) -> str | None:
    try:
        status = web.post(url, "the webhook", TIMEOUT_SECONDS, body, headers)
    except NO_REPLY as error:
        return str(error)
    return None if 200 <= status < 300 else f"the webhook answered {status}"


def _run(command: Sequence[str], body: bytes) -> str | None:
    try:
        status = subprocess.run(
            command,
            input=body,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=tool_environment(),
            timeout=TIMEOUT_SECONDS,
            check=False,
        ).returncode
    except subprocess.TimeoutExpired:
        return f"the command took more than {TIMEOUT_SECONDS} s"
    except OSError as error:
        return f"the command cannot be run: {error.strerror}"
    except ValueError:
        return "the command holds a character that no program can be given"
    return f"the command exited with {status}" if status else None


class _Sender:
    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self.problem: str | None = None
        self._queue: deque[tuple[str, Finding]] = deque()
        self._changed = threading.Condition()
        self._stopping = threading.Event()
        threading.Thread(target=self._serve, name="notify", daemon=True).start()

    def put(self, event: str, finding: Finding) -> None:
        with self._changed:
            self._queue.append((event, finding))
            if len(self._queue) > MAX_QUEUED:
                self._queue.remove(min(self._queue, key=lambda item: item[1].rank))
            self._changed.notify()

    def stop(self) -> None:
        self._stopping.set()
        with self._changed:
            self._changed.notify()

    def _serve(self) -> None:
        allowance, counted = float(BURST), time.monotonic()
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._queue or self._stopping.is_set())
            now = time.monotonic()
            allowance, counted = min(allowance + (now - counted) / REFILL_SECONDS, BURST) - 1, now
            if self._stopping.wait(max(-allowance * REFILL_SECONDS, 0)):
                return
            with self._changed:
                # When held back, the gravest goes first; one finding's events stay in order.
                item = max(self._queue, key=lambda item: item[1].rank)
                self._queue.remove(item)
            self._send(*item)

    def _send(self, event: str, finding: Finding) -> None:
        for pause in (*RETRY_SECONDS, None):
            problem = deliver(self.channel, *compose(self.channel, event, finding))
            if problem and not self.problem:
                log.warning("a notification failed, and will be tried again: %s", problem)
            self.problem = problem
            if not problem or pause is None or self._stopping.wait(pause):
                return


class Notifier:
    def __init__(self, channels: Sequence[Channel]) -> None:
        self._senders: list[_Sender] = []
        self.configure(channels)

    def __bool__(self) -> bool:
        return bool(self._senders)

    def configure(self, channels: Sequence[Channel]) -> None:
        known = {sender.channel: sender for sender in self._senders}
        self._senders = [known.pop(c) if c in known else _Sender(c) for c in channels]
        for sender in known.values():
            sender.stop()

    def send(self, event: str, finding: Finding) -> None:
        for sender in self._senders:
            if finding.rank >= Severity(sender.channel.min_severity).rank:
                sender.put(event, finding)

    @property
    def health(self) -> Health:
        problem = next((sender.problem for sender in self._senders if sender.problem), None)
        return (
            Health("failed", problem, "Check `notifications` in the configuration.")
            if problem
            else OK
        )

    def close(self) -> None:
        self.configure(())
