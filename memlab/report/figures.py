"""Saves figures, in the one style that they are all drawn in."""

import io
from collections.abc import Iterable
from pathlib import Path

import matplotlib as mpl
import seaborn as sns
from matplotlib.figure import Figure

from memlab.results.store import write_atomically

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
