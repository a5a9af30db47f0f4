"""The figure `by_settings`: any measure against the swept settings, as lines or a heat map."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle
from matplotlib.ticker import NullLocator, PercentFormatter

from memlab.answers.figures import style
from memlab.answers.figures.estimates import (
    as_text,
    finite,
    is_categorical,
    lines,
    named_rows,
    spans_widely,
)
from memlab.answers.figures.style import Key, Picture, compact, finish
from memlab.answers.formatting import capitalized
from memlab.answers.overview import Overview

MAX_COLUMNS = 6  # of a heat map, unless both settings have more values
BEST_CELL: dict[str, Any] = {"fill": False, "edgecolor": style.RED, "linewidth": 1.5}


def overview_figure(overview: Overview) -> Picture:
    """Returns the figure of one measure against all that was swept."""
    label = capitalized(overview.measure.title)
    is_share = overview.measure.kind == "accuracy"
    figure = against_settings(overview.frame(), overview.axes, label, is_share)
    return "by_settings", f"{label} against what was swept, with 95% confidence intervals.", figure


def against_settings(
    cells: pd.DataFrame, axes: Sequence[str], label: str, share: bool = False
) -> Figure:
    """Draws a measure against the settings that were swept, and leaves no cell out.

    Args:
        cells: A row for each combination, as `Overview.frame` gives it.
        axes: The columns that hold the settings. The first two make lines or a heat map, and any
            others make panels.
        label: The measure's name.
        share: Whether the measure is an accuracy.
    """
    texts = {axis: cells[axis].map(as_text).astype(str) for axis in axes}
    named = {axis: f"{axis}=" + texts[axis] for axis in axes}
    titles = [", ".join(parts) for parts in zip(*(named[axis] for axis in axes[2:]), strict=True)]
    drawn = cells.filter(["value", "low", "high", "bound", "best"]).assign(panel=titles or "")
    # The axis with more values goes across, so that there are few lines.
    x, *others = sorted(
        axes[:2], key=lambda axis: (-texts[axis].nunique(), is_categorical(cells[axis]))
    )
    points = texts[x].nunique()
    line_count = texts[others[0]].nunique() if others else 1
    with style.styled():
        if line_count > 3 or (line_count == 3 and points in (4, 5)):  # too tangled to follow
            x, y = axes[:2] if texts[axes[0]].nunique() <= MAX_COLUMNS else (others[0], x)
            return _heat_map(drawn.assign(x=texts[x], y=texts[y]), x, y, label, share)
        if not others and is_categorical(cells[x]):
            return finish(*named_rows(drawn.assign(x=named[x]), label, share))
        drawn = drawn.assign(x=cells[x], line=named[others[0]] if others else "")
        return finish(*lines(drawn, x, label, share, spread=True))


def _heat_map(cells: pd.DataFrame, x: str, y: str, label: str, share: bool) -> Figure:
    """Colours each cell by its value, and writes in it the value and, given room, the interval."""
    cells = cells.astype({"value": float, "low": float, "high": float})
    values, columns = finite(cells["value"]), cells["x"].nunique()
    norm = Normalize(0, 1)
    if len(values) and np.ptp(values):
        scale = LogNorm if spans_widely(values) and not share else Normalize
        norm = scale(values.min(), values.max())

    def write(value: float) -> str:
        if share:
            return f"{value:.0%}"
        return compact(float(f"{value:.{3 if columns < 7 else 2}g}"))

    widest = max((len(write(limit)) for limit in finite(cells[["low", "high"]])), default=99)
    has_room = columns * (2 * widest + 5) <= style.LETTERS

    def text_of(cell: Any) -> str:
        if pd.isna(cell.value):
            return "none"
        text = f"≥{write(cell.value)}" if cell.bound else write(cell.value)
        if has_room and pd.notna(cell.low):
            text += f"\n{write(cell.low)} to {write(cell.high)}"
        return text

    cells = cells.assign(text=[text_of(cell) for cell in cells.itertuples()])
    figure = grid_of_cells(cells, x, y, cmap="crest", norm=norm, vmin=norm.vmin, vmax=norm.vmax)
    legend: Key = {}
    if "best" in cells and cells["best"].any():
        legend["best"] = Patch(**BEST_CELL)
    finish(figure, legend, f"{label} (95% CI)" if has_room else label)
    _add_colour_scale(figure, norm, share)
    return figure


def _add_colour_scale(figure: Figure, norm: Normalize, share: bool) -> None:
    """Puts a colour bar under a heat map, and makes the figure taller by as much."""
    colours = ScalarMappable(norm, sns.color_palette("crest", as_cmap=True))
    bar = figure.colorbar(colours, ax=figure.axes, location="bottom", aspect=40, pad=0.02)
    assert norm.vmin is not None and norm.vmax is not None
    bar.set_ticks(style.round_numbers(norm.vmin, norm.vmax, isinstance(norm, LogNorm), 5))
    bar.ax.xaxis.set_major_formatter(PercentFormatter(1) if share else compact)
    bar.ax.xaxis.set_minor_locator(NullLocator())
    figure.set_figheight(figure.get_figheight() + 2.5 * style.LINE)


def grid_of_cells(cells: pd.DataFrame, x: str, y: str, **colours: Any) -> Figure:
    """Draws a heat map for each `panel`. Columns that have no room go on in a further panel.

    Args:
        cells: A row for each cell, with its `panel`, the texts `x` and `y` that place it, its
            `value` and the `text` to write in it. One that is marked as `best` gets a frame.
        x: The label of the x axis.
        y: That of the y axis.
        **colours: The colour map and its range, as `seaborn.heatmap` takes them.
    """
    column_names, row_names = list(cells["x"].unique()), list(cells["y"].unique())
    row_labels = [style.wrap(name, 14, lines=2) for name in row_names]
    letters = style.LETTERS - 4 - style.widest(row_labels)
    needed = len(column_names) * (max(style.widest(cells["text"]), 2) + 1)
    parts = np.array_split(column_names, math.ceil(needed / (letters + 8)))
    maps = [
        (title, panel, list(part))
        for title, panel in cells.groupby("panel", sort=False)
        for part in parts
    ]
    side_by_side = 2 if len(maps) > 1 and 2 * needed <= letters else 1
    has_two_lines = any("\n" in text for text in [*row_labels, *cells["text"]])
    row_height = style.LINE * (2.4 if has_two_lines else 1.4)
    height = max(row_height * len(row_names), 1.4 / len(maps))
    figure, all_axes = style.panels([title for title, *_ in maps], x, y, side_by_side, height)

    for axes, (_, panel, part) in zip(all_axes, maps, strict=True):
        table = panel.set_index(["y", "x"])
        values = table["value"].unstack().reindex(row_names, columns=part)
        texts = table["text"].unstack().reindex(row_names, columns=part)
        labels = {"xlabel": axes.get_xlabel(), "ylabel": axes.get_ylabel()}  # seaborn clears them
        sns.heatmap(
            values.to_numpy(float),
            annot=texts.to_numpy(),
            fmt="",
            ax=axes,
            cbar=False,
            linewidths=0.5,
            xticklabels=False,
            yticklabels=False,
            **colours,
        )
        for row, column in np.argwhere(values.isna() & texts.notna()):  # seaborn skips these
            axes.text(column + 0.5, row + 0.5, texts.iat[row, column], ha="center", va="center")
        for cell in panel.itertuples():
            if getattr(cell, "best", False) and cell.x in part:
                corner = part.index(cell.x), row_names.index(cell.y)
                axes.add_patch(Rectangle(corner, 1, 1, clip_on=False, zorder=3, **BEST_CELL))
        style.name_ticks(axes.xaxis, part, letters // side_by_side, first=0.5)
        axes.set_yticks(np.arange(len(row_names)) + 0.5, row_labels)
        axes.set(ylim=(0, len(row_names)), **labels)
        axes.grid(False)
        for text in axes.texts:
            text.set_in_layout(False)  # they lie inside, so measuring them would be wasted
    return figure
