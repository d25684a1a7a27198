import contextlib
import os
import select
import shutil
import signal
import sys
import termios
import time
import tty
from collections.abc import Callable, Iterator
from typing import Any

import click

from hwmon.cli import options
from hwmon.cli.daemon_client import ask_daemon, fetch, find_daemon
from hwmon.collectors.servers.transport.endpoint import Endpoint
from hwmon.outputs.terminal.watch import frame

REFRESH_SECONDS = 1.0
View = Callable[[], tuple[dict[str, Any], list[dict[str, Any]]]]


def _daemon_view(address: Endpoint) -> View:
    def view() -> tuple[dict[str, Any], list[dict[str, Any]]]:
        if document := fetch(address, "/api/v1/status"):
            return document, (fetch(address, "/api/v1/timeline") or {}).get("points", [])
        gone = {"blind": {"reason": "the daemon has stopped answering"}, "time": time.time()}
        return gone | {"status": "unknown", "findings": [], "collectors": {}}, []

    return view


def _own_view() -> View:
    import logging

    from hwmon.engine.monitor import Monitor
    from hwmon.history import directory as state
    from hwmon.outputs.timeline import Timeline

    logging.disable()  # it would write over the screen
    settings, host = options.load_settings(), options.open_host()
    monitor, timeline = Monitor(host, settings), Timeline()
    monitor.engine.learned = state.recall_learned(settings, host.live)
    monitor.sampler.open()
    click.get_current_context().call_on_close(monitor.sampler.close)

    def view() -> tuple[dict[str, Any], list[dict[str, Any]]]:
        snapshot = monitor.judge(monitor.sampler.round(0.5)).snapshot
        timeline.add(snapshot.time, snapshot.samples)
        return snapshot.document(), [point.document() for point in timeline.points]

    return view


@contextlib.contextmanager
def _full_screen() -> Iterator[None]:
    before = termios.tcgetattr(0)
    tty.setcbreak(0)
    click.echo("\x1b[?1049h\x1b[?25l", nl=False)
    try:
        yield
    finally:
        click.echo("\x1b[?25h\x1b[?1049l", nl=False)
        termios.tcsetattr(0, termios.TCSADRAIN, before)


@click.command()
@options.local_option
@options.daemon_option
@options.config_option
@options.root_option
def watch(no_daemon: bool) -> int:
    """Show a live view in the terminal. Without one, print a single frame."""
    address = find_daemon(no_daemon)
    view = _daemon_view(address) if address and ask_daemon("/api/v1/status") else _own_view()
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        click.echo("\n".join(frame(*view(), shutil.get_terminal_size().columns, 1000)))
        return 0
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so the terminal is put back
    with _full_screen(), contextlib.suppress(KeyboardInterrupt):
        while True:
            columns, rows = shutil.get_terminal_size()
            lines = frame(*view(), columns - 1, rows)
            click.echo("\x1b[H" + "\x1b[K\n".join(lines) + "\x1b[J", nl=False)
            if select.select([0], [], [], REFRESH_SECONDS)[0] and os.read(0, 64) in (
                b"q",
                b"Q",
                b"",
            ):
                break
    return 0
