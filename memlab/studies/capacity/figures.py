"""A capacity study's figures: each N50, the trials behind it, the scaling law and bits stored."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from memlab.analysis.capacity import Capacity
from memlab.analysis.critical_values import ALPHA
from memlab.analysis.separability import cover_share
from memlab.answers.figures import style
from memlab.answers.figures.estimates import intervals, log_range, named_rows
from memlab.answers.figures.style import BLUE, COLOURS, ORANGE, SIZE, Key, Picture, finish, mark
from memlab.answers.formatting import interval
from memlab.answers.labels import labels
from memlab.answers.tables import Tables
from memlab.studies.capacity.laws import families, law_labels

N50 = "Examples fitted half of the time (N50)"
DOUBLED = "at twice the budget"
TICK_OFFSET = 0.08  # by which the ticks of trials with twice the budget stand further out


def figures(results: Tables) -> Iterator[Picture]:
    """Yields the figures that the trials so far allow.

    Cover's theorem or the scaling law leads if there is one; otherwise the N50s, or a single
    model's trials.
    """
    models = results.measured["capacity"].set_index("configuration").query("trials > 0")
    if models.empty:
        return
    models = models.assign(label=labels(results.settings.loc[models.index]))
    trials = results.measured["trials"].query("used")
    cells = models.dropna(subset="n50")
    cells = cells.assign(
        value=cells["n50"], low=cells["n50_low"], high=cells["n50_high"], bound=False
    )
    if "cover" in results.measured:
        caption = (
            "The share of sets that can be fitted. A point pools trials of neighbouring sizes."
        )
        yield "cover", caption, _cover(results.measured["cover"], models["label"])
    if "scaling" in results.measured:
        laws = results.measured["scaling"].query("measure == 'n50'").dropna(subset="exponent")
        if len(laws):
            caption = "N50 against the parameters, with 95% confidence intervals and power laws."
            yield "scaling", caption, _scaling(cells, laws, results)
    if len(models) > 1:
        yield from _n50_of_each(cells)
    caption = "The trials near N50, with fits at the top and failures at the bottom."
    yield "capacity_trials", caption, _outcomes(models, trials)
    if len(models) == 1:
        yield from _n50_of_each(cells)
    with_bits = trials[~trials["doubled"]].dropna(subset="bits_stored")
    if len(with_bits):
        caption = "The information in the targets, less the model's code length for them."
        yield "bits_stored", caption, _bits_stored(models, with_bits)


def _n50_of_each(cells: pd.DataFrame) -> Iterator[Picture]:
    """Yields a figure with a row for each known N50, and a cross for that at twice the budget."""
    if cells.empty:
        return
    doubled = cells["n50_doubled"].astype(float)
    figure, legend = named_rows(cells.assign(x=cells["label"], reference=doubled), N50)
    if doubled.count():
        (legend[DOUBLED],) = figure.axes[0].plot(doubled, range(len(doubled)), "x", color=ORANGE)
    caption = "The dataset size that each model fits half of the time."
    yield "capacity", caption, finish(figure, legend)


def _cover(cover: pd.DataFrame, names: pd.Series) -> Figure:
    """Draws the shares of sets that were fitted and are separable, on the theorem's curve."""
    by_model = dict(list(cover.groupby("configuration", sort=False))[: style.MAX_PANELS])
    figure, all_axes = style.panels(list(names[list(by_model)]), SIZE, "Share fitted", columns=3)
    legend: Key = {}
    for axes, counts in zip(all_axes, by_model.values(), strict=True):
        weights = counts["weights"].iloc[0]
        reach = 5 * np.sqrt(weights)  # the curve falls within this of twice the weights
        sizes = np.arange(max(1, int(2 * weights - reach)), 2 * weights + reach)
        exact = cover_share(sizes, weights)
        (legend["Cover's theorem"],) = axes.plot(sizes, exact, color=style.GREY)
        nearby = counts[counts["size"].between(sizes[0], sizes[-1])]
        points = _binned(nearby, width=max(1, round(reach / 6)))
        (legend["linear programme"],) = axes.plot(
            points["size"], points["separable"], "o", color=ORANGE, mfc="none", ms=6
        )
        (legend["training"],) = axes.plot(points["size"], points["fitted"], ".", color=BLUE)
    return finish(figure, legend)


def _binned(cover: pd.DataFrame, width: int) -> pd.DataFrame:
    """Pools rows of `cover` into bins of sizes, and returns the means of the well-filled bins."""
    totals = cover[["trials", "fitted", "separable"]].assign(size=cover["size"] * cover["trials"])
    totals = totals.groupby(cover["size"] // width).sum()
    totals = totals[totals["trials"] >= totals["trials"].max() / 8]
    return totals.div(totals["trials"], axis=0)


def _scaling(cells: pd.DataFrame, laws: pd.DataFrame, results: Tables) -> Figure:
    """Draws N50 against the parameters, with each family's law. One that does not fit is dotted."""
    family = families(results)
    names = law_labels(laws, results.settings)
    figure, (axes,) = style.panels([""], "Parameters", N50)
    log_range(axes, cells["parameters"])
    log_range(axes, cells[["value", "low", "high"]], "y")
    legend: Key = {}
    for law, colour in zip(laws.itertuples(), COLOURS, strict=False):
        points = cells[family[cells.index] == family[law.configuration]]
        parameters = points["parameters"].astype(float)
        intervals(axes, "y", parameters, points, colour)
        if law.p_value < ALPHA:
            dashes = ":"
            text = f"no power law fits (χ² = {law.chi_square:.0f})"
        else:
            dashes = "-"
            text = (
                f"exponent {law.exponent:.2f} ({interval(law.exponent_low, law.exponent_high, 2)})"
            )
        if name := names[law.configuration]:
            text = f"{name}: {text}"
        ends = np.array([parameters.min(), parameters.max()])
        heights = law.coefficient * ends**law.exponent
        (legend[text],) = axes.plot(ends, heights, dashes, color=colour)
    return finish(figure, legend, style.omitted(len(COLOURS), len(laws), "laws"))


def _outcomes(models: pd.DataFrame, trials: pd.DataFrame) -> Figure:
    """Draws a panel for each model, with a tick for each trial and the fitted logistic curve."""
    titles = list(models["label"])[: style.MAX_PANELS]
    figure, all_axes = style.panels(titles, SIZE, "Chance of fitting")
    legend: Key = {"one trial": mark(BLUE, "|", ms=5)}
    for axes, model in zip(all_axes, models.itertuples(), strict=False):
        its_trials = trials[trials["configuration"] == model.Index]
        for is_doubled, group in its_trials.groupby("doubled"):
            colour, offset = (ORANGE, TICK_OFFSET) if is_doubled else (BLUE, 0)
            heights = np.where(group["outcome"] == "fitted", 1 + offset, -offset)
            axes.plot(group["size"], heights, "|", color=colour, ms=5)
            if is_doubled:
                legend[DOUBLED] = mark(ORANGE, "|", ms=5)
        axes.set_ylim(-0.15, 1.15)
        axes.set_yticks([0, 0.5, 1], ["0", "0.5", "1"])
        if pd.isna(model.n50):
            log_range(axes, its_trials["size"])
        else:
            legend |= _draw_transition(axes, model)
    return finish(figure, legend, style.omitted(len(all_axes), len(models), "panels"))


def _draw_transition(axes: Axes, model: Any) -> Key:
    """Draws the curve and interval in a row of `capacity`, zoomed in, and returns the legend."""
    low, high = max(model.n50_low, model.n50 / 8), min(model.n50_high, model.n50 * 8)
    sizes = np.geomspace(low / 1.6, high * 1.6, 200)
    axes.set(xscale="log", xlim=(sizes[0], sizes[-1]))
    legend: Key = {}
    if pd.isna(model.spread):  # the trials place N50, but say nothing of the slope
        legend["N50, slope unknown"] = axes.axvline(model.n50, color=BLUE, linestyle=":")
    else:
        fit = Capacity(model.n50, model.n50_low, model.n50_high, model.spread)
        (legend["fitted curve"],) = axes.plot(sizes, fit.probability(sizes), color=BLUE)
    band = max(model.n50_low, sizes[0]), min(model.n50_high, sizes[-1])
    axes.axvspan(*band, color=BLUE, alpha=0.15, linewidth=0)
    legend["95% CI of N50"] = Patch(color=BLUE, alpha=0.15, linewidth=0)
    return legend


def _bits_stored(models: pd.DataFrame, trials: pd.DataFrame) -> Figure:
    """Draws a panel for each model, with the bits a parameter that each of its trials stored."""
    models = models[models.index.isin(trials["configuration"])]
    titles = list(models["label"])[: style.MAX_PANELS]
    figure, all_axes = style.panels(titles, SIZE, "Bits stored per parameter")
    colours = {"fitted": BLUE, "not fitted": ORANGE}
    for axes, configuration in zip(all_axes, models.index, strict=False):
        its_trials = trials[trials["configuration"] == configuration]
        sns.scatterplot(
            x=its_trials["size"].to_numpy(float),
            y=(its_trials["bits_stored"] / its_trials["parameters"]).to_numpy(float),
            hue=np.where(its_trials["outcome"] == "fitted", "fitted", "not fitted"),
            palette=colours,
            legend=False,
            ax=axes,
        )
        log_range(axes, its_trials["size"])
    legend: Key = {name: mark(colour, "o") for name, colour in colours.items()}
    return finish(figure, legend, style.omitted(len(all_axes), len(models), "panels"))
