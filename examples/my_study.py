"""A study of your own: the final loss, and how many updates it takes to halve the loss.

python -m memlab study._target_=my_study.FinalLoss size=[100,400,1600] seed=[0,1,2] \
    protocol.max_epochs=200 protocol.eval_every=10
"""

import pandas as pd

from memlab import AtLeast, Measure
from memlab.study import Study

HALVING = Measure("halving", kind="time", better="lower", title="updates to halve the loss")


class FinalLoss(Study):
    """By default a study trains each seed at each size to the end of its budget."""

    @classmethod
    def score(cls, job, trial):
        """Declares what is measured. The table, the comparisons and the curves follow from this."""
        updates, losses = trial.curve["updates"], trial.curve["loss"]
        halved = [
            update
            for update, loss in zip(updates, losses, strict=True)
            if loss is not None and loss <= losses[0] / 2
        ]
        return {
            trial.measure("loss"): trial.last("loss"),
            HALVING: halved[0] if halved else AtLeast(updates[-1]),
        }

    @classmethod
    def tables(cls, configuration):
        """Adds final_loss.csv, which is also `results.final_loss`."""
        rows = [
            {"size": trial.spec.size, "seed": trial.spec.seed, "final_loss": trial.last("loss")}
            for trial in configuration.trials
        ]
        yield "final_loss", pd.DataFrame(rows)

    @classmethod
    def describe(cls, results):
        """Gives the headline."""
        losses = results.table("final_loss")["final_loss"]
        yield f"The final loss is between {losses.min():.3f} and {losses.max():.3f}."
