"""Fuzzes every parser for some seconds each. Needs `pip install atheris`."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path


def fuzz_one(name, seconds):
    import atheris

    with atheris.instrument_imports(include=["hwmon"]):
        from tests.support.parsers import PARSERS, survives

    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(PARSERS[name][1]):
            Path(corpus, str(number)).write_bytes(seed)
        flags = [
            f"-max_total_time={seconds}",
            "-timeout=10",
            f"-artifact_prefix={tempfile.gettempdir()}/",
        ]
        atheris.Setup(["fuzz", corpus, *flags], partial(survives, name))
        atheris.Fuzz()


def main(seconds="60"):
    from tests.support.parsers import PARSERS

    def start(name):
        command = [sys.executable, "-m", "benchmarks.fuzz", seconds, name]
        return subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
        )

    clean = True
    for name in PARSERS:
        with start(name) as fuzzer:
            lines = [line for line in fuzzer.stdout if not line.startswith(("#", "INFO"))]
        clean &= fuzzer.returncode == 0
        print(
            f"{name}: {''.join(lines[-40:] if fuzzer.returncode else lines[-1:])}",
            end="",
            flush=True,
        )
    return clean


if __name__ == "__main__":
    sys.exit(fuzz_one(sys.argv[2], sys.argv[1]) if len(sys.argv) > 2 else not main(*sys.argv[1:]))
