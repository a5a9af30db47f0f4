"""Draws measures against updates, as means over the seeds with bands for their range."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from memlab.answers.figures import style
from memlab.answers.figures.estimates import finite, fit_axis, log_range
from memlab.answers.figures.style import BLUE, COLOURS, GREY, Key, Picture, compact, finish, mark
from memlab.answers.formatting import capitalized, listed
from memlab.answers.labels import labels
from memlab.answers.overview import with_size
from memlab.answers.pairs import superseded
from memlab.answers.statements import Place
from memlab.answers.tables import Tables
from memlab.measure import SPLIT_TITLES, Measure

MAX_TRIALS = 20  # in a panel; more cannot be told apart
MAX_SIZES = 8  # named in a legend
DASHES = "-", "--", ":"
BAND_OPACITY = 0.18
Lines = Mapping[str, tuple[str, Any, str]]  # by a column of the curves: its name, colour and dashes
NOISE: Lines = {
    "train_clean": ("training, clean", style.ORANGE, "-"),
    "train_noisy": ("training, noisy", style.PINK, "-"),
    "val": ("validation", BLUE, "-"),
}


# Means over the seeds


def measure_curves(results: Tables, measures: Sequence[Measure], name: str) -> Iterator[Picture]:
    """Yields the figure `name`, with a panel for each of the measures that the curves hold.

    Each setting gets the mean of its seeds, in a band from the lowest seed to the highest.
    """
    curves = results.measured.get("curves")
    declared = results.declarations
    measures = [measure for measure in measures if measure.name in declared]
    if curves is None or not measures or not curves["updates"].any():
        return
    has_wrong_labels = results.settings.filter(["task.random_labels", "task.noise"]).any(axis=None)
    if has_wrong_labels and [measure.name for measure in measures] == ["val"]:
        measures = [declared["train"], *measures]  # fitting those labels is half of the story
    curves = curves[~curves["configuration"].isin(superseded(results))]
    by_setting = curves.groupby(["configuration", "size"], sort=False)
    looks, legend = line_styles(results, list(by_setting.groups))
    titles = [capitalized(measure.title) for measure in measures]
    if len(measures) == 1:
        figure, all_axes = style.panels([""], "Updates", titles[0])
    else:
        columns = 1 if len(measures) == 2 else 2
        figure, all_axes = style.panels(titles, "Updates", "", columns, same_y=False)

    for axes, measure in zip(all_axes, measures, strict=True):
        drawn = [
            _draw_band(axes, by_setting.get_group(place), measure.name, look)
            for place, look in looks.items()
        ]
        cells = pd.DataFrame({"value": np.concatenate(drawn), "low": np.nan, "high": np.nan})
        fit_axis(axes, "y", cells, share=measure.kind == "accuracy")
        _updates_axis(axes, curves["updates"])
    caption = f"{capitalized(listed([measure.title for measure in measures]))} during training"
    if by_setting["seed"].nunique().max() > 1:
        legend |= _legend_of_bands()
        caption += ": the mean of the seeds, and their range"
    note = style.omitted(len(looks), len(by_setting), "lines")
    yield name, f"{caption}.", finish(figure, legend, note)


def _draw_band(axes: Axes, curves: pd.DataFrame, column: str, look: dict[str, Any]) -> np.ndarray:
    """Draws one setting's mean and range over its seeds, and returns the values drawn.

    A run that has stopped keeps its last value, so that the mean does not jump when it ends.
    """
    by_seed = curves.pivot_table(index="updates", columns="seed", values=column)
    if by_seed.empty:
        return np.empty(0)
    if by_seed.count().max() <= 2:  # only before and after, so a line would invent the path
        points = curves.dropna(subset=column)
        # Unclipped, since a point at 0 lies on the edge of the axes.
        x, y = points["updates"], points[column]
        axes.plot(x, y, "o", color=look["color"], clip_on=False, in_layout=False)
        return np.asarray(points[column], float)
    by_seed = by_seed.ffill()
    mean = by_seed.mean(axis=1)
    axes.plot(mean.index, mean, **look)
    lowest, highest = by_seed.min(axis=1), by_seed.max(axis=1)
    if by_seed.shape[1] > 1:
        axes.fill_between(
            mean.index, lowest, highest, color=look["color"], alpha=BAND_OPACITY, linewidth=0
        )
    return np.asarray([*lowest, *highest], float)


def _legend_of_bands() -> Key:
    """Returns the legend's entry for the bands that `_draw_band` draws."""
    return {"range of the seeds": Patch(color=GREY, alpha=BAND_OPACITY, linewidth=0)}


def _updates_axis(axes: Axes, updates: pd.Series) -> None:
    """Sets up the x axis, on a log scale with room for 0 if early updates were scored closely."""
    evaluations = np.unique(updates)
    gaps, last = np.diff(evaluations), int(evaluations[-1])
    if len(gaps) > 16 and gaps[0] == 1 and gaps.max() > 1:
        ticks = [0, *(10**power for power in range(len(str(last))))]
        axes.set_xscale("symlog", linthresh=1, linscale=0.3)
        axes.set_xticks(ticks, [compact(tick) for tick in ticks])
        axes.set_xlim(0, 1.1 * last)
    else:
        axes.set_xlim(0, 1.03 * last)


def line_styles(
    results: Tables, places: Sequence[Place]
) -> tuple[dict[Place, dict[str, Any]], Key]:
    """Gives each configuration and size a look: a colour for one setting, and dashes for the rest.

    Returns:
        The `color` and `linestyle` of as many places as can be told apart, and their legend.
    """
    names = labels(results.settings.loc[list(dict.fromkeys(key for key, _ in places))])
    by_size = len({size for _, size in places}) > 1
    full_names = {
        (key, size): with_size(names[key], size) if by_size else names[key] for key, size in places
    }
    parts = {}
    for place, name in full_names.items():
        others, _, last = name.rpartition(", ")
        parts[place] = others, last
    if len({others for others, _ in parts.values()}) > len(DASHES):
        parts = {place: ("", name) for place, name in full_names.items()}
    dashes = dict(zip(dict.fromkeys(others for others, _ in parts.values()), DASHES, strict=False))
    colours = dict(zip(dict.fromkeys(last for _, last in parts.values()), COLOURS, strict=False))
    looks = {
        place: {"color": colours[last], "linestyle": dashes[others]}
        for place, (others, last) in parts.items()
        if last in colours
    }
    legend: Key = {name: mark(colour, line="-") for name, colour in colours.items() if name}
    return looks, legend | {name: mark(GREY, line=dash) for name, dash in dashes.items() if name}


# Accuracies with a panel for each setting, and metrics


def subset_figures(results: Tables) -> Iterator[Picture]:
    """Yields the accuracy on clean and noisy examples, and on a file's groups, if there are any."""
    curves = results.measured.get("curves")
    if curves is None:
        return
    measured = [
        m for m in results.declarations.values() if m.name in curves and curves[m.name].count()
    ]
    names = [measure.name for measure in measured]
    if "train_noisy" in names:
        drawn = {column: line for column, line in NOISE.items() if column in names}
        caption = "Accuracy on training examples with right and wrong targets."
        yield "noise", caption, accuracy_curves(results, curves.dropna(subset="train_noisy"), drawn)
    of_groups = [measure for measure in measured if measure.group and measure.name not in NOISE]
    colours = dict(zip(dict.fromkeys(m.group for m in of_groups), COLOURS, strict=False))
    if colours:
        drawn = {
            measure.name: (
                f"{measure.group}, {SPLIT_TITLES[str(measure.split)]}",
                colours[measure.group],
                "-" if measure.split == "val" else "--",
            )
            for measure in of_groups
            if measure.group in colours
        }
        caption = f"Accuracy on each group of examples (at most {len(COLOURS)})."
        grouped = curves.dropna(subset=list(drawn), how="all")
        yield "groups", caption, accuracy_curves(results, grouped, drawn)


def accuracy_curves(
    results: Tables, curves: pd.DataFrame, drawn: Lines, log: bool = True
) -> Figure:
    """Draws some columns of the curves, with a panel for each configuration and size.

    Args:
        results: Gives the configurations their names.
        curves: The rows to draw. Seeds are drawn as their mean, in a band of their range.
        drawn: The columns to draw, each with its name, colour and dashes.
        log: Whether the axis of updates is logarithmic.
    """
    names = labels(results.settings.loc[curves["configuration"].unique()])
    groups = dict(list(curves.groupby(["configuration", "size"], sort=False)))
    # Of too many panels, those with most seeds stay; of equals, the largest sizes.
    ranked = sorted(groups, key=lambda place: (-groups[place]["seed"].nunique(), -place[1]))
    kept = [place for place in groups if place in ranked[: style.MAX_PANELS]]
    titles = [with_size(names[key], size) for key, size in kept]
    figure, all_axes = style.panels(titles, "Updates", "Accuracy (exact match)")
    for axes, place in zip(all_axes, kept, strict=True):
        for column, (_, colour, dashes) in drawn.items():
            look = {"color": colour, "linestyle": dashes}
            if "trial" in curves and groups[place]["trial"].notna().any():
                _draw_trials(axes, groups[place], column, **look)  # a search's probes
            else:
                _draw_band(axes, groups[place], column, look)
        _span_updates(axes, curves, log)
    axes.set_ylim(finite(curves[list(drawn)]).min(initial=0) - 0.04, 1.04)  # a gap may be negative
    legend: Key = {name: mark(colour, line=dashes) for name, colour, dashes in drawn.values()}
    if any(groups[place]["seed"].nunique() > 1 for place in kept):
        legend |= _legend_of_bands()
    return finish(figure, legend, style.omitted(len(kept), len(groups), "panels"))


def metric_figures(results: Tables) -> Iterator[Picture]:
    """Yields a figure with a panel for each metric and configuration, and a line for each trial."""
    trials = [trial for c in results.configurations.values() for trial in c.trials]
    metrics = [metric for trial in trials for metric in trial.metrics.values()]
    columns = list(dict.fromkeys(column for metric in metrics for column in metric["columns"]))
    if not columns or "curves" not in results.measured:
        return
    curves = results.measured["curves"].dropna(subset=columns, how="all")
    panels = [
        (column, key, rows)
        for key, rows in curves.groupby("configuration", sort=False)
        for column in columns
        if rows[column].count()
    ]
    if not panels:
        return
    names = labels(results.settings.loc[curves["configuration"].unique()])
    titles = [", ".join(filter(None, [column, names[key]])) for column, key, _ in panels]
    figure, all_axes = style.panels(titles[: style.MAX_PANELS], "Updates", "", same_y=False)
    colours = style.shades(curves["size"])
    for axes, (column, _, rows) in zip(all_axes, panels, strict=False):
        for size, at_size in rows.groupby("size"):
            _draw_trials(axes, at_size, column, color=colours[size])
        _span_updates(axes, curves, log=True)
    named_sizes = list(colours)[:: int(np.ceil(len(colours) / MAX_SIZES))]
    legend: Key = {f"N = {compact(size)}": mark(colours[size], line="-") for size in named_sizes}
    caption = "The metrics that were asked for, during training, with a line per trial."
    note = style.omitted(len(all_axes), len(panels), "panels")
    yield "metrics", caption, finish(figure, legend, note)


def _draw_trials(axes: Axes, curves: pd.DataFrame, column: str, **look: Any) -> None:
    """Draws a column for the first `MAX_TRIALS` trials, as one line with gaps, which is quick."""
    points = curves[["updates", column]].to_numpy(float, na_value=np.nan)
    trials = curves.groupby(list(curves.filter(["seed", "trial"])), dropna=False, sort=False)
    paths = [points[rows][~np.isnan(points[rows, 1])] for rows in trials.indices.values()]
    paths = paths[:MAX_TRIALS]
    gap = np.full((1, 2), np.nan)
    joined = np.vstack([piece for path in paths for piece in (gap, path)][1:])
    axes.plot(*joined.T, linewidth=0.8, alpha=0.85, **look)
    if lone_points := [path[0] for path in paths if len(path) == 1]:  # these make no line
        axes.plot(*np.transpose(lone_points), ".", color=look["color"])


def _span_updates(axes: Axes, curves: pd.DataFrame, log: bool) -> None:
    """Gives every panel the same range of updates, so that they can be compared."""
    last = curves["updates"].max()
    # A log axis has no place for update 0, which is half of a curve that has only two points.
    if log and curves["updates"].nunique() > 2:
        log_range(axes, curves["updates"])
    else:
        axes.set_xlim(0, 1.03 * last or 1)
