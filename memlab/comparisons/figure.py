"""The forest plot: each ratio with its interval."""

import textwrap
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from memlab.analysis.sweet_spot import NEGLIGIBLE
from memlab.answers.plotting import Picture
from memlab.answers.summary import quantity
from memlab.answers.tables import Tables
from memlab.comparisons.findings import shown_rows, subject

_MOST_ROWS = 40


def forest_plot(results: Tables) -> Iterator[Picture]:
    every = shown_rows(results)
    if not len(table := every.head(_MOST_ROWS)):
        return
    numbers = table[["ratio", "ratio_low", "ratio_high"]].to_numpy().ravel()
    known = np.append(numbers[(numbers > 0) & np.isfinite(numbers)], [1 / NEGLIGIBLE, NEGLIGIBLE])
    left, right = known.min() / 1.15, known.max() * 1.15
    blue, orange, green, *_ = sns.color_palette("colorblind")
    colours = {"higher": orange, "lower": blue, "same": green, "undecided": "0.5"}

    figure = Figure(figsize=(8, 1.3 + 0.34 * len(table)), layout="constrained")
    axes = figure.add_subplot(xscale="log", xlim=(left, right), ylim=(len(table) - 0.4, -0.6))
    axes.axvspan(1 / NEGLIGIBLE, NEGLIGIBLE, color="0.94", zorder=0)
    axes.axvline(1, color="0.3", linewidth=0.8)
    rows = list(table.itertuples())
    for y, row in enumerate(rows):
        style: dict[str, Any] = {"color": colours[row.verdict], "clip_on": False}
        axes.plot([max(row.ratio_low, left), min(row.ratio_high, right)], [y, y], **style)
        axes.plot(row.ratio, y, "D" if pd.isna(row.size) else "o", **style)
        for is_open, x, arrow in (
            (not row.ratio_low, left, "<"),
            (row.ratio_high > right, right, ">"),
        ):
            if is_open:
                axes.plot(x, y, arrow, **style)
    axes.set_yticks(range(len(rows)), [_name(row) for row in rows])
    verdicts = axes.secondary_yaxis("right")
    verdicts.set_yticks(range(len(rows)), [row.verdict for row in rows])
    verdicts.tick_params(length=0)

    steps = np.array([1.25, 1.5, 2, 3] if right / left < 6 else [2, 5, 10, 100, 1000])
    ticks = [tick for tick in (*1 / steps, 1, *steps) if left <= tick <= right]
    axes.set_xticks(ticks, [f"{round(tick, 3 if tick < 0.01 else 2):g}" for tick in ticks])
    axes.xaxis.set_minor_locator(NullLocator())
    measures = " or ".join(dict.fromkeys(map(subject, rows)))
    axes.set_xlabel(textwrap.fill(f"ratio of {measures}", 60))
    if len(every) > len(table):
        axes.set_title(f"The first {len(table)} of {len(every)} rows; the table has them all")
    caption = (
        "Each value over its baseline, with a 95% interval that allows for the number of "
        f"comparisons. The band holds the ratios within {NEGLIGIBLE} either way, and an arrow "
        "marks a limit that is unknown."
    )
    yield "comparisons", caption, figure


def _name(row: Any) -> str:
    if pd.notna(row.size):
        return f"N = {quantity(row.size)}"
    pair = f"{row.name}: {row.second} / {row.first}"
    pair += "" if row.question else f", level {row.level:g} (exploratory)"
    return "\n".join(textwrap.shorten(line, 70) for line in (pair, row.among) if line)
