"""DIMM temperatures from the modules' own sensors: jc42 (DDR3, DDR4) and spd5118 (DDR5)."""

from collections.abc import Iterator

from hwmon.collectors.base import Collector
from hwmon.collectors.health import Failed, Unsupported
from hwmon.collectors.host.chips import find_chips, read_celsius
from hwmon.collectors.memory.dimm import TEMPERATURE, USE_MODULE_SENSORS
from hwmon.collectors.sample import Sample


class DimmSensorsCollector(Collector):
    name = "dimm_sensors"
    metrics = (TEMPERATURE,)
    retry_after = 10.0

    def collect(self) -> Iterator[Sample]:
        chips = find_chips(self.host, ("jc42", "spd5118"))
        if not chips:
            raise Unsupported(
                "no jc42 or spd5118 sensor is registered",
                f"{USE_MODULE_SENSORS} Xeon boards keep these sensors to themselves.",
            )
        problem: Exception | None = None
        # Only the input is read: reading an spd5118 alarm clears it, and a sensor's own
        # limits are not the controller's.
        for chip in chips:
            try:
                celsius = read_celsius(self.host, f"{chip.directory}/temp1_input")
            except (OSError, Failed) as error:
                problem = error
            else:
                name = f"{chip.driver}/{chip.device}"
                yield TEMPERATURE.sample(celsius, name, "", "", "", chip.driver)
        if problem:
            raise problem
