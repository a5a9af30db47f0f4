"""Panels and axes shared by the figures."""

import io
import math
import textwrap
from collections.abc import Iterable, Sequence
from pathlib import Path

import matplotlib as mpl
import seaborn as sns
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure

from memlab.store.files import write_atomically

MAX_PANELS = 16


def panels(
    titles: Sequence[str], x: str, y: str, share_y: bool = True
) -> tuple[Figure, list[Axes]]:
    """At most `MAX_PANELS` of them, with room for a legend on the right."""
    shown = titles[:MAX_PANELS]
    columns = len(shown) if len(shown) <= 3 else math.ceil(math.sqrt(len(shown)))
    rows = math.ceil(len(shown) / columns)
    width, height = (5.0, 3.9) if len(shown) == 1 else (3.5, 3.1)
    figure = Figure(figsize=(width * columns + 2, height * rows + 0.3), layout="constrained")
    axes: list[Axes] = []
    for number, title in enumerate(shown):
        shared = axes[0] if axes and share_y else None
        axes.append(figure.add_subplot(rows, columns, number + 1, sharey=shared))
        wrapped = textwrap.fill(title, int(10 * width))  # about ten characters an inch
        axes[-1].set(title=wrapped, xlabel=x, ylabel="" if number % columns else y)
    if len(titles) > len(shown):
        figure.suptitle(f"The first {len(shown)} of {len(titles)} panels; the tables have them all")
    return figure, axes


def compact(value: float, _: object = None) -> str:
    for suffix, unit in (("M", 1e6), ("k", 1e3)):
        if abs(value) >= unit:
            return f"{value / unit:g}{suffix}"
    return f"{value:g}"


def plain_ticks(axis: Axis) -> None:
    """For a log axis: round numbers written out, as many as its range has room for."""
    low, high = axis.get_view_interval()
    span = high / max(low, 1e-3)
    steps = (1.0,) if span > 500 else (1, 2, 5) if span > 12 else (1, 1.5, 2, 3, 4, 5, 7)
    axis.set_major_locator(ticker.LogLocator(subs=steps, numticks=20))
    axis.set_major_formatter(compact)
    axis.set_minor_formatter(ticker.NullFormatter())


Picture = tuple[str, str, Figure]  # its name, which is also its file's; its caption; the figure
STYLE = {
    **sns.axes_style("whitegrid"),
    **sns.plotting_context("paper", font_scale=1.1),
    "grid.color": "0.92",
    "legend.frameon": False,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "text.parse_math": False,  # a dollar sign in a user's name is a dollar sign
}
FORMATS = ("png", "pdf")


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
                figure.savefig(buffer, format=extension, dpi=150)
                figure.set_layout_engine("none")  # the first save has laid it out
                write_atomically(folder / f"{name}.{extension}", buffer.getvalue(), durable=False)
    return captions
