"""What a crossing study measures while its trials train."""

from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np
from torch import Tensor

from memlab.training.data import Slot
from memlab.training.evaluation import Point, StudyCallback, accuracies, loss_point
from memlab.training.stack import Score


class StackCrossingRecorder(StudyCallback):
    """For a crossing study: scores a fixed sample of the training set, and the held-out set."""

    def examples(self, slot: Slot) -> dict[str, Tensor]:
        """Returns the examples to score, by split."""
        examples = {"train": slot.tokens[: self.job.manifest.settings["study.train_sample"]]}
        if self.held_out is not None:
            examples["val"] = self.held_out
        return examples

    def measure(self, slot: Slot, scores: dict[str, Score]) -> Point:
        """Returns the loss, each split's accuracy, and the accuracy on each cell of the answer."""
        point = loss_point(scores["train"]) | accuracies(self.stack, slot, scores)
        right = scores.get("val", scores["train"]).right
        right = right[:, : self.job.task.answer_shape.target_length]
        return point | {"cells": cell_accuracy(right, self._cells(slot, len(right)))}

    def _cells(self, slot: Slot, examples: int) -> np.ndarray:
        """Returns each answer token's cell: in the held-out set, or else the training sample."""
        task, held_out = self.job.task, self.stack.data.held_out
        if held_out:
            return task.cells(held_out.targets[:, : task.answer_shape.target_length])
        if slot not in self._sample_cells:  # kept, since a GPU would wait each time it is read
            targets = slot.tokens[:examples, task.shape.input_length :].cpu().numpy()
            self._sample_cells[slot] = task.cells(targets[:, : task.answer_shape.target_length])
        return self._sample_cells[slot]

    @cached_property
    def _sample_cells(self) -> "WeakKeyDictionary[Slot, np.ndarray]":
        """The cells of each live trial's training sample."""
        return WeakKeyDictionary()


def cell_accuracy(right: np.ndarray, cells: np.ndarray) -> list[float]:
    """Returns for each cell of the answer the share of examples with all of its tokens right.

    Args:
        right: Whether each token of each example was predicted rightly.
        cells: The cell that each of those tokens belongs to, such as an entry of a matrix.
    """
    wrong = np.zeros((len(right), cells.max() + 1), bool)
    wrong[np.nonzero(~right)[0], cells[~right]] = True
    return (1 - wrong.mean(0)).round(4).tolist()
