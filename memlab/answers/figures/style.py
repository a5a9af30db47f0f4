"""How every figure looks, and how it is saved.

A figure is as wide as a paper's column, so its text is printed at the size given here. Start one
with `panels` or `rows`, draw on its axes, and end with `finish`, all within `styled()`.
"""

import io
import math
import textwrap
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
import seaborn as sns
from matplotlib import ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.rcsetup import cycler
from matplotlib.text import Text

from memlab.store.files import write_atomically

Picture = tuple[str, str, Figure]  # its name, which is also its file's; its caption; the figure
Key = dict[str, Artist]  # a legend's entries, by their text

FORMATS = ("png", "pdf")
MAX_PANELS, MAX_ROWS = 12, 30  # more would not fit on a page
SIZE = "Training examples N"
COLUMN, LINE = 3.25, 0.135  # inches: the figure's width, and the height of a line of text
LETTERS = 54  # that fit across the column

COLOURS = sns.color_palette("colorblind").as_hex()
BLUE, ORANGE, GREEN, RED, PINK = COLOURS[:5]
GREY = "0.4"

STYLE: dict[Any, Any] = {
    **sns.axes_style("whitegrid", {"grid.color": "0.9"}),
    **sns.plotting_context("paper", rc={"axes.linewidth": 0.5, "grid.linewidth": 0.5}),
    **dict.fromkeys(["font.size", "axes.labelsize", "xtick.labelsize", "ytick.labelsize"], 8),
    **dict.fromkeys(["axes.titlesize", "figure.labelsize"], 8),
    **dict.fromkeys(["legend.fontsize", "legend.title_fontsize"], 8),
    **dict.fromkeys(["xtick.major.size", "ytick.major.size", "legend.borderpad"], 0),
    # Like a paper's Times, and four times as quick to put in a PDF as DejaVu, which has more signs.
    "font.family": ["STIXGeneral", "DejaVu Sans"],
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.titley": 1.0,  # given, since Matplotlib would otherwise measure the axes at every save
    "axes.titlepad": 6,
    "figure.figsize": (COLUMN, 2.4),
    "figure.dpi": 240,
    "savefig.dpi": "figure",
    # A layout that the user has made the default would be worked out again at every save.
    **dict.fromkeys(["figure.autolayout", "figure.constrained_layout.use"], False),
    "lines.markersize": 3.5,
    "lines.markeredgewidth": 0.7,
    "legend.frameon": False,
    "legend.handletextpad": 0.5,
    "legend.columnspacing": 1.0,
    "legend.labelspacing": 0.3,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "text.parse_math": False,  # a dollar sign in a user's name is a dollar sign
}


def styled() -> AbstractContextManager[None]:
    """Applies memlab's style for the time being, and leaves a notebook's own as it was."""
    return mpl.rc_context(STYLE)


def write_figures(pictures: Iterable[Picture], folder: Path) -> dict[str, str]:
    """Saves each figure in every format, and returns their captions by name.

    `pictures` should draw each one as it is asked for, so that it is drawn in memlab's style.
    """
    captions = {}
    with styled():
        for name, caption, figure in pictures:
            captions[name] = caption
            if layout := figure.get_layout_engine():  # once, and not in a trial run of each save
                layout.execute(figure)
                figure.set_layout_engine(None)
            for extension in FORMATS:
                figure.savefig(buffer := io.BytesIO(), format=extension)
                write_atomically(folder / f"{name}.{extension}", buffer.getvalue(), durable=False)
    return captions


def panels(
    titles: Sequence[str], x: str, y: str, columns: int = 2, height: float = 0, same_y: bool = True
) -> tuple[Figure, list[Axes]]:
    """Starts a figure with a grid of panels, and returns it with their axes.

    Args:
        titles: Each panel's title. Give `[""]` for a single panel without one.
        x: The label of the x axes.
        y: That of the y axes.
        columns: The most panels side by side.
        height: That of one panel, in inches. By default it depends on how many there are.
        same_y: Whether the panels share their y axis.
    """
    columns = min(len(titles), columns)
    rows = math.ceil(len(titles) / columns)
    letters = (LETTERS - (10 if same_y else 18)) // columns
    titles = [wrap(title, letters, lines=5) for title in titles]
    if not height:
        height = 1.9 if len(titles) == 1 else (1.2 if rows < 3 else 0.85)
    height += LINE * (2 + max(len(title.splitlines()) for title in titles))
    x = wrap(x, LETTERS - 10)
    y = wrap(y, max(int(14 * rows * height), 12))
    figure = Figure((COLUMN, rows * height + LINE * len(x.splitlines())), layout="constrained")
    grid = figure.add_gridspec(rows, columns)
    for place, title in enumerate(titles):
        first = figure.axes[0] if same_y and place else None
        axes = figure.add_subplot(grid[place], title=title, sharey=first)
        if same_y and place % columns:
            axes.tick_params(labelleft=False)
    if len(titles) == 1:
        axes.set(xlabel=x, ylabel=y)
    else:
        figure.supxlabel(x)
        figure.supylabel(y)
    return figure, figure.axes


def rows(names: Sequence[str], x: str) -> tuple[Figure, Axes]:
    """Starts a figure with a named row at each height 0, 1, 2 and so on, from the top down."""
    names = [wrap(name, 24, lines=5) for name in names]
    pitch = LINE * (max(len(name.splitlines()) for name in names) + 0.7)
    figure, (axes,) = panels([""], "", "", height=pitch * len(names) + 3 * LINE)
    figure.supxlabel(wrap(x, LETTERS))
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.4, -0.6)
    return figure, axes


def finish(figure: Figure, key: Key, title: str = "") -> Figure:
    """Gives a figure's axes round ticks, and puts the legend `key` above it, under a `title`."""
    grid: Any = figure.axes[0].get_gridspec()
    for axes in figure.axes:
        has_named_rows = isinstance(axes.yaxis.get_major_locator(), ticker.FixedLocator)
        most = 4 if grid.ncols > 1 else 6
        _round_ticks(axes.xaxis, min(most, 5) if has_named_rows else most)
        _round_ticks(axes.yaxis, most)
    for label in figure.findobj(Text):
        label.set_linespacing(1.1)  # the font's own leaves room for formulas
    upright = [len(t.get_text()) for t in figure.axes[0].get_xticklabels() if t.get_rotation()]
    extra_height = grid.nrows * max(upright, default=0) * COLUMN / LETTERS
    if key or title:
        extra_height += _add_legend(figure, key, title)
    figure.set_figheight(figure.get_figheight() + extra_height)
    return figure


def _round_ticks(axis: Axis, most: int) -> None:
    """Gives an axis up to `most` ticks at round numbers, unless its ticks are set already."""
    if not isinstance(axis.get_major_locator(), ticker.FixedLocator):
        ticks = round_numbers(*axis.get_view_interval(), axis.get_scale() == "log", most)
        axis.set_major_locator(ticker.FixedLocator(ticks))
        axis.set_major_formatter(compact)
    axis.set_minor_locator(ticker.NullLocator())


def _add_legend(figure: Figure, key: Key, title: str) -> float:
    """Puts a legend above a figure, in as many columns as fit, and returns its height in inches."""
    texts = [wrap(text, LETTERS - 6) for text in key]
    fitting = [count for count in (4, 3, 2) if _letters_across(texts, count) <= LETTERS + 4]
    legend = figure.legend(
        list(key.values()),
        [" " for _ in key],
        title=wrap(title, LETTERS),
        loc="outside upper center",
        ncols=max(fitting, default=1),
    )
    # The texts are set afterwards, as Matplotlib may drop one that starts with an underscore.
    for label, text in zip(legend.get_texts(), texts, strict=True):
        label.set_text(text)
    return legend.get_window_extent().height / figure.dpi


def _letters_across(texts: list[str], columns: int) -> int:
    """The width of a legend, where a mark takes as much room as six letters."""
    return sum(widest(part) + 6 for part in np.array_split(texts, columns) if len(part))


def round_numbers(low: float, high: float, log: bool, most: int) -> list[float]:
    """Returns up to `most` round numbers from `low` to `high`, as an axis's ticks."""
    if low == high:
        return [low]
    locators: list[ticker.Locator] = [ticker.MaxNLocator(most, steps=[1, 2, 5, 10])]
    if log and high > 2.5 * low:
        steps = (1, 1.5, 2, 3, 5, 7), (1, 2, 3, 5), (1, 2, 5), (1, 3), (1,)
        locators = [ticker.LogLocator(subs=multiples, numticks=99) for multiples in steps]
    for locator in locators:
        ticks = [float(f"{t:.12g}") for t in locator.tick_values(low, high) if low <= t <= high]
        places = np.log(ticks) / math.log(high / low) if log else np.divide(ticks, high - low)
        if len(ticks) <= most and (np.diff(places) > 0.65 / most).all():
            break
    return ticks[:: math.ceil(len(ticks) / most) or 1]


def name_ticks(axis: Axis, texts: Sequence[str], letters: int, first: float = 0) -> None:
    """Names an x axis's places, one apart from `first` on; upright if `letters` are too few."""
    places, room = first + np.arange(len(texts)), max(letters // len(texts) - 1, 1)
    if all(len(word) <= room for text in texts for word in text.split()):
        axis.set_ticks(places, [wrap(text, room, lines=4) for text in texts])
    else:
        step = math.ceil(1.8 * len(texts) / letters)
        axis.set_ticks(places[::step], [wrap(t, 24, lines=1) for t in texts[::step]], rotation=90)


def percent_axis(axes: Axes, along: str) -> None:
    """Makes the "x" or the "y" axis run from 0% to 100%."""
    axis = axes.xaxis if along == "x" else axes.yaxis
    axes.set(**{f"{along}lim": (-0.04, 1.04)})
    axis.set_ticks(np.linspace(0, 1, 5))
    axis.set_major_formatter(ticker.PercentFormatter(1))


def omitted(shown: int, total: int, things: str) -> str:
    """Returns a legend's title that says how many `things` are drawn; "" if all of them are."""
    return f"{shown} of {total} {things}; the tables have them all" if shown < total else ""


def mark(colour: Any = GREY, marker: str = "", line: Any = "", **more: Any) -> Line2D:
    """A legend's sample of a marker, a line or both."""
    return Line2D([], [], color=colour, marker=marker, linestyle=line, **more)


def shades(values: Iterable[Any]) -> dict[Any, Any]:
    """A colour for each of some numbers, from light for the least to dark for the greatest."""
    ordered = sorted(set(values))
    colours = sns.color_palette("viridis", as_cmap=True)(np.linspace(0, 0.8, len(ordered)))
    return dict(zip(ordered, colours[::-1], strict=True))


def compact(value: float, _: object = None) -> str:
    """A number for a tick, such as 20k."""
    for suffix, unit in (("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if abs(value) >= unit:
            return f"{value / unit:g}{suffix}"
    return f"{value:g}"


def widest(texts: Iterable[str]) -> int:
    """The letters in the longest line of any text."""
    return max(len(line) for text in texts for line in text.split("\n"))


def wrap(text: str, letters: int, lines: int = 3) -> str:
    """Breaks a text into lines of so many letters, and cuts it after so many lines."""
    # A `key=value` that is too long for a line is better broken at its sign than inside a word.
    words = [word.replace("=", "= ", 1) if len(word) > letters else word for word in text.split()]
    broken = textwrap.wrap(" ".join(words), letters)
    return "\n".join(broken) if len(broken) <= lines else "\n".join(broken[:lines])[:-1] + "…"
