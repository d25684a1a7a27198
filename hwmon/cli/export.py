import contextlib
import sys

import click

from hwmon.cli import options
from hwmon.cli.period import Period, since_option, until_option


@click.command()
@options.state_dir_option
@since_option
@until_option
@options.config_option
def export(state_dir: str | None, since: float | None, until: float | None) -> int:
    """Write stored history to standard output, as a recording.

    It works with or without a running daemon, which writes every 25 seconds.
    """
    from hwmon.history.export import openmetrics

    period = Period(since=since, until=until, state_dir=state_dir)
    with contextlib.closing(period.database()) as database:
        pieces = 0
        for piece in openmetrics(database, *period.bounds()):
            sys.stdout.buffer.write(piece.encode())
            pieces += 1
        if pieces == 1:
            click.echo(
                "hwmon: nothing was recorded in that period; try an earlier --since", err=True
            )
        if database.skipped:
            click.echo(f"hwmon: {database.skipped} damaged records were skipped", err=True)
    return 0
