"""How early dimm_heating warns, and how often it cries wolf, on synthetic runs."""

import statistics
import sys

from tests.support.synthetic.thermal import (
    HEALTHY,
    INCIDENTS,
    raised_by,
    synthetic_run,
    warning_seconds,
)


def main(each=100, first_seed=0):
    seeds = range(first_seed, first_seed + each)
    leads = {kind: [warning_seconds(synthetic_run(kind, s)) for s in seeds] for kind in INCIDENTS}
    leads["all incidents"] = everything = [lead for group in leads.values() for lead in group]
    print(f"{'synthetic runs':20} {'runs':>5} {'median':>8} {'least':>7} {'120 s or more':>14}")
    for kind, group in leads.items():
        timely = sum(lead >= 120 for lead in group) / len(group)
        median = statistics.median(group)
        print(f"{kind:20} {len(group):5} {median:6.0f} s {min(group):5.0f} s {timely:14.1%}")
    false_alarms = 0
    for kind in HEALTHY:
        warned = [seed for seed in seeds if raised_by(synthetic_run(kind, seed))]
        false_alarms += len(warned)
        print(f"{kind:20} {each:5}   {len(warned)} warned {warned or ''}")
    return statistics.median(everything) >= 200 and timely >= 0.95 and not false_alarms


if __name__ == "__main__":
    sys.exit(not main(*map(int, sys.argv[1:])))
