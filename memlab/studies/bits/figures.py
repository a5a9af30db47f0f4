"""A bits study's figures: bits against size and budget, rounded weights, and membership."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from memlab.answers.figures.common import log_range
from memlab.answers.figures.style import (
    COLOURS,
    GREY,
    SIZE,
    Key,
    Picture,
    arrange,
    mark,
    note_omitted,
    panels,
)
from memlab.answers.labels import labels
from memlab.answers.tables import Tables

BITS = "Bits stored per parameter"
BUDGET_TITLES = {"protocol.max_epochs": "Exposures (epochs)", "protocol.max_updates": "Updates"}


def figures(results: Tables) -> Iterator[Picture]:
    """The figures that the trials so far allow."""
    if (rows := results.measured.get("bits_by_size")) is None:
        return
    settings = results.settings.loc[rows["configuration"].unique()]
    rows = rows.assign(label=rows["configuration"].map(labels(settings)))
    trained = rows[rows["weight_bits"].isna()]
    caption = "The information that a model holds of its training targets, with 95% intervals."
    yield "bits_by_size", caption, _by_size(trained)

    for setting, name in BUDGET_TITLES.items():
        if settings[setting].nunique() > 1:
            swept = settings.dropna(subset=setting)
            peaks = results.measured["bits"].set_index("configuration").loc[swept.index]
            peaks = peaks.assign(budget=swept[setting], label=labels(swept, [setting]))
            figure, _, key = _lines(peaks, "budget", "peak_bits_per_parameter", name, BITS)
            caption = "The most that a model stores at any size, against how long it was trained."
            yield f"bits_by_{setting.rpartition('_')[2]}", caption, arrange(figure, key)
    if rows["weight_bits"].count():
        caption = "The bits that are left once the weights are rounded, with 95% intervals."
        yield "bits_by_precision", caption, _by_precision(rows)
    if len(known := trained.dropna(subset="membership_auc")):
        figure, axes, key = _lines(known, "size", "membership_auc", SIZE, "Membership AUC")
        axes.set_ylim(min(0.47, known["membership_auc"].min() - 0.03), 1.03)
        key["chance"] = axes.axhline(0.5, color=GREY, linestyle=":")
        caption = "The chance that a training example has a lower loss than a fresh one."
        yield "membership", caption, arrange(figure, key)


def _line(axes: Axes, rows: pd.DataFrame, x: str, y: str, colour: str) -> Any:
    """Draws the means with their intervals, if they have any, and returns the legend's mark."""
    rows = rows.sort_values(x)
    places = rows[x].astype(float)
    axes.plot(places, rows[y], "o-", color=colour, ms=2.5)
    if f"{y}_low" in rows:
        axes.vlines(places, rows[f"{y}_low"], rows[f"{y}_high"], color=colour, linewidth=0.7)
    return mark(colour, "o", "-", ms=2.5)


def _lines(
    rows: pd.DataFrame, x: str, y: str, x_title: str, y_title: str
) -> tuple[Figure, Axes, Key]:
    """One panel, with a line for each label."""
    figure, (axes,) = panels([""], x_title, y_title)
    lines, key = rows.groupby("label", sort=False), Key()
    note_omitted(figure, len(COLOURS), len(lines), "lines")
    for (label, own), colour in zip(lines, COLOURS, strict=False):
        key[label] = _line(axes, own, x, y, colour)
    log_range(axes, rows[x])
    axes.set_ylim(0, _ceiling(rows[y]))
    key.pop("", None)
    return figure, axes, key


def _ceiling(means: pd.Series) -> float:
    """The top of an axis. A wide interval runs off it, so that the means stay readable."""
    return float(max(1.2 * means.max(), 0.01))


def _by_size(trained: pd.DataFrame) -> Figure:
    """Bits stored against the bits in the data, which puts any model and task on one axis."""
    loads = trained.assign(load=trained["entropy"] / trained["parameters"])
    x = "Bits in the training targets per parameter"
    figure, axes, key = _lines(loads, "load", "bits_per_parameter", x, BITS)
    low, high = axes.get_xlim()
    if low < axes.get_ylim()[1]:
        every = np.geomspace(low, high, 60)
        (key["all of the data"],) = axes.plot(every, every, ":", color=GREY)
    return arrange(figure, key)


def _by_precision(rows: pd.DataFrame) -> Figure:
    models = rows.groupby("label", sort=False)
    figure, all_axes = panels([label for label, _ in models], SIZE, BITS)
    precisions = [0, *sorted(rows["weight_bits"].dropna().unique(), reverse=True)]
    key: Key = {}
    for axes, (_, own) in zip(all_axes, models, strict=False):
        for bits, colour in zip(precisions, COLOURS, strict=False):
            rounded = own[own["weight_bits"].fillna(0) == bits]
            name = f"{bits} bits a weight" if bits else "as trained"
            key[name] = _line(axes, rounded, "size", "bits_per_parameter", colour)
        axes.lines[0].set(markersize=5, linewidth=2.2)  # or 8 bits would hide it
        log_range(axes, own["size"])
        axes.set_ylim(0, _ceiling(rows["bits_per_parameter"]))
    return arrange(figure, key)
