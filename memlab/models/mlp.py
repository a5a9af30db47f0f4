"""The first paper's MLP: a flattened one-hot input, read out as one logit vector per position."""

from itertools import pairwise

from torch import Tensor, nn

from memlab.models.layers import Dropout, one_hot
from memlab.tasks.base import Shape


class MLP(nn.Module):
    def __init__(self, shape: Shape, hidden_size: int, num_layers: int) -> None:
        super().__init__()
        self.shape = shape
        inputs = shape.input_length * shape.input_vocabulary
        outputs = shape.target_length * shape.target_vocabulary
        sizes = [inputs, *[hidden_size] * num_layers, outputs]
        self.layers = nn.ModuleList(nn.Linear(a, b) for a, b in pairwise(sizes))

    def forward(self, inputs: Tensor, targets: Tensor, dropout: Dropout) -> Tensor:
        x = one_hot(inputs, self.shape.input_vocabulary).flatten(-2)
        *hidden, last = self.layers
        for layer in hidden:
            x = layer(x).relu()
        return last(x).unflatten(-1, (-1, self.shape.target_vocabulary))
