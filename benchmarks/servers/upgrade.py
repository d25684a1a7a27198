"""A service installed from an earlier release is upgraded in the rig, and must lose nothing.

Run as root, with a checkout of that release: python -m benchmarks.servers.upgrade CHECKOUT
"""

import json
import sys
import tempfile
from pathlib import Path

from tests.rig import payload
from tests.rig.machine import SITE, booted
from tests.rig.scenarios.controllers import CRITICAL_THROTTLE, calm
from tests.support.running import eventually, finding_ids, values

CHANNEL, ONSET_CELSIUS = "ff:14.0", 70
CONFIG = "collectors: {bmc: off, delays: off, latency: off}  # costly under emulation\n"
CALM_SECONDS = 30  # the counter must be seen at rest, for its onset to be learned


def put_in_place(guest, archive):
    """As pip does it: the files change, and the unit and the state stay."""
    guest.run(f"systemctl stop hwmon || true; rm -r {SITE}/*; tar -xf /out/{archive} -C {SITE}")


def live_through_an_incident(guest):
    guest.run(f"rig-hw imc-temp {CHANNEL} {ONSET_CELSIUS}")
    guest.until(lambda status: values(status, "imc_clock_cycles_total", "socket", "channel"))
    guest.run(f"sleep {CALM_SECONDS}; rig-hw imc-rate {CHANNEL} 0 {CRITICAL_THROTTLE} 533")
    guest.until(lambda status: "dimm_throttling" in finding_ids(status))
    calm(guest, CHANNEL)
    guest.until(lambda status: status["status"] == "ok")


def throttle_point(guest):
    def points(status):
        return set(values(status, "dimm_throttle_point_celsius", "dimm").values())

    return points(guest.until(points))


def samples(guest):
    lines = guest.run("hwmon export --since 1h").splitlines()
    return {line for line in lines if not line.startswith(("#", "hwmon_knowledge_info"))}


def check(guest, step, stored):
    recent = eventually(lambda: guest.status().get("recent"), 120, 1)
    replayed = json.loads(guest.attempt("hwmon replay --since 1h --json").out)
    results = {
        "the learned throttle point": throttle_point(guest) == {ONSET_CELSIUS},
        "the stored incident": "dimm_throttling" in {finding["id"] for finding in recent},
        "the incident in a replay": "dimm_throttling" in finding_ids(replayed),
        f"all {len(stored):,} samples": stored <= samples(guest),
        "the owner's configuration": guest.run("cat /etc/hwmon/config.yaml") == CONFIG.strip(),
    }
    for what, is_kept in results.items():
        print(f"{step}: {what}: {'kept' if is_kept else 'LOST'}", flush=True)
    return all(results.values())


def main(checkout):
    with tempfile.TemporaryDirectory() as scratch, booted(Path(scratch)) as guest:
        payload.pack(Path(scratch, "earlier"), guest.shared / "earlier.tar", Path(checkout))
        guest.fit_controllers(2)
        put_in_place(guest, "earlier.tar")
        guest.run("mkdir /etc/hwmon")
        guest.write("/etc/hwmon/config.yaml", CONFIG)
        guest.run("hwmon install")
        live_through_an_incident(guest)
        assert throttle_point(guest) == {ONSET_CELSIUS}
        guest.run("systemctl stop hwmon")
        stored = samples(guest)
        put_in_place(guest, "site.tar")
        guest.run("systemctl start hwmon")
        under_the_old_unit = check(guest, "under the earlier unit", stored)
        guest.run("hwmon install")
        return check(guest, "installed again", stored) and under_the_old_unit


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1]))
