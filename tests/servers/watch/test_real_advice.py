"""Advice that a real llama-server earns, through the daemon."""

from tests.servers.harness import PATIENCE
from tests.support.real.llama import LlamaServer
from tests.support.running import Daemon, eventually


def timed(daemon):
    return sum(daemon.values("server_timed_requests_total", "server").values())


def watching(server):
    return Daemon("--pid", server.pid, "--interval", 0.25, config="collectors: {latency: off}")


def test_a_prompt_that_is_read_again_at_every_turn(tiny):
    def converse(first_line):
        before = timed(daemon)
        for turn in range(4):
            server.complete(5, first_line(turn) + "p" * (2000 + 100 * turn))
        eventually(lambda: timed(daemon) == before + 4, PATIENCE)
        return daemon.finding("prompt_reread")

    with LlamaServer(tiny) as server, watching(server) as daemon:
        eventually(lambda: daemon.values("server_busy_slots", "server"), PATIENCE)
        assert not converse(lambda _: "hello")
        assert "2,30" in converse(lambda turn: f"{turn}:00")["summary"]


def test_a_draft_model_that_is_always_wrong(tiny, medium):
    flags = ("--model-draft", tiny, "--spec-type", "draft-simple", "--draft-p-min", 0)
    with LlamaServer(medium, *flags, "-td", 1) as server, watching(server) as daemon:
        eventually(lambda: daemon.values("server_busy_slots", "server"), PATIENCE)
        own = server.complete(20)["timings"]
        finding = eventually(lambda: daemon.finding("draft_waste"), PATIENCE)
    assert f"{own['draft_n_accepted']} of {own['draft_n']} draft" in finding["summary"]
