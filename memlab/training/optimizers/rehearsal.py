"""Learns how an optimizer must be called, and what it does, from a few steps on a tiny network.

Signatures cannot tell: `step(closure=None)` may need the closure, and `**kwargs` hides settings.
"""

import copy
import inspect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from memlab.training.optimizers.stepper import Stepper, Usage

RATE = 1e-3  # not the protocol's, so that a rate search and a given rate name a trial alike
LOSS_SCALES = np.geomspace(1e-6, 1e2, 12).tolist()  # wide, so that an eps or a clipping limit shows
INTERRUPTED_AT = 7


@dataclass(frozen=True)
class Findings:
    usage: Usage
    used: dict[str, Any]  # the settings in force for the matrices
    corrected: bool  # whether it trains differently than under revision 1
    resumable: bool  # whether its `state_dict` holds all of its state

    @property
    def is_muon(self) -> bool:
        return _is_muon(self.usage.kind)


_found: dict[tuple[Any, str], Findings] = {}


def examine(kind: Any, given: dict[str, Any], offered: dict[str, Any]) -> Findings:
    """`given` are the user's arguments, and `offered` the protocol's, for it to take or leave."""
    key = kind, repr([given, offered])
    if key not in _found:
        with torch.random.fork_rng(devices=[]):
            _found[key] = _examine(kind, given, offered)
    return _found[key]


def _examine(kind: Any, given: dict[str, Any], offered: dict[str, Any]) -> Findings:
    usage = _choose_call(_choose_arguments(kind, given, offered))
    steps, used = _rehearse(usage), _used(usage)
    corrected, resumable = True, False
    with suppress(Exception):
        before = _revision_1(kind, given, offered)
        corrected = _rehearse(before, _Revision1) != steps or repr(_used(before)) != repr(used)
    with suppress(Exception):
        resumable = _rehearse(usage, interrupted=True) == steps
    return Findings(usage, used, corrected or _is_muon(kind), resumable)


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
    """A closure is passed only where `step()` fails or does nothing without one."""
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


def _rehearse(
    usage: Usage, make: type[Stepper] = Stepper, interrupted: bool = False
) -> list[bytes]:
    """The weights at the start, after each step, and as they would then be evaluated."""

    def start() -> tuple[nn.Module, Stepper]:
        model = _network(usage)
        return model, make(usage, list(model.parameters()), RATE)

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


def _revision_1(kind: Any, given: dict[str, Any], offered: dict[str, Any]) -> Usage:
    named = inspect.signature(kind).parameters
    taken = {k: v for k, v in offered.items() if ("betas" if k == "eps" else k) in named}
    return Usage(kind, taken | given, spare_vectors="weight_decay" in named)


class _Revision1(Stepper):
    """How trials without a revision were stepped. They are reused only where this was right."""

    def step(self, backward: Callable[[], Tensor | None], lr: float) -> None:
        for group in self.optimizer.param_groups:
            group["lr"] = lr
        self.optimizer.step(backward)

    def switch(self, mode: str) -> None:
        pass
