"""Outside tools that need privilege, run for a process that has given it up."""

import contextlib
import os
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from typing import NamedTuple

from hwmon.collectors.health import Failed, Unsupported

MAX_OUTPUT_BYTES = 1 << 20
_TIMED_OUT = (124, 137)  # timeout(1)


class Output(NamedTuple):
    status: int
    text: str  # standard output and standard error together


def find_tool(name: str, package: str) -> str:
    path = shutil.which(name) or shutil.which(name, path="/usr/sbin:/sbin")
    if path is None:
        raise Unsupported(f"{name} is not installed", f"Install the {package} package.")
    return path


def tool_environment() -> dict[str, str]:
    """Decimal commas would corrupt the output, and a tool must not speak to systemd as hwmon."""
    kept = {name: value for name, value in os.environ.items() if name != "NOTIFY_SOCKET"}
    return {**kept, "LC_ALL": "C"}


class CommandMenu:
    """A small shell that runs one of a fixed list of commands on request, one at a time.

    Started before privileges are dropped, it keeps them. All that it accepts afterwards is
    a position in the list, and it exits when hwmon does.
    """

    def __init__(self, commands: Sequence[Sequence[str]], deadline: float) -> None:
        self._names = [os.path.basename(command[0]) for command in commands]
        self._deadline = deadline
        choices = " ".join(
            f"{index}) set -- {shlex.join(command)};;" for index, command in enumerate(commands)
        )
        script = (
            "trap 'kill $! 2>/dev/null; exit' TERM; trap : HUP INT; "
            f"while read -r choice; do case $choice in {choices} *) exit;; esac; "
            f'timeout -k 1 {deadline:g} "$@" </dev/null 2>&1 & wait $!; '
            "printf '\\0%03d\\0' $?; done"
        )
        self._shell = subprocess.Popen(
            ["/bin/sh", "-c", script, "hwmon-helper"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=tool_environment(),
            bufsize=0,
        )

    def run(self, index: int = 0) -> Output:
        assert self._shell.stdin and self._shell.stdout
        name = self._names[index]
        with contextlib.suppress(BrokenPipeError):
            self._shell.stdin.write(b"%d\n" % index)
        kept = tail = b""
        while not (len(tail) == 5 and tail[0] == tail[4] == 0 and tail[1:4].isdigit()):
            chunk = self._shell.stdout.read(1 << 16)
            if not chunk:
                raise Failed(f"the helper that runs {name} has gone", "Restart hwmon.")
            tail = (tail + chunk[-5:])[-5:]
            if len(kept) <= MAX_OUTPUT_BYTES:
                kept += chunk
        status = int(tail[1:4])
        if status in _TIMED_OUT:
            raise Failed(f"{name} did not finish within {self._deadline:g} s")
        if len(kept) > MAX_OUTPUT_BYTES:
            raise Failed(f"{name} printed more than {MAX_OUTPUT_BYTES} bytes")
        return Output(status, kept[:-5].decode(errors="replace"))

    def close(self) -> None:
        end_helper(self._shell)


def end_helper(process: "subprocess.Popen[bytes]") -> None:
    """End a helper. One that outranks this process exits when it finds its input closed."""
    if process.stdin:
        process.stdin.close()
    with contextlib.suppress(PermissionError):
        process.terminate()
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(0.2)
    if process.stdout:
        process.stdout.close()
