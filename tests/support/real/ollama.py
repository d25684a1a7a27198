"""A real Ollama, with a model of random weights."""

import contextlib
import subprocess

from tests.support.real.llama import Client
from tests.support.running import environment_with, eventually, free_port
from tests.support.tools import require_tool

ONE_THREAD = {"num_thread": 1}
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
        eventually(self.answers, 90)
        (recipe := self._home / "Modelfile").write_text(f"FROM {model}\n")
        create = [self.command[0], "create", MODEL, "-f", recipe]
        subprocess.run(create, env=self.environment, check=True, capture_output=True)

    @contextlib.contextmanager
    def serving(self, model, **options):
        with subprocess.Popen(self.command, env=self.environment, **options) as process:
            try:
                self.add(model)
                yield process
            finally:
                process.terminate()  # killed, it would leave its runner behind

    @staticmethod
    def request(tokens, keep_alive="10m"):
        options = ONE_THREAD | {"num_predict": tokens}
        body = {"model": MODEL, "prompt": "hi", "stream": False, "options": options}
        return body | {"keep_alive": keep_alive}

    def reply(self, tokens, keep_alive="10m"):
        return self.ask("/api/generate", self.request(tokens, keep_alive))

    def generate(self, tokens, keep_alive="10m"):
        return self.reply(tokens, keep_alive)["eval_count"]
