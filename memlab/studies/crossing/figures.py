"""A crossing study's figures: the phase diagram, crossing times against size, and the curves."""

import math
from collections.abc import Collection, Iterator
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle

from memlab.answers.figures.common import Lines, accuracy_curves, log_range
from memlab.answers.figures.style import (
    BLUE,
    COLUMN,
    GAP,
    GREEN,
    GREY,
    LINE,
    ORANGE,
    RED,
    SIZE,
    Key,
    Picture,
    arrange,
    fits,
    mark,
    panels,
    rows,
    shades,
    wrap,
)
from memlab.answers.labels import labels, setting_name, value_name
from memlab.answers.statements import quantity
from memlab.answers.tables import Tables
from memlab.studies.crossing.answer import size_text, with_enough_runs
from memlab.studies.crossing.tables import LATE, phase_axes

CURVES: Lines = {
    "train": ("training", ORANGE, "-"),
    "val": ("validation", BLUE, "-"),
    "suffix": ("random suffix (training)", GREEN, "-"),
    "gap": ("gap G", RED, "-"),
}
# Training's marks are smaller, so that they show inside validation's where the two coincide.
SPLIT_LOOKS: dict[str, dict[str, Any]] = {
    "val": {"linestyle": "-", "ms": 5},
    "train": {"linestyle": "--", "ms": 2.5},
}
PHASE_COLOURS = {
    "generalized": "#7fceb9", "grokked": "#8fc4e8", "memorized": "#f5cd73", "neither": "#d0d0d0",
}  # fmt: skip
FASTEST = "#d9f0e8"
UNREACHED = "not reached by then"


def figures(results: Tables) -> Iterator[Picture]:
    """The phase diagram if there is one, then crossing times, then the curves behind them."""
    if "crossings" not in results.measured:
        return
    runs, summary, curves = (
        results.measured[name] for name in ("crossings", "crossing_summary", "curves")
    )
    runs, summary = (table[table["split"].isin(list(SPLIT_LOOKS))] for table in (runs, summary))
    summary = with_enough_runs(results, summary)
    names = labels(results.settings.loc[summary["configuration"].unique()])
    if "phases" in results.measured:
        caption = (
            f"What most seeds do within the budget. A run grokked if validation took {LATE} or "
            "more times as long as training. Where seeds disagree, a fraction says how many agree."
        )
        yield "phases", caption, _phases(results)
    caption = (
        "When each run reached the highest level of accuracy. A number beside a triangle counts "
        "the runs that never did."
    )
    spots = results.measured.get("sweet_spot")
    yield "crossings_by_seed", caption, _by_seed(names, _highest(runs), _highest(summary), spots)
    caption = "When the median run reached each level of accuracy."
    yield "crossings", caption, _levels(names, runs, summary, "updates", "median")
    if runs["epochs"].notna().any():  # another trainer's log may have none
        caption = "When the median run reached each level, in passes over the training set."
        yield (
            "crossings_in_epochs",
            caption,
            _levels(names, runs, summary, "epochs", "median_epochs"),
        )

    def drawn(table: pd.DataFrame, *columns: str, log: bool = False) -> Figure:
        lines = {c: CURVES[c] for c in columns if c in table and table[c].count()}
        return accuracy_curves(results, table, lines, log)

    caption = "Accuracy during training, with a line per seed."
    yield "learning_curves", caption, drawn(curves, "train", "val", log=True)
    if "suffix" in curves and len(probed := curves.dropna(subset="suffix")):
        caption = "Accuracy on the answer and on the random suffix, which can only be memorized."
        yield "suffix", caption, drawn(probed, "train", "val", "suffix")
        caption = "Validation accuracy, and the gap in training accuracy between answer and suffix."
        yield "gap", caption, drawn(probed, "val", "gap")


def _highest(table: pd.DataFrame) -> pd.DataFrame:
    return table[table["level"] == table.groupby("configuration")["level"].transform("max")]


def _phases(results: Tables) -> Figure:
    """A cell for each pair of values of the first two axes; further axes get a panel each."""
    columns, settings = phase_axes(results)[:2], results.settings
    cells = results.table("phases")
    others = labels(
        settings.loc[cells["configuration"].unique()], settings.columns.intersection(columns)
    )
    titles, ticks = [], []
    for place, column in zip("xy", columns, strict=True):
        cells = cells.sort_values(column, kind="stable")
        if column == "size":
            titles.append(SIZE)
            texts = [size_text(row).replace(" ", "\n") for row in cells.itertuples()]
        else:
            titles.append(setting_name(settings, column))
            texts = [value_name(settings, column, value) for value in cells[column].astype(object)]
        cells[place], unique = pd.Series(texts).factorize()
        ticks.append([wrap(text, COLUMN / 4, lines=2) for text in unique])

    groups = list(cells.groupby(cells["configuration"].map(others)))
    figure, all_axes = panels([str(title) for title, _ in groups], titles[0], titles[1])
    for axes in all_axes:
        axes.set_xticks(range(len(ticks[0])), ticks[0])
        axes.set_yticks(range(len(ticks[1])), ticks[1])
        axes.set(xlim=(-0.5, len(ticks[0]) - 0.5), ylim=(-0.5, len(ticks[1]) - 0.5))
        axes.grid(False)
    height = max(2 * LINE + GAP, (110 if len(groups) == 1 else 60) / len(ticks[1]))
    longer = {"grokked": "grokked: generalized late", "memorized": "only memorized"}
    key: Key = {longer.get(name, name): Patch(color=c) for name, c in PHASE_COLOURS.items()}
    arrange(figure, key, height * len(ticks[1]))

    width = all_axes[0].get_position().width * COLUMN / len(ticks[0])
    named = all(fits(phase, width, height) for phase in set(cells["phase"]))
    for axes, (_, own) in zip(all_axes, groups, strict=False):
        for cell in own.itertuples():
            corner, colour = (cell.x - 0.5, cell.y - 0.5), PHASE_COLOURS[cell.phase]
            axes.add_artist(Rectangle(corner, 1, 1, facecolor=colour, edgecolor="white"))
            share = f"{getattr(cell, cell.phase)}/{cell.runs}" * (
                getattr(cell, cell.phase) < cell.runs
            )
            if (text := f"{cell.phase * named}\n{share}".strip()) and fits(text, width, height):
                axes.text(cell.x, cell.y, text, ha="center", va="center")
    return figure


def _by_seed(
    names: pd.Series, runs: pd.DataFrame, summary: pd.DataFrame, spots: pd.DataFrame | None
) -> Figure:
    """Every run at the highest level, with what the tables say about the sizes."""
    levels = summary.groupby("configuration")["level"].max()
    title = f"Updates to accuracy {levels.max():g}"
    if levels.nunique() > 1:
        title = "Updates to the level"
        names = (names + ", level " + levels[names.index].map("{:g}".format)).str.strip(", ")
    if len(names) > 1 and runs["size"].nunique() == 1:
        return _by_configuration(names, runs, summary, title)

    figure, all_axes = panels(list(names), SIZE, title)
    key: Key = {}
    for axes, configuration in zip(all_axes, names.index, strict=False):
        log_range(axes, runs["size"])
        for split, look in SPLIT_LOOKS.items():
            seeds, line = (
                t[(t["configuration"] == configuration) & (t["split"] == split)]
                for t in (runs, summary)
            )
            if line.empty:
                continue
            name, colour, _ = CURVES[split]
            crossed = seeds[~seeds["censored"]].drop_duplicates(["size", "updates"])
            axes.plot(
                crossed["size"],
                crossed["updates"],
                ".",
                color=colour,
                alpha=0.55,
                mew=0,
                ms=look["ms"] + 1,
            )
            (key[f"{name}, median"],) = axes.plot(
                line["size"], line["median"], color=colour, marker="D", mfc="white", **look
            )
            key |= _mark_median_ranges(
                axes, line, "median", seeds.groupby("size")["updates"].max(), colour
            )
            if line["published_mean"].notna().any():
                axes.plot(line["size"], line["published_mean"], "x:", color=colour, linewidth=0.8)
                key["published mean"] = mark(marker="x", line=":", linewidth=0.8)
            key |= _mark_censored(axes, seeds, "updates", colour, split, set(line["size"]))
    _span_times(all_axes, below=0.16)
    if spots is not None:
        asked = {spot.configuration: spot for spot in spots[spots["question"]].itertuples()}
        for axes, configuration in zip(all_axes, names.index, strict=False):
            if (
                configuration in asked
                and runs.query("configuration == @configuration")["size"].nunique() > 1
            ):
                key |= _mark_sizes(axes, asked[configuration], alone=len(names) == 1)
    key["one run"] = mark(marker=".", mew=0, ms=5)
    order = sorted(key, key=lambda text: 0 if text.endswith(", median") else len(text))
    return arrange(figure, {text: key[text] for text in order})


def _mark_sizes(axes: Axes, spot: Any, alone: bool) -> Key:
    """Marks the sizes that may be the fastest, and the critical size. `alone` adds the values."""
    key: Key = {}
    if pd.isna(spot.sweet_spot) or str(spot.reason) == "level":
        return key
    if spot.sizes_crossed > 1 or spot.slowdown_low > 1:
        ends = spot.fastest_low, spot.fastest_high
        axes.axvspan(*ends, color=FASTEST, linewidth=8 if ends[0] == ends[1] else 0, zorder=0)
        sizes = " to ".join(dict.fromkeys(map(quantity, ends)))
        key["may be the fastest" + f": {sizes}" * alone] = Patch(color=FASTEST)

    # A grid's critical size is only its smallest size that generalized. A search has limits.
    low, high = (getattr(spot, f"critical_size_{end}", math.nan) for end in ("low", "high"))
    if pd.isna(high):
        low, high = 0, spot.critical_size
    if math.isinf(high):
        return key
    left, right = axes.get_xlim()
    look: dict[str, Any] = {"color": "black", "transform": axes.get_xaxis_transform(), "ms": 4}
    if low and pd.notna(spot.critical_size):
        axes.set_xlim(min(left, low / 1.1), max(right, high * 1.1))
        axes.plot([low, high], [0.05] * 2, "|-", **look)
        limits = f": {quantity(low)} to {quantity(high)}" if alone else ""
        return key | {f"critical size{limits} (95%)": mark("black", "|", "-")}
    axes.set_xlim(left, max(right, high * 1.1))
    axes.plot([left, high], [0.05] * 2, "|-", markevery=[1], **look)
    axes.plot([left], [0.05], "<", clip_on=False, **look)
    return key | {
        f"critical size: at most {quantity(high) if alone else 'this'}": mark("black", "<", "-")
    }


def _by_configuration(
    names: pd.Series, runs: pd.DataFrame, summary: pd.DataFrame, title: str
) -> Figure:
    """With one size there is no curve to draw, so each configuration gets a row."""
    figure, axes, height = rows(list(names), f"{title}, at N = {quantity(runs['size'].iloc[0])}")
    row = pd.Series(range(len(names)), names.index).head(len(axes.get_yticks()))
    key: Key = {}
    for split, offset in ("val", 0.17), ("train", -0.17):
        seeds, line = (t[t["split"] == split] for t in (runs, summary))
        if line.empty:
            continue
        name, colour, _ = CURVES[split]
        seeds, line = (
            t.assign(y=t["configuration"].map(row) + offset).dropna(subset="y")
            for t in (seeds, line)
        )
        crossed = seeds[~seeds["censored"]]
        axes.plot(crossed["updates"], crossed["y"], ".", color=colour, alpha=0.55, mew=0, ms=5)
        (key[f"{name}, median"],) = axes.plot(
            line["median"], line["y"], "D", color=colour, mfc="white"
        )
        for (when, y), count in seeds[seeds["censored"]].groupby(["updates", "y"]).size().items():
            axes.plot(when, y, ">", color=colour, mfc="none", ms=5)
            if count > 1:
                axes.annotate(
                    str(count),
                    (when, y),
                    (4, 0),
                    textcoords="offset points",
                    color=colour,
                    va="center",
                )
            key[UNREACHED] = mark(marker=">", mfc="none", ms=5)
    if runs["updates"].min() > 0:
        log_range(axes, [*runs["updates"], runs["updates"].max() * 1.2])
    return arrange(figure, key | {"one run": mark(marker=".", mew=0, ms=5)}, 1.3 * height)


def _levels(
    names: pd.Series, runs: pd.DataFrame, summary: pd.DataFrame, unit: str, median: str
) -> Figure:
    figure, all_axes = panels(list(names), SIZE, f"Median {unit} to the level")
    levels = sorted(set(summary["level"]))
    colours = dict(zip(levels, shades(len(levels)), strict=True))
    key: Key = {f"level {level:g}": mark(colour, line="-") for level, colour in colours.items()}
    for axes, configuration in zip(all_axes, names.index, strict=False):
        own, medians = (t[t["configuration"] == configuration] for t in (runs, summary))
        last_seen = own.groupby("size")[unit].max()
        for (split, level), line in medians.groupby(["split", "level"]):
            style, face = ("--", "white") if split == "train" else ("-", None)
            axes.plot(line["size"], line[median], f"o{style}", c=colours[level], ms=3, mfc=face)
            key[CURVES[split][0]] = mark(GREY, "o", style, ms=3, mfc=face)
            key |= _mark_median_ranges(axes, line, median, last_seen, colours[level])
        key |= _mark_censored(axes, own[own["size"].isin(medians["size"])], unit)
        log_range(axes, runs["size"])
    _span_times(all_axes)
    return arrange(figure, key)


def _mark_median_ranges(
    axes: Axes, line: pd.DataFrame, median: str, last_seen: pd.Series, colour: Any
) -> Key:
    """Draws a bar where a median is a range, because exactly half of the runs had crossed."""
    wide = line[(line["median_high"] > line["median"]) & (line["median"] > 0)]
    if wide.empty:
        return {}
    high = wide[median] * wide["median_high"] / wide["median"]
    axes.vlines(wide["size"], wide[median], high.clip(upper=wide["size"].map(last_seen)), colour)
    return {"median's range": mark(marker="|", ms=8, mew=1.1)}


def _mark_censored(
    axes: Axes, runs: pd.DataFrame, unit: str, colour: Any = GREY, split: str | None = None,
    counted: Collection[int] = (),
) -> Key:  # fmt: skip
    """A triangle where runs ended short of the level, with their number at the `counted` sizes."""
    runs = runs[runs["censored"] & (runs[unit] > 0)]  # a log axis has no place for 0
    if runs.empty:
        return {}
    marks = runs.groupby(["size", unit], as_index=False).agg(runs=("seed", "nunique"))
    axes.plot(
        marks["size"], marks[unit], "^", color=colour, mfc="none", ms=3 if split == "train" else 6
    )
    several = marks[marks["runs"] > 1]
    for size, when, count in several[several["size"].isin(counted)].itertuples(index=False):
        offset, side = ((0, 3.5), "bottom") if split == "val" else ((0, -4), "top")
        axes.annotate(
            str(count),
            (size, when),
            offset,
            textcoords="offset points",
            color=colour,
            ha="center",
            va=side,
        )
    return {UNREACHED: mark(marker="^", mfc="none", ms=6)}


def _span_times(all_axes: list[Axes], below: float = 0.08) -> None:
    """One log scale for all panels, with room above for the counts and `below` for other marks."""
    low = min(axes.dataLim.minposy for axes in all_axes)
    high = max(axes.dataLim.ymax for axes in all_axes)
    if high > 0:  # every level may have been met before training
        span = max(high / low, 1.5)
        above = 0.12 if len(all_axes) == 1 else 0.28
        for axes in all_axes:
            axes.set(yscale="log", ylim=(low / span**below, high * span**above))
