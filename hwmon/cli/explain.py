import json

import click
import msgspec

from hwmon.cli import options
from hwmon.cli.daemon_client import ask_daemon
from hwmon.cli.period import Period, period_options
from hwmon.cli.server_options import named_target, server_options
from hwmon.collectors.servers.transport.endpoint import Endpoint
from hwmon.model.explanation import Explanation
from hwmon.model.findings import EXIT_CODES
from hwmon.model.snapshot import Snapshot
from hwmon.outputs.terminal import screen
from hwmon.outputs.terminal.explain import explain_blocks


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
    """Say whether decode is as fast as it should be, and if not, why.

    Explains the present, or the worst moment of a recording (FILE) or of a past period
    (--since). Exits as check does.
    """
    target = named_target(server, pid, unit)
    document = None
    if period.is_given:
        replayed = period.replay()
        snapshot, explanation = replayed.worst, replayed.explanation
    elif document := ask_daemon("/api/v1/explain", no_daemon or target is not None):
        snapshot = Snapshot.from_document(document)
        explanation = msgspec.convert(document, Explanation)
    else:
        from hwmon.cli.look import look

        snapshot, explanation = look(window, target)
    if as_json:
        click.echo(json.dumps(document or explanation.document(snapshot)))
    else:
        screen.show(explain_blocks(snapshot, explanation))
    return EXIT_CODES[snapshot.status]
