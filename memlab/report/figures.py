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
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "text.parse_math": False,  # a dollar sign in a user's name is a dollar sign
}
FORMATS = ("png", "pdf")
CAPTIONS = {
    "threshold_vs_depth": "The largest dataset memorized, against the number of layers.",
    "threshold_vs_heads": "The largest dataset memorized, against the number of attention heads.",
    "capacity": "The dataset size that each model fits half of the time.",
    "scaling": "That size against the number of parameters, with the fitted power law.",
    "capacity_trials": "The trials near each N50: fits at the top, failures at the bottom.",
    "bits_stored": "The information in the targets, less the model's code length for them.",
    "crossings_by_seed": "When each seed reached the highest level of exact match.",
    "crossings": "When the median run reached each level of exact match.",
    "crossings_in_epochs": "The same, in passes over the training set.",
    "learning_curves": "Train and validation exact match during training.",
    "suffix": "Exact match on the answer and on the random suffix, which can only be memorized.",
    "gap": "The gap between train accuracy on the answer and on the suffix, beside validation.",
}


def write_figures(results: Results, folder: Path) -> None:
    kinds, stale = (threshold_figures, capacity_figures, crossing_figures), set(CAPTIONS)
    with mpl.rc_context(STYLE):
        for name, figure in itertools.chain(*(draw(results) for draw in kinds)):
            stale.remove(name)
            for extension in FORMATS:
                buffer = io.BytesIO()
                figure.savefig(buffer, format=extension, dpi=150)
                figure.set_layout_engine("none")  # the first save has laid it out
                write_atomically(folder / f"{name}.{extension}", buffer.getvalue(), durable=False)
    for name, extension in itertools.product(stale, FORMATS):
        (folder / f"{name}.{extension}").unlink(missing_ok=True)
