"""What `bench` and `burn-in` have in common."""

import os
from typing import TYPE_CHECKING

import click

from hwmon.cli import options
from hwmon.cli.daemon_client import fetch, find_daemon
from hwmon.model.errors import UserError

if TYPE_CHECKING:
    from hwmon.bench.keeping import Places
    from hwmon.bench.sight import Look
    from hwmon.config.settings import Settings


def places_for(settings: "Settings", live: bool) -> "Places":
    from hwmon.bench.keeping import Places
    from hwmon.history import directory

    own = directory.directory_for_daemon(settings, os.geteuid(), live)
    others = directory.possible_directories(settings, live)
    return Places(own, tuple(dict.fromkeys(filter(None, (own, *others)))))


def daemons_look(no_daemon: bool) -> "Look | None":
    """None unless a daemon that watches this machine answers."""
    from hwmon.bench.sight import view_of_status

    address = find_daemon(no_daemon)
    if address is None:
        return None
    if not address.is_local:
        if options.shared("daemon"):
            raise UserError(f"this loads the machine that it runs on: run it on {address.host}")
        return None
    view = view_of_status(fetch(address, "/api/v1/status"))
    # `hwmon demo` listens on the same port, and its DIMMs are not the ones being heated.
    if view is None or (view.origin and not options.shared("daemon")):
        return None
    return lambda: view_of_status(fetch(address, "/api/v1/status"))


def say(message: str) -> None:
    click.echo(f"hwmon: {message}", err=True)
