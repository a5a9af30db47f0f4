"""A capacity study's figures: each N50, the trials behind it, the scaling law and bits stored."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from memlab.analysis.capacity import Capacity
from memlab.analysis.effects import ALPHA
from memlab.analysis.separability import cover_share
from memlab.answers.figures import style
from memlab.answers.figures.estimates import intervals, log_range, named_rows
from memlab.answers.figures.style import BLUE, COLOURS, ORANGE, SIZE, Key, Picture, finish, mark
from memlab.answers.formatting import interval
from memlab.answers.labels import labels
from memlab.answers.tables import Tables
from memlab.studies.capacity.answer import families, law_labels

N50 = "Examples fitted half of the time (N50)"
DOUBLED = "at twice the budget"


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
    known = known.assign(
        value=known["n50"], low=known["n50_low"], high=known["n50_high"], bound=False
    )
    if "cover" in results.measured:
        caption = (
            "The share of sets that can be fitted. A point pools trials of neighbouring sizes."
        )
        yield "cover", caption, _cover(results.measured["cover"], capacity["label"])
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
    if "bits" in results.measured and len(
        measured := trials[~trials["doubled"]].dropna(subset="bits_stored")
    ):
        caption = "The information in the targets, less the model's code length for them."
        yield "bits_stored", caption, _bits(capacity, measured)


def _intervals(capacity: pd.DataFrame) -> Figure:
    doubled = capacity["n50_doubled"].astype(float)
    figure, key = named_rows(capacity.assign(x=capacity["label"], reference=doubled), N50)
    if doubled.count():
        (key[DOUBLED],) = figure.axes[0].plot(doubled, range(len(doubled)), "x", color=ORANGE)
    return finish(figure, key)


def _cover(cover: pd.DataFrame, names: pd.Series) -> Figure:
    parts = dict([*cover.groupby("configuration", sort=False)][: style.MAX_PANELS])
    figure, all_axes = style.panels(list(names[[*parts]]), SIZE, "Share fitted", columns=3)
    key: Key = {}
    for axes, own in zip(all_axes, parts.values(), strict=True):
        weights = own["weights"].iloc[0]
        reach = 5 * np.sqrt(weights)  # the curve falls within this of 2d
        sizes = np.arange(max(1, int(2 * weights - reach)), 2 * weights + reach)
        (key["Cover's theorem"],) = axes.plot(sizes, cover_share(sizes, weights), color=style.GREY)
        own = own[own["size"].between(sizes[0], sizes[-1])].eval("total = size * trials")
        pooled = own.groupby(own["size"] // max(1, round(reach / 6)))[
            ["total", "trials", "fitted", "separable"]
        ].sum()
        shares = pooled.div(pooled["trials"], axis=0)[
            pooled["trials"] >= pooled["trials"].max() / 8
        ]
        (key["linear programme"],) = axes.plot(
            shares["total"], shares["separable"], "o", color=ORANGE, mfc="none", ms=6
        )
        (key["training"],) = axes.plot(shares["total"], shares["fitted"], ".", color=BLUE)
    return finish(figure, key)


def _scaling(capacity: pd.DataFrame, laws: pd.DataFrame, results: Tables) -> Figure:
    """A law that fails its test of fit is dotted, and its exponent is not given."""
    family, names = families(results)[capacity.index], law_labels(laws, results.settings)
    figure, (axes,) = style.panels([""], "Parameters", N50)
    log_range(axes, capacity["parameters"])
    log_range(axes, capacity[["value", "low", "high"]], "y")
    key: Key = {}
    for law, colour in zip(laws.itertuples(), COLOURS, strict=False):
        points = capacity[family == family[law.configuration]]
        counts = points["parameters"].astype(float)
        intervals(axes, "y", counts, points, colour)
        if law.p_value < ALPHA:
            dashes, verdict = ":", f"no power law fits (χ² = {law.chi_square:.0f})"
        else:
            limits = interval(law.exponent_low, law.exponent_high, 2)
            dashes, verdict = "-", f"exponent {law.exponent:.2f} ({limits})"
        ends = np.array([counts.min(), counts.max()])
        text = ": ".join(filter(None, [names[law.configuration], verdict]))
        (key[text],) = axes.plot(ends, law.coefficient * ends**law.exponent, dashes, color=colour)
    return finish(figure, key, style.omitted(len(COLOURS), len(laws), "laws"))


def _trials(capacity: pd.DataFrame, trials: pd.DataFrame) -> Figure:
    figure, all_axes = style.panels(
        list(capacity["label"])[: style.MAX_PANELS], SIZE, "Chance of fitting"
    )
    key: Key = {"one trial": mark(BLUE, "|", ms=5)}
    for axes, row in zip(all_axes, capacity.itertuples(), strict=False):
        own = trials[trials["configuration"] == row.Index]
        for doubled, group in own.groupby("doubled"):
            height = np.where(group["outcome"] == "fitted", 1 + 0.08 * doubled, -0.08 * doubled)
            axes.plot(group["size"], height, "|", color=ORANGE if doubled else BLUE, ms=5)
            if doubled:
                key[DOUBLED] = mark(ORANGE, "|", ms=5)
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
    return finish(figure, key, style.omitted(len(all_axes), len(capacity), "panels"))


def _bits(capacity: pd.DataFrame, trials: pd.DataFrame) -> Figure:
    capacity = capacity[capacity.index.isin(trials["configuration"])]
    figure, all_axes = style.panels(
        list(capacity["label"])[: style.MAX_PANELS], SIZE, "Bits stored per parameter"
    )
    colours = {"fitted": BLUE, "not fitted": ORANGE}
    for axes, configuration in zip(all_axes, capacity.index, strict=False):
        own = trials[trials["configuration"] == configuration]
        sns.scatterplot(
            x=own["size"].to_numpy(float),
            y=(own["bits_stored"] / own["parameters"]).to_numpy(float),
            hue=np.where(own["outcome"] == "fitted", *colours),
            palette=colours,
            legend=False,
            ax=axes,
        )
        log_range(axes, own["size"])
    key: Key = {name: mark(colour, "o") for name, colour in colours.items()}
    return finish(figure, key, style.omitted(len(all_axes), len(capacity), "panels"))
