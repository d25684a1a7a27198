"""Calls share a thread until one hangs."""

import threading

from hwmon.engine import crew


def test_quick_calls_share_one_thread(monkeypatch):
    monkeypatch.setattr(crew, "PATIENCE_SECONDS", 60)
    workers, threads = crew.Crew(5), []
    for _ in range(3):
        workers.run([lambda: threads.append(threading.get_ident())] * 5, 60, earlier_too=False)
    workers.close()
    assert (len(threads), len(set(threads))) == (15, 1)


def test_calls_that_hang_hold_up_no_other_and_can_be_waited_for_later():
    workers, release, passed, ended = crew.Crew(3), threading.Event(), threading.Event(), []

    def hang():
        ended.append(release.wait())

    workers.run([hang, hang, passed.set], 0, earlier_too=False)
    assert passed.wait(60)
    assert not ended
    release.set()
    workers.run([], 60, earlier_too=True)
    workers.close()
    assert ended == [True, True]
