"""The second paper's causal decoder: it reads the input, then predicts the target token by token.

What the paper leaves open follows GPT-2: pre-norm, GELU, learned positions, and small weights.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from memlab.models.layers import Attention, Dropout
from memlab.tasks.base import Shape


class Block(nn.Module):
    def __init__(self, width: int, heads: int, d_ff: int, rate: float) -> None:
        super().__init__()
        self.rate = rate
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.attention = Attention(width, heads, causal=True, dropout_rate=rate)
        self.up, self.down = nn.Linear(width, d_ff), nn.Linear(d_ff, width)

    def forward(self, x: Tensor, dropout: Dropout, first_needed: int) -> Tensor:
        normed = self.norm1(x)
        x = x + dropout(self.attention(normed, normed, dropout), self.rate)
        if first_needed:
            x = x[..., first_needed:, :].contiguous()
        return x + dropout(self.down(F.gelu(self.up(self.norm2(x)))), self.rate)


class GPT(nn.Module):
    def __init__(
        self, shape: Shape, width: int, layers: int, heads: int, d_ff: int, rate: float
    ) -> None:
        super().__init__()
        self.rate = rate
        self.embedding = nn.Embedding(shape.vocabulary, width)
        length = shape.input_length + shape.target_length - 1
        self.positions = nn.Parameter(torch.empty(length, width))
        self.blocks = nn.ModuleList(Block(width, heads, d_ff, rate) for _ in range(layers))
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
        tokens = torch.cat([inputs, targets[..., :-1]], dim=-1)
        x = dropout(self.embedding(tokens) + self.positions, self.rate)
        *early, last = self.blocks
        for block in early:
            x = block(x, dropout, 0)
        # Only the positions from the input's last onward predict a target token.
        return self.head(self.norm(last(x, dropout, inputs.shape[-1] - 1)))
