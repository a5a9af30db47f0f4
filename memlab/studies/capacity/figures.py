"""A capacity study's figures: the trials behind each N50, bits stored, and the scaling law."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from memlab.analysis.capacity import Capacity
from memlab.answers.labels import labels
from memlab.answers.plotting import Picture, panels, plain_ticks
from memlab.answers.tables import Tables
from memlab.studies.capacity.scaling import families, law_labels

BLUE, ORANGE = sns.color_palette("colorblind", 2)
SIZE = "Training examples N"
MAX_ROWS = 60


def capacity_figures(results: Tables) -> Iterator[Picture]:
    """The figures that the trials so far allow."""
    if "trials" not in results.measured:
        return
    capacity = results.measured["capacity"].set_index("configuration").query("trials > 0")
    trials = results.measured["trials"]
    capacity = capacity.assign(label=labels(results.settings.loc[capacity.index]))
    if capacity["n50"].notna().any():
        caption = "The dataset size that each model fits half of the time."
        yield "capacity", caption, _intervals(capacity.dropna(subset="n50"))
    if "scaling" in results.measured and results.measured["scaling"]["exponent"].count():
        caption = "That size against the number of parameters, with the fitted power law."
        yield "scaling", caption, _scaling(capacity, results)
    caption = "The trials near each N50: fits at the top, failures at the bottom."
    yield "capacity_trials", caption, _trials(capacity, trials)
    if "bits" in results.measured:
        caption = "The information in the targets, less the model's code length for them."
        measured = trials[~trials["doubled"]].dropna(subset="bits_stored")
        yield "bits_stored", caption, _bits(capacity, measured)


def _trials(capacity: pd.DataFrame, trials: pd.DataFrame) -> Figure:
    figure, all_axes = panels(list(capacity["label"]), SIZE, "Chance of fitting")
    for axes, row in zip(all_axes, capacity.itertuples(), strict=False):
        own = trials[trials["configuration"] == row.Index]
        for doubled, group in own.groupby("doubled"):
            height = np.where(group["outcome"] == "fitted", 1 + 0.06 * doubled, -0.06 * doubled)
            axes.plot(group["size"], height, "|", color=ORANGE if doubled else BLUE, mew=1.2)
        axes.set_xscale("log")
        if pd.notna(row.n50):
            # The transition, not the walk toward it.
            low, high = max(row.n50_low, row.n50 / 8), min(row.n50_high, row.n50 * 8)
            sizes = np.geomspace(low / 1.6, high * 1.6, 400)
            if pd.isna(row.spread):  # the trials place N50, but say nothing of the slope
                axes.axvline(row.n50, color=BLUE, ls=":")
            else:
                fit = Capacity(row.n50, row.n50_low, row.n50_high, row.spread)
                axes.plot(sizes, fit.probability(sizes), color=BLUE)
            axes.axvspan(low, high, color=BLUE, alpha=0.15, lw=0)
            axes.set_xlim(sizes[0], sizes[-1])
        plain_ticks(axes.xaxis)
    key = [
        Line2D([], [], color=BLUE, label="fitted curve"),
        Patch(color=BLUE, alpha=0.15, label="95% interval of N50"),
        Line2D([], [], color=BLUE, marker="|", ls="", label="one trial"),
    ]
    if (capacity["n50"].notna() & capacity["spread"].isna()).any():
        key.insert(1, Line2D([], [], color=BLUE, ls=":", label="N50, slope unknown"))
    if trials["doubled"].any():
        key.append(Line2D([], [], color=ORANGE, marker="|", ls="", label="at twice the budget"))
    figure.legend(handles=key, loc="outside right upper")
    return figure


def _intervals(capacity: pd.DataFrame) -> Figure:
    shown = capacity.head(MAX_ROWS)
    note = f"The first {MAX_ROWS} of {len(capacity)}" if len(capacity) > MAX_ROWS else ""
    figure, (axes,) = panels([note], "N50 (examples)", "")
    figure.set_size_inches(7.5 + 0.075 * shown["label"].str.len().max(), 1.4 + 0.28 * len(shown))
    rows = np.arange(len(shown))
    axes.plot(shown["n50"], rows, "o", color=BLUE, label="N50, 95% interval")
    axes.hlines(rows, *_drawable_limits(shown), color=BLUE)
    if shown["n50_doubled"].notna().any():
        axes.plot(shown["n50_doubled"], rows, "x", color=ORANGE, label="at twice the budget")
    axes.set_yticks(rows, list(shown["label"]))
    axes.set(xscale="log", ylim=(len(shown) - 0.5, -0.5))
    plain_ticks(axes.xaxis)
    figure.legend(loc="outside right upper")
    return figure


def _bits(capacity: pd.DataFrame, trials: pd.DataFrame) -> Figure:
    figure, all_axes = panels(list(capacity["label"]), SIZE, "Bits stored per parameter")
    for axes, row in zip(all_axes, capacity.itertuples(), strict=False):
        own = trials[trials["configuration"] == row.Index]
        for fitted, group in own.groupby(own["outcome"] == "fitted"):
            stored = group["bits_stored"] / group["parameters"]
            axes.plot(
                group["size"],
                stored,
                "o" if fitted else "x",
                color=BLUE if fitted else ORANGE,
                ms=4,
            )
        axes.set_xscale("log")
        plain_ticks(axes.xaxis)
    key = [
        Line2D([], [], color=BLUE, marker="o", ls="", label="fitted"),
        Line2D([], [], color=ORANGE, marker="x", ls="", label="failed"),
    ]
    figure.legend(handles=key, loc="outside right upper")
    return figure


def _scaling(capacity: pd.DataFrame, results: Tables) -> Figure:
    laws = results.measured["scaling"].query("measure == 'n50'")
    family, names = families(results)[capacity.index], law_labels(laws, results.settings)
    figure, (axes,) = panels([""], "Parameters", "N50 (examples), 95% interval")
    colours = sns.color_palette("colorblind", len(laws))
    for law, colour in zip(laws.itertuples(), colours, strict=True):
        points = capacity[family == family[law.configuration]].dropna(subset="n50")
        counts = points["parameters"].astype(float)
        axes.plot(counts, points["n50"], "o", color=colour, ms=4)
        axes.vlines(counts, *_drawable_limits(points), color=colour)
        ends = np.array([counts.min(), counts.max()])
        exponent = (
            f"exponent {law.exponent:.2f} ({law.exponent_low:.2f} to {law.exponent_high:.2f})"
        )
        label = "\n".join(filter(None, [names[law.configuration], exponent]))
        axes.plot(ends, law.coefficient * ends**law.exponent, color=colour, label=label)
    axes.set(xscale="log", yscale="log")
    plain_ticks(axes.xaxis)
    plain_ticks(axes.yaxis)
    figure.legend(loc="outside right upper")
    return figure


def _drawable_limits(capacity: pd.DataFrame) -> tuple[pd.Series, pd.Series]:
    """An open end is drawn a hundred times away."""
    n50 = capacity["n50"]
    return capacity["n50_low"].clip(lower=n50 / 100), capacity["n50_high"].clip(upper=n50 * 100)
