"""The forest plots: each setting's effect, with its confidence interval and its verdict."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from memlab.analysis.contrasts import NEGLIGIBLE, NEGLIGIBLE_DIFFERENCE
from memlab.answers.figures import style
from memlab.answers.figures.estimates import finite, intervals, log_range
from memlab.answers.figures.style import BLUE, GREY, Key, Picture, finish, mark
from memlab.answers.pairs import axis_name, shown
from memlab.answers.tables import Tables

VERDICTS = {"higher": style.ORANGE, "lower": BLUE, "same": style.GREEN, "undecided": GREY}
SHADE = "0.93"


def effect_figures(results: Tables, accuracies: Collection[str] = ()) -> Iterator[Picture]:
    """Yields a plot of the ratios that were asked about, and one of the differences.

    `accuracies` names the measures whose differences are in percentage points.
    """
    if "effects" not in results.measured:
        return
    effects = results.table("effects")
    asked = effects[effects["question"].astype(bool) & (effects["kind"] != "interaction")]
    scales = np.where(asked["difference"].isna(), "ratio", "difference")
    for position, (scale, rows) in enumerate(asked.groupby(scales, sort=False)):
        caption = (
            f"The effect of each setting as a {scale}. Its 95% confidence interval allows for the "
            "number of comparisons. An arrow marks a limit that is unknown."
        )
        figure = _forest_plot(results.settings, rows, scale, rows["measure"].isin(accuracies).all())
        yield f"{scale}s" if position else "comparisons", caption, figure


def _forest_plot(
    settings: pd.DataFrame, asked: pd.DataFrame, scale: str, in_points: bool
) -> Figure:
    """Draws rows of `effects`, by their "ratio" or their "difference"."""
    effects = asked.head(style.MAX_ROWS).reset_index(drop=True)
    names = [_row_name(settings, row) for row in effects.itertuples()]
    label = f"{scale.title()} of {effects['title'][0]}"
    if effects["title"].nunique() > 1:
        names = [f"{name} ({title})" for name, title in zip(names, effects["title"], strict=True)]
        label = scale.title()
    if scale == "difference" and in_points:
        label += ", in points"
    figure, axes = style.rows(names, label)
    cells = effects[[scale, f"{scale}_low", f"{scale}_high"]]
    cells = cells.set_axis(["value", "low", "high"], axis=1).assign(bound=False)
    numbers = finite(cells[["value", "low", "high"]])
    if scale == "ratio":
        shading = _ratio_axis(axes, numbers)
    else:
        shading = _difference_axis(axes, numbers, in_points)

    legend: Key = {}
    for verdict, rows in cells.groupby(effects["verdict"]):
        intervals(axes, "x", rows.index, rows, VERDICTS[verdict])
        legend[verdict] = mark(VERDICTS[verdict], "o", "-")
    if (cells["value"].isna() & cells["low"].isna()).any():
        legend["no result"] = mark(marker="X", ms=5)
    return finish(figure, legend | shading, style.omitted(len(names), len(asked), "rows"))


def _ratio_axis(axes: Axes, numbers: np.ndarray) -> Key:
    """Sets up a log axis around 1, shades the negligible ratios, and returns their legend."""
    log_range(axes, [*numbers, 1 / NEGLIGIBLE, NEGLIGIBLE])
    axes.axvspan(1 / NEGLIGIBLE, NEGLIGIBLE, color=SHADE, linewidth=0, zorder=0)
    axes.axvline(1, color=GREY, linewidth=0.6)
    return {f"within a factor of {NEGLIGIBLE:g}": Patch(color=SHADE)}


def _difference_axis(axes: Axes, numbers: np.ndarray, in_points: bool) -> Key:
    """Sets up an axis around 0, shades an accuracy's negligible range, and returns its legend."""
    negligible = NEGLIGIBLE_DIFFERENCE if in_points else 0
    low, high = numbers.min(initial=-negligible), numbers.max(initial=negligible)
    margin = 0.08 * (high - low or 1)
    axes.set_xlim(low - margin, high + margin)
    axes.axvline(0, color=GREY, linewidth=0.6)
    if not in_points:
        return {}
    ticks = style.round_numbers(*axes.get_xlim(), log=False, most=5)
    axes.set_xticks(ticks, [f"{100 * tick:g}" for tick in ticks])
    axes.axvspan(-negligible, negligible, color=SHADE, linewidth=0, zorder=0)
    return {f"within {100 * negligible:g} points": Patch(color=SHADE)}


def _row_name(settings: pd.DataFrame, row: Any) -> str:
    """Names a row of `effects`, as in "lr: 0.1 vs 0.01"."""
    name = axis_name(settings, row.setting)
    if row.kind == "trend":
        return f"{name}: {'each doubling' if row.per == 'doubling' else 'each one more'}"
    value, baseline = (
        shown(settings, row.setting, row.value),
        shown(settings, row.setting, row.baseline),
    )
    return f"{name}: {value} vs {baseline}"
