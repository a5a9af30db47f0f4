"""Clipping and AdamW on a stack, with a learning rate and step count for each trial."""

import math
from itertools import accumulate

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from memlab.models import kernels
from memlab.training.protocol import Protocol


class Layout:
    """Where each parameter lies in a trial's flat row: matrices, which decay, come first."""

    def __init__(self, model: nn.Module) -> None:
        ordered = sorted(model.named_parameters(), key=lambda item: item[1].ndim < 2)
        self.shapes = {name: parameter.shape for name, parameter in ordered}
        self.sizes = [parameter.numel() for _, parameter in ordered]
        self.starts = dict(zip(self.shapes, accumulate(self.sizes, initial=0), strict=False))
        self.parameters = sum(self.sizes)
        self.decayed = sum(parameter.numel() for _, parameter in ordered if parameter.ndim >= 2)
        # Whole vectors per row, so that every row is computed by the same instructions.
        self.length = -(-self.parameters // 64) * 64

    def views(self, rows: Tensor) -> dict[str, Tensor]:
        """The named parameters of one row, or of several with the trial as the first axis."""
        *pieces, _ = rows.split([*self.sizes, self.length - self.parameters], dim=-1)
        shapes = self.shapes.items()
        return {n: p.unflatten(-1, shape) for (n, shape), p in zip(shapes, pieces, strict=True)}


class StackedAdamW:
    def __init__(self, protocol: Protocol, layout: Layout, weights: Tensor) -> None:
        self.protocol, self.decayed = protocol, layout.decayed
        self.weights = weights
        self.mean, self.square = torch.zeros_like(weights), torch.zeros_like(weights)
        self._kernel_settings = torch.tensor(
            [1 - protocol.beta1, 1 - protocol.beta2, protocol.eps, protocol.clip or math.inf]
        )

    def rates(self, lr: NDArray[np.float64], numbers: NDArray[np.int64]) -> Tensor:
        """For each learning rate: the decay factor, step size and second-moment correction."""
        protocol, rates = self.protocol, np.empty((*lr.shape, 3), np.float32)
        rates[..., 0] = 1 - lr * protocol.weight_decay
        rates[..., 1] = lr / (1 - protocol.beta1 ** (numbers + 1))
        rates[..., 2] = (1 - protocol.beta2 ** (numbers + 1)) ** -0.5
        return torch.from_numpy(rates).to(self.weights.device)

    def step(self, gradient: Tensor, rates: Tensor) -> None:
        """Updates the first `len(rates)` rows, each by its three `rates`."""
        if kernels.usable(gradient):
            state = [self.weights, gradient, self.mean, self.square]
            kernels.adamw(state, rates, self.decayed, self._kernel_settings)
            return
        protocol, live = self.protocol, len(rates)
        weights, mean, square = self.weights[:live], self.mean[:live], self.square[:live]
        gradient = gradient[:live]
        if protocol.clip:
            norm = torch.linalg.vector_norm(gradient, dim=1, keepdim=True)
            gradient = gradient * (protocol.clip / (norm + 1e-6)).clamp(max=1)
        decay, step, correction = rates.split(1, dim=1)
        mean.lerp_(gradient, 1 - protocol.beta1)
        square.mul_(protocol.beta2).addcmul_(gradient, gradient, value=1 - protocol.beta2)
        weights[:, : self.decayed].mul_(decay)
        weights.addcdiv_(mean * step, square.sqrt().mul_(correction).add_(protocol.eps), value=-1)
