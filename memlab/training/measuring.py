"""What metrics and callbacks get to see of a trial in training. They cannot change it."""

import copy
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from memlab.config.user_code import UserCode
from memlab.errors import SettingError
from memlab.measure import Measure, validation_loss
from memlab.store.trial import Curve
from memlab.training.components import Metric
from memlab.training.data import Slot, inputs_and_targets
from memlab.training.job import Job
from memlab.training.stack import Score, Stack, initial_model
from memlab.training.weights import plain_model, seeded

Values = dict[Measure, float]

SAMPLE = 1000  # a user's metric gets the first this many training examples
RESERVED = {"seed", "size", "size_share", "configuration", "trial", "sweep", "updates", "epochs"}
RESERVED |= {"loss", "train", "val", "suffix", "gap", "cells", "tokens"}
RESERVED |= {"model", "task", "protocol", "study", "probe", "fitted", "outcome", "exact_match"}


def take_metrics(
    stack: Stack,
    slot: Slot,
    scores: Mapping[str, Score],
    taken: Collection[str],
    record: dict[str, Any],
) -> Values:
    """Takes each of the job's metrics of a live trial, and returns the values.

    Args:
        stack: The stack that trains the trial.
        slot: The trial.
        scores: What this evaluation has scored already.
        taken: The names of the curve's other columns, which no metric may have.
        record: Updated with each metric's source and columns, as in `Trial.metrics`.
    """
    values: Values = {}
    for metric in stack.job.metrics:
        if metric.code:
            measured = _call_metric(metric.code, stack.model_copy(slot), slot.tokens, stack.job)
        elif metric.name == "val_loss":
            held_out = stack.data.held_out
            assert held_out
            score = scores.get("val") or stack.score(slot, stack.data.on_device(held_out))
            measured = {validation_loss(len(score.right)): score.loss}
        else:
            weights = [p.detach() for p in stack.model_of(slot).parameters() if p.requires_grad]
            if metric.name == "matrix_norm":  # what weight decay acts on
                weights = [weight for weight in weights if weight.ndim >= 2]
            norm = Measure(metric.name, title=metric.name.replace("_", " "))
            measured = {norm: float(nn.utils.get_total_norm(weights))}
        columns = [measure.name for measure in measured]
        _refuse_clashes(metric, columns, {*taken, *(measure.name for measure in values)})
        before = record.get(metric.name, {}).get("columns", [])
        record[metric.name] = {
            "source": metric.source,
            "columns": [*dict.fromkeys([*before, *columns])],
        }
        values |= measured
    return values


def check_metrics(job: Job) -> set[str]:
    """Tries each metric on an untrained model, to refuse a wrong one; returns their columns."""
    taken: set[str] = set()
    for metric in job.metrics:
        columns = [metric.name]
        if metric.code:
            examples = job.task.training_set(0, job.task.supply(min(job.sizes or [SAMPLE // 10])))
            tokens = torch.cat([torch.tensor(examples.inputs), torch.tensor(examples.targets)], 1)
            model = plain_model(job.model, job.shape, initial_model(job, 0).state_dict(), 0)
            columns = [measure.name for measure in _call_metric(metric.code, model, tokens, job)]
        elif metric.name == "val_loss" and not job.task.validation_size:
            raise SettingError("metrics=val_loss: this task has no validation set")
        _refuse_clashes(metric, columns, taken)
        taken.update(columns)
    return taken


def _call_metric(code: UserCode, model: nn.Module, tokens: Tensor, job: Job) -> Values:
    """Calls a user's metric on copies, under a generator of its own, and returns its values.

    A value that comes without a declaration is a plain number, of which neither end is better.
    """
    sample = tokens[:SAMPLE].long()
    inputs, targets = (part.clone() for part in inputs_and_targets(job, sample))
    with seeded(0, tokens.device), code.blamed("calling it"):
        with torch.enable_grad():  # the block also undoes any change that the metric makes to it
            result = code.definition(model, inputs, targets)
        if not isinstance(result, Mapping):
            result = {code.target.rpartition(".")[2]: result}
        values = {}
        for key, value in result.items():
            measure = key if isinstance(key, Measure) else Measure(str(key))
            values[measure] = float(value.detach() if isinstance(value, Tensor) else value)
        return values


def _refuse_clashes(metric: Metric, columns: Collection[str], taken: set[str]) -> None:
    """Raises SettingError if one of a metric's columns has a reserved, `taken` or odd name."""
    for column in columns:
        if column in RESERVED or column in taken or not column.isidentifier():
            raise SettingError(
                f"metrics={metric.name}: its column {column!r} needs a name of its own, "
                "made of letters, digits and underscores"
            )


@dataclass(frozen=True)
class LiveTrial:
    """A trial in training, as it stands during one call of a callback's hook."""

    name: str  # as in the `trial` column of trials.csv
    size: int
    seed: int
    updates: int  # so far
    curve: Curve  # its evaluations so far
    _stack: Stack = field(repr=False)
    _slot: Slot = field(repr=False)

    @property
    def model(self) -> nn.Module:
        """A copy of its model, so that nothing done to it can change the trial."""
        return self._stack.model_copy(self._slot)


def live_trials(stack: Stack) -> list[LiveTrial]:
    """Returns the trials that a callback's `pl_module` is training."""
    return [
        LiveTrial(
            name=slot.spec.name,
            size=slot.spec.size,
            seed=slot.spec.seed,
            updates=slot.updates,
            curve=copy.deepcopy(slot.curve),
            _stack=stack,
            _slot=slot,
        )
        for slot in stack.data.slots
    ]
