"""Draws the phase diagram."""

from collections.abc import Iterator

import seaborn as sns
from matplotlib.patches import Patch, Rectangle

from memlab.answers.labels import labels, setting_name, value_name
from memlab.answers.plotting import Picture, panels
from memlab.answers.tables import Tables
from memlab.studies.crossing.displays import size_text
from memlab.studies.crossing.phases import LATE, phase_axes

BLUE, ORANGE, GREEN = sns.color_palette("colorblind", 3)
LOOKS = {
    "generalized": (GREEN, "generalized"),
    "grokked": (BLUE, "grokked late"),
    "memorized": (ORANGE, "only memorized"),
    "neither": ("0.55", "neither"),
}


def phase_figures(results: Tables) -> Iterator[Picture]:
    """A cell for each pair of values of the first two axes; further axes get a panel each."""
    if "phases" not in results.measured:
        return
    axes_names, settings = phase_axes(results)[:2], results.settings
    cells = results.table("phases")
    others = labels(
        settings.loc[cells["configuration"].unique()], settings.columns.intersection(axes_names)
    )
    cells["panel"] = cells["configuration"].map(others)
    titles, ticks = [], []
    for place, column in zip("xy", axes_names, strict=True):
        cells = cells.sort_values(column, kind="stable")
        if column == "size":
            titles.append("Training examples N")
            cells[place] = [size_text(row).replace(" ", "\n") for row in cells.itertuples()]
        else:
            titles.append(setting_name(settings, column))
            cells[place] = [value_name(settings, column, v) for v in cells[column].astype(object)]
        ticks.append(list(cells[place].unique()))

    groups = list(cells.groupby("panel"))
    figure, all_axes = panels([str(title) for title, _ in groups], titles[0], titles[1])
    for axes, (_, own) in zip(all_axes, groups, strict=False):
        for cell in own.itertuples():
            x, y = ticks[0].index(cell.x), ticks[1].index(cell.y)
            colour, agreeing = LOOKS[cell.phase][0], getattr(cell, cell.phase)
            axes.add_patch(Rectangle((x - 0.5, y - 0.5), 1, 1, fc=colour, ec="white", lw=1.5))
            if agreeing < cell.runs:
                axes.text(x, y, f"{agreeing}/{cell.runs}", ha="center", va="center", color="white")
        axes.set_xticks(range(len(ticks[0])), ticks[0])
        axes.set_yticks(range(len(ticks[1])), ticks[1])
        axes.set(xlim=(-0.5, len(ticks[0]) - 0.5), ylim=(-0.5, len(ticks[1]) - 0.5))
        axes.grid(False)
    key = [Patch(color=colour, label=text) for colour, text in LOOKS.values()]
    figure.legend(handles=key, loc="outside right upper", title="Within the budget")
    caption = (
        f"The phase of most seeds at the highest level. A run grokked late if validation took "
        f"{LATE} or more times as long as training. A fraction marks where seeds disagree."
    )
    yield "phases", caption, figure
