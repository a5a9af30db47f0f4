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
from torch.nn.attention import SDPBackend, sdpa_kernel

from memlab.models import kernels
from memlab.models.layers import Dropout
from memlab.training.data import Batch, inputs_and_targets
from memlab.training.device import FILLS_A_GPU
from memlab.training.job import Job
from memlab.training.protocol import Protocol

ROW_ALIGNMENT = 64  # whole SIMD vectors, so that every row is computed by the same instructions


class Layout:
    """Where each of a model's parameters lies in a trial's flat row of weights.

    Attributes:
        shapes: Each parameter's shape by its name, in the row's order. Matrices come first.
        sizes: The number of weights in each.
        starts: Each one's offset in the row, by its name.
        parameters: The number of weights in all.
        decayed: How many of them, from the start, are in matrices and so take weight decay.
        length: The length of a row, with its padding.
    """

    def __init__(self, model: nn.Module) -> None:
        ordered = sorted(model.named_parameters(), key=lambda item: item[1].ndim < 2)
        self.shapes = {name: parameter.shape for name, parameter in ordered}
        self.sizes = [parameter.numel() for _, parameter in ordered]
        self.starts = dict(zip(self.shapes, accumulate(self.sizes, initial=0), strict=False))
        self.parameters = sum(self.sizes)
        self.decayed = sum(parameter.numel() for _, parameter in ordered if parameter.ndim >= 2)
        self.length = math.ceil(self.parameters / ROW_ALIGNMENT) * ROW_ALIGNMENT

    def views(self, rows: Tensor) -> dict[str, Tensor]:
        """Returns the named parameters of one row, or of several with the trial as first axis."""
        *pieces, _ = rows.split([*self.sizes, self.length - self.parameters], dim=-1)
        return {
            name: piece.unflatten(-1, shape)
            for (name, shape), piece in zip(self.shapes.items(), pieces, strict=True)
        }


class StackedAdamW:
    """Gradient clipping and AdamW, with a learning rate and a step count for each trial.

    Attributes:
        weights: What it updates, by [trial, weight].
        mean: AdamW's first moment, the running mean of the gradient.
        square: Its second moment, the running mean of the squared gradient.
        kernel_settings: 1 - beta1, 1 - beta2, eps and the clipping norm, as the C++ takes them.
    """

    def __init__(self, protocol: Protocol, layout: Layout, weights: Tensor) -> None:
        self.protocol = protocol
        self.decayed = layout.decayed
        self.weights = weights
        self.mean = torch.zeros_like(weights)
        self.square = torch.zeros_like(weights)
        clip = protocol.clip or math.inf
        self.kernel_settings = (1 - protocol.beta1, 1 - protocol.beta2, protocol.eps, clip)

    def coefficients(self, lr: NDArray[np.float64], numbers: NDArray[np.int64]) -> Tensor:
        """Returns the three numbers that `step` needs for each update, along a new last axis.

        They are the factor of weight decay, the step size with the first moment's bias correction,
        and the second moment's bias correction.

        Args:
            lr: Each update's learning rate.
            numbers: How many updates its trial has had before it.
        """
        protocol = self.protocol
        coefficients = np.empty((*lr.shape, 3), np.float32)
        coefficients[..., 0] = 1 - lr * protocol.weight_decay
        coefficients[..., 1] = lr / (1 - protocol.beta1 ** (numbers + 1))
        coefficients[..., 2] = (1 - protocol.beta2 ** (numbers + 1)) ** -0.5
        return torch.from_numpy(coefficients).to(self.weights.device)

    def step(self, gradient: Tensor, coefficients: Tensor) -> None:
        """Updates the first `len(coefficients)` rows in place, each by its row of `gradient`."""
        if kernels.usable(gradient):
            state = [self.weights, self.mean, self.square]
            kernels.adamw(state, gradient, coefficients, self.decayed, self.kernel_settings)
            return
        protocol = self.protocol
        live = slice(len(coefficients))
        weights, mean, square = self.weights[live], self.mean[live], self.square[live]
        gradient = gradient[live]
        if protocol.clip:
            norm = torch.linalg.vector_norm(gradient, dim=1, keepdim=True)
            gradient = gradient * (protocol.clip / (norm + 1e-6)).clamp(max=1)
        decay, step, correction = coefficients.split(1, dim=1)
        mean.lerp_(gradient, 1 - protocol.beta1)
        square.mul_(protocol.beta2).addcmul_(gradient, gradient, value=1 - protocol.beta2)
        weights[:, : self.decayed].mul_(decay)
        weights.addcdiv_(mean * step, square.sqrt().mul_(correction).add_(protocol.eps), value=-1)


def batch_loss(
    job: Job, model: Any, tokens: Tensor, token_weights: Tensor, dropout: Dropout
) -> Tensor:
    """Returns a model's weighted loss on some examples, computed in the protocol's precision."""
    inputs, targets = inputs_and_targets(job, tokens)
    device = "cuda" if tokens.is_cuda else "cpu"
    is_bf16 = job.protocol.precision == "bf16"
    with torch.autocast(device, torch.bfloat16) if is_bf16 else nullcontext():
        return job.model.loss(model, inputs, targets, token_weights, dropout)


def micro_batches(at_once: int | None, count: int) -> list[slice]:
    """Cuts a batch of `count` examples into parts of at most `at_once`; None leaves it whole."""
    step = at_once or count
    return [slice(first, min(first + step, count)) for first in range(0, count, step)]


class Gradients:
    """Computes a stack's gradients. The parameters of `models[i]` are views of `weights[i]`."""

    def __init__(
        self, job: Job, layout: Layout, weights: Tensor, models: Sequence[nn.Module]
    ) -> None:
        self.job = job
        self.layout = layout
        self.weights = weights
        self.models = models
        # Read here, because `torch.compile` cannot trace the first use of a cached property.
        self.shape = job.shape
        self.vectors = job.vectors
        self.at_once = job.trained_at_once
        # By the model and not by the stack's width, which must not change a trial's arithmetic.
        self.one_at_a_time = layout.parameters >= FILLS_A_GPU

    def __call__(self, batch: Batch) -> Tensor:
        """Returns a row of gradients for each live trial, which is valid until the next call."""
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
        """Returns a row of gradients for each live trial, which is valid until the next call."""
        for row, count in enumerate(batch.counts):
            for part in micro_batches(self.at_once, count):
                examples = batch.tokens[row, part], batch.token_weights[row, part]
                dropout = Dropout(batch.keys[row], part.start)
                loss = batch_loss(self.job, self.models[row], *examples, dropout)
                gradients = torch.autograd.grad(loss, self.parameters[row])
                if part.start == 0:
                    torch._foreach_copy_(self.outputs[row], gradients)
                else:
                    torch._foreach_add_(self.outputs[row], gradients)
        return self.gradient


class Vectorized(Gradients):
    """All trials in each operation, by `vmap`: for any model on a GPU, and for `torch.compile`."""

    def __call__(self, batch: Batch) -> Tensor:
        """Returns a row of gradients for each live trial."""
        weights = self.weights[: len(batch.counts)]
        total = None
        for part in micro_batches(self.at_once, max(batch.counts)):
            examples = batch.tokens[:, part], batch.token_weights[:, part]
            gradient = torch.func.grad(self._total_loss)(weights, *examples, batch.keys, part.start)
            total = gradient if total is None else total + gradient
        assert total is not None
        return total

    def _total_loss(
        self, weights: Tensor, tokens: Tensor, token_weights: Tensor, keys: Tensor, first: int
    ) -> Tensor:
        """Returns the sum of the trials' losses on a micro-batch that starts at example `first`."""

        def trial_loss(row: Tensor, tokens: Tensor, token_weights: Tensor, key: Tensor) -> Tensor:
            def model(*arguments: object) -> Tensor:
                return torch.func.functional_call(self.models[0], self.layout.views(row), arguments)

            return batch_loss(self.job, model, tokens, token_weights, Dropout(key, first))

        if self.one_at_a_time:
            return torch.stack(list(map(trial_loss, weights, tokens, token_weights, keys))).sum()
        with sdpa_kernel(SDPBackend.MATH):  # fused attention lacks sound rules for vmap
            return torch.vmap(trial_loss)(weights, tokens, token_weights, keys).sum()
