"""A model of your own. From this folder:

python -m memlab model._target_=my_model.Recurrent model.width=16 study.max_size=8
"""

from torch import nn


class Recurrent(nn.Module):
    def __init__(self, shape, width=32, rate=0.1):
        super().__init__()
        self.embedding = nn.Embedding(shape.vocabulary, width)
        self.reader = nn.GRU(width, width, batch_first=True)
        self.dropout = nn.Dropout(rate)
        self.head = nn.Linear(width, shape.target_length * shape.vocabulary)

    def forward(self, inputs, targets, dropout):
        """Logits of shape [batch, target_length, vocabulary]."""
        _, state = self.reader(self.embedding(inputs))
        return self.head(self.dropout(state[0])).unflatten(1, (targets.shape[1], -1))
