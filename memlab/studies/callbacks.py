"""The Lightning callbacks that evaluate trials, end them, and choose what the stack runs next."""

import math
import time
from collections import deque
from functools import cached_property
from typing import Any

import numpy as np
from lightning import Callback, Trainer
from torch import Tensor

from memlab.report.tracking import Tracker
from memlab.results.trial import Trial
from memlab.studies.base import Run
from memlab.studies.crossing import CrossingStudy
from memlab.training.checkpoint import restore_checkpoint, save_weights
from memlab.training.data import Slot
from memlab.training.stack import Stack


class StudyCallback(Callback):
    def __init__(self, stack: Stack, tracker: Tracker, versions: dict[str, str]) -> None:
        self.stack, self.job, self.slots = stack, stack.job, stack.data.slots
        self.tracker, self.versions = tracker, versions
        self.waiting = deque(self.job.manifest.runs)
        self.running: dict[Slot, Run] = {}
        self.sharing: list[Run] = []  # their next trial is live for another run
        self.finished_runs = 0
        self.clock = time.perf_counter()

    def measure(self, slot: Slot) -> dict[str, Any]:
        """One point of the trial's curve: at least `loss` and `train`."""
        raise NotImplementedError

    def fill(self) -> None:
        """Gives each free row the next trial that the store lacks."""
        while self.waiting and len(self.slots) < self.stack.width:
            run = self.waiting.popleft()
            trace = self.job.manifest.trace(run, self.job.find)
            self.tracker.log_trace(trace)
            if trace.missing is None:
                self.finished_runs += 1
                continue
            if any(slot.spec.name == trace.missing.name for slot in self.slots):
                self.sharing.append(run)
                continue
            slot = self.stack.admit(trace.missing)
            restore_checkpoint(self.stack, slot)
            self.running[slot] = run

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        due = [slot for slot in self.slots if slot.updates == slot.next_evaluation]
        outcomes = {slot: self._evaluate(slot) for slot in due}
        before, self.clock = self.clock, time.perf_counter()
        for slot in self.slots:
            slot.seconds += (self.clock - before) / len(self.slots)
        for slot, outcome in outcomes.items():
            if outcome:
                self._finish(slot, outcome)
        self.fill()

    def _evaluate(self, slot: Slot) -> str | None:
        protocol, size = self.job.protocol, slot.spec.size
        point = {"updates": slot.updates, "epochs": protocol.epochs(size, slot.updates)}
        point |= self.measure(slot)
        for name, value in point.items():
            finite = name != "loss" or math.isfinite(value)
            slot.curve.setdefault(name, []).append(value if finite else None)
        slot.next_evaluation = min(slot.updates + protocol.interval(size), slot.budget)
        self.tracker.log_curve(slot.spec, slot.curve)
        return self.job.study.outcome(slot.curve, protocol, slot.budget)

    def _finish(self, slot: Slot, outcome: str) -> None:
        if self.job.options.save_weights:
            save_weights(self.stack, slot)
        trained = [p for p in self.stack.model_of(slot).parameters() if p.requires_grad]
        trial = Trial(
            slot.spec, outcome, slot.curve, slot.budget, sum(p.numel() for p in trained),
            slot.seen_target_share, round(slot.seconds, 4), self.versions,
        )  # fmt: skip
        self.job.store.save_trial(trial)
        self.stack.retire(slot)
        self.waiting.extendleft([*reversed(self.sharing), self.running.pop(slot)])
        self.sharing.clear()


class ThresholdSearch(StudyCallback):
    """Scores each probe of a threshold or capacity study on its whole training set."""

    def measure(self, slot: Slot) -> dict[str, Any]:
        score = self.stack.score(slot, slot.tokens)
        return {"loss": score.loss, "train": exact_match(score.right)}


class StackCrossingRecorder(StudyCallback):
    """Scores a fixed training sample, its suffixes, and the held-out set."""

    @cached_property
    def held_out(self) -> Tensor | None:
        data = self.stack.data
        return data.on_device(data.held_out) if data.held_out else None

    def measure(self, slot: Slot) -> dict[str, Any]:
        study, task = self.job.study, self.job.task
        assert isinstance(study, CrossingStudy)
        answer = task.answer_shape.target_length
        tokens = slot.tokens[: study.train_sample]
        score = self.stack.score(slot, tokens)
        point: dict[str, Any] = {"loss": score.loss, "train": exact_match(score.right[:, :answer])}
        if task.suffix_bits:
            point["suffix"] = exact_match(score.right[:, answer:])
        if self.held_out is not None:
            tokens = self.held_out
            score = self.stack.score(slot, tokens)
            point["val"] = exact_match(score.right[:, :answer])
        answers = tokens[:, task.shape.input_length :][:, :answer].cpu().numpy()
        return point | {"cells": cell_accuracy(score.right[:, :answer], task.cells(answers))}


def exact_match(right: np.ndarray) -> float:
    return int(right.all(1).sum()) / len(right)


def cell_accuracy(right: np.ndarray, cells: np.ndarray) -> list[float]:
    """For each cell, the share of examples with all of its tokens right."""
    wrong = np.zeros((len(right), cells.max() + 1), bool)
    wrong[np.nonzero(~right)[0], cells[~right]] = True
    return (1 - wrong.mean(0)).round(4).tolist()
