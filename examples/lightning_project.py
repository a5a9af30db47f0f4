"""An ordinary Lightning project, measured by memlab.

A linear classifier learns a random rule from more and more examples. To run it:

    python examples/lightning_project.py [OUT]
"""

import sys
from pathlib import Path

import lightning
import torch
from torch.utils.data import DataLoader, TensorDataset

import memlab

FEATURES = 20
LEVELS = [0.75, 0.9]


class Classifier(lightning.LightningModule):
    """A linear classifier that logs its training and validation accuracy."""

    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(FEATURES, 2)

    def training_step(self, batch):
        """Returns the loss on one batch."""
        inputs, labels = batch
        return torch.nn.functional.cross_entropy(self.layer(inputs), labels)

    def validation_step(self, batch, batch_idx, dataloader_idx):
        """Logs the accuracy: the first loader has the training set, the second the held-out one."""
        inputs, labels = batch
        accuracy = (self.layer(inputs).argmax(1) == labels).float().mean()
        self.log(("train_acc", "val_acc")[dataloader_idx], accuracy, add_dataloader_idx=False)

    def configure_optimizers(self):
        """Returns the optimizer."""
        return torch.optim.Adam(self.parameters(), lr=0.02)


def examples(rule, size):
    """Draws `size` random inputs, each labelled by its side of the hyperplane `rule`."""
    inputs = torch.randn(size, FEATURES)
    return TensorDataset(inputs, (inputs @ rule > 0).long())


def fit(size, seed):
    """Trains one classifier on `size` examples, and returns the recorder of its accuracies."""
    torch.manual_seed(seed)
    rule = torch.randn(FEATURES)
    train, val = examples(rule, size), examples(rule, 200)
    recorder = memlab.CrossingRecorder(
        "val_acc", train="train_acc", levels=LEVELS, stop_when_crossed=True
    )
    trainer = lightning.Trainer(
        callbacks=[recorder],
        max_steps=60,
        accelerator="cpu",
        logger=False,
        # The same interval at every size, or a larger size would seem slower than it is.
        val_check_interval=4,
        check_val_every_n_epoch=None,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(Classifier(), DataLoader(train, 32), [DataLoader(train, 512), DataLoader(val, 512)])
    return recorder


def main(out="results/lightning_project", sizes=(32, 128, 512), seeds=(0, 1, 2)):
    """Trains each seed at each size, saves the curves under `out`, and analyzes them."""
    files = []
    for size in sizes:
        for seed in seeds:
            files.append(Path(out, "runs", f"{size}-{seed}.csv"))
            fit(size, seed).save(files[-1], size=size, seed=seed)
    return memlab.analyze(files, out, levels=LEVELS)


if __name__ == "__main__":
    main(*sys.argv[1:2])
