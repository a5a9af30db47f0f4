"""The papers' numbers, matched to a configuration by its task and architecture.

thresholds.csv: Tables 1-6 of Krishnan, Guo and Hundiwala, "The Memorization Capabilities of Neural
Networks". crossings.csv: mean crossing times read from the figures of So, Lee and No, "Slower
Generalization, Faster Memorization" (arXiv 2605.14659).
"""

import csv
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

DIMENSIONS = ("hidden_size", "d_ff", "num_heads", "num_layers")
RANDOM_MAPPING = {"name": "random_mapping", "length": 10, "vocabulary": 10, "suffix_bits": 0}
ALIGNMENT = {"name": "needleman_wunsch", "match": 5, "mismatch": -4, "gap": -5, "suffix_bits": 0}
# A task's recipe has one of these only if it departs from the papers' task.
VARIANTS = {
    "noise",
    "target_length",
    "target_vocabulary",
    "distinct_targets",
    "zipf",
    "repeated_share",
    "random_labels",
}
THRESHOLD_RECIPE = {
    "protocol.schedule": "linear",
    "protocol.final_lr_ratio": 0,
    "protocol.warmup_updates": 0,
    "protocol.beta1": 0.9,
    "protocol.beta2": 0.999,
    "protocol.eps": 1e-8,
    "protocol.weight_decay": 0.01,
    "protocol.clip": 1,
    "protocol.batch_size": 32,
    "protocol.last_batch": "short",
    "protocol.max_epochs": 500,
    "protocol.eval_every": None,
    "protocol.plateau_patience": 3,
    "protocol.plateau_delta": 1e-4,
    "protocol.optimizer._target_": None,
    "study.fit_accuracy": 1,
}
MLP_RECIPE = {"protocol.lr": 1e-2}
TRANSFORMER_RECIPE = {"protocol.lr": 5e-4, "model.dropout": 0.1}


@functools.cache
def rows(table: str) -> list[dict[str, str]]:
    """Returns the rows of the published table `thresholds` or `crossings`, as text."""
    with Path(__file__).with_name(f"{table}.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def threshold(recipe: Mapping[str, Any]) -> dict[str, float]:
    """Returns the published threshold's `mean`, `median` and `std`; nothing if there is none."""
    model = recipe["model"]
    if RANDOM_MAPPING.items() <= recipe["task"].items() and VARIANTS.isdisjoint(recipe["task"]):
        for row in rows("thresholds"):
            same = all(row[key] == str(model.get(key, "")) for key in DIMENSIONS)
            if same and row["sweep"].startswith(f"{model['name']}_"):
                return {key: float(row[key]) for key in ("mean", "median", "std")}
    return {}


def follows_threshold_recipe(settings: Mapping[str, Any]) -> bool:
    """Says whether a job's settings train as Krishnan et al. do, so that results compare."""
    of_model = TRANSFORMER_RECIPE if "model.num_heads" in settings else MLP_RECIPE
    return all(settings.get(key) == value for key, value in (THRESHOLD_RECIPE | of_model).items())


def crossings(recipe: Mapping[str, Any]) -> dict[tuple[int, str, float], float]:
    """Returns the published mean crossing times by (size, split, level), if there are any."""
    model, task = recipe["model"], recipe["task"]
    if (
        model["name"] != "gpt"
        or not ALIGNMENT.items() <= task.items()
        or len(task["alphabet"]) != 4
        or not VARIANTS.isdisjoint(task)
    ):
        return {}
    depth = model["num_layers"]
    if [model[key] for key in DIMENSIONS] != [64 * depth, 256 * depth, depth, depth]:
        return {}
    return {
        (int(row["size"]), row["split"], float(row["level"])): float(row["mean_updates"])
        for row in rows("crossings")
        if (int(row["length"]), int(row["depth"])) == (task["length"], depth)
    }
