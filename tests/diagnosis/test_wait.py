"""The whole wait. The recordings are real: tests/data/h100 says how they were made."""

import textwrap

import pytest

from hwmon.collectors.board import inventory, topology
from hwmon.collectors.gpu import metrics as gpu
from hwmon.collectors.memory import uncore
from hwmon.collectors.process import cgroup, tree
from hwmon.diagnosis.outlook import outlook
from hwmon.model.outlook import Verdict
from hwmon.model.servers import metrics
from hwmon.model.servers.shape import ModelRead, Offload, Processors, Tuning
from hwmon.model.weights import Block, Context, Model
from hwmon.outputs import speed
from tests.diagnosis.test_outlook import with_card
from tests.support.running import hwmon, hwmon_json
from tests.support.scene import Scene
from tests.support.synthetic.setups import GIB, XEON_VM, model_read
from tests.support.tools import REPOSITORY

DATA = REPOSITORY / "tests/data/h100"
AGENT = "agent-experts-in-ram.om.gz"


def explained(name):
    return hwmon_json("explain", DATA / f"{name}.om.gz")[1]


def test_an_agent_s_session_is_mostly_prefill_and_its_gains_shorten_that():
    answer = explained("agent-experts-in-ram")
    assert answer["wait"]["prefill_seconds"] == pytest.approx(218, rel=0.02)
    assert answer["wait"]["decode_seconds"] == pytest.approx(37, rel=0.1)
    assert (answer["verdict"], answer["cause"]) == ("could_be_faster", None)
    smaller, pinned, batch = answer["gains"][:3]
    assert smaller["id"] == "smaller_context" and int(smaller["flags"][-1]) > 39_400
    assert (pinned["id"], batch["id"]) == ("pinned_weights", "larger_batch")
    assert pinned["prefill_low"] < 1336 < pinned["prefill_high"]  # as llama-bench measured it
    assert "of RAM" in pinned["cost"] and "card's memory" in batch["cost"]
    text = hwmon("explain", DATA / AGENT).stdout
    assert "s in prefill" in text.splitlines()[0]
    # The fullest answer that any recording gets, in a window of 100 columns by 40 lines.
    assert sum(len(textwrap.wrap(line, 100)) or 1 for line in text.splitlines()) <= 40
    assert "  4. " not in text and "  4. " in hwmon("explain", "-v", DATA / AGENT).stdout


def test_an_earlier_run_that_was_faster_at_this_depth_is_named_and_a_trial_has_no_number():
    earlier, trial = explained("depth-sweep")["gains"]
    assert "--cache-type-k q8_0" in earlier["change"]
    assert earlier["low"] < 169 < earlier["high"]  # what the first run made at 32,000
    assert (trial["id"], trial["tokens_per_second"], trial["wait_ratio"]) == (
        "cache_type",
        None,
        None,
    )


def running(flags="", shape="dense", held=0, **fields):
    scene = Scene().set(metrics.UP, 1, "llama")
    words = flags.split()
    arguments = tuple(map(" ".join, zip(words[::2], words[1::2], strict=True)))
    run = scene.launch(model="m", settings=flags or "none", arguments=arguments, **fields)
    read = model_read(shape, flags, time=scene.now, subject="llama", run=run)
    scene.engine.history.add_events([read, XEON_VM.measured])
    return with_card(scene, held * GIB) if held else scene


def turn(scene, prompt, seconds, cached=0, decode=12, reply=60, **fields):
    scene.run(2 * round((seconds + reply / decode) / 2 + 1))
    fields |= {"prompt_tokens": prompt, "cached_tokens": cached, "prefill_seconds": seconds}
    return scene.finish(reply, reply / decode, depth=cached + prompt + reply // 2, **fields).run(2)


def test_the_account_sums_the_run_and_the_figures_beside_it_are_of_one_request():
    scene = turn(running(), 4000, 40).set(metrics.QUEUED, 2, "llama")
    scene.decoding(0, busy=0).run(10).set(metrics.QUEUED, 0, "llama")
    answer = turn(scene, 500, 5, cached=4000, queue_seconds=1).explain()
    assert answer.wait.requests == 2
    assert (answer.wait.prefill_seconds, answer.wait.decode_seconds) == (45, 10)
    assert answer.wait.queue_seconds == pytest.approx(2 * 8 + 1)
    assert (answer.depth, answer.prefill_tokens_per_second, answer.first_token_seconds) == (
        4530,
        100,
        5,
    )
    assert scene.finish(60, 1).run(2).explain().first_token_seconds is None


def test_during_a_prefill_it_gives_the_progress_and_the_time_left():
    scene = turn(running(), 20, 0.1).decoding(0).set(metrics.PREFILLING, 1, "llama").run(4)
    assert speed.statement(scene.explain()) == "llama is reading a prompt."
    for progress in (0.6, 0.7):  # it began at a half, from the cache
        scene.set(metrics.PREFILL_PROGRESS, progress, "llama").run(10)
    assert speed.statement(scene.explain()).endswith("70% done, about 22 s left.")


@pytest.mark.parametrize(
    ("prefill", "verdict"), [(4000, Verdict.AS_EXPECTED), (400, Verdict.COULD_BE_FASTER)]
)
def test_as_expected_needs_prefill_to_be_right_too(prefill, verdict):
    scene = running("--n-gpu-layers 99", held=5)
    assert turn(scene, 2048, 2048 / prefill, decode=250).explain().verdict is verdict


def test_with_long_prompts_of_unknown_length_it_says_how_to_get_a_verdict():
    answer = running().finish(60, 5, depth=50, prefill_seconds=9).run(2).explain()
    assert answer.verdict is Verdict.CANNOT_JUDGE and "a log in a file" in answer.verdict_reason


def copying(ram=100, free=8):
    scene = running("--n-gpu-layers 99 --n-cpu-moe 12", "moe", held=4)
    scene.set(gpu.MEMORY_SIZE, (4 + free) * GIB, "0").set(cgroup.HEADROOM, ram * GIB, "llama", "m")
    scene.set(gpu.MAX_LINK_GENERATION, 4, "0").set(gpu.LINK_WIDTH, 16, "0")
    return {gain.id: gain for gain in turn(scene, 8192, 16, decode=86).explain().gains}


def test_pinning_that_the_ram_cannot_hold_is_never_advised():
    assert "pinned_weights" in copying() and "pinned_weights" not in copying(ram=2)


def test_on_a_full_card_a_larger_batch_comes_with_the_placement_that_makes_room():
    gain = copying(free=0.6)["larger_batch"]
    assert int(gain.flags[gain.flags.index("--n-cpu-moe") + 1]) > 12
    assert gain.tokens_per_second < gain.before and gain.wait_ratio < 0.7
    assert "-ngl" not in copying()["larger_batch"].flags


def larger_batch_on_a_full_card(free_mib, flags=""):
    """Synthetic, after an H100 cut to 16 GiB. There -ub 2048 took 270 MiB, and saved 13%."""
    flags += " --ctx-size 20480 --load-mode none"
    scene = running(flags, "large_moe", held=16 - free_mib / 1024, context=20480)
    scene.set(gpu.MEMORY_SIZE, 16 * GIB, "0")
    for cached, prompt in ((0, 8000), (8000, 2500), (10500, 2500), (13000, 3000)):
        turn(scene, prompt, prompt / 2357, cached, decode=43, reply=150)
    gains = outlook(scene.engine.context, "llama", 1).gains
    return next((each for each in gains if each.id == "larger_batch"), None)


@pytest.mark.parametrize("free_mib", [878, 1100])
def test_a_server_that_places_itself_gives_up_only_the_room_that_a_larger_batch_needs(free_mib):
    gain = larger_batch_on_a_full_card(free_mib)
    assert gain.flags[::2] == ("-ub",) and gain.tokens_per_second < gain.before
    assert 0.8 < gain.wait_ratio < 0.95


def test_a_server_that_was_told_not_to_place_itself_is_not_expected_to_make_room():
    assert larger_batch_on_a_full_card(512) and not larger_batch_on_a_full_card(512, "--fit off")


def prefill_findings(scene):
    return [(each.id, each.cause) for each in scene.raised if each.id == "prefill_slow"]


def learned():
    scene = running()
    for _ in range(4):
        turn(scene, 1024, 10)
    return scene


def test_prefill_that_falls_is_a_warning_until_it_recovers():
    scene = turn(learned(), 1024, 25)
    assert "prefill_slow" not in scene.open
    assert turn(scene, 1024, 25).explain().verdict is Verdict.SLOW
    assert prefill_findings(scene) == [("prefill_slow", "unknown")]
    assert "prefill_slow" not in turn(scene, 1024, 10).open


def test_a_fault_during_the_prompt_is_the_cause():
    scene = turn(learned().decoding(0).set(tree.MAJOR_FAULTS, 400, "llama"), 1024, 40)
    assert prefill_findings(scene) == [("prefill_slow", "paging")]


def test_slower_settings_are_named_and_become_their_own_baseline():
    scene = learned()
    scene.launch(model="m", settings="q8", arguments=("--cache-type-k q8_0",))
    turn(scene, 1024, 100)
    assert "with --cache-type-k q8_0" in scene.open["prefill_slow"].summary
    assert "prefill_slow" not in turn(scene, 1024, 100).open


@pytest.mark.parametrize(
    ("prompt", "seconds", "fields"),
    [(520, 10, {}), (1024, 100, {"cached": 8000}), (1024, 40, {"busy": 4}), (100, 40, {})],
    ids=["a part of a micro-batch", "deep", "beside others", "short"],
)
def test_prefill_at_its_normal_cost_is_not_slow(prompt, seconds, fields):
    scene = learned()
    for _ in range(3):
        turn(scene, prompt, seconds, **fields)
    assert prefill_findings(scene) == []


def founding_machine():
    """Synthetic, from its owner's figures: two sockets, two cards, an expert cache and drafts."""
    scene = Scene().set(metrics.UP, 1, "llama").set(metrics.CACHE_HITS, 0.91, "llama")
    run = scene.launch(model="m", settings="1")
    block = Block(
        100 * 2**20, round(73.5 * GIB / 48), round(73.5 * GIB / 48 / 50), Context(128, 128)
    )
    model = Model("moe", 105 * 10**9, (block,) * 48, GIB)
    on_gpus = Offload(48, 48 * block.whole + GIB, 48 * block.whole + GIB)
    tuning = Tuning(offload=on_gpus, drafting=("--spec-type",), caveat="an expert cache decides")
    cores = Processors(44, 88, 44, 88, uses_gpu=True)
    about = {"time": scene.now, "subject": "llama", "run": run}
    scene.engine.history.add_events(
        [ModelRead(**about, model=model, tuning=tuning, processors=cores)]
    )
    scene.set(inventory.CHANNELS, 8).set(inventory.FILLED_CHANNELS, 6)
    scene.set(inventory.SPEED, 2133e6, "A1", "0")
    for number in "01":
        scene.set(topology.NODE_CPUS, 44, number, number).set(gpu.UP, 1, number)
        scene.set(gpu.BANDWIDTH, 936e9, number).set(
            gpu.SERVER_CARD_MEMORY, 23 * GIB, "llama", number
        )
    drafts = {"steps": 36, "drafted": 40, "accepted": 24}
    turn(scene, 2000, 9, decode=39, **drafts)
    for _ in range(5):
        turn(scene, 2000, 12, cached=129_000, decode=19, **drafts)
    return scene, drafts


def test_the_founding_machine_gets_an_account_and_a_verdict_and_heat_still_leads():
    scene, drafts = founding_machine()
    answer = scene.explain()
    assert answer.verdict is Verdict.AS_EXPECTED and answer.wait.prefill_seconds == 69
    assert "131,030 tokens deep with drafts" in answer.verdict_reason
    scene.set(uncore.CRITICAL_THROTTLE, 4e8, 0, 0)
    for _ in range(4):
        turn(scene, 2000, 12, cached=129_000, decode=9, **drafts)
    assert (scene.explain().verdict, scene.explain().cause) == (Verdict.SLOW, "dimm_throttling")
