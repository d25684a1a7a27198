"""Another user's servers: their pages, their cgroup and their delays."""

import contextlib
import re
from collections import Counter

import pytest

from tests.rig.scenarios.controllers import finding
from tests.support.running import values

_LARGE = "llama-server --mebibytes 100"
SERVERS = {
    "interleaved": f"numactl --interleave=all {_LARGE}",
    "bound": f"numactl --cpunodebind=1 --membind=1 {_LARGE}",
    "remote": f"numactl --cpunodebind=0 --membind=1 {_LARGE}",
    "limited": "llama-server --work compute",
    "reading": "llama-server --work read",
}


def shares(amounts):
    return {node: 100 * amounts.get(node, 0) / sum(amounts.values()) for node in "012"}


def placed(status, server):
    found = values(status, "process_numa_bytes", "server", "node")
    return {node: size for (name, node), size in found.items() if name == server}


class TestProcesses:
    @pytest.fixture(scope="class", autouse=True)
    @staticmethod
    def pids(guest):
        with contextlib.ExitStack() as units:
            pids = {}
            guest.run("dd if=/dev/zero of=/var/tmp/weights bs=1M count=32 conv=fsync")
            for port, (name, command) in enumerate(SERVERS.items(), 8101):
                unit = guest.unit(name, f"{command} --port {port}", "--uid daemon")
                pids[name] = units.enter_context(unit)
                guest.run(f"until curl -s 127.0.0.1:{port}/health; do sleep 0.3; done")
            guest.run("systemctl set-property --runtime limited CPUQuota=20%")
            guest.run("systemctl set-property --runtime reading MemoryMax=20M")
            config = {
                "servers": [{"name": name, "pid": pid} for name, pid in pids.items()],
                "collectors": {"latency": "off"},
                "interval": 2,
            }
            with guest.daemon(config, "-E SUDO_UID=65534"):
                yield pids

    @pytest.mark.parametrize("server", ["interleaved", "bound", "remote"])
    def test_sampled_placement_agrees_with_numa_maps(self, guest, pids, server):
        sampled = shares(placed(guest.until(lambda s: placed(s, server)), server))
        pages = Counter()
        for node, count in re.findall(
            r" N(\d)=(\d+)", guest.run(f"cat /proc/{pids[server]}/numa_maps")
        ):
            pages[node] += int(count)
        print("sampled", sampled, "numa_maps", shares(pages))
        assert sampled == pytest.approx(shares(pages), abs=5)
        assert min(sampled.values()) > 20 if server == "interleaved" else sampled["1"] > 80

    def test_only_remote_memory_is_a_finding(self, guest):
        status = guest.until(lambda s: finding(s, "numa_placement"))
        found = [each for each in status["findings"] if each["id"] == "numa_placement"]
        assert [each["subject"] for each in found] == ["remote"]
        assert "--cpunodebind=0 --membind=0" in found[0]["remedy"]
        policies = values(status, "process_numa_policy_info", "server", "policy")
        assert {("interleaved", "interleave"), ("bound", "bind")} <= policies.keys()

    @pytest.mark.parametrize("kind", ["block_io", "reclaim"])
    def test_taskstats_delays(self, guest, kind):
        def delays(status):
            return values(status, f"process_{kind}_delay_seconds_total", "server")

        first = delays(guest.until(lambda s: "reading" in delays(s)))
        # The reads are not the main thread's, so this is the sum over all threads.
        last = delays(guest.until(lambda s: delays(s).get("reading", 0) > first["reading"]))
        assert last["bound"] == first["bound"]
        assert last["reading"] < float(guest.run("cut -d' ' -f1 /proc/uptime"))

    def test_a_cpu_quota_is_named_until_it_is_lifted(self, guest):
        status = guest.until(lambda s: finding(s, "cpu_quota"))
        assert values(status, "cgroup_cpu_quota_cores", "server") == {"limited": 0.2}
        assert finding(status, "cpu_quota")["subject"] == "limited"
        assert "limited.service" in guest.run(finding(status, "cpu_quota")["verify"])
        guest.run("systemctl set-property --runtime limited CPUQuota=")
        guest.until(lambda s: not finding(s, "cpu_quota"))
