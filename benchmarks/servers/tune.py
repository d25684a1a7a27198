"""How often `hwmon tune` is right, over launches of a real llama-server.

    python -m benchmarks.servers.tune nothing|gain|rival [TRIALS [BUDGET]]

nothing  The variant has another --alias.
gain     Its model has 12 layers in place of 13, and so is about 8% faster.
rival    It has 8 in place of 12. A busy loop on the server's CPU makes its first launch the slower.
"""

import json
import math
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean, geometric_mean, variance

from tests.support.real import make_gguf
from tests.support.real.llama import llama_command
from tests.support.running import HWMON

ON_ONE_CPU = ("taskset", "-c", "0")
LAYERS = {"nothing": (3, 3), "gain": (13, 12), "rival": (12, 8)}  # the start's and the variant's


def trial(case, budget, own, other):
    """The two variants, and the waits of the start's launches."""
    flags = "--alias other" if own == other else f"-m {other}"
    start = [*ON_ONE_CPU, *llama_command(own, 8080, "-c", 512)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with tempfile.TemporaryDirectory() as state:
        options = ["--json", "--state-dir", state, "--for", budget, "--try", flags]
        with subprocess.Popen([*HWMON, "tune", *options, "--", *start], **pipes) as tune:
            said = tune.stderr.readline()  # a line ends each launch
            if case == "rival":
                with subprocess.Popen([*ON_ONE_CPU, "sh", "-c", "while :; do :; done"]) as rival:
                    said += tune.stderr.readline()
                    rival.kill()
            said += tune.stderr.read()
            waits = re.findall(r"the start: a wait of ([\d.]+) s", said)
            return *json.load(tune.stdout)["variants"], [*map(float, waits)]


def main(case, trials=20, budget="5m"):
    verdicts, ratios, variances = [], [], []
    with tempfile.TemporaryDirectory() as scratch:
        models = [Path(scratch, f"{layers}.gguf") for layers in LAYERS[case]]
        for path in models:
            make_gguf.write(str(path), layers=int(path.stem))
        for _ in range(int(trials)):
            began = time.monotonic()
            start, other, waits = trial(case, budget, *models)
            verdicts.append(other["verdict"])
            ratios += filter(None, [other["ratio"]])
            variances += [variance(map(math.log, waits))] if len(waits) > 1 else []
            print(
                f"{other['verdict']:20} {other['ratio']} ({other['low']} to {other['high']}),",
                f"{start['launches'] + other['launches']} launches,",
                f"{len(start['set_aside'])} and {len(other['set_aside'])} set aside,",
                f"{time.monotonic() - began:.0f} s, the start's waits: {waits}",
                flush=True,
            )
    print(
        f"Of {trials}, it won {verdicts.count('faster')} and lost {verdicts.count('slower')}.",
        f"Its mean ratio was {geometric_mean(ratios):.3f},",
        f"and the start's launches deviated by {math.sqrt(fmean(variances)):.1%}.",
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
