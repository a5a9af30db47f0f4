"""Carries a study out: scores the trials, ends and stores them, and starts or resumes the next."""

import math
import time
from collections import deque
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import Any, Protocol

import numpy as np
from lightning import Callback, Trainer
from torch import Tensor

from memlab.measure import Measure, accuracy, training_loss
from memlab.store.trial import Curve, Run, Trace, Trial, TrialSpec, remembering
from memlab.tasks.base import StatedEntropy
from memlab.training import rules
from memlab.training.checkpoints import (
    load_tensors,
    restore_checkpoint,
    save_checkpoint,
    save_weights,
)
from memlab.training.data import Slot
from memlab.training.final_scores import Measured, base_scores, calibrated, final_scores
from memlab.training.measuring import take_metrics
from memlab.training.stack import Score, Stack

# One evaluation's values, each under the declaration of its measure. A column that is only kept for
# the study's own use, and is never compared or drawn, goes under its bare name.
Point = dict[Measure | str, Any]


class Listener(Protocol):
    """Receives measurements while a job trains. Training does not know what becomes of them."""

    def log_series(self, series: str, axis: str, columns: Mapping[str, Sequence[Any]]) -> None:
        """Takes the whole of a series whenever it may have grown. `axis` names a column."""

    @property
    def lightning_logger(self) -> Any:
        """What the user's callbacks get as `trainer.logger`, or None."""


class NoListener:
    """Drops every measurement, for training outside a sweep."""

    lightning_logger = None

    def log_series(self, series: str, axis: str, columns: Mapping[str, Sequence[Any]]) -> None:
        """Does nothing."""


class StudyCallback(Callback):
    """Scores each trial on its whole training set, logs its curve, and stores it when it ends.

    A study that needs more subclasses this as its recorder. It overrides `examples` and `measure`
    for the curve, `final_results` for what is measured only at the end, or sets these attributes.

    Attributes:
        scores_untrained: Whether the curve starts at update 0.
        scores_diverged: Whether a trial that diverged gets its `final_results` too.
        keeps_examples: Whether each example's result is stored. It always is for a pretrained
            model, and where some examples are drawn more often than others.
        membership: Whether to measure how well the loss tells training examples from fresh ones.
        counts_storage: Whether to count stored bits even before a task's entropy is stated.
        measures_bits: Whether to calibrate the model, which a count of stored bits needs.
        weight_bits: The precisions to round the weights to, for measuring all that again.
    """

    scores_untrained = False
    scores_diverged = False
    keeps_examples = False
    membership = False
    counts_storage = False
    measures_bits = True
    weight_bits: tuple[int, ...] = ()

    def __init__(self, stack: Stack, listener: Listener, versions: dict[str, str]) -> None:
        self.stack = stack
        self.job = stack.job
        self.slots = stack.data.slots
        self.listener = listener
        self.versions = versions
        self.waiting = deque(self.job.runs(self.job.find))
        self.running: dict[Slot, Run] = {}
        self.sharing: list[Run] = []  # runs that wait for a trial which another run is training
        self.ended: dict[Slot, str] = {}  # with their outcomes
        self.metrics: dict[Slot, dict[str, Any]] = {}  # as `Trial.metrics`
        self.untrained: dict[Slot, Measured] = {}  # what a pretrained model knew already
        self.finished_runs = 0
        self.clock = time.perf_counter()

    # What a study's recorder may override

    def examples(self, slot: Slot) -> dict[str, Tensor]:
        """Returns the sets of examples to score a trial on, by name. One of them is `train`."""
        return {"train": slot.tokens}

    def measure(self, slot: Slot, scores: dict[str, Score]) -> Point:
        """Returns a point of the curve, from those sets' scores: at least `loss` and `train`."""
        score = scores["train"]
        return loss_point(score) | split_accuracies("train", score.right, slot.subsets)

    def final_score(self, slot: Slot, tokens: Tensor) -> Score:
        """Returns the score from which each example's result is stored when a trial ends."""
        return self.stack.score(slot, tokens)

    def final_results(self, slot: Slot) -> dict[str, Any]:
        """Stores each example's result, if any is wanted, and returns `Trial.final`."""
        job, spec = self.job, slot.spec
        # An entropy that is stated later retrains nothing, so a search is ready for one.
        may_be_stated = isinstance(job.task, StatedEntropy) and self.counts_storage
        has_entropy = may_be_stated or job.manifest.bits_per_example is not None
        bits = calibrated(self.stack, slot) if has_entropy and self.measures_bits else {}
        untrained = self.untrained.get(slot)
        if not (untrained or slot.counts is not None or self.keeps_examples):
            return bits
        score = partial(self.final_score, slot)
        summary, columns = final_scores(self.stack, slot, score, self.membership, self.weight_bits)
        if untrained:
            untrained_summary, untrained_columns = untrained
            summary |= untrained_summary
            columns |= untrained_columns
        job.store.save_examples(spec.name, job.task.as_columns(spec.seed, spec.size) | columns)
        # The file's name is kept, since a larger budget may reuse this trial under another name.
        return summary | bits | {"examples": spec.name}

    def log_curve(self, spec: TrialSpec, curve: Curve) -> None:
        """Sends a trial's curve so far to the listener, without the columns that hold lists."""
        columns = {
            name: values
            for name, values in curve.items()
            if name != "epochs" and not isinstance(values[0], list)
        }
        self.listener.log_series(f"size_{spec.size}/seed_{spec.seed}", "updates", columns)

    def log_trace(self, trace: Trace) -> None:
        """Logs a run's finished trials, which may come from an earlier command."""
        for trial in trace.trials:
            self.log_curve(trial.spec, trial.curve)

    def progress(self) -> tuple[float, str]:
        """Returns how many runs are done, with fractions for those under way, and a note."""
        done = self.finished_runs + sum(slot.updates / slot.budget for slot in self.slots)
        return done, f"update {max((slot.updates for slot in self.slots), default=0):,}"

    @cached_property
    def held_out(self) -> Tensor | None:
        """The validation set, on the device."""
        data = self.stack.data
        return data.on_device(data.held_out) if data.held_out else None

    # Scoring

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        """Scores the trials that are due, and shares the step's time out among all of them."""
        self._evaluate([slot for slot in self.slots if slot.updates == slot.next_evaluation])
        now = time.perf_counter()
        for slot in self.slots:
            slot.seconds += (now - self.clock) / len(self.slots)
        self.clock = now

    def _evaluate(self, due: list[Slot]) -> None:
        """Scores these trials together, so that a GPU is read once, and adds to their curves."""
        sets = {slot: self.examples(slot) for slot in due}
        requests = [(slot, tokens) for slot in due for tokens in sets[slot].values()]
        scores = iter(self.stack.score_all(requests))
        for slot in due:
            self._record(slot, {name: next(scores) for name in sets[slot]})

    def _record(self, slot: Slot, scores: dict[str, Score]) -> None:
        """Adds an evaluation to a trial's curve, and notes if the trial ends with it."""
        job = self.job
        epochs = job.protocol.epochs(len(slot.tokens), slot.updates)
        point = {"updates": slot.updates, "epochs": epochs}
        point |= _declare(slot, self.measure(slot, scores))
        if job.shape.end_token is not None:  # bits are the loss times the number of real tokens
            point["tokens"] = scores["train"].tokens / len(scores["train"].right)
        if job.metrics:
            metrics = take_metrics(self.stack, slot, scores, point, self.metrics[slot])
            point |= _declare(slot, metrics)
        _append(slot.curve, point)
        slot.next_evaluation = min(job.next_evaluation(slot.spec, slot.updates), slot.budget)
        self.log_curve(slot.spec, slot.curve)
        if slot.updates in job.kept_updates(slot.curve):
            save_weights(self.stack, slot, slot.updates)
        if outcome := rules.outcome(job.study, slot.curve, job.protocol, slot.budget):
            self.ended[slot] = outcome

    # Trials come and go

    def advance(self) -> None:
        """Stores the trials that have ended, and gives each free row the next missing one."""
        while self.ended or (self.waiting and len(self.slots) < self.stack.width):
            if self.ended:  # a trial may end before its first update
                slot = next(iter(self.ended))
                self._finish(slot, self.ended.pop(slot))
                continue
            run = self.waiting.popleft()
            trace = self.job.trace(run, remembering(self.job.find))
            self.log_trace(trace)
            if trace.missing is None:
                self.finished_runs += 1
            elif any(slot.spec.name == trace.missing.name for slot in self.slots):
                self.sharing.append(run)
            else:
                self._start(run, trace.missing)

    def _start(self, run: Run, spec: TrialSpec) -> None:
        """Admits a run's next trial to the stack, and resumes it if it has a checkpoint."""
        job = self.job
        slot = self.stack.admit(spec)
        if job.model.pretrained:  # before a checkpoint replaces the first weights
            self.untrained[slot] = base_scores(self.stack, slot)
        if earlier := job.study.starts_from(spec):
            weights = job.store.weights_path(earlier.name).read_bytes()
            self.stack.start_from(slot, load_tensors(weights))
        self.running[slot] = run
        self.metrics[slot] = restore_checkpoint(self.stack, slot)
        if self.scores_untrained and not slot.updates:
            self._evaluate([slot])

    def _finish(self, slot: Slot, outcome: str) -> None:
        """Stores a trial that has ended, frees its row, and puts its run first in the queue."""
        job = self.job
        if job.keeps_weights(slot.spec):
            save_weights(self.stack, slot)
        if job.options.keep_state and outcome == "budget":
            save_checkpoint(self.stack, slot, self.metrics[slot], last=True)
        weights = self.stack.model_of(slot).parameters()
        is_scored = outcome != "diverged" or self.scores_diverged
        trial = Trial(
            spec=slot.spec,
            outcome=outcome,
            curve=slot.curve,
            budget=slot.budget,
            parameters=sum(weight.numel() for weight in weights if weight.requires_grad),
            seen_target_share=slot.seen_target_share,
            seconds=round(slot.seconds, 4),
            versions=self.versions | {"code_path": self.stack.code_path},
            metrics=self.metrics.pop(slot),
            final=self.final_results(slot) if is_scored else {},
            measures=slot.measures,
        )
        if earlier := job.store.find(slot.spec):
            _keep_other_metrics(trial, earlier)
        job.store.save_trial(trial)
        self.stack.retire(slot)
        self.untrained.pop(slot, None)
        self.waiting.extendleft([*reversed(self.sharing), self.running.pop(slot)])
        self.sharing.clear()


def exact_match(right: np.ndarray) -> float:
    """Returns the share of examples with every token right, given `right` by [example, token]."""
    return int(right.all(1).sum()) / len(right)


def loss_point(score: Score) -> Point:
    """Returns the training loss, from the training set's score."""
    return {training_loss(len(score.right)): score.loss}


def accuracies(stack: Stack, slot: Slot, scores: Mapping[str, Score]) -> Point:
    """Returns the exact match on `train` and any `val`, on their groups, and on any suffix."""
    task, held_out = stack.job.task, stack.data.held_out
    answer = task.answer_shape.target_length
    point = split_accuracies("train", scores["train"].right[:, :answer], slot.subsets)
    if task.suffix_bits:
        point |= split_accuracies("suffix", scores["train"].right[:, answer:], {})
    if held_out:
        point |= split_accuracies("val", scores["val"].right[:, :answer], held_out.subsets)
    return point


def split_accuracies(split: str, right: np.ndarray, groups: Mapping[str, np.ndarray]) -> Point:
    """Returns the exact match on a split, and on each group in it.

    Args:
        split: The split's name, such as `train`.
        right: Whether each target token is right, by [example, token].
        groups: Each group's members. One with no example in `right` gets None.
    """
    point: Point = {accuracy(split, len(right)): exact_match(right)}
    for group, members in groups.items():
        scored = right[members[: len(right)]]
        point[accuracy(split, len(scored), group)] = exact_match(scored) if len(scored) else None
    return point


def _declare(slot: Slot, point: Mapping[Any, Any]) -> dict[str, Any]:
    """Keeps a point's declarations with the trial, and returns its values by name."""
    values = {}
    for key, value in point.items():
        if isinstance(key, Measure):
            slot.measures[key.name] = key
            values[key.name] = value
        else:
            values[key] = value
    return values


def _append(curve: Curve, point: dict[str, Any]) -> None:
    """Adds a point to a curve. A measure that is missing or not finite becomes None."""
    earlier_points = len(curve.get("updates", ()))
    for name in curve | point:
        value = point.get(name)
        if isinstance(value, float) and not math.isfinite(value):
            value = None
        if name not in curve:
            curve[name] = [None] * earlier_points
        curve[name].append(value)


def _keep_other_metrics(trial: Trial, earlier: Trial) -> None:
    """Adds to a retrained trial what only its earlier training measured, if both went alike."""
    if earlier.curve["loss"] != trial.curve["loss"]:
        return
    if "calibrated_length" in earlier.final and (quantized := earlier.final.get("quantized")):
        trial.final["quantized"] = quantized | trial.final.get("quantized", {})
    for name, metric in earlier.metrics.items():
        if name not in trial.metrics and trial.curve.keys().isdisjoint(metric["columns"]):
            trial.metrics[name] = metric
            for column in metric["columns"]:
                trial.curve[column] = earlier.curve[column]
                trial.measures[column] = earlier.measure(column)
