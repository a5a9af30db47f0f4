"""Figures of accuracy on parts of the data: clean and noisy examples, and a file's groups."""

from collections.abc import Iterator

import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from memlab.answers.labels import labels
from memlab.answers.plotting import Picture, compact, panels, plain_ticks
from memlab.answers.tables import Tables

MAX_GROUPS = 10
MAX_TRIALS = 10  # in a panel
Lines = dict[str, tuple[str, int, str]]  # by column: a label, a colour's number and a style
NOISE: Lines = {  # train and validation have the colours of the learning curves
    "train_clean": ("train, clean", 1, "-"),
    "train_noisy": ("train, noisy", 4, "-"),
    "val": ("validation", 0, "-"),
}


def subset_figures(results: Tables) -> Iterator[Picture]:
    """A figure for label noise and one for groups, where the curves have such columns."""
    if (curves := results.measured.get("curves")) is None:
        return
    trials = [trial for c in results.configurations.values() for trial in c.trials]
    metrics = {name for t in trials for metric in t.metrics.values() for name in metric["columns"]}
    measured = [name for name in curves if name not in metrics and curves[name].count()]
    if "train_noisy" in measured:
        lines = {column: line for column, line in NOISE.items() if column in measured}
        caption = "Exact match on training examples with right and with wrong targets."
        yield "noise", caption, _figure(results, curves.dropna(subset="train_noisy"), lines)
    parts = [
        c.split("_", 1) for c in measured if c.startswith(("train_", "val_")) and c not in NOISE
    ]
    if groups := list(dict.fromkeys(group for _, group in parts))[:MAX_GROUPS]:
        lines = {
            f"{split}_{group}": (
                f"{group}, {split}",
                groups.index(group),
                "-" if split == "val" else "--",
            )
            for split, group in parts
            if group in groups
        }
        caption = f"Exact match on each group of examples, up to {MAX_GROUPS} of them."
        yield "groups", caption, _figure(results, curves.dropna(subset=[*lines], how="all"), lines)


def _figure(results: Tables, curves: pd.DataFrame, lines: Lines) -> Figure:
    """A panel for each configuration and size, the largest sizes first, and a line per trial."""
    names = labels(results.settings.loc[curves["configuration"].unique()])
    ordered = curves.sort_values("size", ascending=False, kind="stable")
    groups = list(ordered.groupby(["configuration", "size"], sort=False))
    titles = [", ".join(filter(None, [f"N = {compact(n)}", names[key]])) for (key, n), _ in groups]
    figure, all_axes = panels(titles, "Updates", "Exact match")
    colours = sns.color_palette("colorblind", MAX_GROUPS)
    for axes, (_, own) in zip(all_axes, groups, strict=False):
        trials = own.groupby([key for key in ("seed", "trial") if key in own], dropna=False)
        for _, trial in list(trials)[:MAX_TRIALS]:
            for column, (_, colour, style) in lines.items():
                style = style if len(trial) > 1 else "."  # one evaluation makes no line
                axes.plot(trial["updates"], trial[column], style, color=colours[colour], lw=1)
        axes.set(xscale="log", ylim=(-0.03, 1.03))
        plain_ticks(axes.xaxis)
    key = [
        Line2D([], [], color=colours[n], ls=style, label=text) for text, n, style in lines.values()
    ]
    # Labels are given apart, because Matplotlib would drop one that starts with an underscore.
    figure.legend(
        key,
        [text for text, *_ in lines.values()],
        loc="outside right upper",
        title="A line per trial",
    )
    return figure
