"""A threshold study's figures: the threshold against depth, against heads, or for each model."""

from collections.abc import Iterator

import pandas as pd

from memlab.answers.figures.estimates import lines, named_rows
from memlab.answers.figures.style import GREY, Key, Picture, finish, mark
from memlab.answers.labels import labels
from memlab.answers.overview import Overview

# For each setting that gets a figure: the figure's name, and the label of its x axis.
AXES = {
    "model.num_layers": ("threshold_vs_depth", "Layers"),
    "model.num_heads": ("threshold_vs_heads", "Attention heads"),
}
THRESHOLD = "Examples memorized"


def figures(overview: Overview) -> Iterator[Picture]:
    """Yields the thresholds against depth and against heads, beside the published means.

    The setting with more values leads. If the sweep varies neither, a figure with a row for each
    configuration does.
    """
    settings, cells = overview.settings, _cells(overview)
    published: Key = {}
    if cells["reference"].count():
        published["published mean"] = mark(marker="x")
    distinct = settings.filter(list(AXES)).dropna(axis="columns", how="all").nunique()
    if distinct.empty or (distinct.max() == 1 and len(cells) > 1):
        figure, legend = named_rows(cells.assign(x=labels(settings)), THRESHOLD)
        figure.axes[0].plot(cells["reference"], range(len(cells)), "x", color=GREY)
        caption = "The largest dataset that each model memorizes, as the mean of its seeds."
        yield "thresholds", caption, finish(figure, legend | published)
    for setting in distinct.sort_values(ascending=False, kind="stable").index:
        name, label = AXES[setting]
        models = settings.dropna(subset=setting)
        drawn = cells.loc[models.index].assign(x=models[setting], line=labels(models, [setting]))
        figure, legend = lines(drawn, label, THRESHOLD)
        caption = f"The largest dataset memorized (the seeds' mean), against {label.lower()}."
        yield name, caption, finish(figure, legend | published)


def _cells(overview: Overview) -> pd.DataFrame:
    """Returns each configuration's estimate, with its published mean as `reference`."""
    summaries = overview.results.measured["threshold_summary"].set_index("configuration")
    cells = overview.frame()[["value", "low", "high", "bound"]].set_axis(overview.settings.index)
    return cells.join(summaries["published_mean"].astype(float).rename("reference"))
