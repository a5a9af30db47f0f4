"""The built-in models' gradients on a GPU, in few operations and without `vmap` or autocast.

A model's twin runs the model's own `forward`, with each layer swapped for one that has a leading
trial axis. Its parameters are views of the stack's weights, or of their bf16 copy.
"""

import copy
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from memlab.models.layers import Attention, Dropout, attend, hashed, one_hot
from memlab.training.data import Batch, inputs_and_targets
from memlab.training.job import Job
from memlab.training.update import Gradients, Layout, micro_batches, weighted_loss


class TwinGradients(Gradients):
    """Gradients from the twin. It computes every row, so a batch must have idle rows too."""

    def __init__(
        self, job: Job, layout: Layout, weights: Tensor, models: Sequence[nn.Module]
    ) -> None:
        super().__init__(job, layout, weights, models)
        self.gradient = torch.zeros_like(weights)
        self.rounded = weights.bfloat16() if job.protocol.precision == "bf16" else weights
        # A number picks one trial and drops the trial axis, which lets PyTorch fuse more.
        groups: list[Any] = list(range(len(weights))) if self.alone else [slice(None)]
        self.twins = [(g, Twin(models[0], layout, weights[g], self.rounded[g])) for g in groups]
        self.masks = Masks(job, models[0], weights.device)

    def __call__(self, batch: Batch) -> Tensor:
        if self.rounded is not self.weights:
            self.rounded.copy_(self.weights)
        for rows, twin in self.twins:
            for part in micro_batches(self.at_once, max(batch.counts)):
                inputs, targets = inputs_and_targets(self.job, batch.tokens[rows, part])
                logits = twin.model(inputs, targets, self.masks.draw(batch.keys[rows], part))
                pieces = twin.gradients(weighted_loss(logits, targets, batch.shares[rows, part]))
                if part.start:
                    self.gradient[rows].add_(torch.cat(pieces, -1))
                else:
                    torch.cat(pieces, -1, out=self.gradient[rows])
        return self.gradient


class Twin:
    """A copy of a model whose layers work on several trials at once.

    Linear layers read `rounded`; embeddings, norms and the residual stream stay in float32.
    """

    def __init__(self, plain: nn.Module, layout: Layout, exact: Tensor, rounded: Tensor) -> None:
        self.layout, self.exact, self.rounded = layout, exact, rounded
        self.leaves: dict[int, Tensor] = {}  # by their place in a row
        self.padding = torch.zeros_like(exact[..., layout.parameters :])
        shared = {id(parameter): parameter for parameter in plain.parameters()}  # not copied
        self.model = self._swapped(copy.deepcopy(plain, shared), "")

    def gradients(self, loss: Tensor) -> list[Tensor]:
        """The consecutive pieces of a row's gradient, in float32."""
        leaves = [self.leaves[start] for start in sorted(self.leaves)]
        pieces = [g.flatten(self.exact.ndim - 1) for g in torch.autograd.grad(loss, leaves)]
        if rough := [piece for piece in pieces if piece.dtype != torch.float32]:
            cast = iter(torch.cat(rough, -1).float().split([p.shape[-1] for p in rough], -1))
            pieces = [p if p.dtype == torch.float32 else next(cast) for p in pieces]
        return [*pieces, self.padding]

    def _swapped(self, module: nn.Module, path: str) -> Any:
        if isinstance(module, nn.Linear):
            return self._linear(path)
        if isinstance(module, nn.LayerNorm):
            weight, bias = (self._leaf(self.exact, path + name) for name in ("weight", "bias"))
            return Layer(layer_norm, weight, bias, module.eps)
        if isinstance(module, nn.Embedding):
            return Layer(embedding, self._leaf(self.exact, path + "weight"))
        if isinstance(module, Attention):
            # Projections of one input are neighbours in a row, so one product does them all.
            q, k, v = (f"{path}{name}." for name in ("query", "key", "value"))
            fused = [[q], [k, v]] if "cross" in path else [[q, k, v]]
            projections = [self._linear(*paths) for paths in fused]
            return Layer(attention, module, projections, self._linear(path + "out."))
        for name, child in list(module.named_children()):
            setattr(module, name, self._swapped(child, f"{path}{name}."))
        for name, _ in list(module.named_parameters(recurse=False)):  # learned positions
            delattr(module, name)
            setattr(module, name, self._leaf(self.exact, path + name, for_each_example=True))
        return module

    def _linear(self, *paths: str) -> "Layer":
        names = ([path + name for path in paths] for name in ("weight", "bias"))
        return Layer(linear, *(self._leaf(self.rounded, *joined) for joined in names))

    def _leaf(self, rows: Tensor, *names: str, for_each_example: bool = False) -> Tensor:
        """Neighbouring parameters of one shape, joined along their first axis."""
        shape, start = self.layout.shapes[names[0]], self.layout.starts[names[0]]
        stop = self.layout.starts[names[-1]] + shape.numel()
        assert stop - start == len(names) * shape.numel()
        view = rows[..., start:stop].unflatten(-1, (-1, *shape[1:]))
        view = view.unsqueeze(rows.ndim - 1) if for_each_example else view
        self.leaves[start] = view.detach().requires_grad_()
        return self.leaves[start]


class Layer(nn.Module):
    """A function with its first arguments given, in the place of a module."""

    def __init__(self, function: Any, *given: Any) -> None:
        super().__init__()
        self.forward = partial(function, *given)


def linear(weight: Tensor, bias: Tensor, x: Tensor) -> Tensor:
    x = x.to(weight.dtype)
    if weight.ndim == 2:
        return F.linear(x, weight, bias)
    return torch.baddbmm(bias[:, None], x.flatten(1, -2), weight.mT).view(*x.shape[:-1], -1)


def layer_norm(weight: Tensor, bias: Tensor, eps: float, x: Tensor) -> Tensor:
    if weight.ndim == 1:
        return F.layer_norm(x, weight.shape, weight, bias, eps)
    return F.layer_norm(x, x.shape[-1:], eps=eps) * weight[:, None, None] + bias[:, None, None]


def embedding(weight: Tensor, tokens: Tensor) -> Tensor:
    """An embedding as a product, because a lookup's gradients on a GPU may add in any order."""
    return (one_hot(tokens.flatten(-2), weight.shape[-2]) @ weight).view(*tokens.shape, -1)


def attention(
    plain: Attention, projections: list[Layer], out: Layer, x: Tensor, source: Tensor,
    dropout: Dropout,
) -> Tensor:  # fmt: skip
    length, width = x.shape[-2:]
    parts: list[Tensor] = []
    for project, given in zip(projections, (x, source), strict=False):
        y = project(given)
        parts += y.view(-1, length, y.shape[-1] // width, plain.heads, width // plain.heads).unbind(
            2
        )
    q, k, v = (part.transpose(1, 2) for part in parts)
    return out(attend(q, k, v, plain.causal, plain.dropout_rate, dropout).view(x.shape))


class Masks:
    """Draws all of a pass's dropout masks at once, since a GPU pays for each operation launched.

    They are the same masks that `Dropout` would draw one by one.
    """

    def __init__(self, job: Job, plain: nn.Module, device: torch.device) -> None:
        calls, length = Calls(), job.shape.input_length + job.shape.target_length
        example = torch.zeros(1, length, dtype=torch.int64, device=device)
        with torch.no_grad():
            plain(*inputs_and_targets(job, example), calls)
        self.sizes, self.scale = calls.sizes, 1 / (1 - calls.rate)
        if self.sizes:  # for each element of one example's masks, side by side
            self.salt, self.cutoff, self.size, self.place = torch.cat(calls.tables, 1).to(device)

    def draw(self, keys: Tensor, examples: slice) -> Dropout:
        if not self.sizes:
            return Dropout()
        example = torch.arange(examples.start, examples.stop, dtype=torch.int32, device=keys.device)
        low, high = keys[..., None, None].unbind(-3)
        kept = (
            hashed(example[:, None] * self.size + self.place, low, high + self.salt) >= self.cutoff
        )
        return Drawn(keys, (kept * self.scale).split(self.sizes, -1))


class Calls(Dropout):
    """Notes the masks that one example asks for. A built-in model has one rate for them all."""

    def __init__(self) -> None:
        super().__init__(torch.empty(0))
        self.rate = 0.0
        self.sizes: list[int] = []
        self.tables: list[Tensor] = []

    def __call__(self, x: Tensor, rate: float, relu: bool = False) -> Tensor:
        if rate:
            salt, _, cutoff = self.next_call(rate, size := x.numel())
            constants = torch.tensor([[salt], [cutoff], [size]]).expand(3, size)
            self.tables.append(torch.cat([constants, torch.arange(size)[None]]).int())
            self.rate, self.sizes = rate, [*self.sizes, size]
        return x


class Drawn(Dropout):
    """Applies masks that were drawn beforehand, in order."""

    def __init__(self, keys: Tensor, masks: Sequence[Tensor]) -> None:
        super().__init__(keys)
        self.masks = iter(masks)

    def __call__(self, x: Tensor, rate: float, relu: bool = False) -> Tensor:
        x, mask = x.relu() if relu else x, next(self.masks)
        return (x.reshape(mask.shape) * mask).to(x.dtype).view(x.shape)
