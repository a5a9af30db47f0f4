"""Bits stored: the entropy of the targets less the length of the model's code for them.

The measure is that of Morris et al., arXiv 2505.24832.
"""

import math
from typing import Any

import numpy as np
import pandas as pd

from memlab.results.manifest import Manifest
from memlab.results.trial import Trial


def entropy(manifest: Manifest, size: float) -> float | None:
    """Bits in `size` targets; None unless they are random."""
    task = manifest.recipe["task"]
    if manifest.bits_per_example is None or math.isnan(size):
        return None
    if task["name"] != "random_mapping" or not size or (labels := _labels(task)) > 1e6 * size:
        return size * manifest.bits_per_example
    # No label is used twice, so each has one fewer to be chosen from.
    whole = int(size)
    choices = np.log2(labels - np.arange(whole + 1, dtype=float).clip(max=labels - 1))
    return float(
        choices[:whole].sum() + (size - whole) * choices[whole] + size * task["suffix_bits"]
    )


def bits_stored(manifest: Manifest, trial: Trial) -> float | None:
    task, size, loss = manifest.recipe["task"], trial.spec.size, trial.last("loss")
    if task["name"] != "random_mapping" or loss is None:
        return None
    code_length = size * (task["length"] + task["suffix_bits"]) * loss / math.log(2)
    return (entropy(manifest, size) or 0) - code_length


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


def _labels(task: dict[str, Any]) -> int:
    return int(task["vocabulary"] ** task["length"])
