"""Dropout and attention, which the built-in networks share and a user's model may use."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Dropout:
    """Applies dropout during one forward pass, without a random generator.

    Whether an element is kept depends on a hash of the key, the number of the call and the
    element's index. So a trial draws the same masks in any stack, on any device, after a restart,
    and when its batch is split. `key` is two int32 values, or None to switch dropout off;
    `first_example` is where this part of the batch starts.
    """

    def __init__(self, key: Tensor | None = None, first_example: int = 0) -> None:
        self.key = key
        self.first_example = first_example
        self.calls = 0

    def is_on(self, rate: float) -> bool:
        """Says whether a call with this dropout rate would drop anything."""
        return self.key is not None and rate > 0

    def __call__(self, x: Tensor, rate: float, relu: bool = False) -> Tensor:
        """Does what `F.dropout` does, after a ReLU if asked. The first axis of `x` is the batch."""
        if relu:
            x = x.relu()
        if self.key is None or rate == 0:
            return x
        salt, first, cutoff = self.next_call(rate, x.numel() // x.shape[0])
        element = torch.arange(x.numel(), dtype=torch.int32, device=x.device).view(x.shape)
        kept = hashed(element + first, self.key[0], self.key[1] + salt) >= cutoff
        return x * kept * (1 / (1 - rate))

    def next_call(self, rate: float, per_example: int) -> tuple[int, int, int]:
        """Counts a call, and returns the three numbers that define its mask.

        They are what to add to the key, the index of the first element, and the smallest hash at
        which an element is kept.
        """
        self.calls += 1
        salt = self.calls * 0x3C6EF372 % 2**31
        return salt, self.first_example * per_example % 2**31, int(rate * 2**32) - 2**31


def hashed(element: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """Hashes each element's index to an int32. `low` and `high` are the halves of the key."""
    z = (element ^ low) * 0x2C1B3C6D
    z = (_fold(z) + high) * 0x297A2D39
    return _fold(_fold(z) * 0x2C1B3C6D) * 0x297A2D39


def _fold(z: Tensor) -> Tensor:
    """Mixes the high bits of each int32 into its low ones, which a product alone never does."""
    return z ^ ((z >> 15) & 0x1FFFF)  # the mask makes a signed shift logical


def one_hot(tokens: Tensor, vocabulary: int) -> Tensor:
    """Returns float32 one-hot vectors. Unlike `F.one_hot`, it never waits for a GPU."""
    empty = tokens.new_zeros(*tokens.shape, vocabulary, dtype=torch.float32)
    return empty.scatter(-1, tokens[..., None], 1.0)


class Attention(nn.Module):
    """Multi-head attention from `x` to a `source` of the same length."""

    def __init__(self, width: int, heads: int, causal: bool, dropout_rate: float) -> None:
        super().__init__()
        self.heads = heads
        self.causal = causal
        self.dropout_rate = dropout_rate
        self.query = nn.Linear(width, width)
        self.key = nn.Linear(width, width)
        self.value = nn.Linear(width, width)
        self.out = nn.Linear(width, width)

    def forward(self, x: Tensor, source: Tensor, dropout: Dropout) -> Tensor:
        """Attends from `x` to `source`. Both, and the result, are by [example, position, width]."""
        q, k, v = self.query(x), self.key(source), self.value(source)
        q, k, v = (part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in (q, k, v))
        return self.out(attend(q, k, v, self.causal, self.dropout_rate, dropout))


def attend(q: Tensor, k: Tensor, v: Tensor, causal: bool, rate: float, dropout: Dropout) -> Tensor:
    """Computes scaled dot-product attention, with dropout at `rate` on its weights.

    Queries, keys and values are by [example, head, position, feature], and the result is by
    [example, position, the features of all heads].
    """
    if dropout.is_on(rate):
        scores = q @ k.mT / math.sqrt(q.shape[-1])
        if causal:
            scores = scores + scores.new_full(scores.shape[-2:], -math.inf).triu(1)
        mixed = dropout(scores.softmax(-1), rate) @ v
    else:  # fused attention would draw its dropout from the global generator
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=causal)
    return mixed.transpose(1, 2).flatten(2)
