"""The verdict, the ceiling and the gains, as `explain` and the series give them."""

import msgspec
import pytest

from hwmon.collectors.board import inventory
from hwmon.collectors.gpu import metrics as gpu
from hwmon.collectors.process import tree
from hwmon.model import series
from hwmon.model.outlook import Basis, Evidence, Verdict
from hwmon.model.servers import metrics
from hwmon.model.servers.events import RunBegan
from hwmon.model.servers.shape import ModelUnread
from hwmon.speed.setup import setup_of
from tests.support.scene import Scene
from tests.support.synthetic.setups import GIB, XEON_VM, model_read


def started(flags="", kind="llama", read=True, **fields):
    scene = Scene().set(metrics.UP, 1, "llama")
    about = {"time": scene.now, "subject": "llama", "run": "r"}
    began = RunBegan(**about, since=scene.now, kind=kind, model="m", settings="1", **fields)
    scene.engine.history.add_events([began, *([model_read(flags=flags, **about)] if read else [])])
    return scene


def replied(scene, speed, **fields):
    scene.finish(60, 60 / speed, run="r", **{"depth": 50, **fields})
    return scene.run(2).explain()


def with_card(scene, held=0):
    for metric, value in {gpu.UP: 1, gpu.BANDWIDTH: 3352e9, gpu.MEMORY_SIZE: 80 * GIB}.items():
        scene.set(metric, value, "0")
    return scene.set(gpu.MEMORY_USED, held, "0").set(gpu.SERVER_MEMORY, held, "llama")


def test_the_first_request_beside_an_idle_gpu_could_be_faster():
    answer = replied(with_card(started("-ngl 99 -t 2")), 2.8)
    assert answer.verdict is Verdict.COULD_BE_FASTER
    assert [gain.id for gain in answer.gains] == ["more_on_gpu", "more_threads"]
    assert answer.gains[0].low < 250 < answer.gains[0].high
    assert "--list-devices" in answer.gains[0].change
    document = msgspec.to_builtins(answer.ceiling)
    assert (document["tokens_per_second"], document["devices"][0]["basis"]) == (None, None)


def test_theory_serves_until_the_bandwidth_is_measured():
    scene = started().set(inventory.CHANNELS, 4).set(inventory.FILLED_CHANNELS, 4)
    answer = replied(scene.set(inventory.SPEED, 3200e6, "A1", "0"), 12)
    (ram,) = answer.ceiling.devices
    assert (ram.bytes_per_second, ram.basis) == (102.4e9, Basis.THEORETICAL)
    assert answer.verdict is Verdict.AS_EXPECTED and "hwmon bench" in answer.hint

    scene.engine.history.add_events([XEON_VM.measured])
    answer = replied(scene.run(20), 12)
    assert (answer.ceiling.devices[0].basis, answer.hint) == (Basis.MEASURED, "")
    assert scene.value(series.CEILING) == pytest.approx(80.4 / 3.96, rel=0.01)
    assert scene.value(series.CEILING_SHARE) == pytest.approx(answer.ceiling.share, abs=0.001)


def test_a_share_that_cannot_be_compared_is_not_a_series():
    scene = started()
    scene.engine.history.add_events([XEON_VM.measured])
    answer = replied(scene, 5, depth=30_000)
    assert answer.verdict is Verdict.AS_EXPECTED and "30,000 tokens deep" in answer.verdict_reason
    assert scene.value(series.TOKEN_BYTES) == pytest.approx(3.93e9 + 30_208 * 131_072, rel=0.01)
    assert scene.value(series.CEILING) and scene.value(series.CEILING_SHARE) is None


def test_the_log_s_buffers_place_the_weights():
    scene = with_card(started(model_buffers={"CUDA0": GIB, "CPU_Mapped": 3 * GIB}), held=2 * GIB)
    ceiling = replied(scene, 14).ceiling
    assert ceiling.placement is Evidence.LOG
    assert ceiling.devices[1].token_bytes == pytest.approx(GIB, rel=0.1)


def test_wasted_drafts_are_seen_in_the_requests():
    answer = replied(started("-md d.gguf"), 5, drafted=200, accepted=10)
    assert [gain.id for gain in answer.gains] == ["no_drafts"]


@pytest.mark.parametrize(("threads", "cpus", "offered"), [(4, 4, True), (1, 0.3, False)])
def test_threads_that_no_flag_sets_are_counted_during_a_long_reply(threads, cpus, offered):
    scene = started(kind="ollama").set(tree.BUSY_THREADS, threads, "llama")
    scene.set(tree.CPU, cpus, "llama").set(tree.WAIT, 0, "llama").run(10).finish(43, 10)
    scene.set(tree.BUSY_THREADS, 0, "llama").set(tree.CPU, 0, "llama").run(10)
    assert any("num_thread 16" in gain.change for gain in scene.explain().gains) is offered


@pytest.mark.parametrize(("busy", "cpus", "threads"), [(16, 13, 16), (17, 14, 16), (2, 1.3, 1)])
def test_threads_that_sleep_while_the_gpu_works_count_and_a_helper_does_not(busy, cpus, threads):
    scene = started().set(tree.BUSY_THREADS, busy, "llama").set(tree.WAIT, 0, "llama")
    scene.set(tree.CPU, cpus, "llama").run(10).finish(43, 10).run(2)
    assert setup_of(scene.engine.history, "llama").threads == threads


def test_the_one_thread_that_feeds_a_gpu_during_prefill_is_not_the_server_s_count():
    scene = started().set(tree.BUSY_THREADS, 16, "llama").set(tree.WAIT, 0, "llama")
    scene.set(tree.CPU, 16, "llama").run(10).finish(43, 10)
    scene.set(tree.BUSY_THREADS, 1, "llama").set(tree.CPU, 1, "llama").run(20)
    assert "more_threads" not in [gain.id for gain in scene.explain().gains]


def test_a_reply_that_a_fault_slowed_is_not_as_expected_once_the_fault_has_gone():
    scene = started()
    scene.engine.history.add_events([XEON_VM.measured])
    scene.decoding(10, depth=50).set(tree.MAJOR_FAULTS, 400, "llama").run(30)
    scene.decoding(0, busy=0).set(tree.MAJOR_FAULTS, 0, "llama").run(900)
    answer = scene.explain()
    assert not scene.open and answer.verdict is Verdict.COULD_BE_FASTER
    assert "paging" in answer.verdict_reason


def test_a_gain_is_always_above_the_speed_that_is_shown_beside_it():
    scene = with_card(started("-ngl 99 -t 2"))
    for speed in (2.8, 9, 30, 2):
        answer = scene.decoding(speed, depth=50).run(6).explain()
        shown = answer.last_tokens_per_second
        assert all(gain.before == shown < gain.tokens_per_second for gain in answer.gains)
    assert answer.gains


def test_without_a_model_it_says_why():
    assert "has not been read" in replied(started(kind="vllm", read=False), 50).verdict_reason
    scene = started(read=False)
    scene.engine.history.add_events([ModelUnread(time=0, subject="llama", run="r", reason="so")])
    answer = replied(scene, 50)
    assert (answer.verdict, answer.ceiling) == (Verdict.CANNOT_JUDGE, None)
    assert answer.verdict_reason.endswith(": so.")


def test_a_dead_server_is_offered_nothing():
    scene = with_card(started("-t 2"))
    replied(scene, 2.8)
    answer = scene.set(metrics.UP, 0, "llama").run(60).explain()
    assert (answer.verdict, answer.gains, scene.value(series.TOKEN_BYTES)) == (
        Verdict.DOWN,
        (),
        None,
    )


@pytest.mark.parametrize(
    ("speed", "alone"),
    [(2, "Try fewer threads, a newer build"), (6.8, "no sign of a fault"), (10, "to 85%")],
)
def test_a_low_share_points_to_what_was_found_before_any_guess(speed, alone):
    scene = started()
    scene.engine.history.add_events([XEON_VM.measured])
    assert alone in replied(scene, speed).verdict_reason
    scene.decoding(speed, depth=50).set(tree.MAJOR_FAULTS, 400, "llama").run(30)
    answer = replied(scene, speed)
    assert answer.verdict is Verdict.COULD_BE_FASTER
    assert answer.verdict_reason.endswith("what was found: paging.")
