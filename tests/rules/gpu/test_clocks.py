"""Everything that holds a card's clock down, and the loss of a card."""

import pytest

from hwmon.collectors.gpu import metrics as gpu
from hwmon.collectors.gpu.events import GpuError
from tests.rules.gpu.scenes import AT_WORK, GIB, on_gpu


def test_a_stuck_clock_stays_the_cause_after_history_has_forgotten_the_proper_one():
    scene = on_gpu().card(CLOCK=7e8, POWER=90).decoding(20).run(900)
    assert scene.causes == ["gpu_clock_low"] and "gpu_clock_low" in scene.open
    assert not scene.card(CLOCK=1.9e9).decoding(40).run(30).open
    assert "GPU clock" in scene.ruled_out


@pytest.mark.parametrize(
    ("card", "part"),
    [
        ({"CLOCK": 2.1e8, "MAX_CLOCK": 2.1e9}, "core"),
        ({"CLOCK": 4.2e8}, "core"),
        ({"MAX_CLOCK": 2.1e9, "MEMORY_CLOCK": 8.1e8, "MAX_MEMORY_CLOCK": 9.751e9}, "memory"),
    ],
)
def test_a_clock_that_is_low_from_the_start_is_held_against_the_cards_own_limit(card, part):
    assert f"its {part} clock" in on_gpu(20, POWER=90, **card).open["gpu_clock_low"].summary


@pytest.mark.parametrize(
    "card",
    [
        {"CLOCK": 9e8, "POWER": 345},  # at its power limit
        {"CLOCK": 5e8, "POWER": 60, "UTILIZATION": 0.1},  # experts in RAM leave it little to do
        {"CLOCK": 5e8, "POWER": 30, "POWER_LIMIT": None},  # an APU that may be at its limit
        {"CLOCK": 1.3e9, "POWER": 200},  # undervolted
    ],
)
def test_a_clock_that_is_low_for_a_reason_is_no_fault(card):
    assert on_gpu(MAX_CLOCK=2.1e9, **card).ids == []


def test_heat_takes_the_blame_for_the_clock_that_it_lowers():
    scene = on_gpu().card(CLOCK=7e8, POWER=200, TEMPERATURE=92).reason("software_thermal")
    assert scene.decoding(20).run(60).ids == ["gpu_slowdown", "decode_slow"]
    assert "GPU clock" not in scene.ruled_out


@pytest.mark.parametrize(
    ("card", "is_memory"),
    [
        ({"TEMPERATURE": 68}, True),
        ({"TEMPERATURE": 83}, False),
        ({"TEMPERATURE": 57, "OPERATING_TEMPERATURE": 57}, False),  # a laptop's low limit
        ({"TEMPERATURE": 68, "MEMORY_TEMPERATURE": 70, "HOTSPOT_TEMPERATURE": 110}, False),
        ({"TEMPERATURE": 68, "MEMORY_TEMPERATURE": 106, "HOTSPOT_TEMPERATURE": 85}, True),
    ],
)
def test_heat_with_a_cool_core_is_put_down_to_the_memory(card, is_memory):
    finding = on_gpu(20, **card).reason("software_thermal").run(20).open["gpu_slowdown"]
    assert ("in its memory" in finding.summary) == ("backplate" in finding.remedy) == is_memory


@pytest.mark.parametrize(("before", "after"), [(350, 200), (250, 200)])
def test_a_lowered_power_limit_is_the_cause_of_the_fall_that_follows(before, after):
    scene = on_gpu(POWER_LIMIT=before, POWER=before - 5)
    scene.card(POWER_LIMIT=after, POWER=after - 2, CLOCK=9e8).decoding(26).run(60)
    assert scene.causes == ["gpu_power_limit"] and "gpu_clock_low" not in scene.ids


def test_a_power_limit_is_not_blamed_if_it_is_old_or_is_not_reached():
    assert on_gpu(POWER_LIMIT=250, POWER=249).decoding(26).run(60).causes == ["unknown"]
    assert on_gpu(POWER=120).card(POWER_LIMIT=250).decoding(26).run(60).causes == ["unknown"]


def test_a_radeons_remedy_is_in_its_own_drivers_terms():
    scene = on_gpu(0, POWER_LIMIT=200).set(gpu.DRIVER, 1, 0, "amdgpu")
    finding = scene.set(gpu.INFO, 1, 0, "AMD GPU", "0000:03:00.0").run(8).open["gpu_power_limit"]
    assert "/sys/bus/pci/devices/0000:03:00.0/hwmon/*/power1_cap <<< 350000000" in finding.remedy
    assert "nvidia" not in finding.remedy + finding.verify


def test_only_a_real_address_goes_into_a_command():
    scene = on_gpu(0, POWER_LIMIT=200).set(gpu.INFO, 1, 0, "GPU", "0; reboot").run(8)
    assert "`sudo nvidia-smi -i 0 -pl 350`" in scene.open["gpu_power_limit"].remedy


def test_a_loss_comes_with_the_errors_that_went_before_it():
    scene = on_gpu(20).set(gpu.LINK_ERRORS, 0.25, 0, "fatal").run(8).card(UP=0).run(4)
    scene.happens(GpuError, "gpu0", xid=79).happens(GpuError, "gpu1", xid=48).run(4)
    evidence = "\n".join(scene.engine.worst["gpu_lost", "gpu0"].evidence)
    assert "Xid 79" in evidence and "3 fatal" in evidence and "Xid 48" not in evidence


def test_a_card_that_needs_a_reset_is_critical_and_says_so():
    finding = on_gpu(8).card(UP=0, RESET_REQUIRED=1).run(4).open["gpu_lost"]
    assert (finding.severity, finding.summary) == ("critical", "the GPU needs a reset")
    assert "nvidia-smi -i 0 -r" in finding.remedy


@pytest.mark.parametrize(("speed", "cause"), [(20, "gpu_clock_low"), (4, "unknown")])
def test_a_low_clock_explains_a_little_more_than_its_share_and_no_more(speed, cause):
    assert on_gpu().card(CLOCK=1.1e9, POWER=120).decoding(speed).run(60).causes == [cause]


@pytest.mark.parametrize(("total", "cause"), [(20.5, "unknown"), (26, "gpu_slowdown")])
def test_a_hot_second_card_is_blamed_only_if_the_servers_total_reaches_onto_it(total, cause):
    scene = on_gpu(0).holding(total * GIB).card(1, **AT_WORK | {"MEMORY_USED": 6 * GIB}).run(100)
    scene.card(1, TEMPERATURE=90).reason("software_thermal", number=1)
    assert scene.decoding(20).run(60).causes == [cause]


def test_a_clock_locked_a_third_down_is_the_cause_only_if_decode_falls_with_it():
    scene = on_gpu().card(CLOCK=1.3e9, POWER=190).decoding(28).run(900)
    assert scene.ids == ["gpu_clock_low", "decode_slow"] and scene.causes == ["gpu_clock_low"]
    assert not scene.card(CLOCK=1.9e9).decoding(40).run(30).open

    undervolted = on_gpu().card(CLOCK=1.3e9, POWER=190).run(100)
    assert undervolted.decoding(28).run(60).causes == ["unknown"]


def test_a_clock_that_follows_a_lighter_load_is_not_the_cause():
    scene = on_gpu().card(CLOCK=1.3e9, POWER=150, UTILIZATION=0.6).decoding(25)
    assert scene.run(60).causes == ["unknown"]
