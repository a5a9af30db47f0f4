"""A bits study's figures: bits against size and budget, rounded weights, and membership."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from memlab.answers.figures.estimates import lines
from memlab.answers.figures.style import GREY, SIZE, Picture, finish
from memlab.answers.labels import labels
from memlab.answers.tables import Tables

BITS = "Bits stored per parameter"
BUDGET_TITLES = {"protocol.max_epochs": "Exposures (epochs)", "protocol.max_updates": "Updates"}


def figures(results: Tables) -> Iterator[Picture]:
    """The figures that the trials so far allow."""
    if (rows := results.measured.get("bits_by_size")) is None:
        return
    if (rows := rows.dropna(subset="bits_stored")).empty:
        return
    settings = results.settings.loc[rows["configuration"].unique()]
    rows = rows.assign(x=rows["size"], line=rows["configuration"].map(labels(settings)))
    trained = rows[rows["weight_bits"].isna()]
    caption = "The information that a model holds of its training targets, with 95% intervals."
    yield "bits_by_size", caption, _by_size(trained)

    for setting, name in BUDGET_TITLES.items():
        if settings[setting].nunique() > 1:
            swept = settings.dropna(subset=setting)
            peaks = results.measured["bits"].set_index("configuration").loc[swept.index]
            peaks = peaks.assign(x=swept[setting], line=labels(swept, [setting]))
            drawn = lines(_cells(peaks, "peak_bits_per_parameter"), name, BITS)
            caption = "The most that a model stores at any size, against how long it was trained."
            yield f"bits_by_{setting.rpartition('_')[2]}", caption, finish(*drawn)
    if rows["weight_bits"].count():
        precisions = [
            f"{b} bits a weight" if b else "as trained" for b in rows["weight_bits"].fillna(0)
        ]
        cells = _cells(rows, "bits_per_parameter").assign(panel=rows["line"], line=precisions)
        caption = "The bits that are left once the weights are rounded, with 95% intervals."
        yield "bits_by_precision", caption, finish(*lines(cells, SIZE, BITS))
    if len(known := trained.dropna(subset="membership_auc")):
        figure, key = lines(_cells(known, "membership_auc"), SIZE, "Membership AUC")
        figure.axes[0].set_ylim(min(0.47, known["membership_auc"].min() - 0.03), 1.03)
        key["chance"] = figure.axes[0].axhline(0.5, color=GREY, linestyle=":")
        caption = "The chance that a training example has a lower loss than a fresh one."
        yield "membership", caption, finish(figure, key)


def _cells(rows: pd.DataFrame, column: str) -> pd.DataFrame:
    return rows.rename(columns={column: "value", f"{column}_low": "low", f"{column}_high": "high"})


def _by_size(trained: pd.DataFrame) -> Figure:
    """Bits stored against the bits in the data, which puts any model and task on one axis."""
    cells = _cells(trained, "bits_per_parameter").assign(
        x=trained["entropy"] / trained["parameters"]
    )
    figure, key = lines(cells, "Bits in the training targets per parameter", BITS)
    (axes,) = figure.axes
    if 0 < cells["x"].min() < axes.get_ylim()[1]:
        every = np.geomspace(cells["x"].min() / 2, axes.get_xlim()[1], 60)
        (key["all of the data"],) = axes.plot(every, every, ":", color=GREY)
    return finish(figure, key)
