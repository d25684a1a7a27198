"""Stand-in servers under any name and user, in a network of the test's own."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from hwmon.collectors.host.syscalls import call_libc
from tests.support.running import eventually
from tests.support.tools import require_root, require_tool

NOBODY = 65534
CLONE_NEWNET = 0x40000000
# Another user may not be able to reach the one that runs the tests.
PYTHON = shutil.which("python3", path="/usr/bin") or sys.executable


def ip(*commands, inside=None):
    enter = ["nsenter", f"--net=/proc/{inside}/ns/net"] if inside else []
    script = "\n".join(commands).encode()
    subprocess.run([*enter, require_tool("ip"), "-batch", "-"], input=script, check=True)


@pytest.fixture
def _own_network():
    """Nothing can be reached from it but what the test sets up."""
    require_root("to make network namespaces")
    with open("/proc/self/ns/net") as original:
        try:
            call_libc("unshare", CLONE_NEWNET)
        except PermissionError:
            pytest.skip("network namespaces cannot be made here")
        try:
            ip("link set lo up")
            yield
        finally:
            call_libc("setns", original.fileno(), CLONE_NEWNET)


class Stage:
    """Starts processes in a folder that anyone may use, and ends them with the test."""

    def __init__(self, folder, stack):
        self.folder, self._stack = folder, stack

    def start(self, *command, user=None, **options):
        if user is not None:
            require_root("to run as another user")
            options |= {
                "user": user,
                "group": user,
                "extra_groups": options.get("extra_groups", []),
            }
        options = {"stdin": subprocess.PIPE, "cwd": self.folder} | options
        process = self._stack.enter_context(subprocess.Popen([*map(str, command)], **options))
        self._stack.callback(process.kill)
        return process

    def server(self, program, *arguments, listen="", prefix=(), env=None, **options):
        """The stand-in, once it listens. `asked()` gives the requests that it has had."""
        script = self.folder / program
        script.parent.mkdir(exist_ok=True)
        if not script.exists():
            shutil.copy(Path(__file__).with_name("stand_in.py"), script)
        descriptor, output = tempfile.mkstemp(dir=self.folder)
        environment = {"LISTEN": listen, "PATH": os.environ["PATH"], **(env or {})}
        with open(descriptor) as file:
            command = (*prefix, PYTHON, "-S", script, *arguments)
            process = self.start(*command, stdout=file, env=environment, **options)
        process.asked = lambda: Path(output).read_text().splitlines()[1:]
        eventually(Path(output).read_text, pause=0.01)
        return process

    def idler(self, *arguments, **options):
        """A look-alike that does nothing."""
        shell = shutil.which("sh")
        idler = self.start("llama-server", "-c", "read x", *arguments, executable=shell, **options)
        eventually(psutil.Process(idler.pid).cmdline, pause=0.001)  # exec sets that last
        return idler


@pytest.fixture
def stage():
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        os.chmod(folder, 0o1777)
        yield Stage(Path(folder), stack)
