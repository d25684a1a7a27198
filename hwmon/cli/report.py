import contextlib
import os
import sys

import click

from hwmon.cli import options
from hwmon.cli.period import Period, period_options


@click.command()
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    help="[default: hwmon-report.html; or standard output, if redirected]",
)
@period_options
@options.config_option
def report(output: str | None, period: Period) -> int:
    """Write a past period, or a recording (FILE), as one HTML file."""
    from hwmon.outputs.timeline import Sketch, point_of, stored_points
    from hwmon.outputs.web import page
    from hwmon.rules.engine import Engine, Judgement

    if output and period.file and os.path.realpath(output) == os.path.realpath(period.file):
        raise click.UsageError("The report would overwrite the recording.")
    sketch = Sketch()

    def chart(engine: Engine, judgement: Judgement) -> None:
        now = engine.context.now
        if sketch.is_due(now):
            sketch.append(point_of(now, [*engine.history.samples(), *judgement.derived]))

    if result := period.review():
        with contextlib.closing(period.database()) as database:
            sketch = Sketch(stored_points(database.chart(result.start, result.whole.time)))
    else:
        result = period.replay(chart)
    past = page.Past(sketch.points, result.whole.findings)
    html = page.report(result.worst, result.whole, result.start, past)
    output = output or ("hwmon-report.html" if sys.stdout.isatty() else "-")
    with click.open_file(output, "wb") as file:
        file.write(html.encode())
    if output != "-":
        click.echo(f"Wrote {output}", err=True)
    return 0
