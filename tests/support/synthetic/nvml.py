"""A stand-in for pynvml, for cards and faults that cannot be had."""

from types import SimpleNamespace

from hwmon.collectors.host.machine import Host

NOT_SUPPORTED, NOT_FOUND, TIMEOUT, GPU_IS_LOST, RESET_REQUIRED = 3, 6, 10, 15, 16


class NVMLError(Exception):
    def __init__(self, value):
        self.value = value


def geforce(**changes):
    """An idle RTX 3090 on an old binding: Gen 1, and no memory temperature."""
    return {
        "Name": b"NVIDIA GeForce RTX 3090",
        "PciInfo": SimpleNamespace(busId=b"00000000:0A:00.0"),
        "Temperature": 41,
        "PowerUsage": 26_200,
        "EnforcedPowerLimit": 350_000,
        "PowerManagementDefaultLimit": 350_000,
        "CurrPcieLinkGeneration": 1,
        "MaxPcieLinkGeneration": 4,
        "CurrPcieLinkWidth": 16,
        "MaxPcieLinkWidth": 16,
        "UtilizationRates": SimpleNamespace(gpu=0),
        "CurrentClocksThrottleReasons": 0x1,
        "FieldValues": [SimpleNamespace(nvmlReturn=NOT_SUPPORTED, value=SimpleNamespace(uiVal=0))],
        "ComputeRunningProcesses": [],
    } | changes


class Nvml:
    """Each card maps a query to its answer, to an error, or to a function that gives one."""

    NVMLError = NVMLError

    def __init__(self, *cards, start_error=None):
        self.cards, self.start_error = cards, start_error

    def nvmlEventSetCreate(self):  # noqa: N802
        return []

    def nvmlDeviceRegisterEvents(self, card, _, event_set):  # noqa: N802
        event_set.append(card)

    def nvmlEventSetWait_v2(self, event_set, _):  # noqa: N802
        """Takes the next of the card's "Xids"."""
        if not (waiting := event_set[0].get("Xids")):
            raise NVMLError(TIMEOUT)
        return SimpleNamespace(eventData=waiting.pop(0))

    def __getattr__(self, name):
        query = name.removeprefix("nvmlDeviceGet")
        if query in ("TemperatureV", "CurrentClocksEventReasons", "nvmlMemory_v2"):
            raise AttributeError(name)
        return lambda *arguments: self._answer(query, *arguments)

    def _answer(self, query, card=None, *_):
        if query == "nvmlInit" and self.start_error:
            raise NVMLError(self.start_error)
        if query in ("nvmlInit", "Count", "HandleByIndex"):
            return len(self.cards) if card is None else self.cards[card]
        answer = card.get(query, NVMLError(NOT_SUPPORTED))
        if isinstance(answer, NVMLError):
            raise answer
        return answer() if callable(answer) else answer


class GpuHost(Host):
    def __init__(self, root, nvml, clock=None):
        super().__init__(str(root), clock)
        self._nvml = nvml

    def nvml(self):
        return self._nvml
