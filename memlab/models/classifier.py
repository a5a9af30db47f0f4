"""Adapts an ordinary PyTorch classifier, whose `forward(x)` gives [batch, classes], to memlab."""

from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.conv import _ConvNd

from memlab.models.layers import Dropout
from memlab.models.probes import random_examples
from memlab.models.specs import FastPath
from memlab.tasks.base import Shape


class Classifier(nn.Module):
    """Wraps a user's `network` so that it can be called like any of memlab's models."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(
        self, inputs: Tensor, targets: Tensor | None = None, dropout: Dropout | None = None
    ) -> Tensor:
        """Returns the network's logits: [batch, classes], or with `targets` [batch, 1, classes].

        The network never sees the targets.
        """
        if self.training and inputs.shape[0] == 1:
            logits = self._with_running_statistics(inputs)
        else:
            logits = self.network(inputs)
        has_positions = targets is None or logits.ndim > targets.ndim
        return logits if has_positions else logits.unsqueeze(-2)

    def _with_running_statistics(self, inputs: Tensor) -> Tensor:
        """Calls the network with batch norm in evaluation mode, as one example has no variance."""
        norms = [layer for layer in self.modules() if isinstance(layer, _BatchNorm)]
        norms = [layer for layer in norms if layer.training]
        for layer in norms:
            layer.eval()
        try:
            return self.network(inputs)
        finally:
            for layer in norms:
                layer.train()


def describe_inputs(shape: Shape) -> str:
    """Says what a classifier is given on a task of this shape, for error messages."""
    if shape.input_shape:
        return f"float32 inputs of the shape {_with_batch(shape.input_shape)}"
    size = _with_batch((shape.input_length,))
    return f"int64 tokens below {shape.input_vocabulary}, of the shape {size}"


@torch.enable_grad()
def fault_in_classifier(network: nn.Module, shape: Shape) -> str | None:
    """Tries a classifier on random inputs, and says why it cannot be trained; None if it can."""
    inputs, _ = random_examples(shape)
    logits = network.eval()(inputs)
    classes = shape.target_vocabulary
    wanted = (classes,) if shape.target_length == 1 else (shape.target_length, classes)
    if not isinstance(logits, Tensor):
        return f"it returns a {type(logits).__name__}; return logits, {_with_batch(wanted)}"
    if logits.shape not in [(len(inputs), *wanted), (len(inputs), shape.target_length, classes)]:
        keeps_batch = logits.shape[:1] == inputs.shape[:1]
        got = _with_batch(logits.shape[1:]) if keeps_batch else list(logits.shape)
        targets = f"the labels have {classes} classes"
        if shape.target_length > 1:
            targets = f"each target has {shape.target_length} tokens of {classes} kinds"
        return f"it returns the shape {got}, but {targets}; it must return {_with_batch(wanted)}"
    if (logits >= 0).all() and ((logits.sum(-1) - 1).abs() < 1e-3).all():
        return "it returns probabilities, and the loss needs logits; remove its final softmax"
    if not _trained_tensors(logits) <= set(network.parameters()):
        return (
            "it uses trainable weights that are not among its parameters(), and so would not be "
            "trained; make each layer an attribute, or keep them in an nn.ModuleList"
        )
    return None


@torch.no_grad()
def uses_per_weight(network: nn.Module, shape: Shape) -> int:
    """Measures how often one example uses each weight, on average: 1 in an MLP, more in a CNN.

    This gives the cost of an update, by which a job is placed on the CPU or on a GPU.
    """
    products = []

    def count(layer: Any, _: Any, output: Tensor) -> None:
        products.append(output.numel() * layer.weight[0].numel())

    layers = [layer for layer in network.modules() if isinstance(layer, nn.Linear | _ConvNd)]
    inputs, _ = random_examples(shape)
    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_hook(count))
        network.eval()(inputs)
    weights = sum(parameter.numel() for parameter in network.parameters())
    return max(1, round(sum(products) / (len(inputs) * weights)))


def as_mlp(network: nn.Module, shape: Shape) -> FastPath | None:
    """Describes a network as the built-in MLP, whose fast implementations it can then use.

    Returns:
        None, unless the network is an `nn.Sequential` of `nn.Linear` layers with a ReLU between
        each two and one hidden width, perhaps after an `nn.Flatten`, and its inputs are numbers.
    """
    if type(network) is not nn.Sequential or not shape.input_shape or shape.target_length != 1:
        return None
    layers = list(network._modules.items())  # `named_children` would skip a ReLU that is repeated
    if layers and type(layers[0][1]) is nn.Flatten:
        layers = layers[1:]
    linears: dict[str, Any] = dict(layers[::2])
    if (
        len(layers) % 2 == 0
        or any(type(layer) is not nn.Linear for layer in linears.values())
        or any(type(layer) is not nn.ReLU for _, layer in layers[1::2])
        or any(map(_is_customized, network.modules()))
    ):
        return None
    first, *later = linears.values()
    hidden_widths = {layer.in_features for layer in later}
    trained = [p for p in network.parameters() if p.requires_grad and p.dtype == torch.float32]
    has_own_weights_and_biases = len(trained) == 2 * len(linears)
    if first.in_features != shape.features or len(hidden_widths) > 1:
        return None
    if not has_own_weights_and_biases:
        return None
    parts = [f"network.{name}" for name in linears]
    return FastPath("mlp", parts, width=max(hidden_widths, default=0), layers=len(later))


def flatten_from_the_end(network: nn.Module, shape: Shape) -> None:
    """Makes an MLP's `nn.Flatten` count axes from the end, since a GPU adds one for the trials."""
    for layer in network.children():
        if isinstance(layer, nn.Flatten):
            layer.start_dim = -len(shape.input_shape)
            layer.end_dim = -1


def give_embeddings_integers(network: nn.Module) -> None:
    """Makes each embedding take float indices, as all of a task's numbers are held in float32."""
    for layer in network.modules():
        if isinstance(layer, nn.Embedding | nn.EmbeddingBag):
            layer.register_forward_pre_hook(_with_integer_indices)


def _with_integer_indices(_: nn.Module, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """Casts the first of an embedding's positional arguments to int64."""
    return (arguments[0].long(), *arguments[1:]) if arguments else arguments


def _is_customized(layer: nn.Module) -> bool:
    """Whether hooks or a replaced `forward` may make a layer differ from others of its class."""
    hooks = [
        layer._forward_hooks,
        layer._forward_pre_hooks,
        layer._backward_hooks,
        layer._backward_pre_hooks,
        *(parameter._backward_hooks for parameter in layer.parameters(recurse=False)),
    ]
    return any(hooks) or "forward" in vars(layer)


def _trained_tensors(output: Tensor) -> set[Tensor]:
    """Returns the `nn.Parameter`s that `output` depends on, by walking its autograd graph."""
    visited = set()
    pending: list[Any] = [output.grad_fn]
    while pending:
        node = pending.pop()
        if node is not None and node not in visited:
            visited.add(node)
            pending += [operand for operand, _ in node.next_functions]
    leaves = (getattr(node, "variable", None) for node in visited)
    return {leaf for leaf in leaves if isinstance(leaf, nn.Parameter)}


def _with_batch(sizes: tuple[int, ...]) -> str:
    """Writes the shape of a batch of tensors of these sizes, as in `[batch, 1, 8, 8]`."""
    return f"[{', '.join(['batch', *map(str, sizes)])}]"
