"""What the built-in studies measure and log while their trials train.

These are apart from the studies because they import torch, which a bad setting should not wait for.
"""

from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from torch import Tensor

from memlab.answers.tables import bits_at_loss
from memlab.store.trial import Curve, Trace, TrialSpec
from memlab.study import TUNING_SEED
from memlab.training.data import Slot
from memlab.training.evaluation import StudyCallback, exact_match, subset_matches
from memlab.training.stack import Score


class ProbeRecorder(StudyCallback):
    """For a search over sizes: logs one point for each finished trial, not its whole curve."""

    def log_curve(self, spec: TrialSpec, curve: Curve) -> None:
        pass

    def log_trace(self, trace: Trace) -> None:
        trials = trace.trials
        taken = [trial.metrics[metric.name] for trial in trials for metric in self.job.metrics]
        extra = dict.fromkeys(column for metric in taken for column in metric["columns"])
        probes = {
            "probe": range(1, len(trials) + 1),
            "size": [trial.spec.size for trial in trials],
            "fitted": [int(trial.fitted) for trial in trials],
            "outcome": [trial.outcome for trial in trials],
            "exact_match": [trial.last("train") for trial in trials],
            **{name: [t.last(name) for t in trials] for name in ("epochs", "loss", *extra)},
        }
        self.listener.log_series(f"seed_{trace.run.seed}", "probe", probes)

    def progress(self) -> tuple[float, str]:
        return self.finished_runs, "N = " + " ".join(str(slot.spec.size) for slot in self.slots[:8])


class BitsRecorder(StudyCallback):
    """For a bits study: logs the raw bits so far, and scores each example at the end."""

    membership = True

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.weight_bits = getattr(self.job.study, "quantize", None) or ()

    def log_curve(self, spec: TrialSpec, curve: Curve) -> None:
        if spec.seed == TUNING_SEED:  # its trials differ in their rate, and would share one series
            return
        manifest, losses = self.job.manifest, np.array(curve["loss"], float)
        tokens = curve["tokens"][-1] if "tokens" in curve else None
        stored = bits_at_loss(manifest, spec.size, self._base(spec), losses, tokens)
        if stored is not None:  # a pretrained model that diverged keeps no record of its base
            curve = curve | {"bits_raw_per_parameter": (stored / self.job.parameters).tolist()}
        super().log_curve(spec, curve)

    def _base(self, spec: TrialSpec) -> dict[str, Any]:
        """What a pretrained model knew before a live or a stored trial, as `Trial.final` has it."""
        for slot, (summary, _) in self.untrained.items():
            if slot.spec.name == spec.name:
                return summary
        stored = self.job.find(spec) if self.job.model.pretrained else None
        return stored.final if stored else {}


class StackCrossingRecorder(StudyCallback):
    """For a crossing study: scores a fixed sample of the training set, and the held-out set."""

    def examples(self, slot: Slot) -> dict[str, Tensor]:
        sample = {"train": slot.tokens[: self.job.manifest.settings["study.train_sample"]]}
        return sample if self.held_out is None else sample | {"val": self.held_out}

    def measure(self, slot: Slot, scores: dict[str, Score]) -> dict[str, Any]:
        task, held_out = self.job.task, self.stack.data.held_out
        answer = task.answer_shape.target_length
        right = {split: score.right[:, :answer] for split, score in scores.items()}
        point: dict[str, Any] = {"loss": scores["train"].loss, "train": exact_match(right["train"])}
        if task.suffix_bits:
            point["suffix"] = exact_match(scores["train"].right[:, answer:])
        if held_out:
            point["val"] = exact_match(right["val"])
            point |= subset_matches("val", right["val"], held_out.subsets)
        point |= subset_matches("train", right["train"], slot.subsets)
        last = right["val" if held_out else "train"]
        return point | {"cells": cell_accuracy(last, self._cells(slot, len(last)))}

    def _cells(self, slot: Slot, examples: int) -> np.ndarray:
        """The cell of each answer token: of the held-out set, or else of the training sample."""
        task, held_out = self.job.task, self.stack.data.held_out
        if held_out:
            return task.cells(held_out.targets[:, : task.answer_shape.target_length])
        if slot not in self._sample_cells:  # kept, since a GPU would wait each time it is read
            targets = slot.tokens[:examples, task.shape.input_length :].cpu().numpy()
            self._sample_cells[slot] = task.cells(targets[:, : task.answer_shape.target_length])
        return self._sample_cells[slot]

    @cached_property
    def _sample_cells(self) -> "WeakKeyDictionary[Slot, np.ndarray]":
        return WeakKeyDictionary()


def cell_accuracy(right: np.ndarray, cells: np.ndarray) -> list[float]:
    """For each cell, the share of examples with all of its tokens right."""
    wrong = np.zeros((len(right), cells.max() + 1), bool)
    wrong[np.nonzero(~right)[0], cells[~right]] = True
    return (1 - wrong.mean(0)).round(4).tolist()
