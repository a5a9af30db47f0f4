"""What is measured once, when a trial ends: each example's result, and what follows from those.

That is recall against the times that an example was seen, how well the loss tells training
examples from fresh ones, and the loss once the weights are rounded to a few bits.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from memlab.errors import SettingError
from memlab.training.data import Slot
from memlab.training.stack import Score, Stack

TOKENS_AT_ONCE = 2**22  # scoring takes far more memory for a token than storing it does
FEWEST_FRESH, MOST_FRESH = 1_000, 10_000  # between these, as many as there are training examples
FRESH_FOR_EACH = 10  # more would hardly sharpen a small set's AUC, and are slow on a large model
Measured = tuple[dict[str, Any], dict[str, NDArray[Any]]]  # a summary, and columns by example


@dataclass(frozen=True)
class ExampleScores:
    """A model's result on each example of a set."""

    loss: NDArray[np.float64]  # in nats, summed over the target
    tokens: NDArray[np.int64]  # in the target
    recalled: NDArray[np.bool_]  # whether every one of them is right

    @classmethod
    def of(cls, score: Callable[[Tensor], Score], examples: Tensor) -> "ExampleScores":
        scores = map(score, examples.split(max(1, TOKENS_AT_ONCE // examples.shape[1])))
        parts = [(s.example_losses, s.scored.sum(1), s.right.all(1)) for s in scores]
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def totals(self) -> dict[str, float | None]:
        """The bits that the model needs to write all the targets, and the share that it recalls."""
        bits = float(self.loss.sum()) / math.log(2)
        return {
            "code_length": bits if math.isfinite(bits) else None,
            "exact_match": float(self.recalled.mean()),
        }


def base_scores(stack: Stack, slot: Slot) -> Measured:
    """What a pretrained model knows of a trial's examples, before it is trained on them.

    A model that knows an answer usually writes on after it. So `known` and `answer_bits` leave out
    the end token. The latter has a count and a mean for each whole number of bits.
    """
    parts = []

    def score(tokens: Tensor) -> Score:
        found = stack.score(slot, tokens)
        answer = np.pad(found.scored[:, 1:], [(0, 0), (0, 1)])
        losses = replace(found, scored=answer).example_losses
        parts.append((losses, (found.right | ~answer).all(1)))
        return found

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
    stack: Stack, slot: Slot, membership: bool, weight_bits: Iterable[int]
) -> Measured:
    """A trial's summary, for `Trial.final`, and its columns with a value for each example."""
    task, spec = stack.job.task, slot.spec
    fresh = None
    if membership:
        wanted = min(max(spec.size, FEWEST_FRESH), MOST_FRESH, FRESH_FOR_EACH * spec.size)
        if examples := task.fresh_set(spec.seed, spec.size, wanted):
            fresh = stack.data.on_device(examples)

    def measure(score: Callable[[Tensor], Score]) -> tuple[ExampleScores, dict[str, Any]]:
        own = ExampleScores.of(score, slot.tokens)
        summary = own.totals()
        if fresh is not None:
            other = ExampleScores.of(score, fresh)
            auc = membership_auc(own.loss / own.tokens, other.loss / other.tokens)
            summary["membership_auc"] = auc
        return own, summary

    def rounded_score(bits: int, tokens: Tensor) -> Score:
        return stack.score_transformed(slot, [tokens], partial(quantize, bits=bits))[0]

    trained, summary = measure(partial(stack.score, slot))
    seen = slot.sampler.times_seen(slot.updates)
    if slot.uneven:
        summary["recall"] = recall_by_times_seen(seen, trained.recalled)
    if rounded := {str(bits): measure(partial(rounded_score, bits))[1] for bits in weight_bits}:
        summary["quantized"] = rounded
    loss = trained.loss.astype(np.float32)
    return summary, {"loss": loss, "recalled": trained.recalled, "times_seen": seen}


def recall_by_times_seen(
    seen: NDArray[np.int64], recalled: NDArray[np.bool_]
) -> list[dict[str, int]]:
    """Totals for the examples seen never, once, 2 to 3 times, 4 to 7 times, and so on."""
    band = np.frexp(seen)[1]  # the number of binary digits
    examples, draws, right = (np.bincount(band, weights) for weights in (None, seen, recalled))
    return [
        {
            "from": 2**b // 2,
            "examples": int(examples[b]),
            "draws": int(draws[b]),
            "recalled": int(right[b]),
        }
        for b in np.flatnonzero(examples).tolist()
    ]


def membership_auc(members: NDArray[np.float64], fresh: NDArray[np.float64]) -> float | None:
    """The chance that a training example has a lower loss than a fresh one; a tie counts half."""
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
