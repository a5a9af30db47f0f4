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
FEWEST_FRESH, MOST_FRESH = 1_000, 10_000  # between these, as many as there are training examples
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
    parts, shape = [], stack.data.shape

    def score(tokens: Tensor) -> Score:
        found = stack.score(slot, tokens)
        answer = tokens[:, shape.input_length :].cpu().numpy() != shape.end_token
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
    stack: Stack,
    slot: Slot,
    score: Callable[[Tensor], Score],
    membership: bool,
    weight_bits: Iterable[int],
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

    def measure_rounded(bits: int) -> dict[str, Any]:
        quantize(model := stack.model_copy(slot, may_share=True), bits)
        summary = measure(partial(stack.score_copy, slot, model))[1]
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
    """The calibrated length of a trial's targets, under its own model or a changed copy of it."""
    model = model or stack.model_copy(slot, may_share=True)
    with seeded(slot.dropout_seed - 1, stack.data.device), torch.no_grad():
        return {"calibrated_length": calibrated_length(model_logits(stack.job, model, slot.tokens))}


def recall_by_times_seen(
    seen: NDArray[np.int64],
    recalled: NDArray[np.bool_],
    counts: NDArray[np.float64],
    groups: dict[str, NDArray[np.bool_]],
) -> Iterator[dict[str, Any]]:
    """Totals for the examples of each group that were drawn equally often.

    Those with equal `counts` are, to within rounding. If there are many different counts, as under
    Zipf's law, it goes by the exact number of draws.
    """
    frequency = counts if len(np.unique(counts)) <= FEW_FREQUENCIES else seen
    in_none = ~np.any([np.zeros(len(seen), bool), *groups.values()], axis=0)
    for group, members in (groups | {"": in_none}).items():
        for level in np.unique(frequency[members]):
            own = members & (frequency == level)
            yield {
                "group": group,
                "frequency": float(level),
                "from": int(seen[own].min()),
                "to": int(seen[own].max()),
                "examples": int(own.sum()),
                "draws": int(seen[own].sum()),
                "recalled": int(recalled[own].sum()),
            }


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
