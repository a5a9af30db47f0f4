"""A metric and a callback of your own.

python -m memlab +sweep=grokking metrics=[my_probes.gradient_norm] \
    +callbacks.watch._target_=my_probes.WatchEmbedding
"""

import torch
from lightning import Callback
from torch.nn import functional as F

import memlab


def gradient_norm(model, inputs, targets):
    """The norm of the loss's gradient on a sample of the training set."""
    loss = F.cross_entropy(model(inputs, targets).flatten(0, 1), targets.flatten())
    return torch.nn.utils.get_total_norm(torch.autograd.grad(loss, list(model.parameters())))


class WatchEmbedding(Callback):
    """Logs the largest singular value of each live trial's embedding."""

    def on_train_batch_end(self, trainer, pl_module, *_):
        for trial in memlab.live_trials(pl_module):
            largest = torch.linalg.matrix_norm(trial.model.embedding.weight.detach(), 2)
            pl_module.log(f"embedding/size_{trial.size}/seed_{trial.seed}", largest)
