"""Counts bits: those in a trial's targets, and those of them that its model holds."""

import math
from typing import Any

import numpy as np

from memlab.store.trial import Manifest, Trial

NEXT_TO_NOTHING = 0.02  # a share of recall or of bits that `only_guesses` still takes for none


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


def new_bits(manifest: Manifest, size: int, final: dict[str, Any]) -> float | None:
    """The bits that a trial's model had to learn. `final` is the trial's `Trial.final`.

    That is their entropy. For a pretrained model each answer counts at most the bits that the
    model needed to write it, so what it knew already is left out.
    """
    bits = entropy(manifest, size)
    if bits is None or "base" not in final:
        return bits
    needs = final["base"]["answer_bits"]
    return float(sum(count * min(needed, bits / size) for count, needed in needs))


def bits_at_loss(
    manifest: Manifest, size: int, final: dict[str, Any], loss: Any, tokens: float | None = None
) -> Any:
    """The raw bits that a model holds of `size` targets, given its mean loss on their tokens.

    `tokens` is a target's mean length, where that varies.
    """
    bits, tokens = new_bits(manifest, size, final), tokens or _target_length(manifest)
    if bits is None or loss is None or tokens is None:
        return None
    return bits - size * tokens * loss / math.log(2)


def final_scores(trial: Trial, weight_bits: int | None) -> dict[str, Any]:
    """What was measured at a trial's end: as trained, or with its weights rounded."""
    rounded = trial.final.get("quantized", {})
    return rounded.get(str(weight_bits), {}) if weight_bits else trial.final


def bits_stored(manifest: Manifest, trial: Trial, weight_bits: int | None = None) -> float | None:
    """The bits that a trial's model holds: what its calibrated code saves on their `new_bits`."""
    bits = new_bits(manifest, trial.spec.size, trial.final)
    if bits is None or not trial.is_calibrated:
        return None
    return max(bits - (final_scores(trial, weight_bits).get("calibrated_length") or bits), 0)


def bits_raw(manifest: Manifest, trial: Trial, weight_bits: int | None = None) -> float | None:
    """The same from its plain loss, as in Morris et al. (arXiv 2505.24832). It may be negative."""
    size, final = trial.spec.size, trial.final
    if not (weight_bits or "base" in final):
        return bits_at_loss(manifest, size, final, trial.last("loss"), trial.last("tokens"))
    bits, length = new_bits(manifest, size, final), final_scores(trial, weight_bits)
    return None if None in (bits, length.get("code_length")) else bits - length["code_length"]


def only_guesses(manifest: Manifest, trial: Trial) -> bool:
    """Whether a trial stored next to nothing, and recalls hardly more than luck would."""
    room = min(new_bits(manifest, trial.spec.size, trial.final) or 0, trial.parameters)
    luck = 2 ** -(manifest.bits_per_example or math.inf)
    recalls = trial.last("train") > min(2 * luck, (1 + luck) / 2) + NEXT_TO_NOTHING
    return not recalls and (bits_stored(manifest, trial) or 0) <= NEXT_TO_NOTHING * room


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
