"""Ways to get the same gradients for a stack. Each is tested against the plain model."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from memlab.models.layers import Dropout
from memlab.training.data import Batch
from memlab.training.device import FILLS_A_GPU
from memlab.training.job import Job
from memlab.training.optimizer import Layout


def batch_loss(
    job: Job, model: Callable[..., Tensor], tokens: Tensor, shares: Tensor, dropout: Dropout
) -> Tensor:
    split = job.shape.input_length
    inputs, targets = tokens[:, :split], tokens[:, split:]
    bf16 = job.protocol.precision == "bf16"
    device = "cuda" if tokens.is_cuda else "cpu"
    with torch.autocast(device, torch.bfloat16) if bf16 else nullcontext():
        logits = model(inputs, targets, dropout)
    return weighted_loss(logits, targets, shares)


def weighted_loss(logits: Tensor, targets: Tensor, shares: Tensor) -> Tensor:
    losses = F.cross_entropy(logits.float().flatten(0, -2), targets.flatten(), reduction="none")
    return (losses.view_as(targets) * shares).sum()


def micro_batches(job: Job, count: int) -> list[slice]:
    """The parts in which a batch of `count` examples goes through the model."""
    step = job.protocol.micro_batch or count
    return [slice(first, min(first + step, count)) for first in range(0, count, step)]


class Gradients:
    """`models[i]` is a plain module whose parameters are views of `weights[i]`."""

    def __init__(
        self, job: Job, layout: Layout, weights: Tensor, models: Sequence[nn.Module]
    ) -> None:
        self.job, self.layout, self.weights, self.models = job, layout, weights, models
        self.shape = job.shape
        # By the model and not by the stack's width, which must not change a trial's arithmetic.
        self.alone = layout.parameters >= FILLS_A_GPU

    def __call__(self, batch: Batch) -> Tensor:
        """A row of gradients for each live trial, valid until the next call."""
        raise NotImplementedError


class OneByOne(Gradients):
    """For the CPU, where one trial's activations already fill the cache and padding is waste."""

    def __init__(
        self, job: Job, layout: Layout, weights: Tensor, models: Sequence[nn.Module]
    ) -> None:
        super().__init__(job, layout, weights, models)
        self.gradient = torch.zeros_like(weights)
        self.parameters = [[model.get_parameter(n) for n in layout.shapes] for model in models]
        self.outputs = [list(layout.views(row).values()) for row in self.gradient]

    def __call__(self, batch: Batch) -> Tensor:
        for row, count in enumerate(batch.counts):
            for part in micro_batches(self.job, count):
                tokens, shares = batch.tokens[row, part], batch.shares[row, part]
                dropout = Dropout(batch.keys[row], part.start)
                loss = batch_loss(self.job, self.models[row], tokens, shares, dropout)
                gradients = torch.autograd.grad(loss, self.parameters[row])
                store = torch._foreach_add_ if part.start else torch._foreach_copy_
                store(self.outputs[row], gradients)
        return self.gradient


class Vectorized(Gradients):
    """For any model on a GPU: all trials in each kernel, by `vmap`. It compiles whole."""

    def __call__(self, batch: Batch) -> Tensor:
        weights, longest = self.weights[: len(batch.counts)], max(batch.counts)
        total = None
        for part in micro_batches(self.job, longest):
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
