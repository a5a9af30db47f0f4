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


@functools.cache
def rows(table: str) -> list[dict[str, str]]:
    with Path(__file__).with_name(f"{table}.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def threshold(recipe: Mapping[str, Any]) -> dict[str, float]:
    """The published mean, median and std; empty if the paper has no such row."""
    model = recipe["model"]
    if RANDOM_MAPPING.items() <= recipe["task"].items():
        for row in rows("thresholds"):
            same = all(row[key] == str(model.get(key, "")) for key in DIMENSIONS)
            if same and row["sweep"].startswith(f"{model['name']}_"):
                return {key: float(row[key]) for key in ("mean", "median", "std")}
    return {}


def crossings(recipe: Mapping[str, Any]) -> dict[tuple[int, str, float], float]:
    """Published mean updates by (size, split, level)."""
    model, task = recipe["model"], recipe["task"]
    if (
        model["name"] != "gpt"
        or not ALIGNMENT.items() <= task.items()
        or len(task["alphabet"]) != 4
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
