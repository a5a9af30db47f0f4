"""A capacity study's figures: each N50, the trials behind it, the scaling law and bits stored."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from memlab.analysis.capacity import Capacity
from memlab.analysis.effects import ALPHA
from memlab.answers.figures.common import draw_intervals, log_range
from memlab.answers.figures.style import (
    BLUE,
    COLOURS,
    ORANGE,
    SIZE,
    Key,
    Picture,
    arrange,
    mark,
    note_omitted,
    panels,
    rows,
)
from memlab.answers.labels import labels
from memlab.answers.statements import interval
from memlab.answers.tables import Tables
from memlab.studies.capacity.answer import families, law_labels

N50 = "Examples fitted half of the time (N50)"


def figures(results: Tables) -> Iterator[Picture]:
    """The figures that the trials so far allow.

    The scaling law leads if there is one; otherwise the N50s, or a single model's trials.
    """
    if "trials" not in results.measured:
        return
    capacity = results.measured["capacity"].set_index("configuration").query("trials > 0")
    if capacity.empty:
        return
    trials = results.measured["trials"].query("used")
    capacity = capacity.assign(label=labels(results.settings.loc[capacity.index]))
    known = capacity.dropna(subset="n50")
    if "scaling" in results.measured:
        laws = results.measured["scaling"].query("measure == 'n50'").dropna(subset="exponent")
        if len(laws):
            caption = "N50 against the number of parameters, with 95% intervals and power laws."
            yield "scaling", caption, _scaling(known, laws, results)

    def n50s() -> Iterator[Picture]:
        if len(known):
            caption = "The dataset size that each model fits half of the time."
            yield "capacity", caption, _intervals(known)

    if len(capacity) > 1:
        yield from n50s()
    caption = "The trials near N50, with fits at the top and failures at the bottom."
    yield "capacity_trials", caption, _trials(capacity, trials)
    if len(capacity) == 1:
        yield from n50s()
    if "bits" in results.measured:
        caption = "The information in the targets, less the model's code length for them."
        measured = trials[~trials["doubled"]].dropna(subset="bits_stored")
        yield "bits_stored", caption, _bits(capacity, measured)


def _intervals(capacity: pd.DataFrame) -> Figure:
    figure, axes, height = rows(list(capacity["label"]), N50)
    shown = capacity.head(len(axes.get_yticks()))
    heights, doubled = range(len(shown)), shown["n50_doubled"].astype(float)
    n50, low, high = (shown[column] for column in ("n50", "n50_low", "n50_high"))
    log_range(axes, [*n50, *low[low > n50 / 100], *high[high < n50 * 100], *doubled])
    draw_intervals(axes, heights, n50, low, high, color=BLUE)
    key: Key = {"N50, 95% interval": mark(BLUE, "o", "-")}
    if doubled.notna().any():
        (key["at twice the budget"],) = axes.plot(doubled, heights, "x", color=ORANGE)
    return arrange(figure, key, height)


def _scaling(capacity: pd.DataFrame, laws: pd.DataFrame, results: Tables) -> Figure:
    """A law that fails its test of fit is dotted, and its exponent is not given."""
    family, names = families(results)[capacity.index], law_labels(laws, results.settings)
    figure, (axes,) = panels([""], "Parameters", N50)
    note_omitted(figure, len(COLOURS), len(laws), "laws")
    key: Key = {}
    for law, colour in zip(laws.itertuples(), COLOURS, strict=False):
        points = capacity[family == family[law.configuration]]
        counts, n50 = points["parameters"].astype(float), points["n50"]
        axes.plot(counts, n50, "o", color=colour, ms=2.5)
        # An open end is drawn ten times away.
        low, high = points["n50_low"].replace(0, np.nan), points["n50_high"].replace(np.inf, np.nan)
        axes.vlines(counts, low.fillna(n50 / 10), high.fillna(n50 * 10), color=colour)
        if law.p_value < ALPHA:
            style, verdict = ":", f"no power law fits (χ² = {law.chi_square:.0f})"
        else:
            limits = interval(law.exponent_low, law.exponent_high, 2)
            style, verdict = "-", f"exponent {law.exponent:.2f} ({limits})"
        ends = np.array([counts.min(), counts.max()])
        text = ": ".join(filter(None, [names[law.configuration], verdict]))
        (key[text],) = axes.plot(ends, law.coefficient * ends**law.exponent, style, color=colour)
    axes.set(xscale="log", yscale="log")
    return arrange(figure, key)


def _trials(capacity: pd.DataFrame, trials: pd.DataFrame) -> Figure:
    figure, all_axes = panels(list(capacity["label"]), SIZE, "Chance of fitting")
    key: Key = {"one trial": mark(BLUE, "|", ms=5)}
    for axes, row in zip(all_axes, capacity.itertuples(), strict=False):
        own = trials[trials["configuration"] == row.Index]
        for doubled, group in own.groupby("doubled"):
            height = np.where(group["outcome"] == "fitted", 1 + 0.08 * doubled, -0.08 * doubled)
            axes.plot(group["size"], height, "|", color=ORANGE if doubled else BLUE, ms=5)
            if doubled:
                key["at twice the budget"] = mark(ORANGE, "|", ms=5)
        axes.set_ylim(-0.15, 1.15)
        axes.set_yticks([0, 0.5, 1], ["0", "0.5", "1"])
        if pd.isna(row.n50):
            log_range(axes, own["size"])
            continue
        # The transition, not the walk toward it.
        low, high = max(row.n50_low, row.n50 / 8), min(row.n50_high, row.n50 * 8)
        sizes = np.geomspace(low / 1.6, high * 1.6, 200)
        axes.set(xscale="log", xlim=(sizes[0], sizes[-1]))
        if pd.isna(row.spread):  # the trials place N50, but say nothing of the slope
            key["N50, slope unknown"] = axes.axvline(row.n50, color=BLUE, linestyle=":")
        else:
            fit = Capacity(row.n50, row.n50_low, row.n50_high, row.spread)
            (key["fitted curve"],) = axes.plot(sizes, fit.probability(sizes), color=BLUE)
        band = max(row.n50_low, sizes[0]), min(row.n50_high, sizes[-1])
        axes.axvspan(*band, color=BLUE, alpha=0.15, linewidth=0)
        key["95% interval of N50"] = Patch(color=BLUE, alpha=0.15, linewidth=0)
    return arrange(figure, key)


def _bits(capacity: pd.DataFrame, trials: pd.DataFrame) -> Figure:
    capacity = capacity[capacity.index.isin(trials["configuration"])]
    figure, all_axes = panels(list(capacity["label"]), SIZE, "Bits stored per parameter")
    looks = {"fitted": (BLUE, "o"), "not fitted": (ORANGE, "x")}
    for axes, configuration in zip(all_axes, capacity.index, strict=False):
        own = trials[trials["configuration"] == configuration]
        for fitted, group in own.groupby(own["outcome"] == "fitted"):
            colour, marker = looks["fitted" if fitted else "not fitted"]
            stored = group["bits_stored"] / group["parameters"]
            axes.plot(group["size"], stored, marker, color=colour, ms=2.5)
        log_range(axes, own["size"])
    return arrange(figure, {name: mark(*look) for name, look in looks.items()})
