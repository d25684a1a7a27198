"""What hwmon costs a real llama-server that is using every core, in alternating runs.

Runs of 10 s, the probe's period, each bear their share of it. Shorter runs cancel more of a shared
machine's drift, but overstate the cost: what fell due while hwmon was stopped is done on resuming.
"""

import math
import os
import signal
import statistics
import sys
import tempfile

from tests.support.real.llama import LlamaServer, make_model
from tests.support.running import Daemon

MOST_LOSS = 0.006


def main(pairs=24, run_seconds=10):
    cores = len(os.sched_getaffinity(0))
    with (
        tempfile.TemporaryDirectory() as scratch,
        LlamaServer(make_model(scratch, 800), "-t", cores, "--metrics") as server,
        Daemon() as daemon,
    ):

        def speed(tokens, watched):
            daemon.process.send_signal(signal.SIGCONT if watched else signal.SIGSTOP)
            return server.complete(tokens, cache_prompt=False)["timings"]["predicted_per_second"]

        try:
            tokens = round(run_seconds * speed(200, watched=True))
            losses, unwatched = [], []
            for pair in range(pairs):  # on-off, then off-on, so that drift cancels
                speeds = {on: speed(tokens, on) for on in (pair % 2 == 0, pair % 2 != 0)}
                losses.append(1 - speeds[True] / speeds[False])
                unwatched.append(speeds[False])
        finally:
            daemon.process.send_signal(signal.SIGCONT)
        assert daemon.values("server_decoded_tokens_total")[()]
    student_t = 1.96 + 2.5 / (pairs - 1)  # within 1% from 10 pairs up
    mean, margin = statistics.mean(losses), student_t * statistics.stdev(losses) / math.sqrt(pairs)
    print(f"{cores} threads, {statistics.median(unwatched):.1f} tokens/s, {pairs} pairs of runs")
    print(
        f"loss with hwmon on: {mean:.2%} (95% interval {mean - margin:.2%} to {mean + margin:.2%})"
    )
    return mean < MOST_LOSS


if __name__ == "__main__":
    sys.exit(not main(*map(int, sys.argv[1:])))
