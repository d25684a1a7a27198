import json

import click

from hwmon.cli import options
from hwmon.cli.daemon_client import ask_daemon
from hwmon.cli.period import Period, period_options
from hwmon.cli.server_options import named_target, server_options
from hwmon.collectors.servers.transport.endpoint import Endpoint
from hwmon.model.findings import EXIT_CODES
from hwmon.outputs.terminal.explain import explain_lines


@click.command()
@options.json_option
@options.window_option(10)
@server_options
@period_options
@options.local_option
@options.daemon_option
@options.config_option
@options.root_option
def explain(
    as_json: bool,
    window: float,
    no_daemon: bool,
    server: Endpoint | None,
    pid: int | None,
    unit: str | None,
    period: Period,
) -> int:
    """Say why decode is slow.

    Explains the present, or the worst moment of a recording (FILE) or of a past period
    (--since). Exits as check does.
    """
    target = named_target(server, pid, unit)
    if period.is_given:
        document = period.replay().explanation
    elif not (document := ask_daemon("/api/v1/explain", no_daemon or target is not None) or {}):
        from hwmon.cli.look import look

        _, document = look(window, target)
    click.echo(json.dumps(document) if as_json else "\n".join(explain_lines(document)))
    return EXIT_CODES[document["status"]]
