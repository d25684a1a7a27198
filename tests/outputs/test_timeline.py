"""Keeping few points for the charts, and storing them."""

import random

import msgspec
import pytest

from hwmon.model import series
from hwmon.model.chart import Decode, Point
from hwmon.outputs.timeline import SKETCH_POINTS, Sketch, Timeline, stored_points

WEEK = 7 * 86400
DIPS = (40_000, 300_000, 520_000, 590_000)
THROTTLED_AT = 200_000


def a_week():
    """The fast server has four dips of one point, and never falls as low as the slow one."""
    noise = random.Random(1)
    for time in range(0, WEEK, 20):
        fast = 50 if time in DIPS else noise.gauss(100, 1.5)
        servers = {"fast": Decode(fast, 100), "slow": Decode(noise.gauss(10, 0.15), 10)}
        celsius = {"0": noise.randint(50, 53)}
        yield Point(time, celsius, throttled=0.4 * (time == THROTTLED_AT), servers=servers)


def restored():
    timeline = Timeline()
    timeline.restore(msgspec.json.decode(msgspec.json.encode([point])) for point in a_week())
    return timeline


@pytest.mark.parametrize("gather", [restored, lambda: Sketch(a_week())])
def test_thinning_a_week_keeps_every_slowdown_and_the_throttling(gather):
    points = gather().points
    assert len(points) <= SKETCH_POINTS and points[0].time < 3600
    assert tuple(point.time for point in points if point.servers["fast"].speed < 80) == DIPS
    assert [point.time for point in points if point.throttled] == [THROTTLED_AT]


def test_a_dip_between_two_writes_is_stored():
    timeline = Timeline()
    for time, speed in enumerate((20, 20, 9, 20, 20, 20)):
        timeline.add(4 * time, [series.DECODE_SPEED.sample(speed, "llama")])
    assert {point.speed for point in timeline.take_record()} == {9, 20}
    assert timeline.take_record() == []


def test_a_point_of_history_format_1_loads_and_damage_is_passed_over():
    released = [100.0, {"0": 61}, 78, None, 0, 1.6e-7, 24.6, 24.5]
    (point,) = stored_points([None, ["noon"], released, [], {"time": 1}])
    assert (point.celsius, point.decodes) == ({"0": 61}, {"": Decode(24.6, 24.5)})


def test_a_point_comes_back_from_its_json_with_or_without_the_newer_keys():
    point = Point(1, {"0": 61}, speed=2, servers={"a": Decode(2, 3)})
    assert Point.from_document(point.document()) == point
    assert Point.from_document({"time": 1, "speed": 2}).decodes == {"": Decode(2)}
