"""Draws estimates with their confidence intervals: as lines against a setting, or in named rows.

These functions take `cells`, a table with a row for each estimate. Its columns are `value` (NaN
without a result), the interval `low` to `high`, and `bound`, which marks a lower bound.
"""

import math
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.markers import CARETDOWN, CARETLEFT, CARETRIGHT, CARETUP
from matplotlib.ticker import PercentFormatter

from memlab.answers.figures import style
from memlab.answers.figures.style import BLUE, COLOURS, Key, compact, mark
from memlab.answers.formatting import quantity

WIDE_SETTING = 8  # a setting whose values span this factor gets a log axis
WIDE_MEASURE = 30  # and so does a measure
OPTIONAL_COLUMNS = {"line": "", "panel": "", "low": np.nan, "high": np.nan, "bound": False}


def lines(
    cells: pd.DataFrame, x: str, label: str, share: bool = False, spread: bool = False
) -> tuple[Figure, Key]:
    """Draws `value` against the column `x`, with a colour for each `line` and each `panel` apart.

    Args:
        cells: The estimates. Only `x` and `value` are required. A `reference` is drawn dotted.
        x: The label of the x axis.
        label: That of the y axis.
        share: Whether the values lie between 0 and 1, and are shown in percent.
        spread: Whether to space the values of `x` evenly where some would be too close to read.

    Returns:
        The figure and its legend, for `style.finish`.
    """
    missing = {name: value for name, value in OPTIONAL_COLUMNS.items() if name not in cells}
    cells = cells.assign(**missing)
    cells = cells.astype({"value": float, "low": float, "high": float, "bound": bool})
    colours = dict(zip(cells["line"].unique(), COLOURS, strict=False))
    figure, all_axes = style.panels(list(cells["panel"].unique()), x, label)
    letters = 44 if len(all_axes) == 1 else 20
    shifts = np.zeros(len(colours))
    if cells.duplicated(["panel", "x"]).any():  # moved a little apart, so that equal values show
        step = min(0.8 / letters, 0.1 / len(colours))
        shifts = step * (np.arange(len(colours)) - (len(colours) - 1) / 2)

    for axes, (_, panel) in zip(all_axes, cells.groupby("panel", sort=False), strict=True):
        places = _set_up_x_axis(axes, cells["x"], letters, spread)
        fit_axis(axes, "y", cells, share)
        for (name, colour), shift in zip(colours.items(), shifts, strict=True):
            line = panel[panel["line"] == name]
            unshifted = np.array([places[as_text(value)] for value in line["x"]])
            line = line.assign(at=_shifted(axes, unshifted, shift)).sort_values("at")
            if not is_categorical(cells["x"]):
                joined = line.loc[[not _is_null(value) for value in line["x"]]]
                axes.plot(joined["at"], joined["value"], color=colour)
            if "reference" in line:
                axes.plot(line["at"], line["reference"], "x:", color=colour, linewidth=0.8)
            intervals(axes, "y", line["at"], line, colour)

    legend: Key = {name: mark(colour, "o", "-") for name, colour in colours.items() if name}
    if note := style.omitted(len(colours), cells["line"].nunique(), "lines"):
        legend[note] = mark()
    return figure, legend | _legend_of_marks(cells, "y")


def named_rows(cells: pd.DataFrame, label: str, share: bool = False) -> tuple[Figure, Key]:
    """Draws each estimate in a row that its `x` names, and returns the figure and its legend."""
    figure, axes = style.rows(list(cells["x"]), label)
    fit_axis(axes, "x", cells, share)
    intervals(axes, "x", range(len(cells)), cells, BLUE)
    return figure, _legend_of_marks(cells, "x")


def intervals(axes: Axes, along: str, at: Any, cells: pd.DataFrame, colour: Any) -> None:
    """Draws each estimate as a point on an error bar.

    A bar that leaves the axes ends in an arrow. A lower bound is a triangle, and a cell with
    nothing to draw is a cross at the edge.

    Args:
        axes: Where to draw. Their limits must be set already.
        along: The axis of the values, "x" or "y".
        at: Each estimate's place on the other axis.
        cells: The estimates.
        colour: Any Matplotlib colour.
    """
    value, low, high = cells[["value", "low", "high"]].to_numpy(float, na_value=np.nan).T
    at = np.asarray(at, dtype=float)
    is_upright = along == "y"
    start, end = axes.get_ylim() if is_upright else axes.get_xlim()
    is_bound, is_known = cells["bound"].to_numpy(bool), np.isfinite(value)
    draw_bars = axes.vlines if is_upright else axes.hlines
    draw_bars(at, low.clip(start, end), high.clip(start, end), color=colour, linewidth=0.8)
    marks = [
        (is_known & ~is_bound, value, "o"),
        (is_known & is_bound, value, "^" if is_upright else ">"),
        (~is_known & np.isnan(low), start, "X"),
        (low < start, start, CARETDOWN if is_upright else CARETLEFT),
        (high > end, end, CARETUP if is_upright else CARETRIGHT),
    ]
    for chosen, position, marker in marks:
        if not chosen.any():
            continue
        positions = np.broadcast_to(position, at.shape)[chosen]
        x, y = (at[chosen], positions) if is_upright else (positions, at[chosen])
        axes.plot(
            x,
            y,
            marker=marker,
            markersize=3.5 if marker == "o" else 5,
            linestyle="",
            color=colour,
            clip_on=position is value,
            in_layout=False,
        )


def fit_axis(axes: Axes, along: str, cells: pd.DataFrame, share: bool) -> None:
    """Sets the "x" or "y" axis's range and scale to suit the estimates.

    A very wide interval runs off the axis, so that the values stay readable.
    """
    values = finite(cells.filter(["value", "reference"]))
    limits = finite(cells[["low", "high"]])
    is_logarithmic = spans_widely(values) and not share
    if share:
        # A difference that is small but real would not show on the whole scale.
        zoom = cells["low"].max() > cells["high"].min() and np.ptp([*values, *limits]) < 0.25
        values = np.append(values, limits if zoom else [0, 1])
        ticks = style.round_numbers(values.min(), values.max(), False, 6)
        axis = axes.xaxis if along == "x" else axes.yaxis
        axis.set_ticks(ticks if zoom else np.linspace(0, 1, 5))
        axis.set_major_formatter(PercentFormatter(1))
    elif is_logarithmic:
        values = np.append(values, limits.clip(values.min() / 4, 4 * values.max()))
    elif len(values):
        reach = max(np.ptp(values), np.abs(values).max())
        values = np.append(values, limits.clip(values.min() - reach, values.max() + reach))
    if is_logarithmic:
        log_range(axes, values, along)
    elif len(values):
        margin = 0.08 * (np.ptp(values) or abs(values[0]) or 1)
        axes.set(**{f"{along}lim": (values.min() - margin, values.max() + margin)})


def log_range(axes: Axes, numbers: Any, along: str = "x") -> None:
    """Makes an axis logarithmic, and just wide enough for the positive, finite `numbers`."""
    positive = finite(numbers)
    positive = positive[positive > 0]
    if not len(positive):
        return
    least, greatest = positive.min(), positive.max()
    margin = max((greatest / least) ** 0.08, 1.05)
    axes.set(**{f"{along}scale": "log"})
    axes.set(**{f"{along}lim": (least / margin, greatest * margin)})
    if least == greatest:
        axis = axes.xaxis if along == "x" else axes.yaxis
        axis.set_ticks([least], [quantity(least)])


def finite(numbers: Any) -> np.ndarray:
    """Returns the finite values of a list, column or table, as a flat array."""
    values = pd.DataFrame(numbers).to_numpy(float, na_value=np.nan)
    return values[np.isfinite(values)]


def spans_widely(values: np.ndarray) -> bool:
    """Says whether a measure's values are all positive, and far enough apart for a log scale."""
    return bool(len(values) and values.max() >= WIDE_MEASURE * values.min() > 0)


def is_categorical(values: pd.Series) -> bool:
    """Says whether a setting's values are names, and so have no places on a number line."""
    known = [value for value in values if not _is_null(value)]
    return not known or not all(map(_is_number, known))


def as_text(value: Any) -> str:
    """Writes a setting's value for a tick or a legend."""
    if _is_null(value):
        return "null"
    return f"{value:,.12g}" if _is_number(value) else str(value)


def _is_null(value: Any) -> bool:
    """Says whether a setting's value is missing, or is the word null."""
    return bool(pd.isna(value)) or value == "null"


def _is_number(value: Any) -> bool:
    """Says whether a setting's value is a finite number. True and False are not."""
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def _shifted(axes: Axes, places: np.ndarray, share: float) -> np.ndarray:
    """Returns places on the x axis, moved by a share of its length."""
    left, right = axes.get_xlim()
    if axes.get_xscale() == "log":
        return places * (right / left) ** share
    return places + (right - left) * share


def _set_up_x_axis(axes: Axes, values: pd.Series, letters: int, spread: bool) -> dict[str, float]:
    """Gives a setting an x axis `letters` long, and returns each value's place, by its text.

    Numbers go on a linear or logarithmic scale. Names are spaced evenly, and so are numbers that
    would be too close to read, if `spread` allows it.
    """
    if is_categorical(values):
        return _evenly_spaced(axes, list(dict.fromkeys(map(as_text, values))), letters)
    numbers = np.unique([float(value) for value in values if not _is_null(value)])
    texts = [as_text(number) for number in numbers]
    positive = numbers[numbers > 0]
    is_log = bool(len(positive) and numbers[0] >= 0 and positive[-1] >= WIDE_SETTING * positive[0])
    scaled = np.log(positive) if is_log else numbers
    apart = np.ptp(scaled) / 4 or 1  # how far from the numbers null stands, and 0 on a log axis
    if is_log and numbers[0] == 0:
        scaled = np.append(scaled[0] - apart, scaled)
    if any(map(_is_null, values)):
        texts.append("null")
        scaled = np.append(scaled, scaled[-1] + apart)
    length = np.ptp(scaled) or 1
    least_gap = np.diff(scaled).min(initial=length) / length
    if spread and least_gap <= min(0.05, 0.5 / len(texts)):
        return _evenly_spaced(axes, texts, letters)

    unscaled: Any = np.exp if is_log else np.asarray
    places = dict(zip(texts, unscaled(scaled), strict=True))
    ends = unscaled([scaled[0] - 0.08 * length, scaled[-1] + 0.08 * length])
    axes.set(xscale="log" if is_log else "linear", xlim=ends)
    ticked: Any = positive if is_log else numbers
    if max(len(compact(number)) for number in numbers) > min(least_gap * letters - 1, 6):
        ticked = style.round_numbers(ticked[0], ticked[-1], is_log, letters // 10 + 1)
    ticks = {compact(tick): tick for tick in ticked}
    ticks |= {text: places[text] for text in ("0", "null") if text in places}
    axes.set_xticks(list(ticks.values()), list(ticks))
    return places


def _evenly_spaced(axes: Axes, texts: list[str], letters: int) -> dict[str, float]:
    """Names the places 0, 1, 2 and so on of an x axis, and returns each text's place."""
    style.name_ticks(axes.xaxis, texts, letters)
    axes.set_xlim(-0.5, len(texts) - 0.5)
    return {text: place for place, text in enumerate(texts)}


def _legend_of_marks(cells: pd.DataFrame, along: str) -> Key:
    """Explains the error bars, triangles and crosses that `intervals` draws for these cells."""
    legend: Key = {}
    if cells["low"].notna().any():
        legend["95% CI"] = mark(marker="|", ms=8) if along == "y" else mark(line="-")
    if (cells["bound"] & cells["value"].notna()).any():
        legend["at least this"] = mark(marker="^" if along == "y" else ">", ms=5)
    if (cells["value"].isna() & cells["low"].isna()).any():
        legend["no result"] = mark(marker="X", ms=5)
    return legend
