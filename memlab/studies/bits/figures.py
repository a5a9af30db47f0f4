"""A bits study's figures: bits against size and budget, rounded weights, and the loss attack."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from memlab.answers.figures.estimates import lines
from memlab.answers.figures.style import GREY, SIZE, Picture, finish
from memlab.answers.labels import labels
from memlab.answers.tables import Tables

BITS = "Bits stored per parameter"
# For each budget that may be swept: its figure's name, and the label of its x axis.
BUDGETS = {
    "protocol.max_epochs": ("bits_by_epochs", "Exposures (epochs)"),
    "protocol.max_updates": ("bits_by_updates", "Updates"),
}


def figures(results: Tables) -> Iterator[Picture]:
    """Yields the figures that the trials so far allow, the bits against the size first."""
    if "bits_by_size" not in results.measured:
        return
    rows = results.measured["bits_by_size"].dropna(subset="bits_stored")
    if rows.empty:
        return
    settings = results.settings.loc[rows["configuration"].unique()]
    rows = rows.assign(x=rows["size"], line=rows["configuration"].map(labels(settings)))
    as_trained = rows[rows["weight_bits"].isna()]
    caption = "The information that a model holds of its targets, with 95% confidence intervals."
    yield "bits_by_size", caption, _by_size(as_trained)
    yield from _by_budget(results.measured["bits"], settings)
    if rows["weight_bits"].count():
        caption = "The bits that are left with rounded weights, with 95% confidence intervals."
        yield "bits_by_precision", caption, _by_precision(rows)
    attacked = as_trained.dropna(subset="membership_auc")
    if len(attacked):
        caption = (
            "The chance that a training example has a lower loss than a fresh one. "
            "This attack is weak, so it gives only a lower bound on what leaks."
        )
        yield "membership", caption, _loss_attack(attacked)


def _cells(rows: pd.DataFrame, column: str) -> pd.DataFrame:
    """Renames a column and its confidence limits to `value`, `low` and `high`, for drawing."""
    return rows.rename(columns={column: "value", f"{column}_low": "low", f"{column}_high": "high"})


def _by_size(as_trained: pd.DataFrame) -> Figure:
    """Draws the bits stored against the bits in the data, which suits any model and task."""
    load = as_trained["entropy"] / as_trained["parameters"]
    cells = _cells(as_trained, "bits_per_parameter").assign(x=load)
    figure, legend = lines(cells, "Bits in the training targets per parameter", BITS)
    (axes,) = figure.axes
    if 0 < load.min() < axes.get_ylim()[1]:
        diagonal = np.geomspace(load.min() / 2, axes.get_xlim()[1], 60)
        (legend["all of the data"],) = axes.plot(diagonal, diagonal, ":", color=GREY)
    return finish(figure, legend)


def _by_budget(peaks: pd.DataFrame, settings: pd.DataFrame) -> Iterator[Picture]:
    """Yields the tops in the table `bits` against each budget that the sweep varies."""
    for setting, (name, label) in BUDGETS.items():
        if settings[setting].nunique() < 2:
            continue
        swept = settings.dropna(subset=setting)
        cells = _cells(peaks.set_index("configuration").loc[swept.index], "peak_bits_per_parameter")
        cells = cells.assign(x=swept[setting], line=labels(swept, [setting]))
        caption = "The most that a model stores at any size, against how long it was trained."
        yield name, caption, finish(*lines(cells, label, BITS))


def _by_precision(rows: pd.DataFrame) -> Figure:
    """Draws a panel for each configuration, with a line for each precision of the weights."""
    precisions = [
        "as trained" if pd.isna(bits) else f"{bits} bits a weight" for bits in rows["weight_bits"]
    ]
    cells = _cells(rows, "bits_per_parameter").assign(panel=rows["line"], line=precisions)
    return finish(*lines(cells, SIZE, BITS))


def _loss_attack(rows: pd.DataFrame) -> Figure:
    """Draws the AUC of the membership attack on the loss alone, against the size."""
    figure, legend = lines(_cells(rows, "membership_auc"), SIZE, "AUC of a loss-only attack")
    (axes,) = figure.axes
    axes.set_ylim(min(0.47, rows["membership_auc"].min() - 0.03), 1.03)
    legend["chance"] = axes.axhline(0.5, color=GREY, linestyle=":")
    return finish(figure, legend)
