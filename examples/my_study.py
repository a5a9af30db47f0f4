"""A study of your own: the final loss at each of a fixed grid of sizes.

python -m memlab study._target_=my_study.FinalLoss size=[100,400,1600] seed=[0,1,2] \
    protocol.max_epochs=20
"""

import pandas as pd
from matplotlib.figure import Figure

from memlab.study import Study


class FinalLoss(Study):
    # By default a study trains each seed at each size to the end of its budget.

    def tables(self, configuration):
        rows = [
            {"size": trial.spec.size, "seed": trial.spec.seed, "final_loss": trial.last("loss")}
            for trial in configuration.trials
        ]
        yield "final_loss", pd.DataFrame(rows)

    @classmethod
    def describe(cls, results):
        for _, size, loss in mean_losses(results).itertuples(index=False):
            yield f"At N = {size:,} the mean final loss is {loss:.3f}."

    @classmethod
    def figures(cls, results):
        figure = Figure(layout="constrained")
        axes = figure.add_subplot(xscale="log", xlabel="Training examples", ylabel="Final loss")
        for _, line in mean_losses(results).groupby("configuration"):
            axes.plot(line["size"], line["final_loss"], "o-")
        yield "final_loss", "The loss at the end of training, averaged over seeds.", figure


def mean_losses(results):
    table = results.table("final_loss")
    return table.groupby(["configuration", "size"], as_index=False)["final_loss"].mean()
