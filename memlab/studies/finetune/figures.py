"""The figures of a fine-tuning study: recall against damage, and both against updates."""

from collections.abc import Iterator

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from memlab.answers.figures import style
from memlab.answers.figures.estimates import log_range
from memlab.answers.figures.style import COLOURS, GREY, Key, Picture, finish, mark
from memlab.answers.tables import Tables
from memlab.store.trial import Trial
from memlab.studies.finetune.answer import Cell, cells, nouns

MARKS = (("o", "-"), ("s", "--"), ("^", ":"))  # once the colours are used up
DAMAGE = "Damage (ratio of perplexities)"


def figures(results: Tables) -> Iterator[Picture]:
    found = [*cells(results)]
    if len(found) > 1:
        caption = "Recall against damage, with a point for each seed. Up and to the left is better."
        yield "recall_against_damage", caption, _draw(found, against_damage=True)
    if any(trial.last("updates") for *_, trials in found for trial in trials):
        caption = "Recall and damage during training, with a line for each seed."
        yield "curves", caption, _draw(found, against_damage=False)


def _draw(found: list[Cell], against_damage: bool) -> Figure:
    """A panel for each split's recall. Damage is either its x axis, or one more panel."""
    drawn = found[: len(COLOURS) * len(MARKS)]
    every = [trial for *_, trials in drawn for trial in trials]
    words = {s: word for s, word in nouns(found[0][1]).items() if any(s in t.curve for t in every)}
    titles = {split: f"{word.capitalize()}s recalled" for split, word in words.items()}
    titles |= {} if against_damage else {"damage": DAMAGE}
    x, shown = ("damage", slice(-1, None)) if against_damage else ("updates", slice(None))
    label = DAMAGE if against_damage else "Updates"
    figure, panels = style.panels([*titles.values()], label, "", 1, height=0.85, same_y=False)
    damages = [1, 2, *(value for trial in every for value in trial.curve["damage"][shown] if value)]
    for axes in panels[1:]:
        axes.sharex(panels[0])
    key: Key = {}
    for axes, column in zip(panels, titles, strict=True):
        for n, (name, _, trials) in enumerate(drawn):
            colour, (marker, line) = COLOURS[n % len(COLOURS)], MARKS[n // len(COLOURS)]
            look = (marker, "") if against_damage else ("", line)
            for curve in (trial.curve for trial in trials if column in trial.curve):
                axes.plot(curve[x][shown], curve[column][shown], "".join(look), color=colour)
            key |= {name: mark(colour, *look)} if name else {}
        if column == "damage":
            log_range(axes, damages, "y")
        else:
            _share_axis(axes)
        if against_damage:
            log_range(axes, damages)
        if column == "val":
            axes.axhline(max(map(_guessed, every)), color=GREY, linestyle=":", linewidth=0.8)
            key["guessing"] = mark(GREY, line=":")
    return finish(figure, key, style.omitted(len(drawn), len(found), "settings"))


def _share_axis(axes: Axes) -> None:
    axes.set(ylim=(-0.07, 1.07), yticks=[0, 0.5, 1])
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def _guessed(trial: Trial) -> float:
    return float(trial.final["guessed"] / trial.final["counts"].get("val", 1))
