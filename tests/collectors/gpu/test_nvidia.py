from types import SimpleNamespace

import pynvml
import pytest

from hwmon.collectors.gpu import nvidia as gpu
from hwmon.collectors.gpu.nvidia import GpuCollector
from tests.support.bench import read, view_of
from tests.support.nvml import GPU_IS_LOST, GpuHost, Nvml, NVMLError, geforce


def test_a_geforce_leaves_out_what_it_does_not_report(tree):
    reading = read(GpuCollector, GpuHost(tree, Nvml(geforce())))
    assert reading.health.state == "ok"
    assert (reading[gpu.TEMPERATURE], reading[gpu.POWER]) == ({"0": 41}, {"0": 26.2})
    assert not reading[gpu.MEMORY_TEMPERATURE] and not reading[gpu.REPLAYS]
    assert reading.by_labels(gpu.INFO) == {("0", "NVIDIA GeForce RTX 3090", "0000:0a:00.0"): 1}
    assert [key for key, on in reading.by_labels(gpu.SLOWDOWN).items() if on] == [("0", "idle")]


def test_a_lost_gpu_costs_only_itself(tree):
    lost = geforce(PowerUsage=NVMLError(GPU_IS_LOST))
    reading = read(GpuCollector, GpuHost(tree, Nvml(lost, geforce())))
    assert reading[gpu.UP] == {"0": 0, "1": 1}
    assert reading[gpu.TEMPERATURE] == {"1": 41}
    assert reading.health.state == "failed"


@pytest.mark.parametrize(
    ("code", "state"), [(12, "unsupported"), (9, "unsupported"), (4, "denied"), (18, "failed")]
)
def test_a_driver_that_will_not_start_is_explained(tree, code, state):
    assert read(GpuCollector, GpuHost(tree, Nvml(start_error=code))).health.state == state


@pytest.mark.parametrize(("second", "held"), [(5, {"s": 12}), (None, {})])
def test_a_servers_memory_is_summed_over_its_tree_or_left_unknown(tree, second, held):
    view = view_of(10, 11)
    cards = [
        geforce(ComputeRunningProcesses=[SimpleNamespace(pid=p, usedGpuMemory=m) for p, m in users])
        for users in ([(10, 7), (99, 100)], [(11, second)])
    ]
    assert read(GpuCollector, GpuHost(tree, Nvml(*cards)), view=view)[gpu.SERVER_MEMORY] == held


def test_memory_in_use_leaves_out_the_drivers_reserve(tree):
    nvml = Nvml(geforce())
    nvml.nvmlMemory_v2 = 2
    nvml.nvmlDeviceGetMemoryInfo = lambda _, version=1: SimpleNamespace(total=9, used=5 - version)
    assert read(GpuCollector, GpuHost(tree, nvml))[gpu.MEMORY_USED] == {"0": 3}


def test_the_codes_and_names_are_the_real_bindings():
    assert all(hasattr(pynvml, f"nvmlDeviceGet{row[2]}") for row in gpu._NUMBERS)
    assert gpu.GPU_IS_LOST == pynvml.NVML_ERROR_GPU_IS_LOST
    assert gpu.VERSION_MISMATCH == pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH
    assert gpu.FIELD_MEMORY_TEMPERATURE == pynvml.NVML_FI_DEV_MEMORY_TEMP
    assert gpu.THRESHOLD_SLOWDOWN == pynvml.NVML_TEMPERATURE_THRESHOLD_SLOWDOWN
    assert (gpu.CLOCK_SM, gpu.CLOCK_MEM) == (pynvml.NVML_CLOCK_SM, pynvml.NVML_CLOCK_MEM)
    assert gpu.REASONS["software_thermal"] == pynvml.nvmlClocksEventReasonSwThermalSlowdown
