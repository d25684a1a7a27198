"""The limits of the server's cgroup and of its parents, in both versions of cgroups.

Files: Linux Documentation/admin-guide/cgroup-v2.rst, and cgroup-v1/ beside it.
"""

import posixpath
from collections.abc import Iterator

from hwmon.collectors.base import Collector
from hwmon.collectors.health import Unsupported
from hwmon.collectors.host.machine import parse_fields
from hwmon.collectors.sample import Metric, Sample

MOUNT = "/sys/fs/cgroup"
NO_LIMIT_BYTES = 1 << 60  # version 1 writes "no limit" as a number near 2**63

HAS_QUOTA = Metric("hwmon_cgroup_cpu_limited", "1 if a CPU quota applies to a server.", "server")
QUOTA = Metric("hwmon_cgroup_cpu_quota_cores", "The tightest CPU quota above a server.", "server")
PERIODS = Metric(
    "hwmon_cgroup_cpu_periods_total", "Enforcement periods of that quota (nr_periods).", "server"
)
THROTTLED_PERIODS = Metric(
    "hwmon_cgroup_cpu_throttled_periods_total",
    "Periods in which the quota ran out (nr_throttled).",
    "server",
)
MEMORY_LIMIT = Metric(
    "hwmon_cgroup_memory_limit_bytes", "The tightest memory limit above a server.", "server"
)
REFAULTS = Metric(
    "hwmon_cgroup_refaults_total",
    "Pages read back soon after being evicted (workingset_refault), in the server's cgroup.",
    "server",
)


def parse_membership(text: str) -> dict[str, str]:
    """Each controller's directory, from /proc/PID/cgroup. Version 2's has the key ''."""
    directories: dict[str, str] = {}
    for line in text.splitlines():
        parts = line.split(":", 2)
        # A path with ".." lies outside this cgroup namespace, so its files cannot be seen.
        if len(parts) == 3 and ".." not in (parts[2].split("/") + parts[1].split("/")):
            directory = posixpath.normpath(f"{MOUNT}/{parts[1]}/{parts[2]}")
            directories |= dict.fromkeys(parts[1].split(","), directory)
    return directories


def count_refaults(fields: dict[str, int]) -> int | None:
    """One field before Linux 5.9, and one each for anonymous and file pages since."""
    counts = [value for name, value in fields.items() if name.startswith("workingset_refault")]
    return sum(counts) if counts else None


def _with_parents(directory: str) -> Iterator[str]:
    while directory.startswith(MOUNT):
        yield directory
        directory = posixpath.dirname(directory)


class CgroupCollector(Collector):
    name = "cgroup"
    metrics = (HAS_QUOTA, QUOTA, PERIODS, THROTTLED_PERIODS, MEMORY_LIMIT, REFAULTS)
    needs_server = True
    period = 4.0

    def collect(self) -> Iterator[Sample]:
        if not self.host.entries(MOUNT):
            raise Unsupported(f"{MOUNT} is not mounted")
        for server in self.view.servers:
            groups = parse_membership(self.host.optional(f"/proc/{server.pid}/cgroup") or "")
            yield from self._cpu(server.name, groups.get("cpu") or groups.get("", ""))
            yield from self._memory(server.name, groups.get("memory") or groups.get("", ""))

    def _quota(self, directory: str) -> float | None:
        if both := self.host.optional(f"{directory}/cpu.max"):
            quota, _, period = both.partition(" ")
        else:
            quota = self.host.optional(f"{directory}/cpu.cfs_quota_us") or ""
            period = self.host.optional(f"{directory}/cpu.cfs_period_us") or ""
        if quota.isdecimal() and period.isdecimal() and len(quota + period) < 40 and int(period):
            return int(quota) / int(period)
        return None

    def _cpu(self, server: str, directory: str) -> Iterator[Sample]:
        quotas = [(q, d) for d in _with_parents(directory) if (q := self._quota(d)) is not None]
        if quotas or (directory and self.host.exists(directory)):
            yield HAS_QUOTA.sample(int(bool(quotas)), server)
        if quotas:
            cores, tightest = min(quotas)
            stat = parse_fields(self.host.optional(f"{tightest}/cpu.stat") or "")
            yield QUOTA.sample(round(cores, 3), server)
            yield from PERIODS.if_known(stat.get("nr_periods"), server)
            yield from THROTTLED_PERIODS.if_known(stat.get("nr_throttled"), server)

    def _memory(self, server: str, directory: str) -> Iterator[Sample]:
        limits = (
            self.host.optional_int(f"{parent}/{name}")
            for parent in _with_parents(directory)
            for name in ("memory.max", "memory.high", "memory.limit_in_bytes")
        )
        real = (limit for limit in limits if limit is not None and limit < NO_LIMIT_BYTES)
        yield from MEMORY_LIMIT.if_known(min(real, default=None), server)
        if directory:
            stat = parse_fields(self.host.optional(f"{directory}/memory.stat") or "")
            yield from REFAULTS.if_known(count_refaults(stat), server)
