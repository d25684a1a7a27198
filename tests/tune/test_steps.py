"""What a launch shows to be worth trying. The machine is synthetic."""

import pytest

from hwmon.collectors.gpu import metrics as gpu
from hwmon.model.runs import TUNE
from hwmon.model.servers import metrics
from hwmon.speed.setup import setup_of
from hwmon.tune.steps import NO_MARGIN, TRADES, steps_after
from tests.diagnosis.test_outlook import with_card
from tests.support.scene import Scene
from tests.support.synthetic.setups import GIB, model_read


@pytest.mark.parametrize(("spare_mib", "flags"), [(1000, ("-ngl", "99")), (0, None)])
def test_the_whole_model_on_the_card_is_only_offered_and_only_if_it_would_load(spare_mib, flags):
    """Beside the weights and the context, the card needs about 800 MiB."""
    scene = with_card(Scene().set(metrics.UP, 1, TUNE), 4 * GIB)
    run = scene.launch(TUNE, arguments=("--ctx-size 8192",), context=8192)
    read = model_read("dense", "-c 8192", subject=TUNE, run=run)
    size = read.model.token_bytes + 8192 * 131_072 + spare_mib * 2**20
    scene.set(gpu.MEMORY_SIZE, size, "0").set(gpu.SERVER_CARD_MEMORY, 4 * GIB, TUNE, "0").run(4)
    scene.engine.history.add_events([read])
    steps = steps_after(scene.engine.context, setup_of(scene.engine.history, TUNE))
    assert {step.id: step.flags for step in steps if step.id in TRADES}.get(NO_MARGIN) == flags
