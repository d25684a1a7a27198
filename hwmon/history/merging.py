"""Joins what the history file holds with what hwmon learned while that was out of reach."""

import msgspec

from hwmon.model.learned import GpuBest, Learned, Speeds, ThrottlePoint


def merged(stored: Learned, fresh: Learned) -> Learned:
    """Where both know a thing, the one with more evidence stands; or else the fresh one.

    A topic that is not named here stays as it was stored.
    """
    latency = stored.latency | fresh.latency
    for key in stored.latency.keys() & fresh.latency.keys():
        latency[key] = max(fresh.latency[key], stored.latency[key], key=lambda mean: mean.readings)
    gpu_best = stored.gpu_best | fresh.gpu_best
    for card in stored.gpu_best.keys() & fresh.gpu_best.keys():
        both = (msgspec.structs.astuple(each.gpu_best[card]) for each in (stored, fresh))
        gpu_best[card] = GpuBest(*map(max, *both))
    restarts = {
        server: sorted({*stored.restarts.get(server, ()), *fresh.restarts.get(server, ())})
        for server in stored.restarts | fresh.restarts
    }
    return msgspec.structs.replace(
        stored,
        baselines=_baselines(stored.baselines, fresh.baselines),
        throttle_point=_throttle_point(stored.throttle_point, fresh.throttle_point),
        latency=latency,
        gpu_use=stored.gpu_use | fresh.gpu_use,
        gpu_best=gpu_best,
        # Only the stored list can show a part to be missing, and the next round adds to it.
        hardware=stored.hardware or fresh.hardware,
        restarts=restarts,
        conversations=stored.conversations | fresh.conversations,
    )


def _baselines(stored: list[Speeds], fresh: list[Speeds]) -> list[Speeds]:
    records = {(each.server, each.model, each.settings): each for each in stored}
    for new in fresh:
        key = (new.server, new.model, new.settings)
        cells, numa_split = dict(new.cells), new.numa_split
        if old := records.get(key):
            numa_split = old.numa_split or numa_split
            for name, cell in old.cells.items():
                cells[name] = max(cell, cells.get(name, cell), key=lambda each: each.seconds)
        records[key] = msgspec.structs.replace(new, cells=cells, numa_split=numa_split)
    return list(records.values())


def _throttle_point(stored: ThrottlePoint, fresh: ThrottlePoint) -> ThrottlePoint:
    """As if the fresh had been learned on top of the stored."""
    if fresh.onset is not None:
        return ThrottlePoint(onset=min(fresh.onset, stored.onset or fresh.onset))
    if fresh.clean is not None and fresh.clean > (stored.onset or stored.clean or 0):
        return fresh
    return stored
