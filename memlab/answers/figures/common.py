"""The figures that any study can have: a measure against settings, effects, recall and curves."""

import math
from collections.abc import Iterator, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.markers import CARETDOWN, CARETLEFT, CARETRIGHT, CARETUP
from matplotlib.patches import Patch
from matplotlib.ticker import PercentFormatter

from memlab.analysis.effects import NEGLIGIBLE, NEGLIGIBLE_DIFFERENCE
from memlab.answers.asides import at_largest_size
from memlab.answers.figures import style
from memlab.answers.figures.style import BLUE, COLOURS, GREY, Key, Picture, compact, finish, mark
from memlab.answers.labels import labels, setting_name
from memlab.answers.overview import Overview
from memlab.answers.pairs import shown
from memlab.answers.statements import quantity
from memlab.answers.tables import Tables
from memlab.store.trial import is_accuracy

WIDE = 8  # settings that span this factor get a log axis
WIDE_MEASURE = 30  # and so do the values of a measure
MAX_COLUMNS = 6  # of a heat map, unless both settings have more values
MAX_TRIALS = 20  # in a panel of curves; more cannot be told apart
MAX_SIZES = 8  # named in a legend
Lines = Mapping[str, tuple[str, Any, str]]  # by a column of the curves: its name, colour and style
NOISE: Lines = {
    "train_clean": ("training, clean", style.ORANGE, "-"),
    "train_noisy": ("training, noisy", style.PINK, "-"),
    "val": ("validation", BLUE, "-"),
}
VERDICTS = {"higher": style.ORANGE, "lower": BLUE, "same": style.GREEN, "undecided": GREY}

# A measure against settings


def overview_figure(overview: Overview) -> Picture:
    name = overview.measure.wording.title
    label = name[0].upper() + name[1:]
    figure = against_settings(overview.frame(), overview.axes, label, overview.is_share)
    return "by_settings", f"{label} against what was swept, with 95% intervals.", figure


def against_settings(
    cells: pd.DataFrame, axes: Sequence[str], label: str, share: bool = False
) -> Figure:
    """Draws a measure against the settings that were swept, and leaves no cell out.

    `cells` has a row for each combination: a column for each of `axes`, then `value` (NaN without
    a result), its interval `low` to `high`, and `bound`, which marks a lower bound. `label` names
    the measure, and `share` says that it is an accuracy. The first two axes make lines or a heat
    map, and any others make panels.
    """
    texts = {axis: cells[axis].map(_text).astype(str) for axis in axes}
    named = {axis: f"{axis}=" + texts[axis] for axis in axes}
    titles = [", ".join(parts) for parts in zip(*(named[axis] for axis in axes[2:]), strict=True)]
    drawn = cells[["value", "low", "high", "bound"]].assign(panel=titles or "")
    # The axis with more values goes across, so that there are few lines.
    x, *others = sorted(axes[:2], key=lambda axis: (-texts[axis].nunique(), _is_text(cells[axis])))
    many, few = texts[x].nunique(), texts[others[0]].nunique() if others else 1
    with style.styled():
        if few > 3 or (few == 3 and many in (4, 5)):  # too many lines, or too short to follow
            x, y = axes[:2] if texts[axes[0]].nunique() <= MAX_COLUMNS else (others[0], x)
            return _heat_maps(drawn.assign(x=texts[x], y=texts[y]), x, y, label, share)
        if not others and _is_text(cells[x]):
            return finish(*named_rows(drawn.assign(x=named[x]), label, share))
        drawn = drawn.assign(x=cells[x], line=named[others[0]] if others else "")
        return finish(*lines(drawn, x, label, share, spread=True))


def _is_null(value: Any) -> bool:
    return bool(pd.isna(value)) or value == "null"


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def _is_text(values: pd.Series) -> bool:
    known = [value for value in values if not _is_null(value)]
    return not known or not all(map(_is_number, known))


def _text(value: Any) -> str:
    return "null" if _is_null(value) else f"{value:,.12g}" if _is_number(value) else str(value)


def lines(
    cells: pd.DataFrame, x: str, label: str, share: bool = False, spread: bool = False
) -> tuple[Figure, Key]:
    """Draws `value` against `x`, with a colour for each `line` and a panel for each `panel`.

    It also draws `low`, `high`, `bound` and a dotted `reference`, if `cells` has them. `spread`
    spaces the values of `x` evenly where some would be too close to tell apart.
    """
    blank = {"line": "", "panel": "", "low": np.nan, "high": np.nan, "bound": False}
    cells = cells.assign(**{name: v for name, v in blank.items() if name not in cells})
    cells = cells.astype({"value": float, "low": float, "high": float, "bound": bool})
    colours = dict(zip(cells["line"].unique(), COLOURS, strict=False))
    figure, all_axes = style.panels(list(cells["panel"].unique()), x, label)
    letters = 44 if len(all_axes) == 1 else 20
    # Lines over the same places are moved a little apart, so that equal values all show.
    step = min(0.8 / letters, 0.1 / len(colours)) * cells.duplicated(["panel", "x"]).any()
    shifts = step * (np.arange(len(colours)) - (len(colours) - 1) / 2)
    for axes, (_, own) in zip(all_axes, cells.groupby("panel", sort=False), strict=True):
        places = _places(axes, cells["x"], letters, spread)
        _span_measure(axes, "y", cells, share)
        for (name, colour), shift in zip(colours.items(), shifts, strict=True):
            line = own[own["line"] == name]
            at = _shifted(axes, np.array([places[_text(value)] for value in line["x"]]), shift)
            line = line.assign(at=at).sort_values("at")
            if not _is_text(cells["x"]):
                joined = line.loc[[not _is_null(value) for value in line["x"]]]
                axes.plot(joined["at"], joined["value"], color=colour)
            if "reference" in line:
                axes.plot(line["at"], line["reference"], "x:", color=colour, linewidth=0.8)
            intervals(axes, "y", line["at"], line, colour)
    key: Key = {name: mark(colour, "o", "-") for name, colour in colours.items() if name}
    if note := style.omitted(len(colours), cells["line"].nunique(), "lines"):
        key[note] = mark()
    return figure, key | _special_marks(cells, "^")


def _shifted(axes: Axes, places: np.ndarray, share: float) -> np.ndarray:
    """Places on the x axis, moved by a share of its length."""
    left, right = axes.get_xlim()
    if axes.get_xscale() == "log":
        return places * (right / left) ** share
    return places + (right - left) * share


def _places(axes: Axes, values: pd.Series, letters: int, spread: bool) -> dict[str, float]:
    """Sets up an x axis that is `letters` long, and returns each value's place, by its text."""
    texts = list(dict.fromkeys(map(_text, values)))
    if not _is_text(values):
        numbers = np.unique([float(value) for value in values if not _is_null(value)])
        texts = [*map(_text, numbers), *["null"] * ("null" in texts)]
        positive = numbers[numbers > 0]
        log = bool(len(positive) and numbers[0] >= 0 and positive[-1] >= WIDE * positive[0])
        scaled = np.log(positive) if log else numbers
        aside = np.ptp(scaled) / 4 or 1  # how far from the numbers null stands, and 0 on a log axis
        if log and numbers[0] == 0:
            scaled = np.append(scaled[0] - aside, scaled)
        if "null" in texts:
            scaled = np.append(scaled, scaled[-1] + aside)
        span = np.ptp(scaled) or 1
        gap = np.diff(scaled).min(initial=span) / span
        if not spread or gap > min(0.05, 0.5 / len(texts)):
            unscaled: Any = np.exp if log else np.asarray
            places = dict(zip(texts, unscaled(scaled), strict=True))
            ends = unscaled([scaled[0] - 0.08 * span, scaled[-1] + 0.08 * span])
            axes.set(xscale="log" if log else "linear", xlim=ends)
            ticked: Any = positive if log else numbers
            if max(len(compact(number)) for number in numbers) > min(gap * letters - 1, 6):
                ticked = style.round_numbers(ticked[0], ticked[-1], log, letters // 10 + 1)
            ticks = {compact(tick): tick for tick in ticked}
            ticks |= {text: places[text] for text in ("0", "null") if text in places}
            axes.set_xticks(list(ticks.values()), list(ticks))
            return places
    style.name_ticks(axes.xaxis, texts, letters)
    axes.set_xlim(-0.5, len(texts) - 0.5)
    return {text: place for place, text in enumerate(texts)}


def named_rows(cells: pd.DataFrame, label: str, share: bool = False) -> tuple[Figure, Key]:
    """Draws each cell as a point on a bar, in a row that its `x` names."""
    figure, axes = style.rows(list(cells["x"]), label)
    _span_measure(axes, "x", cells, share)
    intervals(axes, "x", range(len(cells)), cells, BLUE)
    return figure, _special_marks(cells, ">")


def _span_measure(axes: Axes, along: str, cells: pd.DataFrame, share: bool) -> None:
    """Fits an axis to the values. A very wide interval runs off it, to keep them readable."""
    values = _finite(cells.filter(["value", "reference"]))
    limits, log = _finite(cells[["low", "high"]]), _is_wide(values) and not share
    if share:
        # A difference that is small but real would not show on the whole scale.
        close = cells["low"].max() > cells["high"].min() and np.ptp([*values, *limits]) < 0.25
        values = np.append(values, limits if close else [0, 1])
        ticks = style.round_numbers(values.min(), values.max(), False, 6)
        getattr(axes, f"set_{along}ticks")(ticks if close else np.linspace(0, 1, 5))
        getattr(axes, f"{along}axis").set_major_formatter(PercentFormatter(1))
    elif len(values):
        reach = 3 * values.max() if log else max(np.ptp(values), np.abs(values).max())
        least = values.min() / 4 if log else values.min() - reach
        values = np.append(values, limits.clip(least, values.max() + reach))
    if log:
        log_range(axes, values, along)
    elif len(values):
        margin = 0.08 * (np.ptp(values) or abs(values[0]) or 1)
        axes.set(**{f"{along}lim": (values.min() - margin, values.max() + margin)})


def _finite(numbers: Any) -> np.ndarray:
    values = pd.DataFrame(numbers).to_numpy(float, na_value=np.nan)
    return values[np.isfinite(values)]


def _is_wide(values: np.ndarray) -> bool:
    return bool(len(values) and values.max() >= WIDE_MEASURE * values.min() > 0)


def log_range(axes: Axes, numbers: Any, along: str = "x") -> None:
    """Makes an axis logarithmic, and just wide enough for the positive, finite `numbers`."""
    known = _finite(numbers)
    known = known[known > 0]
    margin = max((known.max() / known.min()) ** 0.08, 1.05)
    axes.set(**{f"{along}scale": "log"})
    axes.set(**{f"{along}lim": (known.min() / margin, known.max() * margin)})
    if known.min() == known.max():
        getattr(axes, f"set_{along}ticks")(known[:1], [quantity(known[0])])


def intervals(axes: Axes, along: str, at: Any, cells: pd.DataFrame, colour: Any) -> None:
    """Draws each `value` as a point on a bar from `low` to `high`, along the x or the y axis.

    A bar that leaves the axes ends in an arrow. A lower bound is a triangle, and a cell with
    nothing to draw is a cross at the edge.
    """
    value, low, high = cells[["value", "low", "high"]].to_numpy(float, na_value=np.nan).T
    at, upright = np.asarray(at, dtype=float), along == "y"
    start, end = axes.get_ylim() if upright else axes.get_xlim()
    bound, known = cells["bound"].to_numpy(bool), np.isfinite(value)
    bars = axes.vlines if upright else axes.hlines
    bars(at, low.clip(start, end), high.clip(start, end), color=colour, linewidth=0.8)
    for chosen, where, marker in (
        (known & ~bound, value, "o"),
        (known & bound, value, "^" if upright else ">"),
        (~known & np.isnan(low), start, "X"),
        (low < start, start, CARETDOWN if upright else CARETLEFT),
        (high > end, end, CARETUP if upright else CARETRIGHT),
    ):
        if chosen.any():
            points = np.broadcast_to(where, at.shape)[chosen], at[chosen]
            look: dict[str, Any] = {"color": colour, "ms": 3.5 if marker == "o" else 5, "ls": ""}
            x, y = points[::-1] if upright else points
            axes.plot(x, y, marker=marker, clip_on=where is value, in_layout=False, **look)


def _special_marks(cells: pd.DataFrame, triangle: str) -> Key:
    key: Key = {}
    if cells["low"].notna().any():
        key["95% interval"] = mark(marker="|", ms=8) if triangle == "^" else mark(line="-")
    if (cells["bound"] & cells["value"].notna()).any():
        key["at least this"] = mark(marker=triangle, ms=5)
    if (cells["value"].isna() & cells["low"].isna()).any():
        key["no result"] = mark(marker="X", ms=5)
    return key


def _heat_maps(cells: pd.DataFrame, x: str, y: str, label: str, share: bool) -> Figure:
    """Colours each cell by its value, and writes in it the value and, given room, the interval."""
    known, columns = _finite(cells["value"]), cells["x"].nunique()
    scale = LogNorm if _is_wide(known) and not share else Normalize
    norm = scale(0, 1) if share or not len(known) else scale(known.min(), known.max())

    def number(value: float) -> str:
        return f"{value:.0%}" if share else compact(float(f"{value:.{3 if columns < 7 else 2}g}"))

    def written(cell: Any) -> str:
        if pd.isna(cell.value):
            return "none"
        limits = f"\n{number(cell.low)} to {number(cell.high)}" if pd.notna(cell.low) else ""
        return "≥" * bool(cell.bound) + number(cell.value) + limits * with_limits

    cells = cells.astype({"value": float, "low": float, "high": float})
    widest = max((len(number(limit)) for limit in _finite(cells[["low", "high"]])), default=99)
    with_limits = columns * (2 * widest + 5) <= style.LETTERS
    cells = cells.assign(text=[*map(written, cells.itertuples())])
    figure = grid_of_cells(cells, x, y, cmap="crest", norm=norm, vmin=norm.vmin, vmax=norm.vmax)
    return finish(figure, {}, label + " (95% interval)" * with_limits)


def grid_of_cells(cells: pd.DataFrame, x: str, y: str, **colours: Any) -> Figure:
    """A heat map of `value` for each `panel`, by the texts `x` and `y`, with `text` in each cell.

    Columns that have no room for their text go on in a further panel.
    """
    across, up = list(cells["x"].unique()), list(cells["y"].unique())
    names = [style.wrap(name, 14, lines=2) for name in up]
    letters = style.LETTERS - 4 - style.widest(names)
    each = max(style.widest(cells["text"]), 2) + 1
    parts = np.array_split(across, math.ceil(len(across) * each / (letters + 8)))
    maps = [
        (title, own, part) for title, own in cells.groupby("panel", sort=False) for part in parts
    ]
    columns = 2 if len(maps) > 1 and 2 * len(across) * each <= letters else 1
    height = max(
        style.LINE * (1.4 + any("\n" in text for text in [*names, *cells["text"]])) * len(up),
        1.4 / len(maps),
    )
    titles = [title for title, *_ in maps]
    figure, all_axes = style.panels(titles, x, y, columns, height)
    for axes, (_, own, part) in zip(all_axes, maps, strict=True):
        table = own.set_index(["y", "x"])
        values, texts = (table[c].unstack().reindex(up, columns=part) for c in ("value", "text"))
        kept = {"xlabel": axes.get_xlabel(), "ylabel": axes.get_ylabel()}  # seaborn clears them
        sns.heatmap(
            values.to_numpy(float), annot=texts.to_numpy(), fmt="", ax=axes, cbar=False,
            linewidths=0.5, xticklabels=False, yticklabels=False, **colours,
        )  # fmt: skip
        for row, column in np.argwhere(values.isna() & texts.notna()):  # seaborn skips these
            axes.text(column + 0.5, row + 0.5, texts.iat[row, column], ha="center", va="center")
        style.name_ticks(axes.xaxis, list(part), letters // columns, first=0.5)
        axes.set_yticks(np.arange(len(up)) + 0.5, names)
        axes.set(ylim=(0, len(up)), **kept)
        axes.grid(False)
        for text in axes.texts:
            text.set_in_layout(False)  # they lie inside, so measuring them would be wasted
    return figure


# Effects and recall


def effect_figures(results: Tables) -> Iterator[Picture]:
    """The forest plots: each trend and pair that was asked about, with its interval."""
    if "effects" not in results.measured:
        return
    effects = results.table("effects")
    asked = effects[effects["question"].astype(bool) & (effects["kind"] != "interaction")]
    kinds = np.where(asked["difference"].isna(), "ratio", "difference")
    for number, (kind, own) in enumerate(asked.groupby(kinds, sort=False)):
        caption = (
            f"The effect of each setting as a {kind}. Its 95% interval allows for the number of "
            "comparisons. An arrow marks a limit that is unknown."
        )
        yield f"{kind}s" if number else "comparisons", caption, _forest(results, own, kind)


def _forest(results: Tables, asked: pd.DataFrame, kind: str) -> Figure:
    effects = asked.head(style.MAX_ROWS).reset_index(drop=True)
    subjects = list(dict.fromkeys(effects["title"]))
    names = [
        _effect_name(results.settings, row) + f" ({row.title})" * (len(subjects) > 1)
        for row in effects.itertuples()
    ]
    figure, axes = style.rows(names, kind.title() + f" of {subjects[0]}" * (len(subjects) == 1))
    cells = effects[[kind, f"{kind}_low", f"{kind}_high"]].set_axis(
        ["value", "low", "high"], axis=1
    )
    none, slight, words = 1, (1 / NEGLIGIBLE, NEGLIGIBLE), f"within a factor of {NEGLIGIBLE:g}"
    if kind == "ratio":
        log_range(axes, [*_finite(cells), *slight])
    else:
        width = NEGLIGIBLE_DIFFERENCE * all(map(is_accuracy, effects["measure"]))
        none, slight, words = 0, (-width, width), f"within {width:.0%}" * bool(width)
        low, high = min(*_finite(cells), -width), max(*_finite(cells), width)
        axes.set_xlim(low - 0.08 * (high - low or 1), high + 0.08 * (high - low or 1))
        if width:
            axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.axvspan(*slight, color="0.93", linewidth=0, zorder=0)
    axes.axvline(none, color=GREY, linewidth=0.6)
    key: Key = {}
    for verdict, own in cells.assign(bound=False).groupby(effects["verdict"]):
        intervals(axes, "x", own.index, own, VERDICTS[verdict])
        key[verdict] = mark(VERDICTS[verdict], "o", "-")
    if (cells["value"].isna() & cells["low"].isna()).any():
        key["no result"] = mark(marker="X", ms=5)
    key |= {words: Patch(color="0.93")} if words else {}
    return finish(figure, key, style.omitted(len(names), len(asked), "rows"))


def _effect_name(settings: pd.DataFrame, row: Any) -> str:
    name = "N" if row.setting == "size" else setting_name(settings, row.setting)
    if row.kind == "trend":
        return f"{name}: {'each doubling' if row.per == 'doubling' else 'each one more'}"
    value, baseline = (shown(settings, row.setting, v) for v in (row.value, row.baseline))
    return f"{name}: {value} vs {baseline}"


def recall_figures(results: Tables) -> Iterator[Picture]:
    """Recall against the times that an example was seen, where those differ."""
    if "recall" not in results.measured:
        return
    seen, names = at_largest_size(results).query("times_seen > 0"), labels(results.settings)
    if seen.empty:
        return
    line = [_with_size(row.size, names[row.configuration]) for row in seen.itertuples()]
    cells = seen.assign(x=seen["times_seen"], value=seen["exact_match"], line=line)
    drawn = lines(cells, "Times that an example was seen", "Share recalled", share=True)
    caption = "The share of training examples with every token right, at the largest size."
    yield "recall", caption, finish(*drawn)


def _with_size(size: float, name: str) -> str:
    return ", ".join(filter(None, [f"N = {quantity(size)}", name]))


# Curves during training


def subset_figures(results: Tables) -> Iterator[Picture]:
    """Accuracy on clean and noisy examples, and on a file's groups, where the curves have them."""
    if (curves := results.measured.get("curves")) is None:
        return
    metrics = _metric_columns(results)
    measured = [name for name in curves if name not in metrics and curves[name].count()]
    if "train_noisy" in measured:
        drawn = {column: line for column, line in NOISE.items() if column in measured}
        caption = "Accuracy on training examples with right and wrong targets, a line per trial."
        yield "noise", caption, accuracy_curves(results, curves.dropna(subset="train_noisy"), drawn)
    parts = [
        c.split("_", 1) for c in measured if c.startswith(("train_", "val_")) and c not in NOISE
    ]
    if colours := dict(zip(dict.fromkeys(group for _, group in parts), COLOURS, strict=False)):
        styles = {"val": "-", "train": "--"}
        drawn = {
            f"{split}_{group}": (f"{group}, {split}", colours[group], styles[split])
            for split, group in parts
            if group in colours
        }
        caption = f"Accuracy on each group of examples (at most {len(COLOURS)}), a line per trial."
        grouped = curves.dropna(subset=list(drawn), how="all")
        yield "groups", caption, accuracy_curves(results, grouped, drawn)


def accuracy_curves(
    results: Tables, curves: pd.DataFrame, drawn: Lines, log: bool = True
) -> Figure:
    """A panel for each configuration and size, with a line for each trial.

    Trials are not averaged, because a mean would jump each time one of them stopped early.
    """
    names = labels(results.settings.loc[curves["configuration"].unique()])
    groups = dict(list(curves.groupby(["configuration", "size"], sort=False)))
    # Of too many panels, those with most seeds stay; of equals, the largest sizes.
    ranked = sorted(groups, key=lambda place: (-groups[place]["seed"].nunique(), -place[1]))
    kept = [place for place in groups if place in ranked[: style.MAX_PANELS]]
    titles = [_with_size(size, names[key]) for key, size in kept]
    figure, all_axes = style.panels(titles, "Updates", "Accuracy (exact match)")
    for axes, place in zip(all_axes, kept, strict=True):
        for column, (_, colour, dashes) in drawn.items():
            _draw_trials(axes, groups[place], column, color=colour, linestyle=dashes)
        _span_updates(axes, curves, log)
    axes.set_ylim(_finite(curves[list(drawn)]).min(initial=0) - 0.04, 1.04)  # a gap may be negative
    key: Key = {name: mark(colour, line=dashes) for name, colour, dashes in drawn.values()}
    return finish(figure, key, style.omitted(len(kept), len(groups), "panels"))


def mean_curves(results: Tables, columns: Mapping[str, str]) -> Figure:
    """The seeds' mean of each of some columns against updates, in a panel with the name given."""
    curves, names = results.measured["curves"], labels(results.settings)
    by_size = curves["size"].nunique() > 1
    means = curves.groupby(["configuration", "size", "updates"], sort=False)[[*columns]].mean()
    runs = [*means.reset_index().groupby(["configuration", "size"], sort=False)]
    titles = [name[0].upper() + name[1:] for name in columns.values()]
    alone = len(titles) == 1
    figure, all_axes = style.panels(
        [""] if alone else titles, "Updates", titles[0] * alone, same_y=False
    )
    key: Key = {}
    for n, ((configuration, size), own) in enumerate(runs[: 2 * len(COLOURS)]):
        colour, dashes = COLOURS[n % len(COLOURS)], "-" if n < len(COLOURS) else "--"
        for axes, column in zip(all_axes, columns, strict=True):
            axes.plot(*own[["updates", column]].dropna().to_numpy(float).T, dashes, color=colour)
        name = _with_size(size, names[configuration]) if by_size else names[configuration]
        key |= {name: mark(colour, line=dashes)} if name else {}
    for axes, column in zip(all_axes, columns, strict=True):
        _span_updates(axes, curves, log=False)
        _span_measure(
            axes,
            "y",
            means.assign(value=means[column], low=np.nan, high=np.nan),
            is_accuracy(column),
        )
    return finish(figure, key, style.omitted(min(len(runs), 2 * len(COLOURS)), len(runs), "lines"))


def metric_figures(results: Tables) -> Iterator[Picture]:
    """A panel for each metric and configuration, with a line for each trial."""
    columns = _metric_columns(results)
    if not columns or "curves" not in results.measured:
        return
    curves = results.measured["curves"].dropna(subset=columns, how="all")
    by_key = curves.groupby("configuration", sort=False)
    drawn = [(column, key, own) for key, own in by_key for column in columns if own[column].count()]
    if not drawn:
        return
    names = labels(results.settings.loc[curves["configuration"].unique()])
    titles = [", ".join(filter(None, [column, names[key]])) for column, key, _ in drawn]
    figure, all_axes = style.panels(titles[: style.MAX_PANELS], "Updates", "", same_y=False)
    colours = style.shades(curves["size"])
    for axes, (column, _, own) in zip(all_axes, drawn, strict=False):
        for size, at_size in own.groupby("size"):
            _draw_trials(axes, at_size, column, color=colours[size])
        _span_updates(axes, curves, log=True)
    named = list(colours)[:: -(-len(colours) // MAX_SIZES)]
    key: Key = {f"N = {compact(size)}": mark(colours[size], line="-") for size in named}
    caption = "The metrics that were asked for, during training, with a line per trial."
    yield (
        "metrics",
        caption,
        finish(figure, key, style.omitted(len(all_axes), len(drawn), "panels")),
    )


def _metric_columns(results: Tables) -> list[str]:
    taken = (
        m for c in results.configurations.values() for t in c.trials for m in t.metrics.values()
    )
    return list(dict.fromkeys(column for metric in taken for column in metric["columns"]))


def _draw_trials(axes: Axes, curves: pd.DataFrame, column: str, **look: Any) -> None:
    """Draws the first `MAX_TRIALS` trials as one line with gaps between them, which is quick."""
    points = curves[["updates", column]].to_numpy(float, na_value=np.nan)
    trials = curves.groupby([c for c in ("seed", "trial") if c in curves], dropna=False, sort=False)
    drawn = [*trials.indices.values()][:MAX_TRIALS]
    parts = [points[own][~np.isnan(points[own, 1])] for own in drawn]
    joined = np.vstack([part for own in parts for part in ([[np.nan] * 2], own)][1:])
    axes.plot(*joined.T, linewidth=0.8, alpha=0.85, **look)
    if single := [own[0] for own in parts if len(own) == 1]:  # one evaluation makes no line
        axes.plot(*np.transpose(single), ".", color=look["color"])


def _span_updates(axes: Axes, curves: pd.DataFrame, log: bool) -> None:
    """Gives every panel the same range of updates, so that they can be compared."""
    last = curves["updates"].max()
    if log and last > 0:
        log_range(axes, curves["updates"])
    else:
        axes.set_xlim(0, 1.03 * last or 1)
