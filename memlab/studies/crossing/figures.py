"""The second paper's figures. Each configuration, such as a depth or a task, gets a panel."""

from collections.abc import Iterator
from typing import Any

import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from memlab.answers.labels import labels
from memlab.answers.plotting import MAX_PANELS, Picture, compact, panels, plain_ticks
from memlab.answers.tables import Tables
from memlab.studies.crossing.phase_figure import phase_figures

LINES = {"val": "-", "train": "--"}
COLOURS = dict(
    zip(("val", "train", "suffix", "gap"), sns.color_palette("colorblind"), strict=False)
)
NAMES = {"val": "validation", "train": "train", "suffix": "suffix (train)", "gap": "gap G"}
SIZE = "Training examples N"
GREY = "0.35"
MAX_CURVES = 20  # seeds in a panel; more are unreadable and slow to draw
MEDIAN: dict[str, Any] = {"marker": "D", "mfc": "none"}  # a median may have no neighbour to join


def crossing_figures(results: Tables) -> Iterator[Picture]:
    """Crossing times against size, then the curves that they were read from."""
    if "crossings" not in results.measured:
        return
    runs, summary, curves = (
        results.measured[n] for n in ("crossings", "crossing_summary", "curves")
    )
    titles = labels(results.settings.loc[summary["configuration"].unique()])
    yield from phase_figures(results)
    caption = "When each seed reached the highest level of exact match."
    yield "crossings_by_seed", caption, _seeds(titles, runs, summary)
    caption = "When the median run reached each level of exact match."
    yield "crossings", caption, _levels(titles, runs, summary, "updates", "median")
    if runs["epochs"].notna().any():  # another trainer's log may have none
        caption = "The same, in passes over the training set."
        yield (
            "crossings_in_epochs",
            caption,
            _levels(titles, runs, summary, "epochs", "median_epochs"),
        )
    measured = [split for split in ("train", "val") if split in curves and curves[split].count()]
    caption = "Train and validation exact match during training."
    yield "learning_curves", caption, _trajectories(titles, curves, measured, log=True)
    if "suffix" in curves and len(probed := curves.dropna(subset="suffix")):
        caption = "Exact match on the answer and on the random suffix, which can only be memorized."
        yield "suffix", caption, _trajectories(titles, probed, ["train", "val", "suffix"])
        caption = (
            "The gap between train accuracy on the answer and on the suffix, beside validation."
        )
        yield "gap", caption, _trajectories(titles, probed, ["val", "gap"])


def _levels(
    titles: pd.Series, runs: pd.DataFrame, summary: pd.DataFrame, unit: str, median: str
) -> Figure:
    figure, all_axes = panels(list(titles), SIZE, f"Median {unit} to reach the level", False)
    levels = sorted(set(summary["level"]))
    colours = dict(zip(levels, sns.color_palette("viridis_r", len(levels) + 1)[1:], strict=True))
    for axes, key in zip(all_axes, titles.index, strict=False):
        own = summary[(summary["configuration"] == key) & summary["split"].isin(list(LINES))]
        last_seen = runs[runs["configuration"] == key].groupby("size")[unit].max()
        for (split, level), line in own.groupby(["split", "level"]):
            marker = "o" if split == "val" else "."
            axes.plot(line["size"], line[median], marker + LINES[split], color=colours[level], ms=4)
            _mark_median_ranges(axes, line, median, last_seen, colours[level])
        censored = runs[(runs["configuration"] == key) & runs["censored"]]
        _mark_censored(axes, censored[censored["split"].isin(list(LINES))], unit)
        _log_log(axes)
    key_lines: list[Any] = [
        Line2D([], [], color=c, label=f"level {v:g}") for v, c in colours.items()
    ]
    key_lines += [Line2D([], [], color=GREY, ls=ls, label=NAMES[s]) for s, ls in _lines(summary)]
    key_lines += [_triangle("censored runs"), *_range_key(summary)]
    figure.legend(handles=key_lines, loc="outside right upper")
    return figure


def _seeds(titles: pd.Series, runs: pd.DataFrame, summary: pd.DataFrame) -> Figure:
    """The highest level alone, with every seed."""
    highest = summary.groupby("configuration")["level"].max()
    named = [", ".join(filter(None, [text, f"level {highest[k]:g}"])) for k, text in titles.items()]
    figure, all_axes = panels(named, SIZE, "Updates to reach the level", False)
    for axes, key in zip(all_axes, titles.index, strict=False):
        for split, style in _lines(summary):
            seeds, line = (
                t[
                    (t["configuration"] == key)
                    & (t["split"] == split)
                    & (t["level"] == highest[key])
                ]
                for t in (runs, summary)
            )
            colour, crossed = COLOURS[split], seeds[~seeds["censored"]]
            # A search scouts some sizes with one run, whose luck would bend the line.
            joined = line[line["runs"] >= min(2, line["runs"].max())]
            band = crossed.groupby("size")["updates"].agg(["min", "max"]).reindex(joined["size"])
            axes.fill_between(band.index, band["min"], band["max"], color=colour, alpha=0.15, lw=0)
            dots = crossed.groupby(["size", "updates"]).head(10)  # more would hide behind these
            axes.plot(dots["size"], dots["updates"], ".", color=colour, alpha=0.5)
            side = 7 if split == "val" else 4  # so that equal medians both show
            axes.plot(joined["size"], joined["median"], style, color=colour, ms=side, **MEDIAN)
            last_seen = seeds.groupby("size")["updates"].max()
            _mark_median_ranges(axes, line, "median", last_seen, colour)
            axes.plot(line["size"], line["published_mean"], "x:", color=colour)
            _mark_censored(axes, seeds[seeds["censored"]], "updates", colour, split == "val")
        _log_log(axes)
    key_lines: list[Any] = [
        Line2D([], [], color=COLOURS[s], ls=ls, label=f"{NAMES[s]} median", **MEDIAN)
        for s, ls in _lines(summary)
    ]
    key_lines += [
        Line2D([], [], color=GREY, marker=".", ls="", label="one seed"),
        Patch(color=GREY, alpha=0.15, label="range of crossed seeds"),
        _triangle("censored (count)"),
        *_range_key(summary),
    ]
    if summary["published_mean"].notna().any():
        key_lines.append(Line2D([], [], color=GREY, marker="x", ls=":", label="published mean"))
    figure.legend(handles=key_lines, loc="outside right upper")
    return figure


def _trajectories(
    titles: pd.Series, curves: pd.DataFrame, measures: list[str], log: bool = False
) -> Figure:
    """A line per seed: a mean would jump each time a seed stopped early."""
    groups = list(curves.groupby(["configuration", "size"], sort=False))
    several = curves["configuration"].nunique() > 1
    named = [f"N = {compact(size)}" + f", {titles[key]}" * several for (key, size), _ in groups]
    figure, all_axes = panels(named, "Updates", "Exact match")
    for axes, (_, group) in zip(all_axes, groups[:MAX_PANELS], strict=True):
        shown = group[group["seed"].isin(group["seed"].unique()[:MAX_CURVES])]
        table = shown.pivot(index="updates", columns="seed", values=measures).astype(float)
        for measure in measures:
            style = "-" if len(table) > 1 else "."  # one evaluation makes no line
            axes.plot(table.index, table[measure], style, color=COLOURS[measure], alpha=0.6, lw=1)
        axes.xaxis.set_major_formatter(compact)
        if log and table.index.max() > 0:
            axes.set_xscale("log")
            plain_ticks(axes.xaxis)
    key_lines = [Line2D([], [], color=COLOURS[m], label=NAMES[m]) for m in measures]
    title = "A line per seed" + f",\nup to {MAX_CURVES}" * (curves["seed"].nunique() > MAX_CURVES)
    figure.legend(handles=key_lines, loc="outside right upper", title=title)
    return figure


def _lines(summary: pd.DataFrame) -> list[tuple[str, str]]:
    return [(split, style) for split, style in LINES.items() if (summary["split"] == split).any()]


def _mark_median_ranges(
    axes: Axes, line: pd.DataFrame, median: str, last_seen: pd.Series, colour: Any
) -> None:
    """A bar up to the median's other end, or to the last evaluation if that end was not seen."""
    wide = line[(line["median_high"] > line["median"]) & (line["median"] > 0)]
    high = wide[median] * wide["median_high"] / wide["median"]
    axes.vlines(wide["size"], wide[median], high.clip(upper=wide["size"].map(last_seen)), colour)


def _range_key(summary: pd.DataFrame) -> list[Line2D]:
    bar = Line2D([], [], color=GREY, marker="|", ms=12, ls="", label="both ends of a median")
    return [bar] if (summary["median_high"] > summary["median"]).any() else []


def _mark_censored(
    axes: Axes, runs: pd.DataFrame, unit: str, colour: Any = GREY, above: bool | None = None
) -> None:
    """At the last update observed. With `above`, each mark also says how many runs it holds."""
    runs = runs[runs[unit] > 0]  # a log axis has no place for a run that was never measured
    marks = runs.groupby(["size", unit], as_index=False).agg(runs=("seed", "nunique"))
    side = 4 if above is False else 9  # train's mark fits inside validation's
    axes.plot(marks["size"], marks[unit], "^", color=colour, mfc="none", ms=side)
    if above is not None:
        for size, when, count in marks.itertuples(index=False):
            offset = (6, 2) if above else (-11, 2)
            axes.annotate(
                str(count), (size, when), offset, textcoords="offset points", color=colour
            )


def _triangle(label: str) -> Line2D:
    return Line2D([], [], color=GREY, marker="^", mfc="none", ls="", ms=7, label=label)


def _log_log(axes: Axes) -> None:
    axes.set_xscale("log")
    if axes.dataLim.ymax > 0:  # every level may have been met before training
        axes.set_yscale("log")
    axes.margins(0.08)
    plain_ticks(axes.xaxis)
    if axes.get_yscale() == "log":
        plain_ticks(axes.yaxis)
