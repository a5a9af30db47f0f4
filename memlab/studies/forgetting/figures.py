"""A forgetting study's figures: both sets against updates, and one against the other."""

from collections.abc import Iterator
from typing import Any

from memlab.answers.figures import style
from memlab.answers.figures.style import COLOURS, GREY, Picture, finish, mark
from memlab.answers.tables import Tables
from memlab.studies.forgetting.answer import named_runs

SHARES = -0.04, 1.04
DASHES = "-", "--", ":"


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
    looks, key = _looks(list(means))
    note = style.omitted(len(looks), len(means), "lines")

    titles, last = ["Old set", "New set"], curves["updates"].max()
    figure, both = style.panels(titles, "Updates since the switch", "Recall", columns=1)
    ticks = [0, *(10**power for power in range(len(str(last))))]
    for axes, column in zip(both, ("old", "new"), strict=True):
        for name, look in looks.items():
            axes.plot(means[name][column], **look)
        axes.set_xscale("symlog", linthresh=1, linscale=0.3)  # a logarithm that has room for 0
        axes.set_xticks(ticks, map(style.compact, ticks))
        axes.set(xlim=(0, 1.1 * last), ylim=SHARES)
    yield "forgetting", "Recall of both sets, as the seeds' mean.", finish(figure, key, note)

    figure, (axes,) = style.panels([""], "Learned: new recall", "Kept: old recall")
    for name, look in looks.items():
        axes.plot(means[name]["new"], means[name]["old"], marker="o", markevery=[-1], **look)
    axes.set(xlim=SHARES, ylim=SHARES)
    caption = "What was kept against what was learned, from the switch to the dot at the end."
    yield "kept_against_learned", caption, finish(figure, key, note)


def _looks(names: list[str]) -> tuple[dict[str, dict[str, Any]], style.Key]:
    """Each line's look, and their key: a colour for its last setting, and dashes for the others."""
    parts = {name: name.rpartition(", ")[::2] for name in names}
    if len({others for others, _ in parts.values()}) > len(DASHES):
        parts = {name: ("", name) for name in names}
    dashes = dict(zip(dict.fromkeys(others for others, _ in parts.values()), DASHES, strict=False))
    colours = dict(zip(dict.fromkeys(last for _, last in parts.values()), COLOURS, strict=False))
    looks = {
        name: {"color": colours[last], "linestyle": dashes[others]}
        for name, (others, last) in parts.items()
        if last in colours
    }
    key: style.Key = {last: mark(colour, line="-") for last, colour in colours.items() if last}
    return looks, key | {name: mark(GREY, line=dash) for name, dash in dashes.items() if name}
