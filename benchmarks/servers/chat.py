"""Chat against real servers: how well short replies are timed, and whether hwmon keeps quiet.

    python -m benchmarks.servers.chat [--only NAME]   each case takes about two minutes
    python -m benchmarks.servers.chat --minutes 30    mixed chat, which must raise no warning

hwmon runs as a daemon with its default settings, and is asked what `hwmon explain` would say.
"""

import argparse
import contextlib
import json
import os
import random
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from tests.support.real.llama import Client, llama_command, make_model
from tests.support.real.ollama import Ollama
from tests.support.running import Daemon, eventually, free_port

MODEL_MB = 120  # 60 to 90 tokens a second on one thread
MOST_ERROR = 0.05
REQUESTS_TO_BASELINE, REQUESTS_TO_SLOWDOWN = 20, 10
OLLAMA_REQUESTS = LEAST_HEALTHY_REQUESTS = 10
HOG = ("sh", "-c", "while :; do :; done")
DUTY_SECONDS = 0.01
SHORTEST_SECONDS, LONGEST_SECONDS = 1, 5
PAUSE_SECONDS = 2.3  # a little over a round, so that each reply's figure can be read
SERVER_CPU = max(os.sched_getaffinity(0))
# The flags of each case, and whether its log goes to a file, where hwmon can find it.
LLAMA_CASES = {"polls": ((), False), "totals": (("--metrics",), False), "log": ((), True)}
OLLAMA_CASES = {"ollama": "0", "ollama-engine": "1"}


@contextlib.contextmanager
def on_the_server_s_cpu(*command, **options):
    with subprocess.Popen(["taskset", "-c", str(SERVER_CPU), *command], **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def llama(model, flags, logs_to_file):
    client = Client(free_port())
    with open(model.with_suffix(".log") if logs_to_file else os.devnull, "w") as log:
        command = llama_command(model, client.address, *flags)
        with on_the_server_s_cpu(*command, stdout=log, stderr=log) as process:
            eventually(client.is_ready, 120)
            yield client, process.pid


@contextlib.contextmanager
def watching(pid):
    with Daemon("--pid", pid) as daemon:
        eventually(lambda: any(daemon.values("server_up", "server").values()), 30)
        yield daemon


class Chat:
    """`ask(tokens)` sends one request, and returns the speed that the server gives for it."""

    def __init__(self, daemon, ask):
        self.errors, self.explanation = [], {}
        self._daemon, self._ask, self._random = daemon, ask, random.Random(1)
        self._speed = ask(40)
        time.sleep(PAUSE_SECONDS)

    def turn(self):
        seconds = self._random.uniform(SHORTEST_SECONDS, LONGEST_SECONDS)
        seconds = SHORTEST_SECONDS if len(self.errors) % 4 == 0 else seconds
        self._speed = self._ask(round(seconds * self._speed))
        time.sleep(PAUSE_SECONDS + self._random.random())
        self.explanation = json.loads(self._daemon.get("/api/v1/explain"))
        self.errors.append((self.explanation["last_tokens_per_second"] or 0) / self._speed - 1)

    def turns_until(self, field, most):
        for turn in range(1, most + 1):
            self.turn()
            if self.explanation[field]:
                return turn
        return None

    def report(self, name):
        sizes = sorted(map(abs, self.errors))
        within = sum(size <= MOST_ERROR for size in sizes)
        print(
            f"{name}: {within} of {len(sizes)} replies within 5% of the server's own speed; "
            f"median error {statistics.median(sizes):.1%}, worst {sizes[-1]:.1%}"
        )
        print("  errors:", *(f"{error:+.1%}" for error in self.errors), flush=True)
        return statistics.median(sizes) <= MOST_ERROR and within >= 0.9 * len(sizes)


@contextlib.contextmanager
def paused_half_the_time(pid):
    """Halves a server's speed in a way that no check can see."""
    done = threading.Event()

    def pause_and_resume():
        while not done.wait(DUTY_SECONDS):
            os.kill(pid, signal.SIGSTOP)
            time.sleep(DUTY_SECONDS)
            os.kill(pid, signal.SIGCONT)

    (thread := threading.Thread(target=pause_and_resume)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def llama_case(name, model, hog):
    with llama(model, *LLAMA_CASES[name]) as (client, pid), watching(pid) as daemon:
        chat = Chat(daemon, lambda n: client.complete(n)["timings"]["predicted_per_second"])
        baseline = chat.turns_until("baseline_tokens_per_second", REQUESTS_TO_BASELINE)
        for _ in range(LEAST_HEALTHY_REQUESTS - len(chat.errors)):
            chat.turn()
        if chat.explanation["slowdown"]:
            print(f"{name}: it was slow before being halved; run this on a quieter machine")
        with on_the_server_s_cpu(*HOG) if hog else paused_half_the_time(pid):
            named = chat.turns_until("slowdown", REQUESTS_TO_SLOWDOWN)
    accurate = chat.report(name)
    cause = chat.explanation["cause"]
    print(f"  a baseline after {baseline} requests; half speed named after {named} more ({cause})")
    return bool(accurate and baseline and named)


def ollama_case(name, model):
    ollama = Ollama(Path(tempfile.mkdtemp(dir=model.parent)))
    ollama.environment["OLLAMA_NEW_ENGINE"] = OLLAMA_CASES[name]

    def ask(tokens):
        reply = ollama.reply(tokens)
        return reply["eval_count"] / (reply["eval_duration"] / 1e9)

    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with ollama.serving(model, **quiet) as process, watching(process.pid) as daemon:
        chat = Chat(daemon, ask)
        for _ in range(OLLAMA_REQUESTS):
            chat.turn()
    return chat.report(name)


def healthy_chat(name, model, minutes):
    """Conversations that grow and start over: short and long replies, pauses, two at once."""
    chance, warnings, requests = random.Random(2), {}, 0
    flags, logs_to_file = LLAMA_CASES[name]
    end = time.monotonic() + 60 * minutes
    with llama(model, (*flags, "-np", 2), logs_to_file) as (client, pid), watching(pid) as daemon:
        text = ""
        while time.monotonic() < end:
            text = "" if len(text) > 3000 or chance.random() < 0.15 else text
            text += "".join(chance.choices("abcdefgh ", k=chance.choice([20, 60, 150, 500])))
            beside = client.stream(150, "another user") if chance.random() < 0.1 else None
            text += client.complete(chance.choice([8, 60, 100, 200, 350, 900]), text)["content"]
            requests += 1 + bool(beside and beside.wait())
            time.sleep(chance.choice([0, 1, 3, 8, 25]))
            status = daemon.status()
            for finding in (*status["findings"], *status["recent"]):
                if finding["severity"] != "info":
                    warnings[finding["id"], finding["since"]] = finding["summary"]
        timed = sum(daemon.values("server_timed_requests_total", "server").values())
    print(f"{name}: {minutes:g} minutes, {requests} requests, {timed:g} timed")
    print(f"  {len(warnings)} warnings")
    for (id, _), summary in warnings.items():
        print(f"  {id}: {summary}")
    return not warnings


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--only", choices=[*LLAMA_CASES, *OLLAMA_CASES], action="append")
    parser.add_argument("--minutes", type=float, help="of healthy chat (default case: log)")
    parser.add_argument("--hog", action="store_true", help="halve the speed with a visible cause")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        model = make_model(scratch, MODEL_MB)
        if options.minutes:
            met = [healthy_chat(name, model, options.minutes) for name in options.only or ["log"]]
        else:
            names = options.only or [*LLAMA_CASES, *OLLAMA_CASES]
            met = [
                llama_case(n, model, options.hog) if n in LLAMA_CASES else ollama_case(n, model)
                for n in names
            ]
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())
