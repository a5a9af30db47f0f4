"""A forgetting study's figures: both sets against updates, and one against the other."""

from collections.abc import Iterator

from memlab.answers.figures import style
from memlab.answers.figures.style import COLOURS, GREY, Picture, finish, mark
from memlab.answers.tables import Tables
from memlab.studies.forgetting.answer import named_runs

SHARES = -0.04, 1.04


def figures(results: Tables) -> Iterator[Picture]:
    """Each shows the mean of the seeds that learned the old set."""
    if "forgetting" not in results.measured:
        return
    runs = named_runs(results).query("old_learned")[["configuration", "size", "seed", "name"]]
    if runs.empty:
        return
    curves = runs.merge(results.measured["curves"])
    means = {
        name: own.groupby("updates")[["old", "new"]].mean()
        for name, own in curves.groupby("name", sort=False)
    }
    colours = dict(zip(means, COLOURS, strict=False))
    key: style.Key = {name: mark(colour, line="-") for name, colour in colours.items() if name}
    note = style.omitted(len(colours), len(means), "lines")

    figure, (axes,) = style.panels([""], "Updates since the switch", "Recall (exact match)")
    for name, colour in colours.items():
        axes.plot(means[name]["old"].iloc[1:], "-", color=colour)
        axes.plot(means[name]["new"].iloc[1:], "--", color=colour)
    axes.set(xscale="log", ylim=SHARES)
    sets = {"old set": mark(GREY, line="-"), "new set": mark(GREY, line="--")}
    yield "forgetting", "Recall of both sets, as the seeds' mean.", finish(figure, key | sets, note)

    figure, (axes,) = style.panels([""], "Learned: new recall", "Kept: old recall")
    for name, colour in colours.items():
        axes.plot(means[name]["new"], means[name]["old"], "-o", markevery=[-1], color=colour)
    axes.set(xlim=SHARES, ylim=SHARES)
    caption = "What was kept against what was learned, from the switch to the dot at the end."
    yield "kept_against_learned", caption, finish(figure, key, note)
