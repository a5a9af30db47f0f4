"""Builds and steps the optimizer that `protocol.optimizer` names, stock or hand-written.

How it must be called is learned from a few steps on a tiny network, because signatures cannot tell:
`step(closure=None)` may need the closure, and `**kwargs` hides settings.
"""

import copy
import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

RATE = 1e-3  # not the protocol's, so that a rate search and a given rate name a trial alike
LOSS_SCALES = np.geomspace(1e-6, 1e2, 12).tolist()  # wide, so that an eps or a clipping limit shows
INTERRUPTED_AT = 7
FACTOR = "rate_factor"  # a group's rate over the protocol's; in the group, so that it is saved


@dataclass(frozen=True)
class Usage:
    """How an optimizer is built and called."""

    kind: Any
    arguments: dict[str, Any]  # all but the parameters and `lr`
    spare_vectors: bool  # biases and norms go in a group of their own, with no weight decay
    backward_first: bool = True
    closure: bool = False

    def build(self, parameters: Sequence[Tensor], lr: float) -> Any:
        groups: list[dict[str, Any]] = [
            {"params": [p for p in parameters if p.ndim >= 2]},
            {"params": [p for p in parameters if p.ndim < 2], "weight_decay": 0.0},
        ]
        filled = [group for group in groups if group["params"]]
        return self.kind(filled if self.spare_vectors else parameters, lr=lr, **self.arguments)


class Stepper:
    """Drives one optimizer as an ordinary training loop does: backward, then step."""

    def __init__(self, usage: Usage, parameters: Sequence[Tensor], lr: float) -> None:
        self.usage, self.optimizer = usage, usage.build(list(parameters), lr)
        self.has_modes = all(callable(getattr(self.optimizer, m, None)) for m in ("train", "eval"))
        self.mode: str | None = None
        self._keep_own_rates(lr)

    def step(self, backward: Callable[[], Tensor | None], lr: float) -> None:
        """Makes one update. `backward` computes the gradients afresh and returns the loss."""
        backward = torch.enable_grad()(backward)
        for group in self.optimizer.param_groups:
            group["lr"] = lr * group.get(FACTOR, 1)
        if self.usage.backward_first:
            backward()
        if self.usage.closure:
            self.optimizer.step(backward)
        else:
            self.optimizer.step()
        self._keep_own_rates(lr)

    def switch(self, mode: str) -> None:
        """Calls `train()` or `eval()`, with which schedule-free optimizers swap the weights."""
        if self.has_modes and mode != self.mode:
            getattr(self.optimizer, mode)()
            self.mode = mode

    def state_dict(self) -> dict[str, Any]:
        # Saved in whichever mode it is in, because switching there and back rounds the weights.
        return self.optimizer.state_dict() | ({"mode": self.mode} if self.mode else {})

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        """Restores the optimizer. Load the weights after it, since switching mode moves them."""
        if "mode" in saved:
            self.switch("train")
            self.switch(saved["mode"])
        self.optimizer.load_state_dict({k: v for k, v in saved.items() if k != "mode"})

    def _keep_own_rates(self, lr: float) -> None:
        """Notes any rate that the optimizer set for a group, so that the schedule scales it."""
        for group in self.optimizer.param_groups:
            if lr and group.get("lr", lr) != lr * group.get(FACTOR, 1):
                group[FACTOR] = float(group["lr"]) / lr


@dataclass(frozen=True)
class Traits:
    """What trying an optimizer has shown about it."""

    usage: Usage
    used: dict[str, Any]  # the settings in force for the matrices
    resumable: bool  # whether its `state_dict` holds all of its state

    @property
    def is_muon(self) -> bool:
        return _is_muon(self.usage.kind)


_found: dict[tuple[Any, str], Traits] = {}


def examine(kind: Any, given: dict[str, Any], offered: dict[str, Any]) -> Traits:
    """Tries an optimizer with the user's `given` arguments, and any `offered` that it takes."""
    key = kind, repr([given, offered])
    if key not in _found:
        with torch.random.fork_rng(devices=[]):
            _found[key] = _examine(kind, given, offered)
    return _found[key]


def _examine(kind: Any, given: dict[str, Any], offered: dict[str, Any]) -> Traits:
    usage = _choose_call(_choose_arguments(kind, given, offered))
    steps, used = _rehearse(usage), _used(usage)
    resumable = False
    with suppress(Exception):
        resumable = _rehearse(usage, interrupted=True) == steps
    return Traits(usage, used, resumable)


def _is_muon(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, torch.optim.Muon)


def _choose_arguments(kind: Any, given: dict[str, Any], offered: dict[str, Any]) -> Usage:
    """Gives it each offered setting that it has, in the same form: not three betas, say."""
    usage, named = Usage(kind, given, spare_vectors=False), inspect.signature(kind).parameters
    own = _signature_defaults(kind)
    with suppress(Exception):  # it may require one of the offered settings
        own = _used(usage) | own
    has = {*own, *named}
    for key, value in offered.items():
        alike = own.get(key) is None or np.shape(own[key]) == np.shape(value)
        # Without betas it is no kind of Adam, and its eps has another meaning and scale.
        if key in has and key not in given and alike and (key != "eps" or "betas" in has):
            trial = replace(usage, arguments=usage.arguments | {key: value})
            with suppress(Exception):  # `**kwargs` may swallow it, or clash with a fixed value
                if key in named or _first_group(trial)[key] == value:
                    usage = trial
    if "weight_decay" in usage.arguments:
        with suppress(Exception):  # it may take only a flat list of parameters
            _first_group(grouped := replace(usage, spare_vectors=True))
            usage = grouped
    return usage


def _choose_call(usage: Usage) -> Usage:
    """Decides whether `step()` gets a closure: only if it fails or does nothing without one."""
    with_closure, plain = replace(usage, closure=True), None
    with suppress(Exception):
        plain = _rehearse(usage)
    if plain and plain[0] != plain[-1]:
        return usage
    try:
        steps = _rehearse(with_closure)
    except Exception:
        if plain or not inspect.signature(_first(usage).step).parameters:
            return usage  # a closure is not what it lacks
        raise
    if plain == steps:
        return usage
    with suppress(Exception):  # a backward pass whose gradients it never reads would be waste
        if _rehearse(closure_only := replace(with_closure, backward_first=False)) == steps:
            return closure_only
    return with_closure


def _used(usage: Usage) -> dict[str, Any]:
    group = {key: value for key, value in _first_group(usage).items() if key != "params"}
    return _signature_defaults(usage.kind) | group | usage.arguments


def _signature_defaults(kind: Any) -> dict[str, Any]:
    named = inspect.signature(kind).parameters.values()
    return {each.name: each.default for each in named if each.default is not each.empty}


def _first(usage: Usage) -> Any:
    return usage.build(list(_network(usage).parameters()), RATE)


def _first_group(usage: Usage) -> dict[str, Any]:
    """The group that holds the network's first matrix."""
    groups = _first(usage).param_groups
    return next((g for g in groups if any(p.ndim == 2 for p in g["params"])), groups[0])


def _network(usage: Usage) -> nn.Module:
    torch.default_generator.manual_seed(0)
    bias = not _is_muon(usage.kind)
    return nn.Sequential(nn.Linear(3, 4, bias), nn.Tanh(), nn.Linear(4, 3, bias))


def _rehearse(usage: Usage, interrupted: bool = False) -> list[bytes]:
    """Trains the tiny network, and returns its weights at the start, each step and evaluation."""

    def start() -> tuple[nn.Module, Stepper]:
        model = _network(usage)
        return model, Stepper(usage, list(model.parameters()), RATE)

    def backward(inputs: Tensor, scale: float) -> Tensor:
        model.zero_grad()
        loss = scale * nn.functional.cross_entropy(model(inputs), inputs.argmin(1))
        loss.backward()
        return loss.detach()

    def weights() -> bytes:
        return b"".join(p.detach().numpy().tobytes() for p in model.parameters())

    model, stepper = start()
    seen = [weights()]
    for update, scale in enumerate(LOSS_SCALES):
        if interrupted and update == INTERRUPTED_AT:
            saved = copy.deepcopy([stepper.state_dict(), model.state_dict()])
            model, stepper = start()
            stepper.load_state_dict(saved[0])
            model.load_state_dict(saved[1])
        torch.default_generator.manual_seed(update)
        stepper.switch("train")
        stepper.step(partial(backward, torch.randn(5, 3), scale), RATE)
        seen.append(weights())
    stepper.switch("eval")
    return [*seen, weights()]
