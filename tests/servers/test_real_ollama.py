"""A real Ollama, whose models run in processes of their own."""

import contextlib
import os
import signal
import subprocess

import pytest

from tests.servers.harness import PATIENCE, Supervised, Watcher, is_alive, living_descendants
from tests.support.llama import Client
from tests.support.running import Daemon, environment_with, eventually, free_port, hwmon
from tests.support.tools import require_tool

MODEL = "random:latest"


class Ollama(Client):
    """The command that starts one on a free port, and a client for it."""

    def __init__(self, home):
        super().__init__(free_port())
        self.command = [require_tool("ollama"), "serve"]
        self._home = home
        self.environment = environment_with(
            HOME=home,
            OLLAMA_MODELS=home / "models",
            OLLAMA_HOST=f"127.0.0.1:{self.address}",
            OLLAMA_NO_CLOUD=1,
        )

    def answers(self):
        with contextlib.suppress(OSError):
            return "version" in self.ask("/api/version", timeout=2)
        return False

    def add(self, model):
        eventually(self.answers, PATIENCE)
        (recipe := self._home / "Modelfile").write_text(f"FROM {model}\n")
        create = [self.command[0], "create", MODEL, "-f", recipe]
        subprocess.run(create, env=self.environment, check=True, capture_output=True)

    def generate(self, tokens, keep_alive="10m"):
        options = {"num_predict": tokens, "num_thread": 1}
        body = {"model": MODEL, "prompt": "hi", "stream": False, "options": options}
        return self.ask("/api/generate", body | {"keep_alive": keep_alive})["eval_count"]


@pytest.fixture
def ollama(tmp_path):
    return Ollama(tmp_path)


@pytest.fixture
def serving(ollama, tiny):
    with subprocess.Popen(ollama.command, env=ollama.environment) as process:
        try:
            ollama.add(tiny)
            yield process
        finally:
            process.terminate()  # killed, it would leave its runner behind


def runners_of(pid):
    return living_descendants(pid, lambda process: process.cmdline()[1:2] == ["runner"])


def test_it_is_found_and_its_model_is_neither_loaded_nor_kept_loaded(ollama, serving):
    name = f"ollama:{ollama.address}"

    def model():
        seen = watcher.look(name)
        info = [s.labels[1] for s in watcher.samples if s.metric.name == "hwmon_server_info"]
        return info[0] if seen.get("up") and info else None

    with Watcher() as watcher:
        alone = watcher.until(lambda seen: seen["up"], name)["process_resident_bytes"]
        assert (model(), ollama.ask("/api/ps")["models"]) == ("", [])

        assert ollama.generate(5) == 5
        eventually(lambda: model() == MODEL, PATIENCE, 0.2)
        seen = watcher.look(name)
        assert {sample.labels[0] for sample in watcher.samples} == {name}
        assert seen["process_resident_bytes"] > alone
        assert not {"busy_slots", "decoded_tokens_total"} & set(seen)  # unknown, not zero
        assert "only to the client" in watcher.health.reason

        ollama.generate(1, keep_alive="2s")
        eventually(lambda: model() == "" and not runners_of(serving.pid), PATIENCE, 0.2)


def test_check_and_explain_say_that_its_speed_cannot_be_read(ollama, serving):
    ollama.generate(5)
    with Daemon("--pid", serving.pid, "--interval", 0.5) as daemon:
        eventually(lambda: daemon.state_of("server") == "unsupported", PATIENCE)
        check, explain = (hwmon(verb, "--daemon", daemon.address) for verb in ("check", "explain"))
    assert "only to the client" in check.stdout
    assert "does not show hwmon its speed" in explain.stdout.splitlines()[0]


def test_back_after_sigkill_without_the_runner_that_outlives_it(ollama, tiny):
    with Supervised(*ollama.command, env=ollama.environment) as daemon:
        ollama.add(tiny)
        daemon.wait_for_phase("running")
        assert ollama.generate(5) == 5
        (runner,) = runners_of(daemon.pid)
        os.kill(runner.ppid(), signal.SIGKILL)
        assert eventually(daemon.restarts, PATIENCE) == {"exited": 1}
        eventually(ollama.answers, PATIENCE)
        assert not is_alive(runner.pid)
        assert ollama.generate(5) == 5
        (runner,) = runners_of(daemon.pid)
    assert not is_alive(runner.pid)
