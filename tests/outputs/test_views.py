"""The page in a real browser, the report, the terminal view and the demo."""

import subprocess

import pytest

from hwmon.collectors.base import Collector
from hwmon.collectors.servers import metrics as server
from hwmon.daemon.http import HttpServer
from hwmon.engine import demo
from tests.support.bench import START
from tests.support.browser import browse
from tests.support.running import HWMON, Daemon, eventually, hwmon
from tests.support.story import Story
from tests.support.tools import require_tool

MARKUP = '<img src=x onerror="console.error(1)">'


class Marked(Collector):
    name, metrics = "marked", ()

    def collect(self):
        yield server.UP.sample(1, "<b>bold</b>")
        yield server.INFO.sample(1, "<b>bold</b>", MARKUP, "")


def served(story, after_first_request=None):
    requests = []

    def answer(path, query, _accepts):
        if requests and after_first_request:
            after_first_request()
        requests.append(path)
        return story.pipeline.routes.answer(path, query)

    http = HttpServer(("127.0.0.1", 0))
    http.start(answer)
    dom, console = browse(f"http://127.0.0.1:{http.address[1]}/")
    assert (console, set(requests)) == ([], {"/"})
    return dom


def test_a_healthy_page_shows_markup_in_a_name_as_text():
    dom = served(Story(collectors=(*demo.COLLECTORS, Marked)).play_to(120))
    assert "<title>OK" in dom and dom.count('class="dimm h') == 6
    assert "&lt;img src=x" in dom and "<img" not in dom and "<b>bold" not in dom


def test_the_page_refreshes_itself_into_an_incident():
    story = Story().play_to(120)
    dom = served(story, lambda: story.play_to(760))
    assert "<title>CRITICAL" in dom and "simulated machine" in dom
    order = (
        "of memory cycles lost",
        "Point a fan",
        "Socket 1",
        'rect class="critical"',
        ">Sources",
    )
    assert sorted(order, key=dom.index) == list(order)
    assert dom.count("<figure") == 4


def test_a_machine_with_no_sensors_says_so(tree):
    with Daemon("--root", tree) as daemon:
        dom, console = browse(daemon.url)
    assert console == [] and "<title>UNKNOWN" in dom and "no DIMM temperature or throttle" in dom


def test_a_report_is_one_file_that_shows_the_worst_moment(tmp_path):
    Story(tmp_path).play_to(1200).pipeline.close()
    period = ("--state-dir", tmp_path, "--since", START, "--until", START + 1300)
    assert hwmon("report", *period, "-o", tmp_path / "r.html").returncode == 0
    dom, console = browse(f"file://{tmp_path}/r.html")
    assert console == [] and "of memory cycles lost" in dom and dom.count("<figure") >= 4
    assert "src=" not in dom and "http:" not in dom


@pytest.fixture(scope="module")
def played_demo():
    with Daemon("--speed", "1000", verb="demo") as daemon:
        eventually(lambda: "whole story" in daemon.log(), 120)
        yield daemon


def test_the_demo_tells_the_story_and_says_that_it_is_simulated(played_demo):
    events = (
        "SIMULATED",
        "WARNING dimm_heating",
        "CRITICAL dimm_throttling",
        "because of dimm_throttling",
        "cleared",
    )
    assert sorted(events, key=played_demo.log().index) == list(events)
    assert "hwmon_simulated 1" in played_demo.get("/metrics")
    assert played_demo.status()["status"] == "ok"


def test_watch_fits_its_terminal_and_quits_on_q(played_demo, tmp_path):
    tmux = [require_tool("tmux"), "-u", "-S", tmp_path / "tmux"]
    watch = f"{' '.join(HWMON)} watch --daemon {played_demo.address}; echo status $?; sleep 60"
    subprocess.run([*tmux, "new-session", "-d", "-x", "60", "-y", "24", watch], check=True)

    def screen(wanted):
        text = subprocess.check_output([*tmux, "capture-pane", "-p"], text=True)
        return text if wanted in text else None

    try:
        shown = eventually(lambda: screen("Servers"))
        assert shown.startswith("hwmon") and "socket 1" in shown and "█" in shown
        subprocess.run([*tmux, "send-keys", "q"], check=True)
        assert eventually(lambda: screen("status 0"))
    finally:
        subprocess.run([*tmux, "kill-server"], check=True)
