"""The figure of the metrics that a user asked for."""

from collections.abc import Iterator

import seaborn as sns
from matplotlib.lines import Line2D

from memlab.answers.labels import labels
from memlab.answers.plotting import Picture, compact, panels, plain_ticks
from memlab.answers.tables import Tables

MAX_LINES = 200  # in a panel


def metric_figures(results: Tables) -> Iterator[Picture]:
    """A panel for each metric and configuration, with a line for each trial."""
    taken = [
        m for c in results.configurations.values() for t in c.trials for m in t.metrics.values()
    ]
    columns = list(dict.fromkeys(column for metric in taken for column in metric["columns"]))
    if not columns or "curves" not in results.measured:
        return
    curves = results.measured["curves"].dropna(subset=columns, how="all")
    names = labels(results.settings.loc[curves["configuration"].unique()])
    shown = [
        (c, key, own) for key, own in curves.groupby("configuration", sort=False) for c in columns
    ]
    shown = [(column, key, own) for column, key, own in shown if own[column].count()]
    if not shown:
        return
    titles = [", ".join(filter(None, [column, names[key]])) for column, key, _ in shown]
    figure, all_axes = panels(titles, "Updates", "", share_y=False)
    sizes = sorted(set(curves["size"]))
    colours = dict(zip(sizes, sns.color_palette("viridis", len(sizes)), strict=True))
    for axes, (column, _, own) in zip(all_axes, shown, strict=False):
        trials = own.groupby([key for key in ("size", "seed", "trial") if key in own], dropna=False)
        for (size, *_), trial in list(trials)[:MAX_LINES]:
            style = "-" if len(trial) > 1 else "."  # one evaluation makes no line
            axes.plot(trial["updates"], trial[column], style, color=colours[size], alpha=0.7, lw=1)
        axes.set(xscale="log", ylabel=column)
        plain_ticks(axes.xaxis)
    listed = sizes[:: -(-len(sizes) // 12)]
    key = [Line2D([], [], color=colours[size], label=f"N = {compact(size)}") for size in listed]
    figure.legend(handles=key, loc="outside right upper", title="A line per trial")
    yield "metrics", "The metrics that were asked for, during training.", figure
