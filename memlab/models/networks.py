"""The three built-in networks in plain PyTorch. Every faster path is tested against these."""

import copy
import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from memlab.models.layers import Attention, Dropout, one_hot
from memlab.tasks.base import Shape


class MLP(nn.Module):
    """The first paper's MLP. It reads the input whole, and predicts all targets at once."""

    def __init__(self, shape: Shape, hidden_size: int, num_layers: int) -> None:
        super().__init__()
        self.shape = shape
        outputs = shape.target_length * shape.target_vocabulary
        sizes = [shape.features, *[hidden_size] * num_layers, outputs]
        self.layers = nn.ModuleList(nn.Linear(a, b) for a, b in pairwise(sizes))

    def forward(self, inputs: Tensor, targets: Tensor, dropout: Dropout) -> Tensor:
        """Returns logits by [example, target position, token]. It reads only the inputs."""
        if self.shape.input_shape:
            x = inputs.flatten(-len(self.shape.input_shape))
        else:
            x = one_hot(inputs, self.shape.input_vocabulary).flatten(-2)
        *hidden, last = self.layers
        for layer in hidden:
            x = layer(x).relu()
        return last(x).unflatten(-1, (-1, self.shape.target_vocabulary))


class DecoderLayer(nn.Module):
    """`nn.TransformerDecoderLayer` with its defaults: post-norm, ReLU and six dropouts."""

    def __init__(self, width: int, heads: int, d_ff: int, dropout_rate: float) -> None:
        super().__init__()
        self.dropout_rate = dropout_rate
        self.self_attention = Attention(width, heads, causal=True, dropout_rate=dropout_rate)
        self.cross_attention = Attention(width, heads, causal=False, dropout_rate=dropout_rate)
        self.up = nn.Linear(width, d_ff)
        self.down = nn.Linear(d_ff, width)
        self.norm1 = nn.LayerNorm(width)
        self.norm2 = nn.LayerNorm(width)
        self.norm3 = nn.LayerNorm(width)

        # The stock layer draws query, key and value as one Xavier-uniform [3 width, width] matrix.
        bound = math.sqrt(6 / (4 * width))
        for attention in (self.self_attention, self.cross_attention):
            for projection in (attention.query, attention.key, attention.value):
                nn.init.uniform_(projection.weight, -bound, bound)
                nn.init.zeros_(projection.bias)
            nn.init.zeros_(attention.out.bias)

    def forward(self, x: Tensor, memory: Tensor, dropout: Dropout) -> Tensor:
        """Applies self-attention, attention to `memory`, and the feed-forward network to `x`."""
        x = self.norm1(x + dropout(self.self_attention(x, x, dropout), self.dropout_rate))
        x = self.norm2(x + dropout(self.cross_attention(x, memory, dropout), self.dropout_rate))
        hidden = dropout(self.up(x), self.dropout_rate, relu=True)
        return self.norm3(x + dropout(self.down(hidden), self.dropout_rate))


class Transformer(nn.Module):
    """The first paper's transformer: `nn.TransformerDecoder` with the input as its own memory.

    It is not autoregressive. Position i predicts target token i, and cross-attention shows it the
    whole input.
    """

    def __init__(
        self,
        shape: Shape,
        width: int,
        layers: int,
        heads: int,
        d_ff: int,
        dropout_rate: float,
        positions: str,
    ) -> None:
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
        first = DecoderLayer(width, heads, d_ff, dropout_rate)
        # All layers start equal, as they do in nn.TransformerDecoder.
        self.layers = nn.ModuleList(copy.deepcopy(first) for _ in range(layers))
        self.head = nn.Linear(width, shape.target_vocabulary)

    def forward(self, inputs: Tensor, targets: Tensor, dropout: Dropout) -> Tensor:
        """Returns logits by [example, target position, token]. It reads only the inputs."""
        if self.padding:
            inputs = F.pad(inputs, (0, self.padding), value=self.shape.input_vocabulary)
        x = memory = self.embedding(inputs) + self.positions
        for layer in self.layers:
            x = layer(x, memory, dropout)
        return self.head(x[..., : self.shape.target_length, :])


def sinusoids(length: int, width: int) -> Tensor:
    """Returns the fixed position encodings of the original Transformer, by [position, feature]."""
    feature = torch.arange(width)
    angle = torch.arange(length)[:, None] / 10_000 ** (feature // 2 * 2 / width)
    return torch.where(feature % 2 == 0, angle.sin(), angle.cos())


class GPTBlock(nn.Module):
    """One layer of the GPT. It returns only the positions from `first_needed` onward."""

    def __init__(self, width: int, heads: int, d_ff: int, dropout_rate: float) -> None:
        super().__init__()
        self.dropout_rate = dropout_rate
        self.norm1 = nn.LayerNorm(width)
        self.norm2 = nn.LayerNorm(width)
        self.attention = Attention(width, heads, causal=True, dropout_rate=dropout_rate)
        self.up = nn.Linear(width, d_ff)
        self.down = nn.Linear(d_ff, width)

    def forward(self, x: Tensor, dropout: Dropout, first_needed: int) -> Tensor:
        """Applies attention and the feed-forward network to `x`, by [example, position, width]."""
        normed = self.norm1(x)
        x = x + dropout(self.attention(normed, normed, dropout), self.dropout_rate)
        if first_needed:
            x = x[..., first_needed:, :].contiguous()
        return x + dropout(self.down(F.gelu(self.up(self.norm2(x)))), self.dropout_rate)


class GPT(nn.Module):
    """The second paper's causal decoder. It reads the input, then predicts one token at a time.

    What the paper leaves open follows GPT-2: pre-norm, GELU, learned positions, and small weights.
    """

    def __init__(
        self, shape: Shape, width: int, layers: int, heads: int, d_ff: int, dropout_rate: float
    ) -> None:
        super().__init__()
        self.dropout_rate = dropout_rate
        self.embedding = nn.Embedding(shape.vocabulary, width)
        length = shape.input_length + shape.target_length - 1
        self.positions = nn.Parameter(torch.empty(length, width))
        self.blocks = nn.ModuleList(
            GPTBlock(width, heads, d_ff, dropout_rate) for _ in range(layers)
        )
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, shape.target_vocabulary)

        for name, parameter in self.named_parameters():
            if name.endswith("bias"):
                nn.init.zeros_(parameter)
            elif name.endswith(("out.weight", "down.weight")):  # these add to the residual stream
                nn.init.normal_(parameter, std=0.02 / math.sqrt(2 * layers))
            elif parameter.ndim == 2:
                nn.init.normal_(parameter, std=0.02)

    def forward(self, inputs: Tensor, targets: Tensor, dropout: Dropout) -> Tensor:
        """Returns logits by [example, target position, token]. Each sees the targets before it."""
        tokens = torch.cat([inputs, targets[..., :-1]], dim=-1)
        x = dropout(self.embedding(tokens) + self.positions, self.dropout_rate)
        *early, last = self.blocks
        for block in early:
            x = block(x, dropout, 0)
        # Only the positions from the input's last onward predict a target token.
        return self.head(self.norm(last(x, dropout, inputs.shape[-1] - 1)))
