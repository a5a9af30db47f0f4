"""Models of your own: a classifier of images, and a model of token sequences. From this folder:

python -m memlab model._target_=my_model.small_cnn model.channels=8 task=digits study=final \
    size=100% protocol.lr=1e-2 protocol.max_updates=300

python -m memlab model._target_=my_model.Recurrent model.width=16 study.max_size=8
"""

from torch import nn


def small_cnn(shape, channels=16):
    """Builds an ordinary classifier. `shape` says what the task's inputs and classes are."""
    colours, height, width = shape.input_shape
    return nn.Sequential(
        nn.Conv2d(colours, channels, 3, padding=1),
        nn.BatchNorm2d(channels),
        nn.ReLU(),
        nn.Flatten(),
        nn.Dropout(0.2),
        nn.Linear(channels * height * width, shape.target_vocabulary),
    )


class Recurrent(nn.Module):
    """Reads the input's tokens with a GRU, and predicts all of the target's from its last state."""

    def __init__(self, shape, width=32, rate=0.1):
        super().__init__()
        self.embedding = nn.Embedding(shape.vocabulary, width)
        self.reader = nn.GRU(width, width, batch_first=True)
        self.dropout = nn.Dropout(rate)
        self.head = nn.Linear(width, shape.target_length * shape.vocabulary)

    def forward(self, inputs, targets, dropout):
        """Returns logits of the shape [batch, target_length, vocabulary]."""
        _, state = self.reader(self.embedding(inputs))
        return self.head(self.dropout(state[0])).unflatten(1, (targets.shape[1], -1))
