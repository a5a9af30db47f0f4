"""Trials as plain PyTorch models, for a user's callbacks and metrics and for `Results.model`."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from memlab.models.layers import Dropout
from memlab.models.specs import ModelSpec
from memlab.store.trial import Curve
from memlab.tasks.base import Shape
from memlab.training.data import Slot
from memlab.training.stack import Stack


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
        return model_copy(self._stack, self._slot)


def live_trials(stack: Stack) -> list[LiveTrial]:
    """The trials that a callback's `pl_module` is training."""
    return [
        LiveTrial(
            s.spec.name, s.spec.size, s.spec.seed, s.updates, copy.deepcopy(s.curve), stack, s
        )
        for s in stack.data.slots
    ]


def model_copy(stack: Stack, slot: Slot) -> nn.Module:
    """A plain model with a live trial's weights, on its device."""
    weights = stack.model_of(slot).state_dict()
    return plain_model(stack.job.model, stack.job.shape, weights).to(stack.data.device)


def plain_model(spec: ModelSpec, shape: Shape, weights: Mapping[str, Tensor]) -> nn.Module:
    """A new model with these weights, in evaluation mode, to call as `model(inputs, targets)`."""
    with torch.random.fork_rng(devices=[]):
        model = spec.build(shape)
    model.load_state_dict(weights)
    model.register_forward_pre_hook(_without_dropout, with_kwargs=True)
    return model.eval()


def _without_dropout(_: nn.Module, given: tuple, named: dict[str, Any]) -> tuple[tuple, dict]:
    """Supplies the third argument that every model takes."""
    if len(given) == 3 or "dropout" in named:
        return given, named
    return (
        ((*given, Dropout()), named) if len(given) == 2 else (given, named | {"dropout": Dropout()})
    )
