"""A threshold study's figures: the threshold against depth, against heads, or for each model."""

from collections.abc import Iterator
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from memlab.answers.figures.style import (
    BLUE,
    COLOURS,
    GREY,
    Key,
    Picture,
    arrange,
    compact,
    mark,
    note_omitted,
    panels,
    rows,
)
from memlab.answers.labels import labels
from memlab.answers.tables import Tables

AXES = {
    "model.num_layers": ("threshold_vs_depth", "Layers"),
    "model.num_heads": ("threshold_vs_heads", "Attention heads"),
}
THRESHOLD = "Examples memorized"


def figures(results: Tables) -> Iterator[Picture]:
    """A figure for each of depth and heads that the models have, the one with more values first.

    Where the sweep varies neither, a figure with a row for each configuration leads.
    """
    seeds = results.table("thresholds").query("finished")
    if seeds.empty:
        return
    coarse = seeds["set_by"].str.contains("resolution")
    seeds = seeds.assign(lower_bound=seeds["lower_bound"] | coarse)
    summary = results.table("threshold_summary").set_index("configuration")
    summary = summary.loc[seeds["configuration"].unique()]
    values = {c: seeds[c].nunique() for c in AXES if c in seeds and seeds[c].count()}
    if not values or (max(values.values()) == 1 and len(summary) > 1):
        caption = "The largest dataset that each model memorizes."
        yield "thresholds", caption, _by_configuration(results, seeds, summary)
    for column in sorted(values, key=lambda column: -values[column]):
        name, title = AXES[column]
        caption = f"The largest dataset memorized, against the number of {title.lower()}."
        yield name, caption, _against(results, seeds, summary.dropna(subset=column), column)


def _against(results: Tables, seeds: pd.DataFrame, summary: pd.DataFrame, column: str) -> Figure:
    """A line of means for each combination of the other settings."""
    names = labels(results.settings.loc[summary.index], [column])
    summary = summary.assign(x=summary[column].astype(float)).sort_values("x", kind="stable")
    figure, (axes,) = panels([""], AXES[column][1], THRESHOLD)
    note_omitted(figure, len(COLOURS), names.nunique(), "lines")
    key: Key = {}
    for name, colour in zip(names.unique(), COLOURS, strict=False):
        line = summary[names[summary.index] == name]
        own = seeds[seeds["configuration"].isin(line.index)]
        _draw_seeds(axes, own[column], own["threshold"], own["lower_bound"], colour, "^")
        (key[name or "mean"],) = axes.plot(line["x"], line["mean"], "o-", color=colour)
        if line["published_mean"].notna().any():
            axes.plot(line["x"], line["published_mean"], "x:", color=colour, linewidth=0.8)
    if column == "model.num_heads":
        axes.set_xscale("log")
    ticks = sorted(set(summary["x"]))
    axes.set_xticks(ticks, [compact(tick) for tick in ticks])
    if seeds["threshold"].min() > 0:
        axes.set_yscale("log")
    return arrange(figure, key | _other_marks(seeds, summary, "^", ":"))


def _by_configuration(results: Tables, seeds: pd.DataFrame, summary: pd.DataFrame) -> Figure:
    figure, axes, height = rows(list(labels(results.settings.loc[summary.index])), THRESHOLD)
    summary = summary.head(len(axes.get_yticks()))
    seeds = seeds[seeds["configuration"].isin(summary.index)]
    row = summary.index.get_indexer(seeds["configuration"])
    _draw_seeds(axes, seeds["threshold"], row, seeds["lower_bound"], BLUE, ">")
    axes.plot(summary["mean"], range(len(summary)), "o", color=BLUE)
    axes.plot(summary["published_mean"], range(len(summary)), "x", color=GREY)
    if seeds["threshold"].min() > 0:
        axes.set_xscale("log")
    key: Key = {"mean": mark(BLUE, "o")}
    return arrange(figure, key | _other_marks(seeds, summary, ">", ""), height)


def _draw_seeds(
    axes: Axes, x: object, y: object, lower_bound: pd.Series, colour: str, arrow: str
) -> None:
    points = pd.DataFrame({"x": x, "y": y}).astype(float)
    for bound, own in points.groupby(lower_bound.to_numpy(bool)):
        look: dict[str, Any] = {"mfc": "none", "ms": 6} if bound else {"mew": 0, "ms": 4.5}
        axes.plot(own["x"], own["y"], arrow if bound else ".", color=colour, alpha=0.55, **look)


def _other_marks(seeds: pd.DataFrame, summary: pd.DataFrame, arrow: str, line: str) -> Key:
    key: Key = {"one seed": mark(marker=".", mew=0, ms=4.5)}
    if summary["published_mean"].notna().any():
        key["published mean"] = mark(marker="x", line=line, linewidth=0.8)
    if seeds["lower_bound"].any():
        key["at least this"] = mark(marker=arrow, mfc="none", ms=6)
    return key
