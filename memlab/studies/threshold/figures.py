"""A threshold study's figures: the threshold against depth, against heads, or for each model."""

from collections.abc import Iterator
from typing import cast

import pandas as pd

from memlab.analysis.effects import Sample, mean_interval
from memlab.answers.figures.estimates import lines, named_rows
from memlab.answers.figures.style import GREY, Key, Picture, finish, mark
from memlab.answers.labels import labels
from memlab.answers.tables import Tables
from memlab.studies.threshold.answer import measures

AXES = {
    "model.num_layers": ("threshold_vs_depth", "Layers"),
    "model.num_heads": ("threshold_vs_heads", "Attention heads"),
}
THRESHOLD = "Examples memorized"


def figures(results: Tables) -> Iterator[Picture]:
    """A figure for each of depth and heads that the models have, the one with more values first.

    Where the sweep varies neither, a figure with a row for each configuration leads.
    """
    cells = _means(results)
    if cells.empty:
        return
    published: Key = {}
    if cells["reference"].count():
        published["published mean"] = mark(marker="x")
    values = {c: cells[c].nunique() for c in AXES if c in cells and cells[c].count()}
    if not values or (max(values.values()) == 1 and len(cells) > 1):
        names = labels(results.settings.loc[cells.index])
        figure, key = named_rows(cells.assign(x=names), THRESHOLD)
        figure.axes[0].plot(cells["reference"], range(len(cells)), "x", color=GREY)
        caption = "The largest dataset that each model memorizes, as the mean of its seeds."
        yield "thresholds", caption, finish(figure, key | published)
    for column in sorted(values, key=lambda column: -values[column]):
        name, title = AXES[column]
        own = cells.dropna(subset=column)
        own = own.assign(x=own[column], line=labels(results.settings.loc[own.index], [column]))
        figure, key = lines(own, title, THRESHOLD)
        caption = f"The largest dataset memorized (the seeds' mean), against {title.lower()}."
        yield name, caption, finish(figure, key | published)


def _means(results: Tables) -> pd.DataFrame:
    """Each finished configuration's mean, with the interval that its sentence gives."""
    done = results.table("threshold_summary").set_index("configuration").query("seeds > 0")
    bound = done["lower_bounds"] + done["set_by_resolution"] > 0
    limits = {
        measure.configuration: mean_interval(cast(Sample, measure.by_size[None]))
        for measure in measures(results)
        if not bound[measure.configuration]
    }
    done = done.join(pd.DataFrame(limits.values(), list(limits), ["low", "high"], float))
    return done.assign(
        value=done["mean"], bound=bound, reference=done["published_mean"].astype(float)
    )
