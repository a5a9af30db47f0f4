"""Finds a model's hidden matrices, the only parameters that Muon is meant for."""

import re
from typing import Any

from torch import Tensor

# Names of autograd's nodes.
PRODUCT = re.compile(r"(mm|mv|linear|rnnlayer)backward", re.IGNORECASE)
LOOKUP_OR_SUM = re.compile(r"(Embedding|EmbeddingBag|Index|IndexSelect|Gather|Add)Backward")


def hidden_matrices(logits: Tensor) -> set[Tensor]:
    """The matrices that multiply activations on the way to `logits`, but not as the last to do so.

    That leaves out the head, and embeddings and positions, which are looked up or added. It reads
    the autograd graph, so neither the names nor the classes of the layers matter.
    """
    inner, last, seen = set[Tensor](), set[Tensor](), set()
    pending: list[tuple[Any, bool]] = [(logits.grad_fn, False)]
    while pending:
        node, before_head = visit = pending.pop()
        if node is None or visit in seen:
            continue
        seen.add(visit)
        if product := bool(PRODUCT.search(node.name())):
            matrices = [m for m in map(_matrix, _operands(node)) if m is not None]
            # Of two, the first is the input: learned queries, say. A fused LSTM has two weights.
            weights = matrices if "Rnn" in node.name() else matrices[-1:]
            (inner if before_head else last).update(weights)
        pending += [(operand, before_head or product) for operand in _operands(node)]
    return inner - last


def _operands(node: Any) -> list[Any]:
    return [operand for operand, _ in node.next_functions if operand is not None]


def _matrix(node: Any) -> Tensor | None:
    """The matrix that `node` is, or is a transposed, reshaped or rescaled form of."""
    while not hasattr(node, "variable"):
        name, operands = node.name(), _operands(node)
        if len(operands) != 1 or PRODUCT.search(name) or LOOKUP_OR_SUM.match(name):
            return None
        (node,) = operands
    return node.variable if node.variable.ndim == 2 else None
