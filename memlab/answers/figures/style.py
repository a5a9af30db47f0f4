"""How every figure looks, and how it is laid out and saved.

A figure is drawn at the width of a paper's column, so its text is printed at the size given here.
Start one with `panels` or `rows`, draw on its axes, and end with `arrange`.
"""

import functools
import io
import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib import ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis, YAxis
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.rcsetup import cycler
from matplotlib.textpath import text_to_path

from memlab.store.files import write_atomically

Picture = tuple[str, str, Figure]  # its name, which is also its file's; its caption; the figure
Key = dict[str, Artist]  # a legend's entries, by their text

FORMATS = ("png", "pdf")
MAX_PANELS = 12  # more would not fit on a page
SIZE = "Training examples N"

# Lengths are in points, 72 to the inch.
COLUMN = 3.25 * 72
FONT = 7
LINE = 1.25 * FONT
GAP = 3
TALLEST = 420  # of a figure's rows together

# Okabe and Ito's colours, which colour-blind readers can tell apart, and three more.
COLOURS = (
    "#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7",
    "#56b4e9", "#000000", "#8c6d31", "#999999", "#6a3d9a",
)  # fmt: skip
BLUE, ORANGE, GREEN, RED, PINK = COLOURS[:5]
GREY = "0.4"

STYLE: dict[Any, Any] = {
    "figure.figsize": (COLUMN / 72, 2.4),
    "figure.dpi": 240,
    "savefig.dpi": "figure",
    **dict.fromkeys(["figure.autolayout", "figure.constrained_layout.use"], False),
    "font.size": FONT,
    **dict.fromkeys(["axes.titlesize", "figure.titlesize", "figure.labelsize"], FONT),
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.titley": 1.0,  # given, since Matplotlib would otherwise measure the axes at every save
    **dict.fromkeys(["axes.titlepad", "xtick.major.pad", "ytick.major.pad"], GAP),
    **dict.fromkeys(["xtick.bottom", "ytick.left", "legend.frameon"], False),
    **dict.fromkeys(["xtick.major.size", "ytick.major.size", "legend.borderpad"], 0),
    **dict.fromkeys(["axes.linewidth", "grid.linewidth"], 0.5),
    "axes.edgecolor": "0.7",
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "0.9",
    "lines.linewidth": 1.1,
    "lines.markersize": 3.5,
    "lines.markeredgewidth": 0.7,
    "legend.handlelength": 1.8,
    "legend.handletextpad": 0.5,
    "legend.columnspacing": 1.0,
    "legend.labelspacing": 0.3,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "text.parse_math": False,  # a dollar sign in a user's name is a dollar sign
}
_HANDLE = 3.3 * FONT  # a legend entry's mark, with the space on both sides of its text


def write_figures(pictures: Iterable[Picture], folder: Path) -> dict[str, str]:
    """Saves each figure in every format, and returns their captions by name.

    `pictures` should draw each one as it is asked for, so that it is drawn in memlab's style.
    """
    captions = {}
    with mpl.rc_context(STYLE):
        for name, caption, figure in pictures:
            captions[name] = caption
            for extension in FORMATS:
                buffer = io.BytesIO()
                figure.savefig(buffer, format=extension)
                figure.set_layout_engine(None)  # if a user's figure has one, it has done its work
                write_atomically(folder / f"{name}.{extension}", buffer.getvalue(), durable=False)
    return captions


def panels(titles: Sequence[str], x: str, y: str) -> tuple[Figure, list[Axes]]:
    """A figure with a panel for each of the first `MAX_PANELS` titles, two in a row."""
    shown = titles[:MAX_PANELS]
    figure, columns = Figure(), min(len(shown), 2)
    grid = figure.add_gridspec(math.ceil(len(shown) / columns), columns)
    all_axes = [figure.add_subplot(grid[place]) for place in range(len(shown))]
    for axes, title in zip(all_axes, shown, strict=True):
        axes.set_title(title)
    figure.supxlabel(x)
    figure.supylabel(y)
    note_omitted(figure, len(shown), len(titles), "panels")
    return figure, all_axes


def rows(names: Sequence[str], x: str) -> tuple[Figure, Axes, float]:
    """A figure with a named row at each height 0, 1, 2 and so on, from the top down.

    It has as many as fit on a page. Also returns the height to give to `arrange`.
    """
    wrapped = [wrap(name, 0.42 * COLUMN, lines=4) for name in names]
    pitch = LINE * max(map(_lines, wrapped)) + 1.5 * GAP
    shown = wrapped[: int(TALLEST / pitch)]
    figure, (axes,) = panels([""], x, "")
    axes.set_yticks(range(len(shown)), shown)
    axes.set_ylim(len(shown) - 0.4, -0.6)
    note_omitted(figure, len(shown), len(names), "rows")
    return figure, axes, pitch * (len(shown) + 0.2)


def note_omitted(figure: Figure, shown: int, total: int, things: str) -> None:
    if shown < total:
        figure.suptitle(f"{shown} of {total} {things}; the tables have them all", color=GREY)


def mark(colour: Any = GREY, marker: str = "", line: Any = "", **more: Any) -> Line2D:
    """A legend's sample of a marker, a line or both."""
    return Line2D([], [], color=colour, marker=marker, linestyle=line, **more)


def shades(count: int) -> list[Any]:
    """Colours for values that have an order, from light to dark."""
    return list(mpl.colormaps["viridis"](np.linspace(0.8, 0, count + 1)[-count:]))


def compact(value: float, _: object = None) -> str:
    for suffix, unit in (("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if abs(value) >= unit:
            return f"{value / unit:g}{suffix}"
    return f"{value:g}"


def arrange(
    figure: Figure, key: Mapping[str, Artist], height: float | None = None, same_y: bool = True
) -> Figure:
    """Chooses the ticks, puts the legend below, and sets the margins and the figure's height.

    `height` is that of one panel. The margins are added up from the texts' sizes: Matplotlib's
    own layout would draw the figure twice more to find them.
    """
    all_axes = figure.axes
    columns = min(len(all_axes), 2)
    panel_rows = math.ceil(len(all_axes) / columns)
    height = height or (135 if columns == 1 else 88 if panel_rows < 3 else 62)
    x_title, y_title, *note = figure.texts

    if same_y:
        limits = [axes.get_ylim() for axes in all_axes]
        for place, axes in enumerate(all_axes if columns > 1 else []):
            axes.set_ylim(min(low for low, _ in limits), max(high for _, high in limits))
            axes.tick_params(labelleft=place % 2 == 0)
    beside = GAP + max(_set_ticks(axes.yaxis, height)[0] for axes in all_axes)
    y_title.set_text(wrap(y_title.get_text(), max(height * panel_rows + 2 * LINE, 100)))
    left = GAP + beside + (LINE * _lines(y_title.get_text()) + GAP) * bool(y_title.get_text())
    right, between = 3 * GAP, 4 * GAP + (0 if same_y else beside)
    width = (COLUMN - left - right - between * (columns - 1)) / columns

    below = GAP + max(_set_ticks(axes.xaxis, width)[1] for axes in all_axes)
    for axes in all_axes:
        axes.title.set_text(wrap(axes.get_title(), width + 2 * GAP, lines=4))
    above = 2 * GAP + LINE * max(_lines(axes.get_title()) for axes in all_axes)
    x_title.set_text(wrap(x_title.get_text(), COLUMN - 2 * GAP))
    legend = _add_legend(figure, key)
    bottom = legend + LINE * _lines(x_title.get_text()) + GAP + below
    top = above + (LINE + GAP) * len(note)
    total = top + panel_rows * height + (panel_rows - 1) * (above + below) + bottom

    figure.set_size_inches(COLUMN / 72, total / 72)
    figure.subplots_adjust(
        left / COLUMN, bottom / total, 1 - right / COLUMN, 1 - top / total,
        wspace=between / width, hspace=(above + below) / height,
    )  # fmt: skip
    room = COLUMN - GAP - _width(x_title.get_text()) / 2  # a long title moves left of the middle
    x_title.set_position((min((left + COLUMN - right) / 2, room) / COLUMN, legend / total))
    y_title.set_position((GAP / COLUMN, (bottom + total - top) / 2 / total))
    for text in note:
        text.set_y(1 - GAP / total)
    for axes in all_axes:  # the panels' own labels are empty, so spare the search for their place
        axes.xaxis.set_label_coords(0.5, -below / height)
        axes.yaxis.set_label_coords(-beside / width, 0.5)
    return figure


def _add_legend(figure: Figure, key: Mapping[str, Artist]) -> float:
    """Adds a legend with as many columns as fit, and returns the height that it takes."""
    if not key:
        return GAP
    texts = [wrap(text, COLUMN - _HANDLE - GAP) for text in key]

    def width(columns: int) -> float:
        return sum(max(part) + _HANDLE for part in np.array_split([*map(_width, texts)], columns))

    columns = max(n for n in range(1, min(len(texts), 4) + 1) if n == 1 or width(n) <= COLUMN)
    # The texts are set afterwards, because Matplotlib may drop one that starts with an underscore.
    blanks = [" "] * len(key)
    legend = figure.legend(list(key.values()), blanks, loc="outside lower center", ncols=columns)
    for label, text in zip(legend.get_texts(), texts, strict=True):
        label.set_text(text)
    return legend.get_window_extent().y1 * 72 / figure.dpi + 2 * GAP


def _set_ticks(axis: Axis, length: float) -> tuple[float, float]:
    """Gives an axis the ticks that it has room for. Returns their labels' width and height."""
    low, high = sorted(axis.get_view_interval())
    upright = isinstance(axis, YAxis)

    def places(values: Any) -> Any:
        (start, end), own = (axis.get_transform().transform(v) for v in ([low, high], values))
        return (own - start) * length / (end - start)

    def least_apart(values: Any) -> float:
        return float(np.diff(places(values)).min(initial=np.inf))

    def fit(values: Any, texts: Sequence[str]) -> bool:
        needed = LINE * max(map(_lines, texts)) if upright else max(map(_width, texts)) + GAP
        return least_apart(values) >= needed

    def clear_of_neighbours(value: float) -> bool:
        (place,) = places([value])
        return upright or min(place, length - place) + 1.5 * GAP >= _width(compact(value)) / 2

    turned = False
    if isinstance(axis.get_major_locator(), ticker.FixedLocator):  # the figure chose them
        values: Any = np.asarray(axis.get_majorticklocs(), dtype=float)
        texts = axis.get_major_formatter().format_ticks(list(values))
        if turned := not upright and not fit(values, texts):
            texts = [wrap(text.replace("\n", " "), COLUMN / 3, lines=1) for text in texts]
            step = next(n for n in range(1, len(values) + 1) if least_apart(values[::n]) >= LINE)
            values, texts = values[::step], texts[::step]
            axis.set_tick_params(labelrotation=90)
    else:
        choices = _round_numbers(low, high, axis.get_scale() == "log", int(length / 20))
        values = next(c for c in choices if len(c) < 2 or fit(c, [*map(compact, c)]))
        values = [*filter(clear_of_neighbours, values)]
        texts = [*map(compact, values)]
    axis.set_major_locator(ticker.FixedLocator(list(values)))
    axis.set_major_formatter(ticker.FixedFormatter(texts))
    axis.set_minor_locator(ticker.NullLocator())
    size = max(map(_width, texts), default=0), LINE * max(map(_lines, texts), default=0)
    return size[::-1] if turned else size


def _round_numbers(low: float, high: float, log: bool, most: int) -> Iterable[list[float]]:
    """Sets of at most so many ticks within a range, from the densest to the sparsest."""

    def within(values: Iterable[float]) -> list[float]:
        return [float(f"{value:.12g}") for value in values if low <= value <= high]

    if log and high > 2.2 * low:
        powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
        steps = (1, 1.5, 2, 3, 5, 7), (1, 2, 3, 5), (1, 2, 5), (1, 3)
        sets = [within(step * 10.0**power for power in powers for step in own) for own in steps]
        sets += [within(10.0**p for p in powers if p % n == 0) for n in range(1, len(powers))]
        yield from (ticks for ticks in sets if 2 <= len(ticks) <= most + 1)
    for count in range(most + 1, 0, -1):
        yield within(ticker.MaxNLocator(count, steps=[1, 2, 5, 10]).tick_values(low, high))
    yield []


def wrap(text: str, width: float, lines: int = 3) -> str:
    """Breaks a text into lines of at most `width` points, and cuts it after `lines` of them."""
    done: list[str] = []
    for rest in text.split("\n"):
        while _width(rest) > width and len(done) <= lines:
            end = int(np.searchsorted(np.cumsum([*map(_width, rest)]), width)) or 1
            # After a comma if possible, or else between words, or else within a name.
            places = (
                rest.rfind(sign, 1, end + (sign == " ")) + 1 for sign in (", ", " ", "=", "_")
            )
            end = next(filter(None, places), end)
            done.append(rest[:end].rstrip())
            rest = rest[end:].lstrip()
        done.append(rest)
    return "\n".join(done) if len(done) <= lines else "\n".join(done[:lines])[:-2] + "…"


def fits(text: str, width: float, height: float) -> bool:
    """Whether a text fits in a box of so many points."""
    return _width(text) + GAP <= width and LINE * _lines(text) <= height


def _lines(text: str) -> int:
    return text.count("\n") + 1 if text else 0


def _width(text: str) -> float:
    return max(sum(map(_advance, line)) for line in text.split("\n"))


@functools.cache
def _advance(character: str) -> float:
    font = FontProperties(size=FONT)
    with_it, without = (
        text_to_path.get_text_width_height_descent(text, font, ismath=False)[0]
        for text in (f"|{character}|", "||")
    )
    return with_it - without
