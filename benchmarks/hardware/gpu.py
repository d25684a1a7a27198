"""hwmon against nvidia-smi on a real GPU, idle and under load. The load needs PyTorch."""

import subprocess
import sys
import time

from tests.support.running import Daemon, eventually, finding_ids, values

LOAD = """
import sys, time, torch
a = torch.randn(8192, 8192, device="cuda", dtype=torch.bfloat16)
print(flush=True)
sys.stdin.readline()
while True:
    (a @ a).sum().item()
"""
# nvidia-smi's field, hwmon's series, the factor between them, and how far two reads may differ
FIELDS = (
    ("temperature.gpu", "gpu_temperature_celsius", 1, 4),
    ("temperature.memory", "gpu_memory_temperature_celsius", 1, 4),
    ("power.draw", "gpu_power_watts", 1, 40),
    ("enforced.power.limit", "gpu_power_limit_watts", 1, 0),
    ("clocks.sm", "gpu_clock_hertz", 1e6, 200),
    ("clocks.mem", "gpu_memory_clock_hertz", 1e6, 0),
    ("utilization.gpu", "gpu_utilization_ratio", 0.01, 5),
    ("memory.total", "gpu_memory_size_bytes", 2**20, 1),
    ("memory.used", "gpu_memory_used_bytes", 2**20, 2),
    ("pcie.link.gen.current", "gpu_pcie_generation", 1, 0),
    ("pcie.link.width.current", "gpu_pcie_lanes", 1, 0),
)


def smi(query):
    command = ["nvidia-smi", "-i", "0", query, "--format=csv,noheader,nounits"]
    return subprocess.check_output(command, text=True).strip().split(", ")


def compare(title, daemon):
    theirs = smi("--query-gpu=" + ",".join(field for field, *_ in FIELDS))
    document, agreed = daemon.status(), True
    reasons = [
        key[1] for key, on in values(document, "gpu_slowdown", "gpu", "reason").items() if on
    ]
    print(f"{title}: reasons {reasons}, findings {finding_ids(document, advice=True)}")
    for (field, name, factor, tolerance), text in zip(FIELDS, theirs, strict=True):
        ours = values(document, name, "gpu").get("0")
        same = "N/A" in text if ours is None else abs(ours / factor - float(text)) <= tolerance
        agreed &= same
        shown = "-" if ours is None else f"{ours / factor:9.1f}"
        print(f"  {field:24} {text:>9} {shown} {'' if same else 'DIFFERS'}")
    held = [size >> 20 for size in values(document, "server_gpu_memory_bytes", "server").values()]
    print(f"  MiB held by the process: {smi('--query-compute-apps=used_memory')}, and {held}")
    return agreed and not finding_ids(document)


def main():
    with subprocess.Popen(
        [sys.executable, "-c", LOAD], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as load:
        try:
            load.stdout.readline()
            with Daemon("--pid", load.pid) as daemon:
                eventually(lambda: daemon.state_of("gpu") == "ok")
                time.sleep(14)
                agreed = compare(f"{smi('--query-gpu=name,driver_version')}, idle", daemon)
                load.stdin.close()
                time.sleep(40)
                agreed &= compare("under load", daemon)
                print(daemon.log())
                return agreed and "WARNING" not in daemon.log()
        finally:
            load.kill()


if __name__ == "__main__":
    sys.exit(not main())
