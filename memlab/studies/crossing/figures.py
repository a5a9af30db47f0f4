"""A crossing study's figures: the phase diagram, crossing times against size, and the curves."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from memlab.answers.figures import style
from memlab.answers.figures.curves import BAND_OPACITY, Lines, accuracy_curves
from memlab.answers.figures.estimates import finite, intervals, log_range
from memlab.answers.figures.settings import grid_of_cells
from memlab.answers.figures.style import BLUE, GREY, ORANGE, SIZE, Key, Picture, finish, mark
from memlab.answers.formatting import capitalized, quantity
from memlab.answers.labels import labels, setting_name, value_name
from memlab.answers.measured import Measured
from memlab.answers.overview import with_size
from memlab.answers.tables import Tables
from memlab.studies.crossing import answer
from memlab.studies.crossing.tables import LATE, at_highest_level, phase_axes
from memlab.studies.crossing.times import share_text

CURVES: Lines = {
    "train": ("training", ORANGE, "-"),
    "val": ("validation", BLUE, "-"),
    "suffix": ("random suffix (training)", style.GREEN, "-"),
    "gap": ("gap G", style.RED, "-"),
}
# Training's marks are smaller and drawn last, so that they show where the two splits coincide.
SPLIT_LOOKS: dict[str, dict[str, Any]] = {
    "val": {"color": BLUE, "linestyle": "-", "ms": 4.5},
    "train": {"color": ORANGE, "linestyle": "--", "ms": 2.5},
}
PHASE_COLOURS = {
    "generalized": "#7fceb9",
    "grokked": "#8fc4e8",
    "memorized": "#f5cd73",
    "neither": "#d0d0d0",
}
FASTEST = "#d9f0e8"
CENSORED = "runs that never got there"
REACH = 1.5  # a confidence limit that is further than this factor from all else runs off the axis


def figures(results: Tables, measures: Iterable[Measured]) -> Iterator[Picture]:
    """Yields the phase diagram if there is one, then crossing times, and then the curves."""
    if "crossings" not in results.measured:
        return
    if "phases" in results.measured:
        caption = (
            f"What most seeds do within the budget. A run grokked if validation took {LATE} or "
            "more times as long as training. Where seeds disagree, a fraction says how many agree."
        )
        yield "phases", caption, _phase_diagram(results)

    times = _time_table(results, measures)
    caption = (
        "Updates to the highest level: the harmonic mean over the seeds, with its 95% confidence "
        "interval. A triangle marks where runs ended short of the level, and counts them."
    )
    if results.measured["crossings"]["size"].nunique() == 1:
        yield "crossings_by_seed", caption, _times_in_rows(results, times)
    else:
        yield "crossings_by_seed", caption, _times_against_size(results, times)

    caption = "When the median run reached each level of accuracy."
    yield "crossings", caption, _all_levels(results, times, "updates", "median")
    if results.measured["crossings"]["epochs"].notna().any():  # another trainer's log may have none
        caption = "When the median run reached each level, in passes over the training set."
        yield "crossings_in_epochs", caption, _all_levels(results, times, "epochs", "median_epochs")
    yield from _curves(results)


def _curves(results: Tables) -> Iterator[Picture]:
    """Yields the accuracies during training; with a random suffix, also its accuracy and gap."""

    def drawn(table: pd.DataFrame, *columns: str, log: bool = False) -> Figure:
        """Draws those of some columns of the curves that have values."""
        measured = [column for column in columns if column in table and table[column].count()]
        return accuracy_curves(results, table, {name: CURVES[name] for name in measured}, log)

    curves = results.measured["curves"]
    yield "learning_curves", "Accuracy during training.", drawn(curves, "train", "val", log=True)
    if "suffix" in curves and curves["suffix"].count():
        probed = curves.dropna(subset="suffix")
        caption = "Accuracy on the answer and on the random suffix, which can only be memorized."
        yield "suffix", caption, drawn(probed, "train", "val", "suffix")
        caption = "Validation accuracy, and the gap in training accuracy between answer and suffix."
        yield "gap", caption, drawn(probed, "val", "gap")


# The main figure


def _time_table(results: Tables, measures: Iterable[Measured]) -> pd.DataFrame:
    """Returns the main table's numbers, with a row for each configuration, split and size.

    `value`, `low` and `high` are NaN where most runs did not cross. `censored` counts the runs that
    did not, and `ended` is when the last of them stopped.
    """
    rows = []
    by_split = answer.highest_level_times(results, measures)
    for split in SPLIT_LOOKS:
        for cell in by_split.get(split, ()):
            sample = answer.sample_of(cell)
            row = {
                "configuration": cell.measured.configuration,
                "split": split,
                "level": cell.measured.level,
                "size": cell.size,
                "bound": cell.bound,
                "censored": int(sample.censored.sum()),
                "ended": sample.values[sample.censored].max(initial=0) or math.nan,
            }
            if answer.mostly_crossed(cell):
                rows.append(row | {"value": cell.value, "low": cell.low, "high": cell.high})
            else:
                rows.append(row | dict.fromkeys(("value", "low", "high"), math.nan))
    return pd.DataFrame(rows)


def _names_and_label(results: Tables, times: pd.DataFrame) -> tuple[dict[str, str], str]:
    """Returns each configuration's name, and the label of the axis of times.

    The level goes into the label, or into the names if the configurations have different ones.
    """
    levels = dict(zip(times["configuration"], times["level"], strict=True))
    names = labels(results.settings.loc[list(levels)]).to_dict()
    if times["level"].nunique() == 1:
        return names, f"Updates to accuracy {times['level'].max():g}"
    with_levels = {key: f"{name}, level {levels[key]:g}".strip(", ") for key, name in names.items()}
    return with_levels, "Updates to the level"


def _times_against_size(results: Tables, times: pd.DataFrame) -> Figure:
    """Draws each configuration's times against size, with what the answer says of the sizes."""
    names, label = _names_and_label(results, times)
    titles = list(names.values())[: style.MAX_PANELS]
    figure, all_axes = style.panels(titles, SIZE, label, height=2.1 if len(names) == 1 else 0)
    runs = at_highest_level(results.measured["crossings"])
    summary = at_highest_level(results.measured["crossing_summary"])
    scouted = runs[~_at_places(runs, times)]
    heights = times["value"], times["ended"], scouted["updates"], summary["published_mean"]
    _set_time_axis(all_axes[0], np.concatenate([finite(column) for column in heights]), times)
    spots = results.measured.get("sweet_spot", pd.DataFrame())
    spots = {spot.configuration: spot for spot in spots.itertuples() if spot.question}

    legend: Key = {}
    extras: Key = {}
    headline = ""
    for axes, key in zip(all_axes, names, strict=False):
        log_range(axes, runs["size"])
        its_times = times[times["configuration"] == key]
        for split, line in its_times.groupby("split", sort=False):
            look = SPLIT_LOOKS[split]
            legend[CURVES[split][0]] = mark(look["color"], "o", look["linestyle"], ms=look["ms"])
            extras |= _draw_line(axes, line, look)
            extras |= _draw_censored(axes, line, split)
            extras |= _draw_single_runs(axes, _rows_of(scouted, key, split), look)
            extras |= _draw_published(axes, _rows_of(summary, key, split), look)
        spot = spots.get(key)
        if spot and pd.notna(spot.sweet_spot) and str(spot.reason) != "level":
            extras |= _mark_sizes(axes, spot, with_numbers=len(names) == 1)
            if len(names) == 1 and (spot.sizes_crossed > 1 or spot.slowdown_low > 1):
                headline = capitalized(answer.slowdown_verdict(spot))
                _mark_slowdown(axes, spot, its_times[its_times["split"] == "val"])
    legend |= {text: extras[text] for text in sorted(extras, key=len)}
    return finish(figure, legend, headline or style.omitted(len(all_axes), len(names), "panels"))


def _at_places(table: pd.DataFrame, times: pd.DataFrame) -> np.ndarray:
    """Says of each row of a table whether `times` has its configuration and size."""
    places = set(zip(times["configuration"], times["size"], strict=True))
    rows = zip(table["configuration"], table["size"], strict=True)
    return np.array([place in places for place in rows], bool)


def _rows_of(table: pd.DataFrame, key: str, split: str) -> pd.DataFrame:
    """Returns a table's rows for one configuration and split."""
    return table[(table["configuration"] == key) & (table["split"] == split)]


def _set_time_axis(axes: Axes, heights: np.ndarray, times: pd.DataFrame) -> None:
    """Gives all panels one log scale that holds the `heights`, and the limits of the `times`."""
    heights = heights[heights > 0]
    if not heights.size:  # every level was met before training
        return
    limits = finite(times[["low", "high"]]).clip(heights.min() / REACH, heights.max() * REACH)
    least = limits.min(initial=heights.min())
    most = limits.max(initial=heights.max())
    extent = max(most / least, 1.5)
    room_above = 0.12 if len(axes.figure.axes) == 1 else 0.28  # for the counts of censored runs
    axes.set(yscale="log", ylim=(least / extent**0.12, most * extent**room_above))


def _draw_line(axes: Axes, line: pd.DataFrame, look: dict[str, Any]) -> Key:
    """Draws one split's times in their confidence band. A lower bound gets a hollow point."""
    axes.plot(line["size"], line["value"], marker="o", **look)
    legend: Key = {}
    bounds = line[line["bound"] & line["value"].notna()]
    if len(bounds):
        axes.plot(bounds["size"], bounds["value"], "o", c=look["color"], mfc="white", ms=look["ms"])
        legend["at least this"] = mark(marker="o", mfc="white", ms=4.5)
    if line["low"].notna().any():
        low, high = (line[limit].clip(*axes.get_ylim()) for limit in ("low", "high"))
        shading = {"color": look["color"], "alpha": BAND_OPACITY}
        axes.fill_between(line["size"], low, high, linewidth=0, **shading)
        # A size with no neighbour on the line has no band to show its interval.
        is_alone = low.shift(1).isna() & low.shift(-1).isna()
        axes.vlines(line["size"][is_alone], low[is_alone], high[is_alone], linewidth=7, **shading)
        legend["95% CI"] = Patch(color=GREY, alpha=BAND_OPACITY, linewidth=0)
    return legend


def _draw_censored(axes: Axes, times: pd.DataFrame, split: str, across: str = "size") -> Key:
    """Draws a triangle where runs ended short of the level, with their number beside it.

    `across` is `size` if time runs upward, and otherwise the column with each time's row.
    """
    times = times.dropna(subset="ended")
    if times.empty:
        return {}
    look = SPLIT_LOOKS[split]
    if across == "size":
        x, y, triangle = times["size"], times["ended"], "^"
        offset = (0, 8) if split == "val" else (0, -8)
    else:
        x, y, triangle = times["ended"], times[across], ">"
        offset = (8, 0)
    axes.plot(x, y, triangle, color=look["color"], mfc="none", ms=look["ms"] + 1.5)
    text = {"color": look["color"], "ha": "center", "va": "center", "in_layout": False}
    for count, *place in zip(times["censored"], x, y, strict=True):
        if count > 1:
            axes.annotate(str(count), tuple(place), offset, textcoords="offset points", **text)
    return {CENSORED: mark(marker=triangle, mfc="none", ms=6)}


def _draw_single_runs(axes: Axes, runs: pd.DataFrame, look: dict[str, Any]) -> Key:
    """Draws the runs at the sizes that a search only scouted, as dots and small triangles."""
    legend: Key = {}
    crossed, censored = runs[~runs["censored"]], runs[runs["censored"]]
    faint = {"color": look["color"], "alpha": 0.7}
    if len(crossed):
        axes.plot(crossed["size"], crossed["updates"], ".", mew=0, ms=look["ms"] + 2, **faint)
        legend["single runs"] = mark(marker=".", mew=0, ms=6)
    if len(censored):
        axes.plot(censored["size"], censored["updates"], "^", mfc="none", ms=look["ms"], **faint)
        legend[CENSORED] = mark(marker="^", mfc="none", ms=6)
    return legend


def _draw_published(axes: Axes, summary: pd.DataFrame, look: dict[str, Any]) -> Key:
    """Draws the paper's mean times, if it has any for these rows of `crossing_summary`."""
    if summary["published_mean"].isna().all():
        return {}
    axes.plot(summary["size"], summary["published_mean"], "x:", color=look["color"], linewidth=0.8)
    return {"published": mark(marker="x", line=":", linewidth=0.8)}


def _mark_sizes(axes: Axes, spot: Any, with_numbers: bool) -> Key:
    """Shades where the fastest size lies, and draws a bar at the foot for the critical size."""
    legend: Key = {}
    if spot.sizes_crossed > 1 or spot.slowdown_low > 1:
        width = 8 if spot.fastest_low == spot.fastest_high else 0
        axes.axvspan(spot.fastest_low, spot.fastest_high, color=FASTEST, linewidth=width, zorder=0)
        text = f"fastest: {answer.fastest_sizes(spot)}" if with_numbers else "fastest size"
        legend[text] = Patch(color=FASTEST)

    low, high = answer.critical_limits(spot)
    if math.isinf(high):
        return legend
    left, right = axes.get_xlim()
    axes.set_xlim(min(left, low / 1.1) if low else left, max(right, high * 1.1))
    at_the_foot: dict[str, Any] = {"color": "black", "transform": axes.get_xaxis_transform()}
    axes.plot(
        [low or left, high], [0.04, 0.04], "|-", markevery=None if low else [1], **at_the_foot
    )
    text = f"critical size: {answer.critical_sizes(spot)}" if with_numbers else "critical size"
    return legend | {text: mark("black", "|", "-")}


def _mark_slowdown(axes: Axes, spot: Any, validation: pd.DataFrame) -> None:
    """If the largest size is shown to be slower, draws an arrow up to it from the fastest time."""
    by_size = validation.set_index("size")
    if not spot.slowdown_low > 1 or spot.sweet_spot not in by_size.index:
        return
    largest = by_size.index.max()
    heights = by_size["value"].fillna(by_size["ended"])
    fast, slow = heights[spot.sweet_spot], heights[largest]
    axes.plot([spot.sweet_spot, largest], [fast, fast], ":", color="black", linewidth=0.7)
    arrow = {"arrowstyle": "-|>", "color": "black", "linewidth": 0.8, "shrinkA": 0, "shrinkB": 3}
    axes.annotate("", (largest, slow), (largest, fast), arrowprops=arrow)
    text = f"{answer.slowdown_amount(spot)} times as long"
    axes.annotate(text, (largest, fast), (2, -3), textcoords="offset points", ha="right", va="top")


def _times_in_rows(results: Tables, times: pd.DataFrame) -> Figure:
    """Draws each configuration's times in a row, since with one size there is no curve to draw."""
    names, label = _names_and_label(results, times)
    shown = list(names)[: style.MAX_ROWS]
    size = times["size"].iloc[0]
    if len(names) == 1:
        figure, axes = style.rows([with_size("", size)], label)
    else:
        figure, axes = style.rows(
            [names[key] for key in shown], f"{label}, at N = {quantity(size)}"
        )
    times = times[times["configuration"].isin(shown)]
    known = finite(times[["value", "ended"]])
    log_range(axes, np.concatenate([known / REACH, known * REACH]))

    legend: Key = {}
    censored: Key = {}
    for split, line in times.groupby("split", sort=False):
        offset = 0.2 if split == "val" else -0.2
        line = line.assign(row=[shown.index(key) + offset for key in line["configuration"]])
        crossed = line.dropna(subset="value")
        name, colour, _ = CURVES[split]
        intervals(axes, "x", crossed["row"], crossed, colour)
        legend[name] = mark(colour, "o", "-")
        censored |= _draw_censored(axes, line, split, across="row")
    return finish(figure, legend | censored, style.omitted(len(shown), len(names), "rows"))


# The other figures


def _all_levels(results: Tables, times: pd.DataFrame, unit: str, median: str) -> Figure:
    """Draws the median time to every level, at the sizes that `times` has.

    `unit` is the column of `crossings` with the time, and `median` that of `crossing_summary`.
    """
    runs, summary = results.measured["crossings"], results.measured["crossing_summary"]
    runs = runs[_at_places(runs, times) & runs["split"].isin(list(SPLIT_LOOKS))]
    summary = summary[_at_places(summary, times) & summary["split"].isin(list(SPLIT_LOOKS))]
    censored = runs[runs["censored"] & (runs["updates"] > 0)]  # a log axis has no place for 0
    names = labels(results.settings.loc[times["configuration"].unique()])
    titles = list(names)[: style.MAX_PANELS]
    figure, all_axes = style.panels(titles, SIZE, f"Median {unit} to the level")
    log_range(all_axes[0], [*finite(summary[median]), *finite(censored[unit])], "y")

    colours = style.shades(summary["level"])
    legend: Key = {f"level {level:g}": mark(colour, line="-") for level, colour in colours.items()}
    for axes, key in zip(all_axes, names.index, strict=False):
        log_range(axes, times["size"])
        medians = summary[summary["configuration"] == key]
        for (split, level), line in medians.groupby(["split", "level"]):
            dashes = SPLIT_LOOKS[split]["linestyle"]
            face = "white" if split == "train" else None
            axes.plot(line["size"], line[median], f"o{dashes}", c=colours[level], ms=3, mfc=face)
            legend[CURVES[split][0]] = mark(GREY, "o", dashes, ms=3, mfc=face)
        ends = censored[censored["configuration"] == key].drop_duplicates(["size", unit])
        if len(ends):
            axes.plot(ends["size"], ends[unit], "^", color=GREY, mfc="none", ms=6)
            legend[CENSORED] = mark(marker="^", mfc="none", ms=6)
    return finish(figure, legend, style.omitted(len(all_axes), len(names), "panels"))


def _phase_diagram(results: Tables) -> Figure:
    """Draws a cell for each pair of values of the first two axes; further axes get panels."""
    columns, settings = phase_axes(results)[:2], results.settings
    cells = results.table("phases")
    its_settings = settings.loc[cells["configuration"].unique()]
    panels = labels(its_settings, settings.columns.intersection(columns))
    cells = cells.assign(panel=cells["configuration"].map(panels)).sort_values([*columns, "panel"])
    titles, ticks = [], []
    for column in columns:
        if column == "size":
            titles.append(SIZE)
            ticks.append([_size_tick(row) for row in cells.itertuples()])
        else:
            titles.append(setting_name(settings, column))
            values = cells[column].astype(object)
            ticks.append([value_name(settings, column, value) for value in values])
    has_room = len(set(ticks[0])) * panels.nunique() <= 4
    texts = [_phase_text(row, has_room) for row in cells.itertuples()]
    order = cells["phase"].map(list(PHASE_COLOURS).index)
    cells = cells.assign(x=ticks[0], y=ticks[1], value=order, text=texts)
    colours = list(PHASE_COLOURS.values())
    figure = grid_of_cells(cells, *titles, cmap=colours, vmin=0, vmax=len(colours) - 1)
    longer = {"grokked": "grokked: generalized late", "memorized": "only memorized"}
    legend: Key = {
        longer.get(phase, phase): Patch(color=colour) for phase, colour in PHASE_COLOURS.items()
    }
    return finish(figure, legend)


def _size_tick(row: Any) -> str:
    """Writes a table row's size, with its share of the task if it was asked for as one."""
    share = share_text(row)
    return f"{quantity(row.size)} ({share})" if share else quantity(row.size)


def _phase_text(row: Any, with_name: bool) -> str:
    """Returns the text of a cell of the phase diagram: its phase, and the runs that agree."""
    lines = [row.phase] if with_name else []
    agreeing = getattr(row, row.phase)
    if agreeing < row.runs:
        lines.append(f"{agreeing}/{row.runs}")
    return "\n".join(lines)
