"""Bits stored: the entropy of the targets less the length of the model's code for them.

The measure is that of Morris et al., arXiv 2505.24832.
"""

import math
from typing import Any

import numpy as np
import pandas as pd

from memlab.store.trial import Manifest, Trial


def entropy(manifest: Manifest, size: float) -> float | None:
    """The bits in `size` targets; None unless the task states them."""
    task = manifest.recipe["task"]
    if manifest.bits_per_example is None or math.isnan(size):
        return None
    if not size or (labels := _distinct_labels(task)) > 1e6 * size:
        return size * manifest.bits_per_example
    # No label is used twice, so each has one fewer to be chosen from.
    whole = int(size)
    choices = np.log2(labels - np.arange(whole + 1, dtype=float).clip(max=labels - 1))
    return float(
        choices[:whole].sum() + (size - whole) * choices[whole] + size * task["suffix_bits"]
    )


def bits_stored(manifest: Manifest, trial: Trial) -> float | None:
    """The bits of its targets that a trial's model holds at the end."""
    size, loss = trial.spec.size, trial.last("loss")
    bits, tokens = entropy(manifest, size), trial.last("tokens") or _target_length(manifest)
    if bits is None or loss is None or tokens is None:
        return None
    return float(bits - size * tokens * loss / math.log(2))


def peak(trials: pd.DataFrame) -> dict[str, Any] | None:
    """The size at which a configuration's trials store most on average."""
    by_size = trials.dropna(subset="bits_stored").groupby("size")["bits_stored"].mean()
    if by_size.empty:
        return None
    parameters = trials["parameters"].max()
    return {
        "peak_size": by_size.idxmax(),
        "peak_bits": by_size.max(),
        "peak_bits_per_parameter": by_size.max() / parameters,
        "parameters": parameters,
        "lower_bound": by_size.idxmax() == by_size.index.max(),  # a larger size may store more
    }


def _target_length(manifest: Manifest) -> int | None:
    task = manifest.recipe["task"]
    if manifest.shape:
        return int(manifest.shape["target_length"])
    return task["length"] + task["suffix_bits"] if task["name"] == "random_mapping" else None


def _distinct_labels(task: dict[str, Any]) -> float:
    """How many labels there are to draw from, if none is drawn twice; otherwise infinity."""
    if task["name"] != "random_mapping" or not task.get("distinct_targets", True):
        return math.inf
    vocabulary = task.get("target_vocabulary") or task["vocabulary"]
    return int(vocabulary ** (task.get("target_length") or task["length"]))
