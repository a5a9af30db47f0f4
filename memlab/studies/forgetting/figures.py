"""A forgetting study's special figure: the old set's recall against the new set's."""

from collections.abc import Iterator

from memlab.answers.figures import style
from memlab.answers.figures.curves import line_styles
from memlab.answers.figures.style import Picture
from memlab.answers.tables import Tables
from memlab.studies.forgetting.answer import current_runs


def kept_against_learned(results: Tables) -> Iterator[Picture]:
    """Yields each setting's path, as the mean of the seeds that learned the old set."""
    if "forgetting" not in results.measured:
        return
    runs = current_runs(results).query("old_learned")[["configuration", "size", "seed"]]
    if runs.empty:
        return
    curves = runs.merge(results.measured["curves"])
    by_setting = curves.groupby(["configuration", "size"], sort=False)
    looks, legend = line_styles(results, list(by_setting.groups))
    figure, (axes,) = style.panels([""], "Learned: new recall", "Kept: old recall")
    for place, look in looks.items():
        means = by_setting.get_group(place).groupby("updates")[["old", "new"]].mean()
        axes.plot(means["new"], means["old"], marker="o", markevery=[-1], **look)
    style.percent_axis(axes, "x")
    style.percent_axis(axes, "y")
    caption = "What was kept against what was learned, from the switch to the dot at the end."
    note = style.omitted(len(looks), len(by_setting), "lines")
    yield "kept_against_learned", caption, style.finish(figure, legend, note)
