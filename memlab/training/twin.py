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
from memlab.training.update import Gradients, Layout, micro_batches


class TwinGradients(Gradients):
    """Gradients from the twin. It computes every row, so a batch must have idle rows too."""

    def __init__(
        self, job: Job, layout: Layout, weights: Tensor, models: Sequence[nn.Module]
    ) -> None:
        super().__init__(job, layout, weights, models)
        self.gradient = torch.zeros_like(weights)
        self.rounded = weights.bfloat16() if job.protocol.precision == "bf16" else weights
        # A number picks one trial and drops the trial axis, which lets PyTorch fuse more.
        groups: list[Any] = list(range(len(weights))) if self.one_at_a_time else [slice(None)]
        self.twins = [
            (rows, Twin(models[0], layout, weights[rows], self.rounded[rows])) for rows in groups
        ]
        self.masks = Masks(job, models[0], weights.device)

    def __call__(self, batch: Batch) -> Tensor:
        """Returns a row of gradients for every row of the stack, valid until the next call."""
        if self.rounded is not self.weights:
            self.rounded.copy_(self.weights)
        for rows, twin in self.twins:
            for part in micro_batches(self.at_once, max(batch.counts)):
                inputs, targets = inputs_and_targets(self.job, batch.tokens[rows, part])
                logits = twin.model(inputs, targets, self.masks.draw(batch.keys[rows], part))
                loss = _weighted_loss(logits, targets, batch.token_weights[rows, part])
                pieces = twin.gradients(loss)
                if part.start == 0:
                    torch.cat(pieces, -1, out=self.gradient[rows])
                else:
                    self.gradient[rows].add_(torch.cat(pieces, -1))
        return self.gradient


def _weighted_loss(logits: Tensor, targets: Tensor, token_weights: Tensor) -> Tensor:
    """Returns the weighted sum of the cross-entropy of every trial's target tokens."""
    losses = F.cross_entropy(logits.float().flatten(0, -2), targets.flatten(), reduction="none")
    return (losses.view_as(targets) * token_weights).sum()


class Twin:
    """A copy of a model, `model`, whose layers work on several trials at once.

    Args:
        plain: One trial's model, whose structure is copied.
        layout: Where its parameters lie in a row.
        exact: The trials' rows of weights in float32, for embeddings and norms.
        rounded: The same in the protocol's precision, for linear layers.
    """

    def __init__(self, plain: nn.Module, layout: Layout, exact: Tensor, rounded: Tensor) -> None:
        self.layout = layout
        self.exact = exact
        self.rounded = rounded
        self.leaves: dict[int, Tensor] = {}  # what gets gradients, by its offset in a row
        self.padding = torch.zeros_like(exact[..., layout.parameters :])
        not_copied = {id(parameter): parameter for parameter in plain.parameters()}
        self.model = self._swapped(copy.deepcopy(plain, not_copied), "")

    def gradients(self, loss: Tensor) -> list[Tensor]:
        """Returns each parameter's gradient, flat and in float32, and then a padding of zeros."""
        leaves = [self.leaves[start] for start in sorted(self.leaves)]
        pieces = [part.flatten(self.exact.ndim - 1) for part in torch.autograd.grad(loss, leaves)]
        in_bf16 = [place for place, piece in enumerate(pieces) if piece.dtype != torch.float32]
        if in_bf16:  # they are cast together, in one operation
            joined = torch.cat([pieces[place] for place in in_bf16], -1).float()
            cast = joined.split([pieces[place].shape[-1] for place in in_bf16], -1)
            for place, piece in zip(in_bf16, cast, strict=True):
                pieces[place] = piece
        return [*pieces, self.padding]

    def _swapped(self, module: nn.Module, path: str) -> Any:
        """Returns the stacked form of a module, whose parameters' names start with `path`."""
        if isinstance(module, nn.Linear):
            return self._linear(path)
        if isinstance(module, nn.LayerNorm):
            weight = self._leaf(self.exact, path + "weight")
            bias = self._leaf(self.exact, path + "bias")
            return Layer(layer_norm, weight, bias, module.eps)
        if isinstance(module, nn.Embedding):
            return Layer(embedding, self._leaf(self.exact, path + "weight"))
        if isinstance(module, Attention):
            # Projections of one input are neighbours in a row, so one product does them all.
            query, key, value = (f"{path}{name}." for name in ("query", "key", "value"))
            fused = [[query], [key, value]] if "cross" in path else [[query, key, value]]
            projections = [self._linear(*paths) for paths in fused]
            return Layer(attention, module, projections, self._linear(path + "out."))
        for name, child in list(module.named_children()):
            setattr(module, name, self._swapped(child, f"{path}{name}."))
        for name, _ in list(module.named_parameters(recurse=False)):  # learned positions
            delattr(module, name)
            setattr(module, name, self._leaf(self.exact, path + name, for_each_example=True))
        return module

    def _linear(self, *paths: str) -> "Layer":
        """Returns one stacked linear layer that has the outputs of all of these, side by side."""
        weight = self._leaf(self.rounded, *(path + "weight" for path in paths))
        bias = self._leaf(self.rounded, *(path + "bias" for path in paths))
        return Layer(linear, weight, bias)

    def _leaf(self, rows: Tensor, *names: str, for_each_example: bool = False) -> Tensor:
        """Returns a view of some parameters in `rows`, and notes it as one that gets a gradient.

        The parameters must be neighbours of one shape, and are joined along their first axis.
        `for_each_example` adds an axis of length 1, to broadcast over a batch.
        """
        shape = self.layout.shapes[names[0]]
        start = self.layout.starts[names[0]]
        stop = self.layout.starts[names[-1]] + shape.numel()
        assert stop - start == len(names) * shape.numel()
        view = rows[..., start:stop].unflatten(-1, (-1, *shape[1:]))
        if for_each_example:
            view = view.unsqueeze(rows.ndim - 1)
        self.leaves[start] = view.detach().requires_grad_()
        return self.leaves[start]


# The layers. Each takes weights with a leading trial axis, or one trial's without.


class Layer(nn.Module):
    """A function with its first arguments given, in the place of a module."""

    def __init__(self, function: Any, *given: Any) -> None:
        super().__init__()
        self.forward = partial(function, *given)


def linear(weight: Tensor, bias: Tensor, x: Tensor) -> Tensor:
    """Applies each trial's linear layer to its own inputs, in the precision of `weight`."""
    x = x.to(weight.dtype)
    if weight.ndim == 2:
        return F.linear(x, weight, bias)
    return torch.baddbmm(bias[:, None], x.flatten(1, -2), weight.mT).view(*x.shape[:-1], -1)


def layer_norm(weight: Tensor, bias: Tensor, eps: float, x: Tensor) -> Tensor:
    """Applies each trial's layer normalization to its own inputs."""
    if weight.ndim == 1:
        return F.layer_norm(x, weight.shape, weight, bias, eps)
    return F.layer_norm(x, x.shape[-1:], eps=eps) * weight[:, None, None] + bias[:, None, None]


def embedding(weight: Tensor, tokens: Tensor) -> Tensor:
    """Embeds tokens by a product, because a lookup's gradients on a GPU may add in any order."""
    return (one_hot(tokens.flatten(-2), weight.shape[-2]) @ weight).view(*tokens.shape, -1)


def attention(
    plain: Attention,
    projections: list[Layer],
    out: Layer,
    x: Tensor,
    source: Tensor,
    dropout: Dropout,
) -> Tensor:
    """Does what `plain(x, source, dropout)` does, for each trial with its own weights.

    `projections` give the queries, keys and values: the first from `x`, any second from `source`.
    """
    length, width = x.shape[-2:]
    parts: list[Tensor] = []
    for project, given in zip(projections, (x, source), strict=False):
        projected = project(given)
        count = projected.shape[-1] // width
        parts += projected.view(-1, length, count, plain.heads, width // plain.heads).unbind(2)
    q, k, v = (part.transpose(1, 2) for part in parts)
    return out(attend(q, k, v, plain.causal, plain.dropout_rate, dropout).view(x.shape))


# Dropout


class Masks:
    """Draws all of a pass's dropout masks at once, since a GPU pays for each operation launched.

    They are the same masks that `Dropout` would draw one by one.
    """

    def __init__(self, job: Job, plain: nn.Module, device: torch.device) -> None:
        requests = MaskRequests()
        length = job.shape.input_length + job.shape.target_length
        example = torch.zeros(1, length, dtype=torch.int64, device=device)
        with torch.no_grad():
            plain(*inputs_and_targets(job, example), requests)
        self.sizes = requests.sizes
        self.scale = 1 / (1 - requests.rate)
        if self.sizes:
            table = torch.cat(requests.tables, 1).to(device)
            self.salt, self.cutoff, self.size, self.place = table

    def draw(self, keys: Tensor, examples: slice) -> Dropout:
        """Returns the dropout for some of a batch's examples, given each trial's key."""
        if not self.sizes:
            return Dropout()
        example = torch.arange(examples.start, examples.stop, dtype=torch.int32, device=keys.device)
        element = example[:, None] * self.size + self.place
        low, high = keys[..., None, None].unbind(-3)
        kept = hashed(element, low, high + self.salt) >= self.cutoff
        return DrawnMasks(keys, (kept * self.scale).split(self.sizes, -1))


class MaskRequests(Dropout):
    """Notes the masks that a pass of one example asks for, and applies none.

    Attributes:
        rate: The dropout rate. A built-in model has one for all of its masks.
        sizes: The number of elements in each mask.
        tables: For each mask, a column for each element: its salt, its cutoff, the mask's size, and
            the element's place in the mask.
    """

    def __init__(self) -> None:
        super().__init__(torch.empty(0))
        self.rate = 0.0
        self.sizes: list[int] = []
        self.tables: list[Tensor] = []

    def __call__(self, x: Tensor, rate: float, relu: bool = False) -> Tensor:
        """Notes a mask of the size of `x`, and returns `x` as it is."""
        if rate:
            size = x.numel()
            salt, _, cutoff = self.next_call(rate, size)
            constants = torch.tensor([[salt], [cutoff], [size]]).expand(3, size)
            self.tables.append(torch.cat([constants, torch.arange(size)[None]]).int())
            self.sizes.append(size)
            self.rate = rate
        return x


class DrawnMasks(Dropout):
    """Applies masks that were drawn beforehand, in order."""

    def __init__(self, keys: Tensor, masks: Sequence[Tensor]) -> None:
        super().__init__(keys)
        self.masks = iter(masks)

    def __call__(self, x: Tensor, rate: float, relu: bool = False) -> Tensor:
        """Multiplies `x` by the next mask, after a ReLU if asked."""
        if relu:
            x = x.relu()
        mask = next(self.masks)
        return (x.reshape(mask.shape) * mask).to(x.dtype).view(x.shape)
