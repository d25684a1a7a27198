"""The daemon's peak memory beside 16 synthetic servers whose /slots is 16 MB."""

import contextlib
import json
import re
import sys
import time
from pathlib import Path

from tests.servers.harness import Mock
from tests.support.running import Daemon, finding_ids

SERVERS = 16
LIMIT_MIB = 300  # the service is killed at 1024
# One character outside the basic plane makes Python keep four bytes for each of the others.
PROMPT = "\N{ROCKET}" + "word " * 3_200_000
SLOTS = json.dumps([{"id": 0, "n_ctx": 4096, "is_processing": False, "prompt": PROMPT}]).encode()


def main(seconds=30):
    with contextlib.ExitStack() as stack:
        mocks = [stack.enter_context(Mock()) for _ in range(SERVERS)]
        for mock in mocks:
            mock.routes = {"/health": {"status": "ok"}, "/props": {}, "/slots": SLOTS}
        servers = ", ".join(f"{{url: '{mock.endpoint}', kind: llama}}" for mock in mocks)
        daemon = stack.enter_context(Daemon(config=f"servers: [{servers}]"))
        time.sleep(seconds)
        status = Path(f"/proc/{daemon.pid}/status").read_text()
        peak = int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024
        read = len(daemon.values("server_busy_slots", "server"))
        alarms = [id for id in finding_ids(daemon.status()) if id.startswith("server_")]
    print(f"peak {peak:.0f} MiB; slots read of {read} of {SERVERS} servers; findings: {alarms}")
    return peak <= LIMIT_MIB and not alarms


if __name__ == "__main__":
    sys.exit(not main(*map(int, sys.argv[1:])))
