"""How near each protocol takes the depth-0 model to the most that it can possibly fit.

python -m experiments.ceiling [out]
"""

import sys
from pathlib import Path

import memlab
from memlab.analysis.separability import linear_ceiling
from memlab.tasks.random_mapping import RandomMapping

SEEDS = [0, 1, 2, 3, 4]


def compare(out, task, *overrides):
    """Returns each seed's threshold under both protocols, and its share of the exact ceiling."""
    words = ["model.num_layers=0", "protocol=memorization,converged", f"seed={SEEDS}"]
    words += [f"task.length={task.length}", f"task.vocabulary={task.vocabulary}", f"out={out}"]
    table = memlab.run([*words, *overrides]).thresholds
    ceilings = {}
    for seed in SEEDS:
        data = task.training_set(seed, task.supply(2000))
        ceilings[seed] = linear_ceiling(data.inputs, data.targets, task.vocabulary)
    table["ceiling"] = table["seed"].map(ceilings)
    table["share"] = (table["threshold"] / table["ceiling"]).round(3)
    columns = ["protocol", "protocol.lr", "seed", "threshold", "threshold_doubled"]
    return table[[*columns, "ceiling", "share"]]


if __name__ == "__main__":
    out = sys.argv[1] if sys.argv[1:] else "results/ceiling"
    table = compare(out, RandomMapping(length=10, vocabulary=10, suffix_bits=0))
    table.to_csv(Path(__file__).with_suffix(".csv"), index=False)
    print(table.to_string(index=False))
    print(table.groupby("protocol")["share"].mean().to_string())
