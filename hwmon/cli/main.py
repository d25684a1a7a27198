"""The `hwmon` command."""

import gc
import importlib
import io
import json
import os
import sys
import traceback
from typing import NoReturn

import click

from hwmon import __version__
from hwmon.cli.options import config_option, daemon_option, root_option
from hwmon.model.errors import ConfigError, UserError
from hwmon.model.snapshot import SCHEMA

# click would exit 2 on a usage error and Python 1 on a crash: CRITICAL and WARNING to Nagios.
EXIT_UNKNOWN = 3
EXIT_BAD_CONFIGURATION = 78  # EX_CONFIG of sysexits.h, so that systemd does not try again
COMMANDS = (
    *("check", "explain", "runs", "tune", "watch", "latency", "bench", "burn-in"),
    *("run", "install", "demo"),
    *("replay", "report", "export", "capture", "dashboards", "forget"),
)


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        name = cmd_name.replace("-", "_")
        gc.disable()  # modules live for ever, and scanning them costs a tenth of a start
        command: click.Command = getattr(importlib.import_module(f"hwmon.cli.{name}"), name)
        gc.freeze()
        gc.enable()
        return command


@click.group(
    cls=_LazyGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, message="hwmon %(version)s")
@config_option
@root_option
@daemon_option
def hwmon() -> None:
    """Says whether an LLM server is as fast as it should be, and why it slowed or died."""


def _fail(message: str, status: int, command: str | None) -> NoReturn:
    if command == "check":  # a monitoring system reads only the first line of standard output
        first = message.partition("\n")[0].replace("|", "/")
        if "--json" in sys.argv:
            empty: dict[str, object] = {"findings": [], "collectors": {}, "samples": []}
            click.echo(json.dumps({"schema": SCHEMA, "status": "unknown", "error": first, **empty}))
        else:
            click.echo(f"HWMON UNKNOWN: {first}")
    if command != "check" or not sys.stdout.isatty():
        click.echo(f"hwmon: {message}", err=True)
    sys.exit(status)


def main() -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    command = next((word for word in sys.argv[1:] if word in COMMANDS), None)
    try:
        with hwmon.make_context("hwmon", sys.argv[1:] or ["--help"]) as context:
            status = hwmon.invoke(context)
        sys.stdout.flush()
    except click.exceptions.Exit as finished:
        status = finished.exit_code
    except click.ClickException as error:
        helping = " ".join(filter(None, ("hwmon", command, "--help")))
        _fail(f"{error.format_message()}\nSee {helping}.", EXIT_UNKNOWN, command)
    except UserError as error:
        stops_service = command == "run" and isinstance(error, ConfigError)
        _fail(str(error), EXIT_BAD_CONFIGURATION if stops_service else EXIT_UNKNOWN, command)
    except (BrokenPipeError, KeyboardInterrupt):
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or the final flush would complain again
        status = EXIT_UNKNOWN
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        _fail(f"{where}{error.strerror or error}", EXIT_UNKNOWN, command)
    except Exception as error:
        _fail(f"internal error: {error!r}\n{traceback.format_exc()}", EXIT_UNKNOWN, command)
    sys.exit(status or 0)
