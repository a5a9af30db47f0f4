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

# For the tiny network. It is not the protocol's, so that a search for the learning rate and a given
# one name a trial alike.
PROBE_LR = 1e-3
LOSS_SCALES = np.geomspace(1e-6, 1e2, 12).tolist()  # wide, so that an eps or a clipping limit shows
INTERRUPTED_AT = 7
# A group's learning rate over the protocol's. It is a key of the group, so that it is saved.
LR_FACTOR = "rate_factor"


@dataclass(frozen=True)
class Usage:
    """How an optimizer is built and called.

    Attributes:
        kind: Its class, or a function that builds it.
        arguments: All of its arguments but the parameters and `lr`.
        spare_vectors: Whether biases and norms go in a group of their own, with no weight decay.
        backward_first: Whether the gradients are computed before `step` is called.
        closure: Whether `step` gets a function that computes them.
    """

    kind: Any
    arguments: dict[str, Any]
    spare_vectors: bool
    backward_first: bool = True
    closure: bool = False

    def build(self, parameters: Sequence[Tensor], lr: float) -> Any:
        """Returns a new optimizer for these parameters."""
        groups: list[dict[str, Any]] = [
            {"params": [p for p in parameters if p.ndim >= 2]},
            {"params": [p for p in parameters if p.ndim < 2], "weight_decay": 0.0},
        ]
        filled = [group for group in groups if group["params"]]
        return self.kind(filled if self.spare_vectors else parameters, lr=lr, **self.arguments)


class Stepper:
    """Drives one optimizer as an ordinary training loop does: backward, then step."""

    def __init__(self, usage: Usage, parameters: Sequence[Tensor], lr: float) -> None:
        self.usage = usage
        self.optimizer = usage.build(list(parameters), lr)
        self.has_modes = all(callable(getattr(self.optimizer, m, None)) for m in ("train", "eval"))
        self.mode: str | None = None
        self._note_lr_factors(lr)

    def step(self, backward: Callable[[], Tensor | None], lr: float) -> None:
        """Makes one update. `backward` computes the gradients afresh and returns the loss."""
        backward = torch.enable_grad()(backward)
        for group in self.optimizer.param_groups:
            group["lr"] = lr * group.get(LR_FACTOR, 1)
        if self.usage.backward_first:
            backward()
        if self.usage.closure:
            self.optimizer.step(backward)
        else:
            self.optimizer.step()
        self._note_lr_factors(lr)

    def switch(self, mode: str) -> None:
        """Calls `train()` or `eval()`, with which schedule-free optimizers swap the weights."""
        if self.has_modes and mode != self.mode:
            getattr(self.optimizer, mode)()
            self.mode = mode

    def state_dict(self) -> dict[str, Any]:
        """Returns the optimizer's state, with the mode that it is in if it has modes."""
        # Saved in whichever mode it is in, because switching there and back rounds the weights.
        return self.optimizer.state_dict() | ({"mode": self.mode} if self.mode else {})

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        """Restores the optimizer. Load the weights after it, since switching mode moves them."""
        if "mode" in saved:
            self.switch("train")
            self.switch(saved["mode"])
        self.optimizer.load_state_dict({k: v for k, v in saved.items() if k != "mode"})

    def _note_lr_factors(self, lr: float) -> None:
        """Notes a learning rate that the optimizer gave a group, so that the schedule scales it."""
        for group in self.optimizer.param_groups:
            if lr and group.get("lr", lr) != lr * group.get(LR_FACTOR, 1):
                group[LR_FACTOR] = float(group["lr"]) / lr


@dataclass(frozen=True)
class Traits:
    """What trying an optimizer has shown about it.

    Attributes:
        usage: How to build and call it.
        used: The settings that are in force for the weight matrices.
        resumable: Whether its `state_dict` holds all of its state.
    """

    usage: Usage
    used: dict[str, Any]
    resumable: bool

    @property
    def is_muon(self) -> bool:
        """Whether it is PyTorch's Muon, which takes only matrices and leaves the rest to AdamW."""
        return _is_muon(self.usage.kind)


_examined: dict[tuple[Any, str], Traits] = {}


def examine(kind: Any, given: dict[str, Any], offered: dict[str, Any]) -> Traits:
    """Tries an optimizer on a tiny network, once in a process, and returns what that shows.

    Args:
        kind: Its class, or a function that builds it.
        given: The user's arguments for it.
        offered: The protocol's settings, of which it gets those that it takes.
    """
    key = kind, repr([given, offered])
    if key not in _examined:
        with torch.random.fork_rng(devices=[]):
            usage = _choose_call(_choose_arguments(kind, given, offered))
            history = _train_probe(usage)
            resumable = False
            with suppress(Exception):
                resumable = _train_probe(usage, interrupted=True) == history
            _examined[key] = Traits(usage, _settings_in_force(usage), resumable)
    return _examined[key]


def _is_muon(kind: Any) -> bool:
    """Says whether an optimizer's class is PyTorch's Muon, or derived from it."""
    return isinstance(kind, type) and issubclass(kind, torch.optim.Muon)


def _choose_arguments(kind: Any, given: dict[str, Any], offered: dict[str, Any]) -> Usage:
    """Returns a usage with the `given` arguments, and each `offered` one that the optimizer has.

    It must have it in the same form: two betas are not passed to one that takes three.
    """
    usage = Usage(kind, given, spare_vectors=False)
    in_signature = inspect.signature(kind).parameters
    defaults = _signature_defaults(kind)
    with suppress(Exception):  # it may require one of the offered settings
        defaults = _settings_in_force(usage) | defaults
    known = {*defaults, *in_signature}
    for key, value in offered.items():
        if key in given or key not in known:
            continue
        if defaults.get(key) is not None and np.shape(defaults[key]) != np.shape(value):
            continue
        if key == "eps" and "betas" not in known:  # it is no kind of Adam, so eps means otherwise
            continue
        candidate = replace(usage, arguments=usage.arguments | {key: value})
        with suppress(Exception):  # `**kwargs` may swallow it, or clash with a fixed value
            if key in in_signature or _matrix_group(candidate)[key] == value:
                usage = candidate
    if "weight_decay" in usage.arguments:
        grouped = replace(usage, spare_vectors=True)
        with suppress(Exception):  # it may take only a flat list of parameters
            _matrix_group(grouped)
            usage = grouped
    return usage


def _choose_call(usage: Usage) -> Usage:
    """Decides whether `step()` gets a closure: only if it fails or does nothing without one."""
    plain_history = None
    with suppress(Exception):
        plain_history = _train_probe(usage)
    if plain_history and plain_history[0] != plain_history[-1]:
        return usage
    with_closure = replace(usage, closure=True)
    try:
        history = _train_probe(with_closure)
    except Exception:
        if plain_history or not inspect.signature(_probe_optimizer(usage).step).parameters:
            return usage  # a closure is not what it lacks
        raise
    if plain_history == history:
        return usage
    closure_only = replace(with_closure, backward_first=False)
    with suppress(Exception):  # a backward pass whose gradients it never reads would be waste
        if _train_probe(closure_only) == history:
            return closure_only
    return with_closure


def _settings_in_force(usage: Usage) -> dict[str, Any]:
    """Returns the settings with which an optimizer updates the weight matrices, by name."""
    group = {key: value for key, value in _matrix_group(usage).items() if key != "params"}
    return _signature_defaults(usage.kind) | group | usage.arguments


def _signature_defaults(kind: Any) -> dict[str, Any]:
    """Returns the default of each argument of a class or function that has one."""
    arguments = inspect.signature(kind).parameters.values()
    return {arg.name: arg.default for arg in arguments if arg.default is not arg.empty}


def _probe_network(usage: Usage) -> nn.Module:
    """Builds the tiny network on which optimizers are tried, always with the same weights."""
    torch.default_generator.manual_seed(0)
    bias = not _is_muon(usage.kind)
    return nn.Sequential(nn.Linear(3, 4, bias), nn.Tanh(), nn.Linear(4, 3, bias))


def _probe_optimizer(usage: Usage) -> Any:
    """Builds the optimizer for a new tiny network."""
    return usage.build(list(_probe_network(usage).parameters()), PROBE_LR)


def _matrix_group(usage: Usage) -> dict[str, Any]:
    """Builds the optimizer, and returns the parameter group with the network's first matrix."""
    groups = _probe_optimizer(usage).param_groups
    return next((g for g in groups if any(p.ndim == 2 for p in g["params"])), groups[0])


def _train_probe(usage: Usage, interrupted: bool = False) -> list[bytes]:
    """Trains the tiny network, and returns its weights at the start, each step and evaluation.

    If `interrupted`, it carries on halfway from saved state, with a new network and optimizer.
    """

    def start() -> tuple[nn.Module, Stepper]:
        model = _probe_network(usage)
        return model, Stepper(usage, list(model.parameters()), PROBE_LR)

    def backward(inputs: Tensor, scale: float) -> Tensor:
        model.zero_grad()
        loss = scale * nn.functional.cross_entropy(model(inputs), inputs.argmin(1))
        loss.backward()
        return loss.detach()

    def weights() -> bytes:
        return b"".join(p.detach().numpy().tobytes() for p in model.parameters())

    model, stepper = start()
    history = [weights()]
    for update, scale in enumerate(LOSS_SCALES):
        if interrupted and update == INTERRUPTED_AT:
            optimizer_state, model_state = copy.deepcopy([stepper.state_dict(), model.state_dict()])
            model, stepper = start()
            stepper.load_state_dict(optimizer_state)
            model.load_state_dict(model_state)
        torch.default_generator.manual_seed(update)
        stepper.switch("train")
        stepper.step(partial(backward, torch.randn(5, 3), scale), PROBE_LR)
        history.append(weights())
    stepper.switch("eval")
    return [*history, weights()]
