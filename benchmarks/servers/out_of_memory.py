"""A real llama-server killed by its cgroup's memory limit, in the rig: what hwmon says of it.

Run as root: python -m benchmarks.servers.out_of_memory [found] [unit] [child]
"""

import re
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from tests.rig.machine import booted
from tests.rig.scenarios.deaths import WAYS, squeeze, watched
from tests.support.real.llama import make_model
from tests.support.tools import require_tool

COMMAND = "/opt/llama/bin/llama-server -m /opt/llama/model.gguf -t 1 -c 131072 --no-warmup"


def pack_llama(archive, scratch):
    """The server, the libraries that came with it, and a small model."""
    program = Path(require_tool("llama-server"))
    libraries = re.findall(r"=> (\S+)", subprocess.check_output(["ldd", program], text=True))
    with tarfile.open(archive, "w", dereference=True) as tar:
        tar.add(program, "llama/bin/llama-server")
        tar.add(make_model(scratch), "llama/model.gguf")
        for library in map(Path, libraries):
            if library.is_relative_to(program.parent):
                tar.add(library, f"llama/lib/{library.name}")


def main(ways):
    with tempfile.TemporaryDirectory() as scratch, booted(Path(scratch)) as guest:
        pack_llama(guest.shared / "llama.tar", scratch)
        guest.run("tar -xf /out/llama.tar -C /opt")
        for way in ways:
            with watched(guest, way, COMMAND) as group:
                warning, crash = squeeze(guest, group)
                print(f"{way}: warned: {warning['summary']}\n{way}: cause: {crash['cause']}")
                print(guest.attempt("hwmon check -v").out, flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or WAYS)
