"""One update of a stack in PyTorch: where the weights lie, their gradients, and AdamW.

Each way to get the gradients is tested against the plain model.
"""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from memlab.models import kernels
from memlab.models.layers import Dropout
from memlab.training.data import Batch, inputs_and_targets
from memlab.training.device import FILLS_A_GPU
from memlab.training.job import Job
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
    """Clipping and AdamW, with a learning rate and a step count for each trial."""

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


def batch_loss(job: Job, model: Any, tokens: Tensor, shares: Tensor, dropout: Dropout) -> Tensor:
    """The loss on some examples, in the protocol's precision. `shares` weigh their tokens."""
    inputs, targets = inputs_and_targets(job, tokens)
    bf16 = job.protocol.precision == "bf16"
    device = "cuda" if tokens.is_cuda else "cpu"
    with torch.autocast(device, torch.bfloat16) if bf16 else nullcontext():
        return job.model.loss(model, inputs, targets, shares, dropout)


def weighted_loss(logits: Tensor, targets: Tensor, shares: Tensor) -> Tensor:
    losses = F.cross_entropy(logits.float().flatten(0, -2), targets.flatten(), reduction="none")
    return (losses.view_as(targets) * shares).sum()


def micro_batches(at_once: int | None, count: int) -> list[slice]:
    """The parts in which a batch of `count` examples goes through the model."""
    step = at_once or count
    return [slice(first, min(first + step, count)) for first in range(0, count, step)]


class Gradients:
    """Computes a stack's gradients. The parameters of `models[i]` are views of `weights[i]`."""

    def __init__(
        self, job: Job, layout: Layout, weights: Tensor, models: Sequence[nn.Module]
    ) -> None:
        self.job, self.layout, self.weights, self.models = job, layout, weights, models
        # Read here, because `torch.compile` cannot trace the first use of a cached property.
        self.shape, self.vectors, self.at_once = job.shape, job.vectors, job.trained_at_once
        # By the model and not by the stack's width, which must not change a trial's arithmetic.
        self.alone = layout.parameters >= FILLS_A_GPU

    def __call__(self, batch: Batch) -> Tensor:
        """A row of gradients for each live trial, valid until the next call."""
        raise NotImplementedError


class OneByOne(Gradients):
    """One trial after another: for a CPU, whose cache one trial's activations already fill."""

    def __init__(
        self, job: Job, layout: Layout, weights: Tensor, models: Sequence[nn.Module]
    ) -> None:
        super().__init__(job, layout, weights, models)
        self.gradient = torch.zeros_like(weights)
        self.parameters = [[model.get_parameter(n) for n in layout.shapes] for model in models]
        self.outputs = [list(layout.views(row).values()) for row in self.gradient]

    def __call__(self, batch: Batch) -> Tensor:
        for row, count in enumerate(batch.counts):
            for part in micro_batches(self.at_once, count):
                tokens, shares = batch.tokens[row, part], batch.shares[row, part]
                dropout = Dropout(batch.keys[row], part.start)
                loss = batch_loss(self.job, self.models[row], tokens, shares, dropout)
                gradients = torch.autograd.grad(loss, self.parameters[row])
                store = torch._foreach_add_ if part.start else torch._foreach_copy_
                store(self.outputs[row], gradients)
        return self.gradient


class Vectorized(Gradients):
    """All trials in each operation, by `vmap`: for any model on a GPU, and for `torch.compile`."""

    def __call__(self, batch: Batch) -> Tensor:
        weights, longest = self.weights[: len(batch.counts)], max(batch.counts)
        total = None
        for part in micro_batches(self.at_once, longest):
            gradient = torch.func.grad(self._total_loss)(
                weights, batch.tokens[:, part], batch.shares[:, part], batch.keys, part.start
            )
            total = gradient if total is None else total + gradient
        assert total is not None
        return total

    def _total_loss(
        self, weights: Tensor, tokens: Tensor, shares: Tensor, keys: Tensor, first: int
    ) -> Tensor:
        def one_trial(row: Tensor, tokens: Tensor, shares: Tensor, key: Tensor) -> Tensor:
            def model(*arguments: object) -> Tensor:
                return torch.func.functional_call(self.models[0], self.layout.views(row), arguments)

            return batch_loss(self.job, model, tokens, shares, Dropout(key, first))

        if self.alone:
            return torch.stack(list(map(one_trial, weights, tokens, shares, keys))).sum()
        with sdpa_kernel(SDPBackend.MATH):  # fused attention lacks sound rules for vmap
            return torch.vmap(one_trial)(weights, tokens, shares, keys).sum()
