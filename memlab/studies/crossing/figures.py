"""A crossing study's figures: the phase diagram, crossing times against size, and the curves."""

import math
from collections.abc import Iterator
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from memlab.answers.figures import style
from memlab.answers.figures.curves import Lines, accuracy_curves
from memlab.answers.figures.estimates import log_range
from memlab.answers.figures.settings import grid_of_cells
from memlab.answers.figures.style import BLUE, GREY, ORANGE, SIZE, Key, Picture, finish, mark
from memlab.answers.formatting import quantity
from memlab.answers.labels import labels, setting_name, value_name
from memlab.answers.tables import Tables
from memlab.studies.crossing.answer import size_text, with_enough_runs
from memlab.studies.crossing.tables import LATE, phase_axes

CURVES: Lines = {
    "train": ("training", ORANGE, "-"),
    "val": ("validation", BLUE, "-"),
    "suffix": ("random suffix (training)", style.GREEN, "-"),
    "gap": ("gap G", style.RED, "-"),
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
        figure = _levels(names, runs, summary, "epochs", "median_epochs")
        yield "crossings_in_epochs", caption, figure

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
    cells = cells.assign(panel=cells["configuration"].map(others)).sort_values([*columns, "panel"])
    titles, texts = [], []
    for column in columns:
        if column == "size":
            titles.append(SIZE)
            texts.append([size_text(row) for row in cells.itertuples()])
        else:
            titles.append(setting_name(settings, column))
            texts.append([value_name(settings, column, v) for v in cells[column].astype(object)])
    named = len(set(texts[0])) * others.nunique() <= 4  # or else there is no room
    written = [
        f"{row.phase * named}\n{f'{agree}/{row.runs}' * (agree < row.runs)}".strip()
        for row in cells.itertuples()
        for agree in [getattr(row, row.phase)]
    ]
    phases = cells["phase"].map(list(PHASE_COLOURS).index)
    cells = cells.assign(x=texts[0], y=texts[1], value=phases, text=written)
    colours = list(PHASE_COLOURS.values())
    figure = grid_of_cells(cells, *titles, cmap=colours, vmin=0, vmax=len(colours) - 1)
    longer = {"grokked": "grokked: generalized late", "memorized": "only memorized"}
    return finish(figure, {longer.get(p, p): Patch(color=c) for p, c in PHASE_COLOURS.items()})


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

    figure, all_axes = style.panels(list(names)[: style.MAX_PANELS], SIZE, title)
    asked = {} if spots is None else {s.configuration: s for s in spots.itertuples() if s.question}
    _span_times(all_axes[0], [*runs["updates"], *summary["published_mean"]], below=0.16)
    key: Key = {}
    for axes, configuration in zip(all_axes, names.index, strict=False):
        own, medians = (t[t["configuration"] == configuration] for t in (runs, summary))
        log_range(axes, runs["size"])
        for split, line in medians.groupby("split", sort=False):
            seeds, colour = own[own["split"] == split], CURVES[split][1]
            key |= _draw_runs(axes, split, seeds, line, "size", "updates")
            key |= _mark_median_ranges(axes, line, "median", seeds, "updates", colour)
            if line["published_mean"].notna().any():
                axes.plot(line["size"], line["published_mean"], "x:", color=colour, linewidth=0.8)
                key["published mean"] = mark(marker="x", line=":", linewidth=0.8)
        if configuration in asked and own["size"].nunique() > 1:
            key |= _mark_sizes(axes, asked[configuration], alone=len(names) == 1)
    order = sorted(key, key=lambda text: 0 if text.endswith(", median") else len(text))
    note = style.omitted(len(all_axes), len(names), "panels")
    return finish(figure, {text: key[text] for text in order}, note)


def _draw_runs(
    axes: Axes, split: str, runs: pd.DataFrame, medians: pd.DataFrame, x: str, y: str
) -> Key:
    """A dot for each run and a diamond for each median. One of `x` and `y` is "updates"."""
    (name, colour, _), look = CURVES[split], SPLIT_LOOKS[split]
    crossed = runs[~runs["censored"]].drop_duplicates([x, y])
    axes.plot(crossed[x], crossed[y], ".", color=colour, alpha=0.55, mew=0, ms=look["ms"] + 1)
    medians = medians.assign(updates=medians["median"])
    look = look | {"linestyle": ""} if x == "updates" else look
    (line,) = axes.plot(medians[x], medians[y], color=colour, marker="D", mfc="white", **look)
    key: Key = {f"{name}, median": line, "one run": mark(marker=".", mew=0, ms=5)}
    return key | _mark_censored(axes, runs, medians["size"], x, y, split)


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
    title = f"{title}, at N = {quantity(runs['size'].iloc[0])}"
    shown = names.head(style.MAX_ROWS)
    figure, axes = style.rows(list(shown), title)
    row = pd.Series(range(len(shown)), shown.index)
    key: Key = {}
    for split, offset in ("val", 0.2), ("train", -0.2):
        own = (t[t["split"] == split] for t in (runs, summary))
        seeds, line = (t.assign(row=t["configuration"].map(row) + offset) for t in own)
        if len(line):
            key |= _draw_runs(axes, split, seeds, line, "updates", "row")
    if runs["updates"].min() > 0:
        log_range(axes, [*runs["updates"], runs["updates"].max() * 1.2])
    return finish(figure, key, style.omitted(len(shown), len(names), "rows"))


def _levels(
    names: pd.Series, runs: pd.DataFrame, summary: pd.DataFrame, unit: str, median: str
) -> Figure:
    title = f"Median {unit} to the level"
    figure, all_axes = style.panels(list(names)[: style.MAX_PANELS], SIZE, title)
    _span_times(all_axes[0], [*summary[median], *runs.loc[runs["censored"], unit]])
    colours = style.shades(summary["level"])
    key: Key = {f"level {level:g}": mark(colour, line="-") for level, colour in colours.items()}
    for axes, configuration in zip(all_axes, names.index, strict=False):
        own, medians = (t[t["configuration"] == configuration] for t in (runs, summary))
        log_range(axes, runs["size"])
        for (split, level), line in medians.groupby(["split", "level"]):
            dashes, face = ("--", "white") if split == "train" else ("-", None)
            axes.plot(line["size"], line[median], f"o{dashes}", c=colours[level], ms=3, mfc=face)
            key[CURVES[split][0]] = mark(GREY, "o", dashes, ms=3, mfc=face)
            key |= _mark_median_ranges(axes, line, median, own, unit, colours[level])
        key |= _mark_censored(axes, own[own["size"].isin(medians["size"])], [], "size", unit)
    return finish(figure, key, style.omitted(len(all_axes), len(names), "panels"))


def _mark_median_ranges(
    axes: Axes, line: pd.DataFrame, median: str, runs: pd.DataFrame, unit: str, colour: Any
) -> Key:
    """Draws a bar where a median is a range, because exactly half of the runs had crossed."""
    wide = line[(line["median_high"] > line["median"]) & (line["median"] > 0)]
    if wide.empty:
        return {}
    last_seen = wide["size"].map(runs.groupby("size")[unit].max())
    high = wide[median] * wide["median_high"] / wide["median"]
    axes.vlines(wide["size"], wide[median], high.clip(upper=last_seen), colour)
    return {"median's range": mark(marker="|", ms=8, mew=1.1)}


def _mark_censored(
    axes: Axes, runs: pd.DataFrame, counted: Any, x: str, y: str, split: str = ""
) -> Key:
    """A triangle where runs ended short of the level, with their number at the `counted` sizes."""
    runs = runs[runs["censored"] & (runs["updates"] > 0)]  # a log axis has no place for 0
    if runs.empty:
        return {}
    colour, triangle = CURVES[split][1] if split else GREY, ">" if x == "updates" else "^"
    ends = runs.drop_duplicates([x, y])
    axes.plot(ends[x], ends[y], triangle, color=colour, mfc="none", ms=3 if split == "train" else 6)
    offset = (7, 0) if x == "updates" else (0, 8) if split == "val" else (0, -8)
    look: dict[str, Any] = {"color": colour, "ha": "center", "va": "center", "in_layout": False}
    for place, count in runs[runs["size"].isin(counted)].groupby([x, y])["seed"].nunique().items():
        if count > 1:
            axes.annotate(str(count), place, offset, textcoords="offset points", **look)
    return {UNREACHED: mark(marker=triangle, mfc="none", ms=6)}


def _span_times(axes: Axes, times: list[Any], below: float = 0.08) -> None:
    """One log scale for all panels, with room above for the counts and `below` for other marks."""
    # Every level may have been met before training.
    if known := [time for time in times if pd.notna(time) and 0 < time < math.inf]:
        span = max(max(known) / min(known), 1.5)
        above = 0.12 if len(axes.figure.axes) == 1 else 0.28
        axes.set(yscale="log", ylim=(min(known) / span**below, max(known) * span**above))
