"""The first paper's figures: threshold against depth, and against heads."""

from collections.abc import Iterator

import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from memlab.answers.labels import labels
from memlab.answers.plotting import Picture, compact, panels, plain_ticks
from memlab.answers.tables import Tables

AXES = {
    "threshold_vs_depth": ("model.num_layers", "Depth (layers)", "layers"),
    "threshold_vs_heads": ("model.num_heads", "Attention heads", "attention heads"),
}
MAX_LINES = 24


def threshold_figures(results: Tables) -> Iterator[Picture]:
    """A figure for each of depth and heads that the finished searches have."""
    seeds = results.table("thresholds").query("finished")
    coarse = seeds["set_by"].str.contains("resolution")
    seeds = seeds.assign(lower_bound=seeds["lower_bound"] | coarse)
    for name, (column, title, things) in AXES.items():
        if column in seeds and seeds[column].count():
            caption = f"The largest dataset memorized, against the number of {things}."
            yield name, caption, _against(results, seeds.dropna(subset=column), column, title)


def _against(results: Tables, seeds: pd.DataFrame, column: str, title: str) -> Figure:
    settings = results.settings.loc[seeds["configuration"].unique()]
    summary = results.table("threshold_summary").set_index("configuration").loc[settings.index]
    summary = summary.assign(line=labels(settings, [column]), x=summary[column].astype(float))
    lines = list(summary.groupby("line", sort=False))
    note = f"The first {MAX_LINES} of {len(lines)} lines" if len(lines) > MAX_LINES else ""
    figure, (axes,) = panels([note], title, "Memorization threshold (examples)")
    colours = sns.color_palette(
        "colorblind" if len(lines) <= 10 else "viridis", len(lines[:MAX_LINES])
    )

    key = []
    for (label, line), colour in zip(lines, colours, strict=False):
        line = line.sort_values("x")
        own = seeds[seeds["configuration"].isin(line.index)]
        key += axes.plot(line["x"], line["mean"], "o-", color=colour, label=label or "mean")
        axes.plot(line["x"], line["published_mean"], "x:", color=colour, alpha=0.8)
        for bound, marker, size in ((False, ".", 5), (True, "^", 8)):
            points = own[own["lower_bound"] == bound]
            axes.plot(
                points[column], points["threshold"], marker, color=colour, ms=size, alpha=0.45
            )
    key.append(Line2D([], [], color="0.4", marker=".", ls="", label="one seed"))
    if summary["published_mean"].notna().any():
        key.append(Line2D([], [], color="0.4", marker="x", ls=":", label="published mean"))
    if seeds["lower_bound"].any():
        key.append(Line2D([], [], color="0.4", marker="^", ls="", label="lower bound"))
    figure.legend(handles=key, loc="outside right upper")

    if column == "model.num_heads":
        axes.set_xscale("log", base=2)
        axes.minorticks_off()
    ticks = sorted(set(summary["x"]))
    axes.set_xticks(ticks, [compact(tick) for tick in ticks])
    if seeds["threshold"].min() > 0:
        axes.set_yscale("log")
        plain_ticks(axes.yaxis)
    return figure
