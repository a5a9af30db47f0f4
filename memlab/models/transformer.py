"""The first paper's transformer: `nn.TransformerDecoder` with the input as its own memory.

It is not autoregressive. Position i predicts target token i, and cross-attention shows it the
whole input.
"""

import copy
import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from memlab.models.layers import Attention, Dropout
from memlab.tasks.base import Shape


class DecoderLayer(nn.Module):
    """`nn.TransformerDecoderLayer` with its defaults: post-norm, ReLU and six dropouts."""

    def __init__(self, width: int, heads: int, d_ff: int, rate: float) -> None:
        super().__init__()
        self.rate = rate
        self.self_attention = Attention(width, heads, causal=True, dropout_rate=rate)
        self.cross_attention = Attention(width, heads, causal=False, dropout_rate=rate)
        self.up, self.down = nn.Linear(width, d_ff), nn.Linear(d_ff, width)
        self.norm1, self.norm2, self.norm3 = (nn.LayerNorm(width) for _ in range(3))

        # The stock layer draws query, key and value as one Xavier-uniform [3 width, width] matrix.
        bound = math.sqrt(6 / (4 * width))
        for attention in (self.self_attention, self.cross_attention):
            for projection in (attention.query, attention.key, attention.value):
                nn.init.uniform_(projection.weight, -bound, bound)
                nn.init.zeros_(projection.bias)
            nn.init.zeros_(attention.out.bias)

    def forward(self, x: Tensor, memory: Tensor, dropout: Dropout) -> Tensor:
        x = self.norm1(x + dropout(self.self_attention(x, x, dropout), self.rate))
        x = self.norm2(x + dropout(self.cross_attention(x, memory, dropout), self.rate))
        hidden = dropout(self.up(x), self.rate, relu=True)
        return self.norm3(x + dropout(self.down(hidden), self.rate))


class Transformer(nn.Module):
    def __init__(
        self, shape: Shape, width: int, layers: int, heads: int, d_ff: int, rate: float,
        positions: str,
    ) -> None:  # fmt: skip
        super().__init__()
        self.shape = shape
        # A target longer than the input needs more positions; an extra token fills them.
        self.padding = max(0, shape.target_length - shape.input_length)
        self.embedding = nn.Embedding(shape.input_vocabulary + bool(self.padding), width)
        length = shape.input_length + self.padding
        if positions == "learned":
            self.positions = nn.Parameter(torch.randn(length, width))
        else:
            self.register_buffer("positions", sinusoids(length, width), persistent=False)
        first = DecoderLayer(width, heads, d_ff, rate)
        # All layers start equal, as they do in nn.TransformerDecoder.
        self.layers = nn.ModuleList(copy.deepcopy(first) for _ in range(layers))
        self.head = nn.Linear(width, shape.target_vocabulary)

    def forward(self, inputs: Tensor, targets: Tensor, dropout: Dropout) -> Tensor:
        if self.padding:
            inputs = F.pad(inputs, (0, self.padding), value=self.shape.input_vocabulary)
        x = memory = self.embedding(inputs) + self.positions
        for layer in self.layers:
            x = layer(x, memory, dropout)
        return self.head(x[..., : self.shape.target_length, :])


def sinusoids(length: int, width: int) -> Tensor:
    feature = torch.arange(width)
    angle = torch.arange(length)[:, None] / 10_000 ** (feature // 2 * 2 / width)
    return torch.where(feature % 2 == 0, angle.sin(), angle.cos())
