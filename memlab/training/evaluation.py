"""Carries a study out: scores the trials, ends and stores them, and starts or resumes the next."""

import io
import math
import pickle
import time
from collections import deque
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from lightning import Callback, Trainer
from torch import Tensor

from memlab.measure import Measure, accuracy, training_loss
from memlab.store.checks import check_archive
from memlab.store.files import FORMAT, known_format, write_atomically
from memlab.store.trial import Curve, Run, Trace, Trial, TrialSpec, remembering
from memlab.tasks.base import StatedEntropy
from memlab.training import rules
from memlab.training.data import Slot
from memlab.training.final_scores import Measured, base_scores, calibrated, final_scores
from memlab.training.measuring import take_metrics
from memlab.training.stack import Score, Stack

# What a checkpoint takes from a slot. Batches and dropout masks follow from the count of updates.
CHECKPOINTED = ("updates", "next_evaluation", "seconds", "curve")
# One evaluation's values, each under the declaration of its measure. A column that is only kept for
# the study's own use, and is never compared or drawn, goes under its bare name.
Point = dict[Measure | str, Any]


class Listener(Protocol):
    """Receives measurements while a job trains. Training does not know what becomes of them."""

    def log_series(self, series: str, axis: str, columns: Mapping[str, Sequence[Any]]) -> None:
        """Called with the whole of a series whenever it may have grown. `axis` names a column."""

    @property
    def lightning_logger(self) -> Any:
        """What the user's callbacks get as `trainer.logger`, or None."""


class NoListener:
    """Drops every measurement, for training outside a sweep."""

    lightning_logger = None

    def log_series(self, series: str, axis: str, columns: Mapping[str, Sequence[Any]]) -> None:
        pass


class StudyCallback(Callback):
    """Scores each trial on its whole training set, and logs its curve.

    A study that needs more overrides `examples` and `measure`, or the logging and `progress`.
    """

    scores_untrained = False  # whether the curve starts at update 0
    # What to measure when a trial ends. Recall by times seen is measured whenever those differ.
    keeps_examples = membership = counts_storage = False
    measures_bits = True  # whether to calibrate it, which a count of stored bits needs
    weight_bits: tuple[int, ...] = ()  # the precisions to round its weights to

    def __init__(self, stack: Stack, listener: Listener, versions: dict[str, str]) -> None:
        self.stack, self.job, self.slots = stack, stack.job, stack.data.slots
        self.listener, self.versions = listener, versions
        self.waiting = deque(self.job.runs(self.job.find))
        self.running: dict[Slot, Run] = {}
        self.sharing: list[Run] = []  # runs that wait for a trial which another run is training
        self.ended: dict[Slot, str] = {}  # with their outcomes
        self.metrics: dict[Slot, dict[str, Any]] = {}  # as `Trial.metrics`
        self.untrained: dict[Slot, Measured] = {}  # what a pretrained model knew already
        self.finished_runs = 0
        self.clock = time.perf_counter()

    def examples(self, slot: Slot) -> dict[str, Tensor]:
        """The sets of examples to score a trial on, by name. One of them is `train`."""
        return {"train": slot.tokens}

    def measure(self, slot: Slot, scores: dict[str, Score]) -> Point:
        """One point of the trial's curve, from those sets' scores: at least `loss` and `train`."""
        score = scores["train"]
        return loss_point(score) | split_accuracies("train", score.right, slot.subsets)

    def final_score(self, slot: Slot, tokens: Tensor) -> Score:
        """The score from which each example's result is stored when a trial ends."""
        return self.stack.score(slot, tokens)

    def log_curve(self, spec: TrialSpec, curve: Curve) -> None:
        """Sends a trial's curve so far to the listener."""
        plain = {m: v for m, v in curve.items() if m != "epochs" and not isinstance(v[0], list)}
        self.listener.log_series(f"size_{spec.size}/seed_{spec.seed}", "updates", plain)

    def log_trace(self, trace: Trace) -> None:
        """Logs a run's finished trials, which may come from an earlier command."""
        for trial in trace.trials:
            self.log_curve(trial.spec, trial.curve)

    def progress(self) -> tuple[float, str]:
        """How many runs are done, with fractions for those under way, and a note on those."""
        done = self.finished_runs + sum(slot.updates / slot.budget for slot in self.slots)
        return done, f"update {max((slot.updates for slot in self.slots), default=0):,}"

    @cached_property
    def held_out(self) -> Tensor | None:
        """The validation set, on the device."""
        data = self.stack.data
        return data.on_device(data.held_out) if data.held_out else None

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        self._score([slot for slot in self.slots if slot.updates == slot.next_evaluation])
        before, self.clock = self.clock, time.perf_counter()
        for slot in self.slots:
            slot.seconds += (self.clock - before) / len(self.slots)

    def _score(self, due: list[Slot]) -> None:
        sets = {slot: self.examples(slot) for slot in due}
        requests = [(slot, tokens) for slot in due for tokens in sets[slot].values()]
        scores = iter(self.stack.score_all(requests))  # together, so a GPU is read once
        for slot in due:
            self._evaluate(slot, {name: next(scores) for name in sets[slot]})

    def advance(self) -> None:
        """Stores the trials that have ended, and gives each free row the next missing one."""
        job = self.job
        while self.ended or (self.waiting and len(self.slots) < self.stack.width):
            if self.ended:  # a trial may end before its first update
                slot = next(iter(self.ended))
                self._finish(slot, self.ended.pop(slot))
                continue
            run = self.waiting.popleft()
            trace = job.trace(run, remembering(job.find))
            self.log_trace(trace)
            if trace.missing is None:
                self.finished_runs += 1
            elif any(slot.spec.name == trace.missing.name for slot in self.slots):
                self.sharing.append(run)
            else:
                slot = self.stack.admit(trace.missing)
                if job.model.pretrained:  # before a checkpoint replaces the first weights
                    self.untrained[slot] = base_scores(self.stack, slot)
                if earlier := job.study.starts_from(slot.spec):
                    weights = job.store.weights_path(earlier.name).read_bytes()
                    self.stack.start_from(slot, _load(weights))
                self.running[slot], self.metrics[slot] = run, restore_checkpoint(self.stack, slot)
                if self.scores_untrained and not slot.updates:
                    self._score([slot])

    def _evaluate(self, slot: Slot, scores: dict[str, Score]) -> None:
        job, size = self.job, len(slot.tokens)
        point = {"updates": slot.updates, "epochs": job.protocol.epochs(size, slot.updates)}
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

    def _finish(self, slot: Slot, outcome: str) -> None:
        if self.job.keeps_weights(slot.spec):
            save_weights(self.stack, slot)
        if self.job.options.keep_state and outcome == "budget":
            save_checkpoint(self.stack, slot, self.metrics[slot], last=True)
        trained = [p for p in self.stack.model_of(slot).parameters() if p.requires_grad]
        versions = self.versions | {"code_path": self.stack.code_path}
        trial = Trial(
            slot.spec,
            outcome,
            slot.curve,
            slot.budget,
            sum(p.numel() for p in trained),
            slot.seen_target_share,
            round(slot.seconds, 4),
            versions,
            self.metrics.pop(slot),
            self.final_results(slot, outcome),
            slot.measures,
        )
        if earlier := self.job.store.find(slot.spec):
            _keep_other_metrics(trial, earlier)
        self.job.store.save_trial(trial)
        self.stack.retire(slot)
        self.untrained.pop(slot, None)
        self.waiting.extendleft([*reversed(self.sharing), self.running.pop(slot)])
        self.sharing.clear()

    def final_results(self, slot: Slot, outcome: str) -> dict[str, Any]:
        """Measures what is wanted only at a trial's end, and returns `Trial.final`."""
        return {} if outcome == "diverged" else self._score_finally(slot)

    def _score_finally(self, slot: Slot) -> dict[str, Any]:
        """Stores each example's result, if any is wanted, and returns `Trial.final`."""
        base = self.untrained.get(slot)
        # An entropy that is stated later retrains nothing, so a search is ready for one.
        may_be_stated = isinstance(self.job.task, StatedEntropy) and self.counts_storage
        counts_bits = may_be_stated or self.job.manifest.bits_per_example is not None
        bits = calibrated(self.stack, slot) if counts_bits and self.measures_bits else {}
        if not (base or slot.counts is not None or self.keeps_examples):
            return bits
        score = partial(self.final_score, slot)
        summary, columns = final_scores(self.stack, slot, score, self.membership, self.weight_bits)
        if base:
            summary, columns = summary | base[0], columns | base[1]
        self.job.store.save_examples(
            slot.spec.name, self.job.task.as_columns(slot.spec.seed, slot.spec.size) | columns
        )
        return (
            summary | bits | {"examples": slot.spec.name}
        )  # a larger budget may reuse it, renamed


def exact_match(right: np.ndarray) -> float:
    """The share of examples with every token right."""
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
    before = len(curve.get("updates", ()))
    for name in curve | point:
        value = point.get(name)
        finite = not isinstance(value, float) or math.isfinite(value)
        if name not in curve:
            curve[name] = [None] * before
        curve[name].append(value if finite else None)


def _keep_other_metrics(trial: Trial, earlier: Trial) -> None:
    """Keeps the metrics of a trial's earlier training, if both went the same way."""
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


def save_checkpoint(stack: Stack, slot: Slot, metrics: dict[str, Any], last: bool = False) -> None:
    """Saves a live trial with the record of its metrics; if `last`, for a larger budget to use."""
    store = stack.job.store
    record = {"format": FORMAT, "metrics": metrics, **stack.snapshot(slot)}
    record |= {name: getattr(slot, name) for name in CHECKPOINTED}
    _save((store.state_path if last else store.checkpoint_path)(slot.spec.name), record)


def restore_checkpoint(stack: Stack, slot: Slot) -> dict[str, Any]:
    """Takes a trial up from its checkpoint or a shorter trial's end; returns its record of metrics.

    A checkpoint that lacks a wanted metric or kept weights is passed over: the trial starts anew.
    """
    job = stack.job
    if not job.protocol.resumable:
        return {}

    def parse(content: bytes, path: Path) -> dict[str, Any]:
        record = _load(content)
        known_format(record, path)
        wanted = {name: record[name] for name in (*stack.snapshot(slot), *CHECKPOINTED)}
        return wanted | {"metrics": record.get("metrics", {})}

    paths = [job.store.checkpoint_path(slot.spec.name)]
    paths += [job.store.state_path(spec.name) for spec in job.beginnings(slot.spec)]
    saved = next(filter(None, (job.store.read(path, parse) for path in paths)), None)
    if not saved or saved["updates"] >= slot.budget or not stack.can_restore(saved):
        return {}
    measured = bool(saved["curve"])
    if measured and not job.has_all_wanted(slot.spec, saved["curve"], saved["metrics"], job.store):
        return {}
    stack.restore(slot, saved)
    for name in CHECKPOINTED:
        setattr(slot, name, saved[name])
    slot.next_evaluation = min(job.next_evaluation(slot.spec, slot.updates), slot.budget)
    last = slot.curve["updates"][-1] if measured else 0
    if last and last != job.next_evaluation(slot.spec, last - 1):  # scored as its budget ended
        slot.curve = {measure: values[:-1] for measure, values in slot.curve.items()}
    wanted = {metric.name for metric in job.metrics}
    for name in saved["metrics"].keys() - wanted:  # it would be left with half a curve
        for column in saved["metrics"].pop(name)["columns"]:
            del slot.curve[column]
    return dict(saved["metrics"])


def save_weights(stack: Stack, slot: Slot, updates: int | None = None) -> None:
    """Saves a trial's weights, as its final ones or as those after `updates`."""
    model: Any = stack.model_of(slot)
    path = stack.job.store.weights_path(slot.spec.name, updates)
    # The export comes first, since the other file says that the weights are kept.
    stack.job.model.export(model, stack.job.store, path)
    # Copies, because saving a view would save every trial in the stack.
    weights = {k: v.to("cpu", copy=True) for k, v in stack.saved_weights(slot).items()}
    _save(path, weights)


def _save(path: Path, record: dict[str, Any]) -> None:
    buffer = io.BytesIO()
    torch.save(record, buffer)
    write_atomically(path, buffer.getvalue())


def _load(content: bytes) -> Any:
    """Reads a checkpoint. It raises ValueError for a damaged one, but not for lack of memory."""
    check_archive(content)
    try:
        return torch.load(io.BytesIO(content), "cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError) as error:
        # PyTorch's reader of archives looks at fields that Python's does not.
        if isinstance(error, RuntimeError) and "PytorchStreamReader" not in str(error):
            raise
        raise ValueError(error) from error
