import logging
import time

import click

from hwmon.cli import options
from hwmon.config import values


@click.command()
@click.option("--listen", type=options.ADDRESS, default="127.0.0.1:9479", show_default=True)
@click.option(
    "--speed",
    type=click.FloatRange(1, 1000),
    default=20,
    show_default=True,
    help="Times real time.",
)
def demo(listen: tuple[str, int], speed: float) -> int:
    """Play a simulated overheating incident, in about a minute.

    The readings are made up. The rules, the page and /metrics are the real ones.
    """
    from hwmon.config.settings import Settings
    from hwmon.daemon.http import HttpServer
    from hwmon.daemon.pipeline import Pipeline
    from hwmon.daemon.signals import Signals
    from hwmon.engine import demo as story
    from hwmon.engine.monitor import Monitor

    logging.basicConfig(level=logging.INFO, format="simulated: %(message)s")
    signals, server = Signals(), HttpServer(listen)
    machine = story.Simulation(start=time.time() - story.STORY_SECONDS * (1 - 1 / speed))
    settings = Settings(interval=story.STEP_SECONDS, acknowledge=("empty_channels",))
    monitor = Monitor(story.SimulatedHost(machine), settings, story.COLLECTORS)
    monitor.origin = story.ORIGIN
    pipeline = Pipeline(monitor, state_dir=None, wake_loop=signals.wake)
    pipeline.round()
    server.start(pipeline.routes.answer)
    address = values.format_address(server.address)
    click.echo(f"A SIMULATED machine, at {speed:g} times real speed. Ctrl-C ends it.")
    click.echo(f"Open http://{address}/ or run: hwmon watch --daemon {address}")
    while not signals.stop:
        if line := story.NARRATION.get(machine.elapsed):
            click.echo(line)
        pace = speed if machine.elapsed < story.STORY_SECONDS else 1
        due = time.monotonic() + story.STEP_SECONDS / pace
        while not signals.stop and time.monotonic() < due:
            signals.sleep(due - time.monotonic())
            pipeline.beat()
        machine.advance()
        pipeline.round()
    return 0
