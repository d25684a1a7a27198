"""A simulated machine that plays the founding incident. Every figure here is synthetic."""

import math
import random
from collections.abc import Iterator

from hwmon.collectors.base import Collector
from hwmon.collectors.host.clock import Clock
from hwmon.collectors.host.machine import Host
from hwmon.collectors.memory import dimm, latency, uncore
from hwmon.collectors.sample import Sample
from hwmon.collectors.servers import metrics as server
from hwmon.model import series

ORIGIN = "a simulated machine, sped up"
STEP_SECONDS = 4.0
LOAD_AT, FAN_AT, STORY_SECONDS = 40.0, 900.0, 1200.0
NARRATION = {
    LOAD_AT: "A long generation begins, in still air.",
    FAN_AT: "The owner points a fan at the DIMMs.",
    STORY_SECONDS: "That is the whole story. The page stays up, now in real time.",
}
THROTTLES_AT = 78.0
HERTZ = 1066e6
CHANNELS = [(socket, channel) for socket in (0, 1) for channel in (0, 1, 2)]


class Simulation(Clock):
    def __init__(self, start: float) -> None:
        self.elapsed = 0.0
        self._start = start
        self._random = random.Random(78)
        self.celsius = {place: 42.0 + place[0] + place[1] / 2 for place in CHANNELS}
        self.throttled = dict.fromkeys(CHANNELS, 0.0)
        self.lost_cycles = dict.fromkeys(CHANNELS, 0.0)
        self.tokens = self.transferred = 0.0

    def now(self) -> float:
        return self._start + self.elapsed

    wall = now

    @property
    def busy(self) -> bool:
        return self.elapsed > LOAD_AT

    def jitter(self, deviation: float) -> float:
        return self._random.gauss(0, deviation)

    def advance(self) -> None:
        self.elapsed += STEP_SECONDS
        fan = self.elapsed > FAN_AT
        for place, before in self.celsius.items():
            socket, channel = place
            # The inner channel sits in the CPU's exhaust, and heats the most.
            final = 52 + 2 * channel if fan else 78 + 15 * channel + socket
            target, tau = (final, 70 if fan else 700) if self.busy else (before, 1)
            celsius = before + (target - before) * (1 - math.exp(-STEP_SECONDS / tau))
            self.celsius[place] = min(celsius, THROTTLES_AT + 1)
            hot = celsius >= THROTTLES_AT
            both_hot = self.celsius[1 - socket, channel] >= THROTTLES_AT
            its_turn = not both_hot or int(self.elapsed // 60) % 2 == socket
            self.throttled[place] = 0.42 + self.jitter(0.04) if hot and its_turn else 0
            self.lost_cycles[place] += self.throttled[place] * HERTZ * STEP_SECONDS
        pace = (1 - max(self.throttled.values())) * self.busy * (1 + self.jitter(0.02))
        self.tokens += (24.6 if fan else 17) * pace * STEP_SECONDS
        self.transferred += 8e9 * pace * STEP_SECONDS


class SimulatedHost(Host):
    def __init__(self, simulation: Simulation) -> None:
        super().__init__(clock=simulation)
        self.simulation = simulation


class _Simulated(Collector):
    host: SimulatedHost
    metrics = ()


class _Dimms(_Simulated):
    name = "dimm"

    def collect(self) -> Iterator[Sample]:
        machine = self.host.simulation
        yield series.SIMULATED.sample(1)
        for socket in (0, 1):
            yield from (dimm.CHANNEL_DIMMS.sample(int(n < 3), socket, n) for n in range(4))
        for (socket, channel), celsius in machine.celsius.items():
            labels = (f"socket{socket}/channel{channel}/slot0", socket, channel, 0, "imc")
            yield dimm.TEMPERATURE.sample(round(celsius + machine.jitter(0.25)), *labels)
            yield dimm.FIRMWARE_LIMIT.sample(93, *labels)
            function = f"{('7f', 'ff')[socket]}:{('14.0', '14.1', '17.0')[channel]}"
            yield dimm.REGISTER.sample(1, labels[0], function, "150")


class _Uncore(_Simulated):
    name = "uncore"

    def collect(self) -> Iterator[Sample]:
        machine = self.host.simulation
        for place in CHANNELS:
            yield uncore.CLOCK.sample(round(machine.elapsed * HERTZ), *place)
            yield uncore.CRITICAL_THROTTLE.sample(round(machine.lost_cycles[place]), *place)
            yield uncore.ANY_THROTTLE.sample(round(machine.lost_cycles[place]), *place)
            yield uncore.TRANSFERRED.sample(round(machine.transferred), *place)


class _Latency(_Simulated):
    name = "latency"

    def collect(self) -> Iterator[Sample]:
        machine = self.host.simulation
        for cpus, memory in ((0, 0), (0, 1), (1, 0), (1, 1)):
            blocked = machine.throttled[memory, 2]
            nanoseconds = (105 if cpus == memory else 165) + 200 * blocked + machine.jitter(2)
            yield latency.LATENCY.sample(round(nanoseconds / 1e9, 10), cpus, memory)
            yield latency.SLOW_LATENCY.sample(
                round((nanoseconds + 12 + 350 * blocked) / 1e9, 10), cpus, memory
            )


class _Server(_Simulated):
    name = "server"

    def collect(self) -> Iterator[Sample]:
        machine, name = self.host.simulation, "llama"
        yield server.UP.sample(1, name)
        yield server.INFO.sample(1, name, "simulated-105GB.gguf", "")
        yield server.BUSY.sample(int(machine.busy), name)
        yield server.CONTEXT.sample(machine.busy * (4000 + int(machine.tokens) % 16000), name)
        yield server.TOKENS.sample(int(machine.tokens), name)
        yield server.STEPS.sample(int(machine.tokens / 2), name)


COLLECTORS = (_Dimms, _Uncore, _Latency, _Server)
