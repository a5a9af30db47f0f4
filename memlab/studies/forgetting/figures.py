"""A forgetting study's figures: both sets against updates, and one against the other."""

from collections.abc import Iterator

from memlab.answers.figures import style
from memlab.answers.figures.style import COLOURS, Picture, finish, mark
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

    titles, last = ["Old set", "New set"], curves["updates"].max()
    figure, both = style.panels(titles, "Updates since the switch", "Recall", columns=1)
    ticks = [0, *(10**power for power in range(len(str(last))))]
    for axes, column in zip(both, ("old", "new"), strict=True):
        for name, colour in colours.items():
            axes.plot(means[name][column], color=colour)
        axes.set_xscale("symlog", linthresh=1, linscale=0.3)  # a logarithm that has room for 0
        axes.set_xticks(ticks, map(style.compact, ticks))
        axes.set(xlim=(0, 1.1 * last), ylim=SHARES)
    yield "forgetting", "Recall of both sets, as the seeds' mean.", finish(figure, key, note)

    figure, (axes,) = style.panels([""], "Learned: new recall", "Kept: old recall")
    for name, colour in colours.items():
        axes.plot(means[name]["new"], means[name]["old"], "-o", markevery=[-1], color=colour)
    axes.set(xlim=SHARES, ylim=SHARES)
    caption = "What was kept against what was learned, from the switch to the dot at the end."
    yield "kept_against_learned", caption, finish(figure, key, note)
