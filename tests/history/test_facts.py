from hwmon.collectors.gpu import metrics as gpu
from hwmon.history.facts import Facts
from hwmon.history.upgrade.spans import SpanUpgrade
from hwmon.model.outlook import Evidence
from hwmon.model.servers import metrics
from hwmon.model.servers.events import End, Outage, OutageEnded, RunEnded
from hwmon.speed.setup import setup_of
from tests.diagnosis.test_outlook import with_card
from tests.support.scene import Scene
from tests.support.synthetic.setups import GIB, model_read


def test_a_look_at_a_dying_server_does_not_hide_what_the_next_one_holds():
    scene = with_card(Scene().set(metrics.UP, 1, "llama"), 3 * GIB)
    scene.set(gpu.SERVER_CARD_MEMORY, 3 * GIB, "llama", "0").run(4)
    history, about = scene.engine.history, {"time": scene.now, "subject": "llama"}
    old = scene.launch(run="old")
    history.add_events([RunEnded(**about, run=old, end=End.STOPPED), model_read(**about, run=old)])
    history.add_events([model_read(**about, run=scene.launch(run="new"))])
    assert setup_of(history, "llama").placement.evidence is Evidence.GPU_MEMORY


def test_two_runs_within_a_second_of_an_old_recording_are_told_apart():
    upgrade, facts = SpanUpgrade(), Facts()
    for time, model in ((1.6, "first"), (2.4, "second")):
        samples = [metrics.UP.sample(1, "llama"), metrics.INFO.sample(1, "llama", model, "")]
        for event in upgrade.events([(time, each) for each in samples], []):
            facts.add(event)
    assert [run.model for run in facts] == ["second"]


def test_an_outage_can_come_again():
    facts, outage = Facts(), Outage(time=0, subject="llama", kind="llama")
    for event in (outage, OutageEnded(time=1, subject="llama"), outage):
        facts.add(event)
    assert list(facts) == [outage]
