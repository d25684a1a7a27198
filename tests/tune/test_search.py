"""What is launched, and what is called best. The launches are synthetic, from seeded dice."""

import itertools
import math
import random
import shlex
import time

import pytest

from hwmon.model.errors import UserError
from hwmon.model.runs import TUNE, Run, Step, Tuned
from hwmon.model.servers.events import RunBegan
from hwmon.outputs.terminal import screen
from hwmon.outputs.terminal import tune as output
from hwmon.servers.command import Command
from hwmon.speed.comparison import Z
from hwmon.tune.launcher import Attempt, Disturbed, LaunchFailed, Stopped
from hwmon.tune.search import MOST_LAUNCHES
from hwmon.tune.tuning import Request, Tuning
from hwmon.tune.variants import LEAST_FOR_PROOF, _for_repeated_looks

START = Command.of(["llama-server", "-m", "a.gguf", "-t", "1"])
KEYS = itertools.count()


class Machine:
    """Stands in for the launcher. `result(flags)` is a wait, some fields of Tuned, or a problem.

    The budget is in launches. At half a minute each, the default one allows 60.
    """

    def __init__(self, result, drift=0.0, seed=0, budget=60):
        self.launched, self._result, self._drift = [], result, drift
        self._dice, self._budget = random.Random(seed), budget

    def await_calm(self, _usual_cpus):
        if len(self.launched) >= self._budget:
            raise Stopped("the time was up")

    def launch(self, command, job, _patience):
        self.launched.append(flags := " ".join(command.words[3:]))
        result = self._result(flags)
        if isinstance(result, Exception):
            return Attempt(None, result)
        fields = {"context": 8192} | (result if isinstance(result, dict) else {"wait": result})
        about = {"since": time.time(), "model": "a.gguf"}
        unknown = dict.fromkeys(("subject", "run", "kind", "settings"), "")
        try:
            job.shape(RunBegan(time=0, **unknown, **about, context=fields["context"]))
        except LaunchFailed as failure:
            return Attempt(None, failure)
        wait = fields.pop("wait") * math.exp(self._dice.gauss(0, self._drift))
        tuned = Tuned(wait_seconds=wait, first_token_seconds=1, **fields)
        key = str(next(KEYS))
        return Attempt(Run(id=0, key=key, server=TUNE, seen=time.time(), tuned=tuned, **about))


def tune(machine, *tries, stored=(), **request):
    commands = [START, *(START.changed(shlex.split(flags)) for flags in tries)]
    tuning, attempts = Tuning(Request(commands, **request), stored), []
    tuning.run(machine, math.inf, lambda _: None, attempts.append)
    machine.runs = [attempt.run for attempt in attempts if attempt.run]
    return tuning


def best_of(tuning):
    return " ".join(tuning.variants.best.command.words[3:])


def reused(tuning):
    return [variant.reused for variant in tuning.variants.all]


def share_won(factor, drift, trials=200):
    def result(flags):
        return 100 / factor if flags == "-t 2" else 100

    tunings = (tune(Machine(result, drift, seed), "-t 2") for seed in range(trials))
    return sum(best_of(each) == "-t 2" for each in tunings) / trials


@pytest.mark.slow
@pytest.mark.parametrize("drift", [0.01, 0.04, 0.08])
def test_a_flag_that_does_nothing_wins_at_most_once_in_twenty(drift):
    assert share_won(1, drift) <= 1 / 20


@pytest.mark.slow
@pytest.mark.parametrize("drift", [0.01, 0.04])
def test_a_gain_of_8_percent_is_called_eight_times_in_ten(drift):
    assert share_won(1.08, drift) >= 8 / 10


def test_however_long_it_goes_on_chance_wins_at_most_once_in_twenty():
    dice, looks = random.Random(0), range(1, 1001)
    bounds = [Z * _for_repeated_looks(pairs) * math.sqrt(pairs) for pairs in looks]

    def wins():
        sums = itertools.accumulate(dice.gauss(0, 1) for _ in looks)
        passed = [total > bound for total, bound in zip(sums, bounds, strict=True)]
        return any(passed[LEAST_FOR_PROOF - 1 :])

    assert sum(wins() for _ in range(1000)) <= 1000 / 20


def test_launches_alternate_until_decided():
    machine = Machine({"-t 1": 100, "-t 2": 60, "-t 9": 300}.get)
    assert best_of(tune(machine, "-t 2", "-t 9")) == "-t 2"
    assert machine.launched == ["-t 1", "-t 2", "-t 9"] * 3


def test_a_gain_in_much_noise_is_pursued_as_far_as_the_budget_allows():
    def tuned(budget):
        fast_or_slow = itertools.cycle([100, 130, 130, 100, Disturbed("hot")])

        def result(flags):
            wait = next(fast_or_slow)
            return wait / 1.08 if flags == "-t 2" and isinstance(wait, int) else wait

        tuning = tune(Machine(result, budget=budget), "-t 2")
        return best_of(tuning), tuning.stopped

    assert tuned(60) == ("-t 1", "the time was up")
    assert tuned(300) == ("-t 2", "")


def test_two_lucky_launches_prove_nothing():
    results = itertools.chain([150, 100] * 2, itertools.cycle([100, 150, 150, 100]))
    assert best_of(tune(Machine(lambda _: next(results)), "-t 2")) == "-t 1"


def test_one_unlucky_launch_does_not_make_a_gain_a_loss():
    results = iter([100, 116, *[100, 85] * MOST_LAUNCHES])
    assert best_of(tune(Machine(lambda _: next(results)), "-t 2")) == "-t 2"


def test_it_builds_on_each_gain_and_never_trades_context_or_quality():
    steps = (
        Step("smaller_context", ("-c", "4096"), by_model=True),
        Step("no_drafts", (), ("-t",), by_model=True),
        Step("larger_batch", ("-ub", "2048"), by_model=True),
        Step("more_on_gpu", ("-ngl", "30"), by_model=True),
        Step("flash_attention", ("-fa", "off")),
        Step("more_threads", ("-t", "4"), by_model=True),
        Step("cache_type", ("-ctk", "q8_0")),
    )
    factors = {"-ub": 0.5, "-ngl": 0.5, "-fa": 1.3, "-t 4": 0.8}

    def result(flags):
        wait = 100 * math.prod(factor for flag, factor in factors.items() if flag in flags)
        return {"wait": wait, "steps": steps, "context": 7000 if "-ngl" in flags else 8192}

    tuning = tune(machine := Machine(result))
    assert best_of(tuning) == "-ub 2048 -t 4"
    assert not any("-c" in flags for flags in machine.launched)
    text = screen.plain(output.finished(tuning))
    assert "failed: its context holds 7,000 tokens, and the start's 8,192" in text
    assert "cuts the wait by 60%:\nllama-server -m a.gguf -ub 2048 -t 4\n" in text
    assert text.endswith("--try '--ctx-size 4096'\n  --try '--cache-type-k q8_0'")


def test_a_predicted_gain_that_noise_hid_is_tried_again_on_the_next_leader():
    pin = Step("pin", ("--load-mode", "none"), by_model=True)
    steps = (pin, Step("flash_attention", ("-fa", "off")), Step("margin", ("-fitt", "512")))
    waits = {  # seconds, about as a dense model's on an H200
        "-t 1": 49,
        "-t 1 --load-mode none": 49,
        "-t 1 -fa off": 60,
        "-t 1 -fitt 512": 32,
        "-t 1 -fitt 512 --load-mode none": 28,
    }
    tuning = tune(machine := Machine(lambda flags: {"wait": waits[flags], "steps": steps}))
    assert best_of(tuning) == "-t 1 -fitt 512 --load-mode none"
    assert set(machine.launched) == set(waits)


def test_choosing_takes_at_most_ten_launches():
    steps = tuple(Step(str(n), ("-ub", str(n))) for n in range(30))
    for seed in range(20):
        tune(machine := Machine(lambda _: {"wait": 100, "steps": steps}, 0.04, seed))
        assert len(machine.launched) <= MOST_LAUNCHES


def test_the_time_left_is_that_of_the_launches_left(monkeypatch):
    assert Tuning(Request([START]), ()).seconds_left() == math.inf
    monkeypatch.setattr(time, "time", itertools.count(step=30).__next__)  # as long as each launch
    assert tune(Machine(lambda _: 100)).seconds_left() == 30 * (MOST_LAUNCHES - 1)


def test_a_rival_during_one_variant_does_not_change_the_answer():
    results = iter([{"wait": 200, "other_cpus": 1000}, 100, Disturbed("hot"), *[100] * 40])
    tuning = tune(Machine(lambda _: next(results)), "-t 2")
    start = output.document(tuning)["best"]
    assert (start["changes"], start["wait_seconds"]) == ([], 100)
    assert start["set_aside"] == ["hot", "other work took 1000.0 CPUs"]


def test_a_machine_that_is_never_calm_gets_no_answer():
    tuning = tune(Machine(lambda _: Disturbed("hot")), "-t 2")
    assert not tuning.has_answer
    assert "5 set aside: hot" in screen.plain(output.finished(tuning))


def test_where_the_start_fails_the_quickest_that_works_is_best():
    results = {"-t 1": LaunchFailed("no room"), "-t 2": 90, "-t 3": 50}
    tuning = tune(Machine(results.get), "-t 2", "-t 3")
    assert (best_of(tuning), tuning.has_answer) == ("-t 3", True)
    assert not tune(Machine(results.get)).has_answer


def test_run_again_it_goes_on_from_what_it_measured_of_the_same_work():
    results = iter([100, 50, Stopped("it was interrupted")])
    first = Machine(lambda _: next(results))
    assert tune(first, "-t 2").stopped == "it was interrupted"
    again, other_work = (Machine({"-t 1": 100, "-t 2": 50}.get) for _ in range(2))
    assert reused(tune(again, "-t 2", stored=first.runs)) == [1, 1]
    assert again.launched == ["-t 1", "-t 2"] * 2
    assert reused(tune(other_work, "-t 2", stored=first.runs, workload="agent")) == [0, 0]


def test_old_launches_neither_use_up_the_search_nor_stand_in_for_alternating():
    def result(flags):
        return {"wait": 50 if "-ub" in flags else 100, "steps": (Step("a", ("-ub", "9")),)}

    tune(first := Machine(result, drift=0.1), "-t 2")
    assert first.launched.count("-t 1") > 7
    tune(again := Machine(result), stored=first.runs)
    assert again.launched == ["-t 1 -ub 9", "-t 1", *["-t 1", "-t 1 -ub 9"] * 2]


def test_a_machine_that_has_got_faster_since_the_last_tuning_makes_no_flag_a_gain():
    tune(first := Machine(lambda _: 100, drift=0.08), "-t 2")
    assert first.launched.count("-t 1") == 30
    tuning = tune(Machine(lambda _: 70), "-t 3", stored=first.runs)
    assert best_of(tuning) == "-t 1" and tuning.variants.speed(tuning.variants.all[1]).ratio == 1


def test_a_variant_that_never_took_turns_with_the_start_is_no_answer():
    tune(first := Machine(lambda _: 100), "-t 2")
    assert not tune(Machine(lambda _: 70, budget=1), "-t 3", stored=first.runs).has_answer


def test_when_other_work_ends_the_launches_beside_it_are_made_again():
    others = itertools.chain([1000] * 20, itertools.repeat(0))
    machine = Machine(lambda _: {"wait": 100, "other_cpus": next(others)}, drift=0.08)
    tuning = tune(machine, "-t 2")
    assert [len(tuning.variants.set_aside(each)) for each in tuning.variants.all] == [10, 10]
    assert tuning.has_answer


def test_a_start_that_does_not_fit_is_left_to_place_itself():
    def result(flags):
        return LaunchFailed("no room") if "-ngl" in flags else 100

    tuning = Tuning(Request([START.changed(["-ngl", "99"])]), ())
    tuning.run(Machine(result), math.inf, lambda _: None, lambda _: None)
    assert (best_of(tuning), tuning.has_answer) == ("-t 1", True)


def test_a_start_that_fails_once_lets_no_slower_variant_win():
    results = iter([100, 108, LaunchFailed("no room")])
    assert best_of(tune(Machine(lambda _: next(results)), "-t 2")) == "-t 1"


def test_a_smaller_context_is_said_and_a_key_is_not():
    machine = Machine(lambda flags: {"wait": 100, "context": 4096 if "key" in flags else 8192})
    text = screen.plain(output.finished(tune(machine, "--api-key secret")))
    assert "its context holds 4,096 tokens, not 8,192" in text and "secret" not in text


def test_a_model_that_cannot_be_read_is_no_answer():
    tuning = tune(Machine(lambda _: {"wait": 100, "why_no_steps": "its header is damaged"}))
    assert not tuning.has_answer and "header is damaged" in screen.plain(output.finished(tuning))


def test_a_search_that_could_not_go_on_from_the_best_says_why():
    start = {"wait": 100, "steps": (Step("defaults", (), ("-t",)),)}
    results = {"-t 1": start, "": {"wait": 50, "why_no_steps": "nothing shows what is where"}}
    tuning = tune(Machine(lambda flags: dict(results[flags])))
    text = screen.plain(output.finished(tuning))
    assert tuning.has_answer and "nothing shows what is where" in text and "proven" not in text


def test_a_best_that_was_cut_short_is_not_called_proven():
    results = iter([100, 50, Stopped("it was interrupted")])
    tuning = tune(Machine(lambda _: next(results)), "-t 2")
    assert best_of(tuning) == "-t 2" and "not proven" in screen.plain(output.finished(tuning))


def test_drafts_are_judged_only_on_real_text():
    flags = "--spec-type ngram-simple"
    assert "--prompt" in tune(Machine(lambda _: 100), flags).variants.all[1].failure
    assert not tune(Machine(lambda _: 100), flags, text="real").variants.all[1].failure


def test_recorded_work_that_is_not_there_is_an_error():
    with pytest.raises(UserError, match=r"too little work is recorded for a\.gguf"):
        tune(Machine(lambda _: 100), workload="recorded")
