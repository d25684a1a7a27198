"""The HTTP server, with clients that are many, slow or odd."""

import contextlib
import gzip
import http.client
import socket
import threading

import psutil
import pytest
from prometheus_client.openmetrics import parser as openmetrics

from hwmon.daemon import http as server_module
from hwmon.daemon.errands import Errands
from hwmon.daemon.http import MAX_CONNECTIONS, HttpServer, Response
from tests.support.running import Daemon, eventually, get
from tests.support.synthetic.story import Story
from tests.support.synthetic.trees import Tree

PROMETHEUS_ACCEPTS = "application/openmetrics-text;version=1.0.0,text/plain;version=0.0.4;q=0.5"


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with Daemon("--root", Tree(tmp_path_factory.mktemp("tree")).xeon()) as running:
        yield running


def connect(address):
    host, port = address.split(":")
    return socket.create_connection((host, int(port)), timeout=30)


def serve(handler, host="127.0.0.1"):
    server = HttpServer((host, 0))
    server.start(handler)
    return f"127.0.0.1:{server.address[1]}"


def test_a_crowd_of_idle_and_slow_clients_starves_no_scrape(daemon):
    process = psutil.Process(daemon.pid)
    threads, descriptors = process.num_threads(), process.num_fds()
    prometheus = http.client.HTTPConnection(daemon.address, timeout=30)

    def scrape_on_one_connection():
        prometheus.request("GET", "/metrics")
        return prometheus.getresponse().read()

    assert scrape_on_one_connection()
    crowd = [connect(daemon.address) for _ in range(600)]
    assert b"hwmon_dimm_temperature_celsius" in scrape_on_one_connection()
    for number, client in enumerate(crowd[-20:]):
        client.sendall(b"GET /metr" if number % 2 else b"GET /metrics HTTP/1.1\r\n\r\n" * 500)
    for _ in range(40):
        assert "hwmon_dimm_temperature_celsius" in daemon.get("/metrics")
    assert process.num_threads() == threads
    assert process.num_fds() <= descriptors + MAX_CONNECTIONS + 8
    for client in (prometheus, *crowd):
        client.close()
    eventually(lambda: process.num_fds() <= descriptors + 2)


@pytest.mark.parametrize(
    ("request_text", "status"),
    [
        (b"GET /" + b"a" * 16_379, 431),
        (b"POST /metrics HTTP/1.1\r\nContent-Length: 99999999999\r\n\r\n", 405),
        (b"\x16\x03\x01 nonsense\r\n\r\n", 400),
        (b"GET /../../etc/passwd HTTP/1.0\r\n\r\n", 404),
        (b"GET /healthz HTTP/1.0\n\n", 200),
        (b"GET /healthz HTTP/1.1\r\n\r\nHEAD /metrics?x=%ff HTTP/1.1\r\n\r\n", 200),
    ],
    ids=lambda value: str(value)[:20],
)
def test_odd_requests_get_a_plain_answer(daemon, request_text, status):
    with connect(daemon.address) as client:
        client.sendall(request_text)
        client.shutdown(socket.SHUT_WR)
        assert int(client.makefile("rb").readline().split()[1]) == status
    assert daemon.get("/healthz") == "ok\n"


def test_prometheus_gets_gzipped_openmetrics_with_the_same_series(daemon):
    connection = http.client.HTTPConnection(daemon.address, timeout=30)
    connection.request(
        "GET", "/metrics", headers={"Accept": PROMETHEUS_ACCEPTS, "Accept-Encoding": "gzip"}
    )
    reply = connection.getresponse()
    assert reply.headers["Content-Type"].startswith("application/openmetrics-text")
    assert reply.headers["Content-Encoding"] == "gzip"
    families = openmetrics.text_string_to_metric_families(gzip.decompress(reply.read()).decode())
    connection.close()
    plain = daemon.get("/metrics")
    names = {sample.name for family in families for sample in family.samples}
    assert "hwmon_status" in names and all(f"\n{name}" in plain for name in names)


def test_a_bare_port_serves_ipv4_and_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        hosts = ["127.0.0.1"]  # where there is no IPv6, IPv4 must still work
    else:
        hosts = ["127.0.0.1", "[::1]"]
    port = serve(lambda *_: Response(b"ok"), host="").partition(":")[2]
    assert {get(f"http://{host}:{port}/") for host in hosts} == {"ok"}


def test_pages_that_take_for_ever_delay_no_scrape():
    rendering, may_finish = threading.Event(), threading.Event()

    def answer(path, *_):
        if path == "/":
            rendering.set()
            may_finish.wait()
        return Response(path.encode())

    address = serve(answer)
    viewers = [connect(address) for _ in range(8)]
    for viewer in viewers:
        viewer.sendall(b"GET / HTTP/1.1\r\n\r\n")
    assert rendering.wait(30) and get(f"http://{address}/metrics") == "/metrics"
    may_finish.set()
    for viewer in viewers:
        viewer.close()


@pytest.mark.parametrize("sent", [b"", b"GET /metr", b"GET /large HTTP/1.1\r\n\r\n"])
def test_a_client_that_stops_half_way_is_dropped(monkeypatch, sent):
    monkeypatch.setattr(server_module, "SWEEP_SECONDS", 1)
    address = serve(lambda *_: Response(bytes(32 << 20)))
    with connect(address) as client:
        client.sendall(sent)

        def is_held():
            peers = [each.raddr for each in psutil.Process().net_connections("tcp")]
            return client.getsockname() in peers

        eventually(is_held, pause=0.01)
        monkeypatch.setattr(server_module, "REQUEST_SECONDS", 0)
        eventually(lambda: not is_held())


def test_a_client_that_asks_without_reading_gets_one_whole_reply_and_no_more(caplog):
    large = bytes(32 << 20)  # more than the kernel's buffers take
    answering = threading.Event()

    def answer(path, *_):
        answering.set()
        return Response(large if path == "/large" else b"small")

    address = serve(answer)
    with connect(address) as client:
        client.sendall(b"GET /large HTTP/1.1\r\n\r\n" * 3)
        assert answering.wait(30)
        # The worker takes clients in turn, so after these it has seen the second request.
        assert [get(f"http://{address}/") for _ in range(2)] == ["small"] * 2
        assert not caplog.records
        _, _, after_the_head = client.makefile("rb").read().partition(b"\r\n\r\n")
    assert len(after_the_head) == len(large)


def test_a_newcomer_is_not_taken_for_the_idler_that_it_replaces(monkeypatch):
    monkeypatch.setattr(server_module, "MAX_CONNECTIONS", 2)
    scraping, may_finish = threading.Event(), threading.Event()

    def answer(path, *_):
        if path == "/metrics":
            scraping.set()
            may_finish.wait()
        return Response(b"ok")

    def reply_to(client):
        reply = http.client.HTTPResponse(client)
        reply.begin()
        return reply.read()

    address = serve(answer)
    with connect(address) as idler, connect(address) as scraper:
        scraper.sendall(b"GET /metrics HTTP/1.1\r\n\r\n")
        assert scraping.wait(30)
        # The server is held in that scrape, so it learns of these two at once.
        with connect(address) as newcomer:
            idler.sendall(b"G")
            may_finish.set()
            with contextlib.suppress(ConnectionResetError):
                assert idler.recv(1) == b""
            assert reply_to(scraper) == b"ok"
            for client in (scraper, newcomer):  # the first shows that the server has moved on
                client.sendall(b"GET /healthz HTTP/1.1\r\n\r\n")
                assert reply_to(client) == b"ok"


def test_a_request_during_a_round_gets_the_last_one_without_waiting(monkeypatch):
    story = Story().play_to(60)
    monitor, routes = story.pipeline.monitor, story.pipeline.routes
    judge, statuses = monitor.judge, []

    def judge_while_asked(*arguments):
        for path in ("/", "/metrics", "/api/v1/status", "/api/v1/timeline"):
            statuses.append(routes.answer(path, {}).status)
        return judge(*arguments)

    monkeypatch.setattr(monitor, "judge", judge_while_asked)
    story.pipeline.round()
    assert statuses == [200] * 4


def test_an_errand_runs_on_the_loop_s_thread_and_its_failure_stays_with_the_asker():
    woken, results = threading.Semaphore(0), []
    errands = Errands(woken.release)

    def ask():
        results.append(errands.ask(threading.current_thread))
        try:
            errands.ask(lambda: 1 / 0)
        except ZeroDivisionError:
            results.append("failed")

    asker = threading.Thread(target=ask)
    asker.start()
    for _ in range(2):
        assert woken.acquire(timeout=30)
        errands.run()
    asker.join()
    assert results == [threading.current_thread(), "failed"]
