import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from hwmon.config.settings import Channel
from hwmon.model.findings import Finding, Severity
from hwmon.outputs import notifications
from hwmon.outputs.notifications import Notifier
from tests.support.running import Daemon, eventually

FINDING = Finding(
    "dimm_heating", Severity.WARNING, "a\r\nX-Evil: 1; $(touch x)", "72 °C", (), "Fan.", "look"
)


@pytest.fixture
def receiver():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            server.may_answer.wait()
            status = server.statuses.pop(0) if server.statuses else 200
            if status == 200:
                server.received.append((self.headers, body.decode()))
            self.send_response(status)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.received, server.statuses, server.may_answer = [], [], threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}/SECRET"
        server.may_answer.set()
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.may_answer.set()
        server.shutdown()


def test_opening_and_clearing_reach_a_webhook_and_a_command(tree, receiver, tmp_path):
    config = f"notifications:\n- webhook: {receiver.url}\n- command: [tee, -a, {tmp_path}/events]"
    with Daemon("--root", tree.xeon(), "--interval", "0.1", config=config) as daemon:
        receiver.may_answer.clear()  # a webhook that hangs must not hold up sampling
        tree.heat(0, 0, 77)
        eventually(lambda: daemon.finding("dimm_heating"))
        tree.heat(0, 0, 40)
        eventually(lambda: not daemon.finding("dimm_heating"))
        receiver.may_answer.set()
        eventually(
            lambda: len(receiver.received) == (tmp_path / "events").read_text().count("\n") == 2
        )
    events = [json.loads(body) for _, body in receiver.received]
    assert [(e["event"], e["finding"]["id"]) for e in events] == [
        ("opened", "dimm_heating"),
        ("cleared", "dimm_heating"),
    ]
    assert [json.loads(line) for line in (tmp_path / "events").read_text().splitlines()] == events


def test_plain_text_is_retried_keeps_outside_text_out_of_headers_and_hides_the_url(
    receiver, caplog
):
    receiver.statuses = [500]
    notifier = Notifier([Channel(webhook=receiver.url, format="text")])
    notifier.send("opened", FINDING.but(severity=Severity.INFO))
    notifier.send("opened", FINDING)
    [(headers, body)] = eventually(lambda: receiver.received)
    notifier.close()
    assert body.startswith("WARNING dimm_heating") and body.endswith("72 °C\nFan.\n")
    assert "WARNING dimm_heating" in headers["Title"] and "Evil" not in str(headers)
    assert "answered 500" in caplog.text and "SECRET" not in caplog.text


def test_a_flood_is_held_back_and_the_gravest_is_not_lost_in_it(receiver, monkeypatch):
    monkeypatch.setattr(notifications, "REFILL_SECONDS", 1e6)
    receiver.may_answer.clear()
    notifier = Notifier([Channel(webhook=receiver.url)])
    for number in range(1000):
        notifier.send(
            "opened", FINDING.but(severity=Severity.CRITICAL if number == 500 else Severity.WARNING)
        )
    receiver.may_answer.set()
    eventually(lambda: len(receiver.received) >= notifications.BURST)
    notifier.close()
    assert len(receiver.received) == notifications.BURST
    assert any("critical" in body for _, body in receiver.received)
