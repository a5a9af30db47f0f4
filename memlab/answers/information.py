"""Counts bits: those in a trial's targets, and those of them that its model holds."""

import math
from typing import Any

import numpy as np

from memlab.store.trial import Manifest, Trial

NEXT_TO_NOTHING = 0.02  # a share of recall or of bits that `only_guesses` still takes for none


def entropy(manifest: Manifest, size: float) -> float | None:
    """Returns the bits in `size` of a job's targets, or None if its task does not state them."""
    if manifest.bits_per_example is None or math.isnan(size):
        return None
    task = manifest.recipe["task"]
    labels = _distinct_labels(task)
    if not size or labels > 1e6 * size:
        return size * manifest.bits_per_example
    # No label is used twice, so each has one fewer to be chosen from.
    whole = int(size)
    label_bits = np.log2(labels - np.arange(whole + 1, dtype=float).clip(max=labels - 1))
    fraction_bits = (size - whole) * label_bits[whole]
    return float(label_bits[:whole].sum() + fraction_bits + size * task["suffix_bits"])


def new_bits(manifest: Manifest, size: int, final: dict[str, Any]) -> float | None:
    """Returns the bits that a trial's model had to learn, or None if they are unknown.

    That is the entropy of its `size` targets. For a pretrained model, whose record is in the
    trial's `final`, each answer counts at most the bits that the model needed to write it before
    training. So what it knew already is left out.
    """
    bits = entropy(manifest, size)
    if bits is None or "base" not in final:
        return bits
    histogram = final["base"]["answer_bits"]
    return float(sum(answers * min(needed, bits / size) for answers, needed in histogram))


def bits_at_loss(
    manifest: Manifest, size: int, final: dict[str, Any], loss: Any, tokens: float | None = None
) -> Any:
    """Returns the raw bits that a model holds: the targets' `new_bits`, less its code length.

    Args:
        manifest: The trial's job.
        size: The number of targets.
        final: The trial's `Trial.final`.
        loss: The mean loss in nats a token, as a number or an array.
        tokens: A target's mean length, where that varies.

    Returns:
        Bits in the shape of `loss`, which may be negative; None if they are unknown.
    """
    bits = new_bits(manifest, size, final)
    tokens = tokens or _target_length(manifest)
    if bits is None or loss is None or tokens is None:
        return None
    return bits - size * tokens * loss / math.log(2)


def final_scores(trial: Trial, weight_bits: int | None) -> dict[str, Any]:
    """Returns what was measured at a trial's end: as trained, or rounded to `weight_bits`."""
    rounded = trial.final.get("quantized", {})
    return rounded.get(str(weight_bits), {}) if weight_bits else trial.final


def bits_stored(manifest: Manifest, trial: Trial, weight_bits: int | None = None) -> float | None:
    """Returns the bits that a trial's model holds of its targets, or None if they are unknown.

    They are what its calibrated code saves on the targets' `new_bits`, and so never negative. With
    `weight_bits`, the weights are first rounded to that precision.
    """
    bits = new_bits(manifest, trial.spec.size, trial.final)
    if bits is None or not trial.is_calibrated:
        return None
    length = final_scores(trial, weight_bits).get("calibrated_length")
    return max(bits - length, 0) if length else 0  # a trial that diverged has no length


def bits_raw(manifest: Manifest, trial: Trial, weight_bits: int | None = None) -> float | None:
    """Returns `bits_stored` without calibration, as Morris et al. (arXiv 2505.24832) count them.

    They come from the model's plain loss, and are negative if it is confidently wrong.
    """
    size, final = trial.spec.size, trial.final
    if not weight_bits and "base" not in final:
        return bits_at_loss(manifest, size, final, trial.last("loss"), trial.last("tokens"))
    bits = new_bits(manifest, size, final)
    length = final_scores(trial, weight_bits).get("code_length")
    return None if bits is None or length is None else bits - length


def only_guesses(manifest: Manifest, trial: Trial) -> bool:
    """Says whether a trial stored next to nothing, and recalls hardly more than luck would."""
    chance = 2 ** -(manifest.bits_per_example or math.inf)
    if trial.last("train") > min(2 * chance, (1 + chance) / 2) + NEXT_TO_NOTHING:
        return False
    within_reach = min(new_bits(manifest, trial.spec.size, trial.final) or 0, trial.parameters)
    return (bits_stored(manifest, trial) or 0) <= NEXT_TO_NOTHING * within_reach


def _target_length(manifest: Manifest) -> int | None:
    """Returns the tokens in each of a job's targets, or None if that was not stored."""
    task = manifest.recipe["task"]
    if manifest.shape:
        return int(manifest.shape["target_length"])
    return task["length"] + task["suffix_bits"] if task["name"] == "random_mapping" else None


def _distinct_labels(task: dict[str, Any]) -> float:
    """Returns how many labels there are to draw from, if none is drawn twice; else infinity."""
    if task["name"] != "random_mapping" or not task.get("distinct_targets", True):
        return math.inf
    vocabulary = task.get("target_vocabulary") or task["vocabulary"]
    return int(vocabulary ** (task.get("target_length") or task["length"]))
