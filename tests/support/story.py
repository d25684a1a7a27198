"""The demo's simulated incident, run through the daemon's pipeline without waiting."""

from hwmon.config.settings import Settings
from hwmon.daemon.pipeline import Pipeline
from hwmon.engine import demo
from hwmon.engine.monitor import Monitor
from tests.support.bench import START
from tests.support.running import eventually


class Story:
    def __init__(self, state_dir=None, collectors=demo.COLLECTORS, start=START, **settings):
        self.machine = demo.Simulation(start)
        settings = Settings(interval=demo.STEP_SECONDS, **settings)
        monitor = Monitor(demo.SimulatedHost(self.machine), settings, collectors)
        monitor.origin = demo.ORIGIN
        self.pipeline = Pipeline(monitor, state_dir and str(state_dir))
        self.raised = []

    def play_to(self, seconds):
        while self.machine.elapsed < seconds:
            self.machine.advance()
            self.raised += self.pipeline.round().opened
            eventually(
                lambda: not (self.pipeline.store and self.pipeline.store.backlog), pause=0.001
            )
        return self
