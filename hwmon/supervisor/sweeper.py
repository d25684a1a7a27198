"""Ends the server's tree if hwmon is killed outright.

The kernel's parent-death signal reaches only a direct child, not a wrapper's server or a worker.
"""

import contextlib
import os
import select
import subprocess
from collections.abc import Iterable

from hwmon.collectors.host.procfs import live_stat

# A shell costs a tenth of a second Python. It keeps the last line that it was sent, and acts when
# its input ends. Start times (field 22) keep it from a process that has taken over a PID.
_SCRIPT = """
trap '' HUP INT TERM
while read -r line; do last=$line; done
set -f -- $last
group=$1
for entry in ${last#"$group"}; do
    pid=${entry%:*}
    stat=$(cat "/proc/$pid/stat") && set -- ${stat##*) } &&
        [ "${20}" = "${entry#*:}" ] && kill -s KILL -- "-$pid" "$pid"
done
[ "${group:-0}" = 0 ] || kill -s KILL -- "-$group"
"""


class Sweeper:
    def __init__(self) -> None:
        self._told: tuple[int | None, tuple[int, ...]] = (None, ())
        self._process: subprocess.Popen[bytes] | None = None
        read_end, self._pipe = os.pipe()
        os.set_blocking(self._pipe, False)
        with contextlib.suppress(OSError):  # an image without a shell ends with its PID 1 anyway
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", _SCRIPT, "hwmon-sweeper"],
                stdin=read_end,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env={"PATH": os.defpath},
                preexec_fn=os.setpgrp,  # noqa: PLW1509 - so that it outlives a kill of hwmon's group
            )
        os.close(read_end)

    def guard(self, group: int | None, pids: Iterable[int]) -> None:
        """Replaces what it was last told."""
        wanted = (group, tuple(pids))
        if not self._process or self._process.poll() is not None or wanted == self._told:
            return
        entries = (f"{pid}:{stat.start_ticks}" for pid in wanted[1] if (stat := live_stat(pid)))
        # A write of up to PIPE_BUF is all or nothing. An entry cut short matches no process.
        line = " ".join([str(group or 0), *entries]).encode()[: select.PIPE_BUF - 1]
        with contextlib.suppress(OSError):
            os.write(self._pipe, line + b"\n")
            self._told = wanted

    def close(self) -> None:
        os.close(self._pipe)
        with contextlib.suppress(subprocess.TimeoutExpired):
            if self._process:
                self._process.wait(0.2)
