import pytest

from hwmon.collectors.gpu import metrics as gpu
from hwmon.collectors.gpu.events import GpuNeighbour
from tests.rules.gpu.scenes import GIB, on_gpu


def sharing(scene, others):
    return scene.set(gpu.SERVER_UTILIZATION, 0.95 - others, "llama", 0).card(
        OTHER_UTILIZATION=others
    )


def test_the_neighbour_is_named_and_its_leaving_clears_the_finding():
    scene = sharing(on_gpu(0), 0.03).run(100).happens(GpuNeighbour, "gpu0", name="python3", pid=958)
    sharing(scene, 0.7).decoding(10).run(20)
    assert scene.causes == ["gpu_contention"]
    assert scene.open["gpu_contention"].summary == "other work takes 70% of gpu0: python3 (PID 958)"
    assert scene.run(900).ids == ["gpu_contention", "decode_slow"]
    assert not sharing(scene, 0.03).decoding(40).run(30).open
    assert "GPU contention" in scene.ruled_out


def test_another_server_is_named_as_a_server():
    scene = sharing(on_gpu(0), 0).run(100).set(gpu.SERVER_UTILIZATION, 0.5, "ollama", 0)
    finding = scene.decoding(20).run(20).open["gpu_contention"]
    assert finding.subject == "llama" and finding.summary.endswith("the server ollama")


def test_a_desktops_standing_use_is_not_blamed_for_a_later_fall():
    assert sharing(on_gpu(0), 0.3).run(100).decoding(25).run(60).causes == ["unknown"]


def test_other_work_that_costs_nothing_is_no_fault():
    assert sharing(sharing(on_gpu(0), 0).run(100), 0.6).run(60).ids == []


def test_work_on_a_card_that_the_server_has_only_opened_is_not_blamed():
    scene = sharing(on_gpu(0), 0).card(1, UP=1, UTILIZATION=0, OTHER_UTILIZATION=0)
    scene.set(gpu.SERVER_UTILIZATION, 0, "llama", 1).set(gpu.SERVER_CARD_MEMORY, 3e8, "llama", 1)
    scene.run(100).card(1, UTILIZATION=1, OTHER_UTILIZATION=1).decoding(20).run(60)
    assert scene.causes == ["unknown"]


@pytest.mark.parametrize(
    ("before", "after", "cause"),
    [
        ({}, {"MEMORY_USED": 22 * GIB, "UTILIZATION": 1}, "gpu_contention"),
        ({"POWER": 200}, {"POWER": 340}, "gpu_contention"),  # it was loaded already
        ({"UTILIZATION": 0.1, "POWER": 120}, {"UTILIZATION": 1}, "gpu_contention"),
        ({}, {"MEMORY_USED": 22 * GIB}, "unknown"),  # a browser opened, and does nothing
        ({"UTILIZATION": 0.5}, {"UTILIZATION": 0.9, "POWER": 200}, "unknown"),  # held back
        ({"MEMORY_USED": 20.6 * GIB, "POWER": 200}, {"POWER": 340}, "unknown"),  # nobody is there
    ],
)
def test_without_shares_by_process_the_work_is_inferred(before, after, cause):
    assert on_gpu(**before).card(**after).decoding(20).run(60).causes == [cause]


def test_it_is_inferred_on_the_second_of_two_cards_from_a_servers_total_alone():
    half = {"UP": 1, "UTILIZATION": 0.48, "POWER": 200, "MEMORY_USED": 10.3 * GIB}
    scene = on_gpu(0, **half).card(1, **half).run(100)
    scene.card(1, UTILIZATION=1, POWER=340, MEMORY_USED=14 * GIB).decoding(22).run(30)
    assert scene.open["gpu_contention"].summary == "other work seems to be sharing gpu1"


def test_an_inferred_neighbour_stays_one_incident_while_the_readings_wander():
    scene = on_gpu().card(MEMORY_USED=23 * GIB, UTILIZATION=1).decoding(20).run(30)
    scene.card(UTILIZATION=0.97).run(12).card(UTILIZATION=1).run(12)
    assert scene.ids == ["gpu_contention", "decode_slow"]
    assert not scene.card(UTILIZATION=0.95).decoding(40).run(30).open
