"""How well decode_slow tells an unseen fault from a growing context, on synthetic runs."""

import sys

from tests.support.synthetic.decoding import healthy_run, sagging_run, warned


def main(each=100, first_seed=0):
    seeds = range(first_seed, first_seed + each)
    false_alarms = [seed for seed in seeds if warned(healthy_run(seed))]
    print(f"{each} healthy runs: {len(false_alarms)} warned {false_alarms or ''}")
    for minutes in (1, 2, 5, 10):
        caught = sum(warned(sagging_run(seed, 60 * minutes)) for seed in seeds)
        print(f"{each} sags over {minutes:2} min: {caught / each:.1%} warned")
    return not false_alarms


if __name__ == "__main__":
    sys.exit(not main(*map(int, sys.argv[1:])))
