"""What is measured once, when a trial ends: each example's result, and what follows from those.

That is the calibrated length of the targets, recall against the times that an example was seen, how
well the loss tells training examples from fresh ones, and all this again with rounded weights.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from memlab.errors import SettingError
from memlab.tasks.base import NOISE_SUBSETS
from memlab.training.calibration import calibrated_length
from memlab.training.data import Slot
from memlab.training.stack import Score, Stack, model_logits
from memlab.training.weights import seeded

TOKENS_AT_ONCE = 2**22  # scoring takes far more memory for a token than storing it does
FEWEST_FRESH = 1_000  # between this and the next, as many as there are training examples
MOST_FRESH = 10_000
FRESH_FOR_EACH = 10  # more would hardly sharpen a small set's AUC, and are slow on a large model
FEW_FREQUENCIES = 32
Measured = tuple[dict[str, Any], dict[str, NDArray[Any]]]  # a summary, and columns by example


@dataclass(frozen=True)
class ExampleScores:
    """A model's result on each example of a set."""

    loss: NDArray[np.float64]  # in nats, summed over the target
    tokens: NDArray[np.int64]  # in the target
    recalled: NDArray[np.bool_]  # whether every one of them is right

    @classmethod
    def of(cls, score: Callable[[Tensor], Score], examples: Tensor) -> "ExampleScores":
        """Applies `score` to rows of input and target tokens, as many at a time as fit."""
        scores = map(score, examples.split(max(1, TOKENS_AT_ONCE // examples.shape[1])))
        parts = [(s.example_losses, s.scored.sum(1), s.right.all(1)) for s in scores]
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def totals(self) -> dict[str, float | None]:
        """Returns the bits that the model needs for all the targets, and the share it recalls."""
        bits = float(self.loss.sum()) / math.log(2)
        return {
            "code_length": bits if math.isfinite(bits) else None,
            "exact_match": float(self.recalled.mean()),
        }


def base_scores(stack: Stack, slot: Slot) -> Measured:
    """Measures what a pretrained model knows of a trial's examples, before it is trained on them.

    A model that knows an answer usually writes on after it. So `known` and `answer_bits` leave out
    the end token. The latter has a count and a mean for each whole number of bits.
    """
    shape = stack.data.shape
    parts = []

    def score(tokens: Tensor) -> Score:
        with_end = stack.score(slot, tokens)
        is_answer = tokens[:, shape.input_length :].cpu().numpy() != shape.end_token
        losses = replace(with_end, scored=is_answer).example_losses
        parts.append((losses, (with_end.right | ~is_answer).all(1)))
        return with_end

    whole = ExampleScores.of(score, slot.tokens)
    losses, known = map(np.concatenate, zip(*parts, strict=True))
    if not np.isfinite(whole.loss).all():
        raise SettingError("model.source: its loss on these examples is not a number")
    bits = losses / math.log(2)
    _, band, counts = np.unique(bits.astype(int), return_inverse=True, return_counts=True)
    bands = [
        [int(n), float(total / n)] for n, total in zip(counts, np.bincount(band, bits), strict=True)
    ]
    summary = whole.totals() | {"known": float(known.mean()), "answer_bits": bands}
    return {"base": summary}, {"base_loss": whole.loss.astype(np.float32), "base_known": known}


def final_scores(
    stack: Stack,
    slot: Slot,
    score: Callable[[Tensor], Score],
    membership: bool,
    weight_bits: Iterable[int],
) -> Measured:
    """Measures a trial that has ended.

    Args:
        stack: The stack that holds it.
        slot: Its place there.
        score: Scores its model on some examples.
        membership: Whether to measure how well the loss tells its examples from fresh ones.
        weight_bits: The precisions at which to measure it again, with its weights rounded.

    Returns:
        A summary for `Trial.final`, and columns with a value for each training example.
    """
    spec = slot.spec
    fresh = None
    if membership:
        wanted = min(max(spec.size, FEWEST_FRESH), MOST_FRESH, FRESH_FOR_EACH * spec.size)
        if examples := stack.job.task.fresh_set(spec.seed, spec.size, wanted):
            fresh = stack.data.on_device(examples)

    def measure(score: Callable[[Tensor], Score]) -> tuple[ExampleScores, dict[str, Any]]:
        members = ExampleScores.of(score, slot.tokens)
        summary = members.totals()
        if fresh is not None:
            others = ExampleScores.of(score, fresh)
            auc = membership_auc(members.loss / members.tokens, others.loss / others.tokens)
            summary["membership_auc"] = auc
        return members, summary

    def measure_rounded(bits: int) -> dict[str, Any]:
        model = stack.model_copy(slot, may_share=True)
        quantize(model, bits)
        _, summary = measure(partial(stack.score_copy, slot, model))
        return summary | calibrated(stack, slot, model)

    trained, summary = measure(score)
    seen = slot.sampler.times_seen(slot.updates)[: spec.size]
    if slot.counts is not None:
        groups = {name: flags for name, flags in slot.subsets.items() if name not in NOISE_SUBSETS}
        summary["recall"] = [*recall_by_times_seen(seen, trained.recalled, slot.counts, groups)]
    if rounded := {str(bits): measure_rounded(bits) for bits in weight_bits}:
        summary["quantized"] = rounded
    loss = trained.loss.astype(np.float32)
    return summary, {"loss": loss, "recalled": trained.recalled, "times_seen": seen}


def calibrated(stack: Stack, slot: Slot, model: nn.Module | None = None) -> dict[str, Any]:
    """Returns the calibrated length of a trial's targets, under its model or a changed copy."""
    model = model or stack.model_copy(slot, may_share=True)
    with seeded(slot.dropout_seed - 1, stack.data.device), torch.no_grad():
        return {"calibrated_length": calibrated_length(model_logits(stack.job, model, slot.tokens))}


def recall_by_times_seen(
    seen: NDArray[np.int64],
    recalled: NDArray[np.bool_],
    counts: NDArray[np.float64],
    groups: dict[str, NDArray[np.bool_]],
) -> Iterator[dict[str, Any]]:
    """Yields totals for the examples of each group that were drawn equally often.

    Those with equal `counts` are, to within rounding. Whole numbers are the counts of a user's
    file, and each gets a band with that `count`. If there are many other weights, as under Zipf's
    law, it goes by the exact number of draws.
    """
    are_whole = bool((counts == counts.round()).all())
    frequency = counts if are_whole or len(np.unique(counts)) <= FEW_FREQUENCIES else seen
    in_none = ~np.any([np.zeros(len(seen), bool), *groups.values()], axis=0)
    for group, members in (groups | {"": in_none}).items():
        for level in np.unique(frequency[members]):
            band = members & (frequency == level)
            yield {
                "group": group,
                "frequency": float(level),
                "count": int(level) if are_whole else None,
                "from": int(seen[band].min()),
                "to": int(seen[band].max()),
                "examples": int(band.sum()),
                "draws": int(seen[band].sum()),
                "recalled": int(recalled[band].sum()),
            }


def membership_auc(members: NDArray[np.float64], fresh: NDArray[np.float64]) -> float | None:
    """Returns the chance that a member has a lower loss than a fresh example; a tie counts half."""
    if np.isnan(members).any() or np.isnan(fresh).any():
        return None
    ordered = np.sort(members)
    below, up_to = np.searchsorted(ordered, fresh, "left"), np.searchsorted(ordered, fresh, "right")
    return float((below + up_to).mean() / (2 * len(members)))


def quantize(model: nn.Module, bits: int) -> None:
    """Rounds each trained matrix to 2^bits - 1 evenly spaced levels around zero, in place.

    Each row has its own scale, set by its largest weight; or each column, if columns are longer,
    since the scale of a very short row would hold its weights unrounded. Biases, norms and frozen
    weights stay as they are.
    """
    top = 2 ** (bits - 1) - 1
    for weight in model.parameters():
        if weight.requires_grad and weight.ndim >= 2:
            matrix = weight.detach().flatten(1).float()
            along = 1 if matrix.shape[1] >= matrix.shape[0] else 0
            largest = matrix.abs().amax(along, keepdim=True)
            step = (largest / top).clamp(min=torch.finfo().tiny)
            weight.detach().copy_(((matrix / step).round() * step).view(weight.shape))
