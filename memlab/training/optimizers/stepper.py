"""Drives one optimizer as an ordinary training loop does: backward, then step."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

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
    def __init__(self, usage: Usage, parameters: Sequence[Tensor], lr: float) -> None:
        self.usage, self.optimizer = usage, usage.build(list(parameters), lr)
        self.has_modes = all(callable(getattr(self.optimizer, m, None)) for m in ("train", "eval"))
        self.mode: str | None = None
        self._keep_own_rates(lr)

    def step(self, backward: Callable[[], Tensor | None], lr: float) -> None:
        """`backward` computes the gradients afresh and returns the loss."""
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
        """Call it before loading the weights, which switching the mode may move."""
        if "mode" in saved:
            self.switch("train")
            self.switch(saved["mode"])
        self.optimizer.load_state_dict({k: v for k, v in saved.items() if k != "mode"})

    def _keep_own_rates(self, lr: float) -> None:
        """A rate that the optimizer has set for a group is from now on scaled by the schedule."""
        for group in self.optimizer.param_groups:
            if lr and group.get("lr", lr) != lr * group.get(FACTOR, 1):
                group[FACTOR] = float(group["lr"]) / lr
