"""How often `hwmon runs A B` is right, over launches of a real llama-server under a real daemon.

The real difference is a model with six layers in place of five: a fifth more to read for a token.

    python -m benchmarks.servers.runs [PAIRS [THREADS [TOKENS_A_REPLY]]]
"""

import statistics
import sys
import tempfile
from itertools import pairwise
from pathlib import Path

from tests.support.real.llama import LlamaServer, make_model
from tests.support.running import Daemon, eventually, free_port, hwmon_json

LAYER_MB = 60
REQUESTS = 6
SEEN_SECONDS = 20


def launch(daemon, model, port, threads, tokens):
    """One run. Returns the server's own figure for its speed."""
    with LlamaServer(model, "--port", port, "--metrics", "-c", 512, "-t", threads) as server:
        eventually(lambda: any(daemon.values("server_up", "server").values()), SEEN_SECONDS)
        replies = [server.complete(tokens, ignore_eos=True) for _ in range(REQUESTS)]
        counted = daemon.status()["time"] + 1  # for the daemon to poll once more
        eventually(lambda: daemon.status()["time"] > counted)
        server.process.terminate()
        server.process.wait()
    eventually(lambda: not any(daemon.values("server_up", "server").values()), SEEN_SECONDS)
    return statistics.fmean(reply["timings"]["predicted_per_second"] for reply in replies)


def main(pairs=20, threads=1, tokens=48):
    port = free_port()
    with tempfile.TemporaryDirectory() as scratch:
        state = Path(scratch, "state")
        usual, lighter = (make_model(scratch, layers * LAYER_MB) for layers in (6, 5))
        # A lighter launch follows every second usual one, so that each pair is close in time.
        models = [usual, *[usual, lighter, usual] * (pairs // 2)]
        with Daemon(
            "--server", f"127.0.0.1:{port}", state_dir=state, config="interval: 0.5"
        ) as daemon:
            speeds = [launch(daemon, model, port, threads, tokens) for model in models]
        runs = [run for run in hwmon_json("runs", "--state-dir", state)[1]["runs"] if run["model"]]
        assert len(runs) == len(models), f"{len(models)} launches gave {len(runs)} runs"

        def report(title, indices):
            """Returns the verdicts."""
            results = [
                hwmon_json("runs", runs[a]["id"], runs[b]["id"], "--state-dir", state)[1]
                for a, b in indices
            ]
            print(title, "(hwmon's ratio, the server's own, the verdict)")
            for (a, b), result in zip(indices, results, strict=True):
                print(
                    f"  {result['ratio'] or 0:.3f} {speeds[b] / speeds[a]:.3f} {result['verdict']}"
                )
            return [result["verdict"] for result in results]

        alike = list(pairwise(n for n, model in enumerate(models) if model is usual))
        identical = report("Identical launches", alike)
        different = report(
            "A fifth faster", [(n - 1, n) for n, m in enumerate(models) if m is lighter]
        )
    wrong = sum(verdict in ("faster", "slower") for verdict in identical)
    right = different.count("faster")
    unjudged = (identical + different).count("too_few_requests")
    print(f"identical pairs called different: {wrong} of {len(identical)}")
    print(f"real differences called: {right} of {len(different)}")
    faults = sorted({id for run in runs if run["seconds_set_aside"] for id in run["findings"]})
    print(f"pairs with too few requests: {unjudged}", *faults)
    return not unjudged and wrong <= len(identical) / 20 and right >= 0.9 * len(different)


if __name__ == "__main__":
    sys.exit(not main(*map(int, sys.argv[1:])))
