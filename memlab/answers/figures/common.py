"""The figures that any study can have: its effects, parts of its data, and the user's metrics."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.markers import CARETLEFT, CARETRIGHT
from matplotlib.patches import Patch

from memlab.analysis.effects import NEGLIGIBLE
from memlab.answers.asides import at_largest_size
from memlab.answers.figures.style import (
    BLUE,
    COLOURS,
    GREEN,
    GREY,
    MAX_PANELS,
    ORANGE,
    PINK,
    Key,
    Picture,
    arrange,
    compact,
    mark,
    note_omitted,
    panels,
    rows,
    shades,
)
from memlab.answers.labels import labels, setting_name
from memlab.answers.pairs import shown
from memlab.answers.statements import quantity
from memlab.answers.tables import Tables

MAX_TRIALS = 20  # in a panel of accuracies; more cannot be told apart
MAX_SIZES = 8  # named in a legend
Lines = Mapping[str, tuple[str, Any, str]]  # by a column of the curves: its name, colour and style
NOISE: Lines = {
    "train_clean": ("training, clean", ORANGE, "-"),
    "train_noisy": ("training, noisy", PINK, "-"),
    "val": ("validation", BLUE, "-"),
}
VERDICTS = {"higher": ORANGE, "lower": BLUE, "same": GREEN, "undecided": GREY}


def effect_figures(results: Tables) -> Iterator[Picture]:
    """The forest plot: each trend and pair that was asked about, as a ratio with its interval."""
    if "effects" not in results.measured:
        return
    effects = results.table("effects")
    effects = effects[effects["question"].astype(bool) & (effects["kind"] != "interaction")]
    if effects.empty:
        return
    subjects = list(dict.fromkeys(map(_subject, effects.itertuples())))
    names = [
        _effect_name(results.settings, row) + f" ({_subject(row)})" * (len(subjects) > 1)
        for row in effects.itertuples()
    ]
    figure, axes, height = rows(names, "Ratio" + f" of {subjects[0]}" * (len(subjects) == 1))
    effects = effects.head(len(axes.get_yticks())).reset_index(drop=True)
    numbers = effects[["ratio", "ratio_low", "ratio_high"]].to_numpy(float)
    log_range(axes, [*numbers.ravel(), 1 / NEGLIGIBLE, NEGLIGIBLE])
    axes.axvspan(1 / NEGLIGIBLE, NEGLIGIBLE, color="0.93", linewidth=0, zorder=0)
    axes.axvline(1, color=GREY, linewidth=0.6)
    key: Key = {}
    for verdict, own in effects.groupby("verdict"):
        look = {"color": VERDICTS[verdict], "mfc": "white" if verdict == "undecided" else None}
        draw_intervals(axes, own.index, *numbers[own.index].T, **look)
        key[verdict] = mark(look["color"], "o", "-", mfc=look["mfc"])
    key[f"within a factor of {NEGLIGIBLE:g}"] = Patch(color="0.93")
    caption = (
        "The effect of each setting as a ratio, where 1 is no effect. Its 95% interval allows for "
        "the number of comparisons. An arrow marks a limit that is unknown."
    )
    yield "comparisons", caption, arrange(figure, key, height)


def _subject(row: Any) -> str:
    if row.measure == "updates":
        split = {"val": "validation", "train": "training"}.get(row.split, row.split)
        return f"updates to {split} accuracy {row.level:g}"
    names = {"threshold": "thresholds", "n50": "N50s", "peak_bits": "the most bits stored"}
    return names.get(row.measure, row.measure)


def _effect_name(settings: pd.DataFrame, row: Any) -> str:
    name = setting_name(settings, row.setting)
    if row.kind == "trend":
        return f"{name}: {'each doubling' if row.per == 'doubling' else 'each one more'}"
    value, baseline = (shown(settings, row.setting, v) for v in (row.value, row.baseline))
    return f"{name}: {value} vs {baseline}"


def log_range(axes: Axes, numbers: Any) -> None:
    """Makes the x axis logarithmic, and just wide enough for the positive, finite `numbers`."""
    values = np.asarray(numbers, dtype=float)
    known = values[(values > 0) & np.isfinite(values)]
    margin = max((known.max() / known.min()) ** 0.08, 1.05)
    axes.set(xscale="log", xlim=(known.min() / margin, known.max() * margin))
    if known.min() == known.max():
        axes.set_xticks(known[:1], [quantity(known[0])])


def draw_intervals(axes: Axes, y: Any, middle: Any, low: Any, high: Any, **look: Any) -> None:
    """A point on a bar in each row. A bar that leaves the axes ends in an arrow."""
    y, middle, low, high = (np.asarray(column, dtype=float) for column in (y, middle, low, high))
    left, right = axes.get_xlim()
    axes.hlines(y, low.clip(min=left), high.clip(max=right), color=look["color"])
    axes.plot(middle, y, "o", **look)
    for beyond, end, arrow in (low < left, left, CARETLEFT), (high > right, right, CARETRIGHT):
        if beyond.any():
            axes.plot([end] * beyond.sum(), y[beyond], marker=arrow, ls="", ms=5, c=look["color"])


def recall_figures(results: Tables) -> Iterator[Picture]:
    """Recall against the times that an example was seen, where those differ."""
    if "recall" not in results.measured:
        return
    seen = at_largest_size(results).query("times_seen > 0")
    curves, names = seen.groupby("configuration", sort=False), labels(results.settings)
    figure, (axes,) = panels([""], "Times that an example was seen", "Share recalled")
    note_omitted(figure, len(COLOURS), len(curves), "lines")
    key: Key = {}
    for (configuration, own), colour in zip(curves, COLOURS, strict=False):
        name = ", ".join(filter(None, [names[configuration], f"N = {own['size'].iloc[0]:,}"]))
        (key[name],) = axes.plot(own["times_seen"], own["exact_match"], "o-", color=colour, ms=2.5)
    log_range(axes, seen["times_seen"])
    axes.set_ylim(-0.03, 1.03)
    caption = "The share of training examples with every token right, at the largest size."
    yield "recall", caption, arrange(figure, key)


# Curves during training


def subset_figures(results: Tables) -> Iterator[Picture]:
    """Accuracy on clean and noisy examples, and on a file's groups, where the curves have them."""
    if (curves := results.measured.get("curves")) is None:
        return
    metrics = _metric_columns(results)
    measured = [name for name in curves if name not in metrics and curves[name].count()]
    if "train_noisy" in measured:
        lines = {column: line for column, line in NOISE.items() if column in measured}
        caption = "Accuracy on training examples with right and wrong targets, a line per trial."
        yield "noise", caption, accuracy_curves(results, curves.dropna(subset="train_noisy"), lines)
    parts = [
        c.split("_", 1) for c in measured if c.startswith(("train_", "val_")) and c not in NOISE
    ]
    if colours := dict(zip(dict.fromkeys(group for _, group in parts), COLOURS, strict=False)):
        styles = {"val": "-", "train": "--"}
        lines = {
            f"{split}_{group}": (f"{group}, {split}", colours[group], styles[split])
            for split, group in parts
            if group in colours
        }
        caption = f"Accuracy on each group of examples (at most {len(COLOURS)}), a line per trial."
        grouped = curves.dropna(subset=list(lines), how="all")
        yield "groups", caption, accuracy_curves(results, grouped, lines)


def accuracy_curves(
    results: Tables, curves: pd.DataFrame, lines: Lines, log: bool = True
) -> Figure:
    """A panel for each configuration and size, with a line for each trial.

    Trials are not averaged, because a mean would jump each time one of them stopped early.
    """
    names = labels(results.settings.loc[curves["configuration"].unique()])
    groups = list(curves.groupby(["configuration", "size"], sort=False))
    # Of too many panels, those with most seeds stay; of equals, the largest sizes.
    ranked = sorted(groups, key=lambda group: (-group[1]["seed"].nunique(), -group[0][1]))
    left_out = {place for place, _ in ranked[MAX_PANELS:]}
    groups.sort(key=lambda group: group[0] in left_out)
    titles = [", ".join(filter(None, [f"N = {quantity(n)}", names[key]])) for (key, n), _ in groups]
    figure, all_axes = panels(titles, "Updates", "Accuracy (exact match)")
    for axes, (_, own) in zip(all_axes, groups, strict=False):
        for column, (_, colour, style) in lines.items():
            _draw_trials(axes, own, column, color=colour, linestyle=style)
        _span_updates(axes, curves, log)
        axes.set_ylim(min(axes.dataLim.y0, 0) - 0.04, 1.04)  # a gap may be negative
    return arrange(figure, {name: mark(colour, line=s) for name, colour, s in lines.values()})


def metric_figures(results: Tables) -> Iterator[Picture]:
    """A panel for each metric and configuration, with a line for each trial."""
    columns = _metric_columns(results)
    if not columns or "curves" not in results.measured:
        return
    curves = results.measured["curves"].dropna(subset=columns, how="all")
    drawn = [
        (column, key, own)
        for key, own in curves.groupby("configuration", sort=False)
        for column in columns
        if own[column].count()
    ]
    if not drawn:
        return
    names = labels(results.settings.loc[curves["configuration"].unique()])
    titles = [", ".join(filter(None, [column, names[key]])) for column, key, _ in drawn]
    figure, all_axes = panels(titles, "Updates", "")
    sizes = sorted(set(curves["size"]))
    colours = dict(zip(sizes, shades(len(sizes)), strict=True))
    for axes, (column, _, own) in zip(all_axes, drawn, strict=False):
        for size, at_size in own.groupby("size"):
            _draw_trials(axes, at_size, column, color=colours[size])
        _span_updates(axes, curves, log=True)
    named = sizes[:: -(-len(sizes) // MAX_SIZES)]
    key: Key = {f"N = {compact(size)}": mark(colours[size], line="-") for size in named}
    caption = "The metrics that were asked for, during training, with a line per trial."
    yield "metrics", caption, arrange(figure, key, same_y=False)


def _metric_columns(results: Tables) -> list[str]:
    taken = (
        m for c in results.configurations.values() for t in c.trials for m in t.metrics.values()
    )
    return list(dict.fromkeys(column for metric in taken for column in metric["columns"]))


def _draw_trials(axes: Axes, curves: pd.DataFrame, column: str, **look: Any) -> None:
    """Draws the first `MAX_TRIALS` trials as one line with gaps between them, which is quick."""
    points = curves[["updates", column]].to_numpy(float, na_value=np.nan)
    trials = curves.groupby([c for c in ("seed", "trial") if c in curves], dropna=False, sort=False)
    drawn = [*trials.indices.values()][:MAX_TRIALS]
    parts = [points[own][~np.isnan(points[own, 1])] for own in drawn]
    joined = np.vstack([part for own in parts for part in ([[np.nan] * 2], own)][1:])
    axes.plot(*joined.T, linewidth=0.8, alpha=0.85, **look)
    if single := [own[0] for own in parts if len(own) == 1]:  # one evaluation makes no line
        axes.plot(*np.transpose(single), ".", color=look["color"])


def _span_updates(axes: Axes, curves: pd.DataFrame, log: bool) -> None:
    """Gives every panel the same range of updates, so that they can be compared."""
    last = curves["updates"].max()
    if log and last > 0:
        log_range(axes, curves["updates"])
    else:
        axes.set_xlim(0, 1.03 * last or 1)
