"""What a membership study measures: each model's result on every example of its run's pool."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from memlab.analysis.membership import target_log_odds
from memlab.store.trial import Curve, TrialSpec
from memlab.studies.membership import halves
from memlab.studies.membership.scores import ACCURACY_OUT, NO_LABEL
from memlab.tasks.base import Examples, Vectors
from memlab.tasks.randomness import fingerprints
from memlab.training.data import Slot
from memlab.training.evaluation import Point, StudyCallback, accuracies, exact_match, loss_point
from memlab.training.stack import Score, model_logits
from memlab.training.weights import seeded

THUMBNAIL = 32  # the most pixels along a side of an image that is kept for the page
LEAST_IMAGE_SIDE = 4
CHANNELS = (1, 3, 4)  # grey, colour, and colour with opacity
LARGEST_LOG_ODDS = 1e6  # stands for certainty, where a model rules tokens out altogether


@dataclass(frozen=True)
class Pool:
    """The examples that a run's models share out."""

    examples: Examples
    tokens: Tensor  # the same on the device, by [example, input and target]


class MembershipRecorder(StudyCallback):
    """Scores each model on its own half and on the other, and stores each example's result."""

    scores_diverged = True  # a run's first model describes the pool, however its training went

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._pools: dict[tuple[int, int], Pool] = {}  # by seed and size
        self._latest_scores: dict[Slot, dict[str, Score]] = {}

    def examples(self, slot: Slot) -> dict[str, Tensor]:
        """Returns the model's own half, the half that it never sees, and any validation set."""
        tokens = self._pool(slot.spec).tokens
        is_unseen = torch.from_numpy(~halves.members(slot.spec.seed, slot.spec.size))
        sets = {"train": slot.tokens, "unseen": tokens[is_unseen.to(tokens.device)]}
        if self.held_out is not None:
            sets["val"] = self.held_out
        return sets

    def measure(self, slot: Slot, scores: dict[str, Score]) -> Point:
        """Returns the training loss, and the accuracy on each of those sets."""
        self._latest_scores[slot] = scores
        point = loss_point(scores["train"]) | accuracies(self.stack, slot, scores)
        return point | {ACCURACY_OUT: exact_match(scores["unseen"].right)}

    def log_curve(self, spec: TrialSpec, curve: Curve) -> None:
        """Logs the curve of each run's first model alone, since the others look just like it."""
        seed, model = halves.seed_and_model(spec.seed)
        if model == 0:
            super().log_curve(TrialSpec(spec.recipe, spec.size, seed), curve)

    def final_results(self, slot: Slot) -> dict[str, Any]:
        """Stores the model's result on each example of the pool, in place of its weights.

        A run's first model also stores what the examples are, so that the others need not.
        """
        spec, scores = slot.spec, self._latest_scores.pop(slot)
        pool, is_member = self._pool(spec), halves.members(spec.seed, spec.size)
        recalled = np.empty(spec.size, bool)
        recalled[is_member] = scores["train"].right.all(axis=1)
        recalled[~is_member] = scores["unseen"].right.all(axis=1)
        log_odds, predicted = self._log_odds_and_predictions(slot, pool)
        columns = {
            "member": is_member,
            "recalled": recalled,
            "log_odds": log_odds.astype(np.float32),
            "predicted": predicted.astype(np.int32),
        }
        seed, model = halves.seed_and_model(spec.seed)
        if model == 0:
            columns = self._description(pool, seed) | columns
        self.job.store.save_examples(spec.name, columns)
        return {"examples": spec.name}

    def _pool(self, spec: TrialSpec) -> Pool:
        """Returns the pool of a trial's run, which is drawn once for all of its models."""
        seed, _ = halves.seed_and_model(spec.seed)
        if (seed, spec.size) not in self._pools:
            examples = self.job.task.training_set(seed, spec.size)
            self._pools[seed, spec.size] = Pool(examples, self.stack.data.on_device(examples))
        return self._pools[seed, spec.size]

    def _log_odds_and_predictions(
        self, slot: Slot, pool: Pool
    ) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
        """Returns each example's `target_log_odds` under a trial's model, and its `predicted`."""
        model, parts = self.stack.model_copy(slot, may_share=True), []
        with seeded(slot.dropout_seed - 1, self.stack.data.device), torch.no_grad():
            for logits, true in model_logits(self.job, model, pool.tokens):
                true_logit = logits.float().gather(1, true[:, None])[:, 0]
                others = logits.float().scatter(1, true[:, None], -torch.inf).logsumexp(1)
                parts.append((true_logit - others, true, logits.argmax(1)))
        scored = self.job.shape.scored(pool.examples.targets)
        log_odds, true_tokens, chosen_tokens = (
            _by_example(torch.cat(column).cpu().numpy(), scored)
            for column in zip(*parts, strict=True)
        )
        log_odds = log_odds.astype(float).clip(-LARGEST_LOG_ODDS, LARGEST_LOG_ODDS)
        return target_log_odds(log_odds, scored), predicted(true_tokens, chosen_tokens)

    def _description(self, pool: Pool, seed: int) -> dict[str, Any]:
        """Returns the columns that say what the pool's examples are: text, place and so on."""
        examples, task = pool.examples, self.job.task
        columns = task.as_columns(seed, len(examples.inputs))
        if "noisy" in examples.subsets:
            columns["noisy"] = examples.subsets["noisy"]
        if examples.counts is not None:
            columns["count"] = examples.counts
        if task.vectors and (images := thumbnails(task.vectors, examples.inputs[:, 0])) is not None:
            columns["image"] = images
        return columns


def _by_example(values: NDArray[Any], scored: NDArray[np.bool_]) -> NDArray[Any]:
    """Lays out a value for each scored token by [example, token], with -1 for the padding."""
    table = np.full(scored.shape, -1, values.dtype)
    table[scored] = values
    return table


def predicted(true_tokens: NDArray[Any], chosen_tokens: NDArray[Any]) -> NDArray[np.int64]:
    """Finds which of the pool's targets a model gives for each example.

    A model that reads the true tokens writes as it would alone only up to its first mistake. So
    its answer is taken to be the target that starts in that way, if exactly one does.

    Args:
        true_tokens: The targets, by [example, token].
        chosen_tokens: The model's likeliest token at each place, given the true ones before it.

    Returns:
        For each example the row of the first example that has the predicted target, or `NO_LABEL`.
    """
    _, label_rows = np.unique(fingerprints(true_tokens), return_index=True)
    is_wrong = true_tokens != chosen_tokens
    lengths = np.where(is_wrong.any(axis=1), is_wrong.argmax(axis=1) + 1, true_tokens.shape[1])
    rows = np.full(len(true_tokens), NO_LABEL)
    for length in np.unique(lengths):
        starts, first, counts = np.unique(
            fingerprints(true_tokens[label_rows, :length]), return_index=True, return_counts=True
        )
        written = fingerprints(chosen_tokens[lengths == length, :length])
        nearest = starts.searchsorted(written).clip(max=len(starts) - 1)
        is_one_label = (starts[nearest] == written) & (counts[nearest] == 1)
        rows[lengths == length] = np.where(is_one_label, label_rows[first[nearest]], NO_LABEL)
    return rows


def thumbnails(vectors: Vectors, rows: NDArray[Any]) -> NDArray[np.uint8] | None:
    """Returns small pictures of some inputs by [example, y, x, channel]; None if not images."""
    images = vectors.values
    if images.ndim == 3:
        images = images[..., None]
    elif images.ndim == 4 and images.shape[1] in CHANNELS and images.shape[3] not in CHANNELS:
        images = np.moveaxis(images, 1, 3)
    if images.ndim != 4 or images.shape[3] not in CHANNELS:
        return None
    if min(images.shape[1:3]) < LEAST_IMAGE_SIDE:
        return None
    stride = -(-max(images.shape[1:3]) // THUMBNAIL)
    pixels = images[rows, ::stride, ::stride, :3]
    pixels -= pixels.min()
    pixels *= 255 / (pixels.max() or 1)
    return pixels.round().astype(np.uint8)
