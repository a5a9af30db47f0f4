"""Draws every figure that a folder's tables allow, in one style."""

import io
import itertools
from pathlib import Path

import matplotlib as mpl
import seaborn as sns

from memlab.report.capacity_figures import capacity_figures
from memlab.report.crossing_figures import crossing_figures
from memlab.report.threshold_figures import threshold_figures
from memlab.results.folder import Results
from memlab.results.store import write_atomically

STYLE = {
    **sns.axes_style("whitegrid"),
    **sns.plotting_context("paper", font_scale=1.1),
    "grid.color": "0.92",
    "legend.frameon": False,
    "text.parse_math": False,  # a dollar sign in a user's name is a dollar sign
}


def write_figures(results: Results, folder: Path) -> None:
    with mpl.rc_context(STYLE):
        kinds = threshold_figures, capacity_figures, crossing_figures
        for name, figure in itertools.chain(*(draw(results) for draw in kinds)):
            buffer = io.BytesIO()
            figure.savefig(buffer, format="png", dpi=150)
            write_atomically(folder / f"{name}.png", buffer.getvalue(), durable=False)
