import pytest

from hwmon.collectors.servers.target import Target
from hwmon.collectors.servers.watch.logs import FileFollower, LogFacts
from tests.servers.harness import Watcher, capture


def cache_line(hits, misses, lead=""):
    return f"{lead}moe-cache: steps=512 hits={hits} misses={misses} hit-rate=90.0%\n".encode()


def test_the_cache_hit_rate_is_recent_though_the_log_gives_totals():
    facts, ratios = LogFacts(), []
    for totals in ((900, 100), (1400, 600), (1400, 600), (30, 10)):  # the last: a new server
        facts.feed(cache_line(*totals))
        ratios.append(facts.cache_hit_ratio)
    assert ratios == [0.9, 0.5, 0.5, 0.75]


def test_a_router_s_children_are_kept_apart():
    facts = LogFacts()
    facts.feed(cache_line(900, 100, "[40001] ") + cache_line(5, 5, "[40002] "))
    facts.feed(cache_line(920, 180, "[40001] "))
    assert facts.cache_hit_ratio == 0.2


def test_a_fork_s_own_pattern():
    facts = LogFacts(r"moe-cache:.*hit=(?P<percent>[\d.]+)%")
    facts.feed(b"moe-cache: hit=96.0%\nmoe-cache: hit=1.2.3%\nmoe-cache: hit=960%\n")
    assert facts.cache_hit_ratio == 0.96


@pytest.mark.parametrize("build", ["b9222", "0c1e570"])
def test_drafts_in_captured_logs(build):
    facts = LogFacts()
    facts.feed(capture(build, "log-long-generation-speculative.txt").encode())
    assert 0 < facts.totals["accepted"] < facts.totals["drafted"]


@pytest.mark.parametrize(
    ("build", "name", "task"),
    [
        ("b5649", "log-requests.txt", 11),
        ("b7423", "log-requests.txt", 11),
        ("b9222", "log-lv4.txt", 0),
        ("0c1e570", "log-lv4.txt", 0),
    ],
)
def test_prompt_lengths_in_captured_logs(build, name, task):
    facts = LogFacts()
    facts.feed(capture(build, name).encode())
    assert facts.prompt_tokens(task) == 6


def test_a_file_is_followed_through_truncation_and_rotation(tmp_path):
    path, facts, ratios = tmp_path / "log", LogFacts(), []
    follower = FileFollower(str(path), facts)
    for step, line in enumerate([cache_line(9000, 1000), cache_line(1, 1), cache_line(4, 2)]):
        if step == 2:
            path.rename(tmp_path / "log.1")
        path.write_bytes(line)
        follower.catch_up()
        ratios.append(facts.cache_hit_ratio)
    assert ratios == [0.9, 0.5, 0.75]


def test_the_hit_rate_is_exported_and_a_missing_log_is_named(mock, tmp_path):
    mock.routes = {"/health": {}, "/props": {}, "/slots": []}
    with Watcher(Target("s", mock.endpoint, log=str(tmp_path / "log"))) as watcher:
        assert "expert_cache_hit_ratio" not in watcher.until(lambda seen: seen["up"])
        assert "cannot read the log" in watcher.health.reason
        (tmp_path / "log").write_bytes(cache_line(85, 15))
        assert watcher.until(lambda seen: seen["expert_cache_hit_ratio"] == 0.85)
