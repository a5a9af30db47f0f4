"""A membership study's figures: leakage against accuracy, ROC curves, and pictures of examples."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.figure import Figure
from numpy.typing import NDArray

from memlab.answers.figures import style
from memlab.answers.figures.style import COLOURS, GREY, Key, Picture, mark
from memlab.answers.formatting import capitalized
from memlab.answers.overview import Cell, overviews
from memlab.answers.tables import Tables
from memlab.studies.membership import answer
from memlab.studies.membership.scores import ACCURACY_OUT, AUC, TPR_AT_1, read_pool

ATTACKS = {"lira": ("LiRA", "-"), "loss": ("loss attack", "--")}  # each one's name and dashes
PICTURES_ACROSS = 6


def figures(results: Tables) -> Iterator[Picture]:
    """Yields the figures, with the main one first: for a sweep, leakage against accuracy."""
    views = {view.measure: view for view in overviews(results, answer.measures(results))}
    if AUC not in views:
        return
    if len(views[AUC].cells) > 1:
        leakage = views[AUC] if views[AUC].is_asked else views[TPR_AT_1]
        yield _leakage_against_accuracy(leakage.cells, views[ACCURACY_OUT].cells)
    yield _roc_curves(results, views[AUC].cells)
    yield from _pictures_of_examples(results)


def _leakage_against_accuracy(leakage: list[Cell], accuracy: list[Cell]) -> Picture:
    """Draws a point for each setting, with the confidence intervals of both measures."""
    measure = leakage[0].measured.measure
    figure, (axes,) = style.panels(
        [""], capitalized(ACCURACY_OUT.title), capitalized(measure.title)
    )
    legend: Key = {}
    for y, x, colour in zip(leakage, accuracy, COLOURS, strict=False):
        axes.plot([x.low, x.high], [y.value, y.value], color=colour)
        axes.plot([x.value, x.value], [y.low, y.high], color=colour)
        axes.plot(x.value, y.value, color=colour, marker="o")
        legend[x.name] = mark(colour, "o")
    note = style.omitted(len(legend), len(leakage), "settings")
    axes.axhline(0.5 if measure == AUC else 0.01, color=GREY, linestyle=":")
    legend["guessing"] = mark(line=":")
    style.finish(figure, legend, note)
    axes.xaxis.set_major_formatter(_percent)
    if measure != AUC:
        axes.yaxis.set_major_formatter(_percent)
    caption = (
        "What the attack (LiRA) finds, against the models' accuracy, with 95% confidence "
        "intervals. Lower and further right is better."
    )
    return "leakage_against_accuracy", caption, figure


def _roc_curves(results: Tables, cells: list[Cell]) -> Picture:
    """Draws both attacks' ROC curves on log axes, in a colour for each setting."""
    figure, (axes,) = style.panels([""], "False-positive rate", "True-positive rate", height=2.3)
    legend: Key = {}
    least = 0.1
    for cell, colour in zip(cells, COLOURS, strict=False):
        points = answer.rows_of(results, "roc", cell.measured.configuration, cell.size)
        least = min(least, points["false_positive_rate"].min())
        for attack, (_, dashes) in ATTACKS.items():
            curve = points[points["attack"] == attack].groupby("false_positive_rate")
            axes.plot(curve["true_positive_rate"].mean(), color=colour, linestyle=dashes)
        if cell.name:
            legend[cell.name] = mark(colour, line="-")
    note = style.omitted(min(len(cells), len(COLOURS)), len(cells), "settings")
    axes.plot([least, 1], [least, 1], color=GREY, linestyle=":")
    for name, dashes in ATTACKS.values():
        legend[name] = mark(GREY if len(cells) > 1 else COLOURS[0], line=dashes)
    legend["guessing"] = mark(line=":")
    axes.set(xscale="log", yscale="log", xlim=(least, 1), ylim=(least, 1.1))
    powers = [10.0**power for power in range(math.ceil(math.log10(least)), 1)]
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(ticker.FixedLocator(powers))
        axis.set_major_formatter(_percent)
    caption = (
        "The ROC curves of the two membership attacks. The left end matters most: it shows the "
        "training examples that can be named with confidence."
    )
    return "roc", caption, style.finish(figure, legend, note)


def _pictures_of_examples(results: Tables) -> Iterator[Picture]:
    """Yields `most_memorized` and `doubtful_labels`, if the examples are images."""
    key, size, seed = answer.most_memorizing_run(results)
    pool = read_pool(results.configurations[key], size, seed)
    if not pool or "image" not in pool:
        return
    places = pd.Index(pool.get("place", range(size)))
    examples = answer.rows_of(results, "memorization", key, size)
    shown = answer.examples_to_show(examples[examples["seed"] == seed])
    run = answer.run_name(results, key, size, seed)
    for name, (title, rows) in zip(("most_memorized", "doubtful_labels"), shown, strict=True):
        caption = f"{title} ({run})" if run else title
        caption += ": each one's label, and in brackets what the models that never saw it predict."
        if "noisy" in pool:
            caption += " A star marks a label that task.noise made wrong."
        yield name, caption, _grid(pool["image"][places.get_indexer(rows["place"])], rows)


def _grid(images: NDArray[np.uint8], examples: pd.DataFrame) -> Figure:
    """Draws images by [example, y, x, channel] in rows, under the labels of their `examples`."""
    down = math.ceil(len(images) / PICTURES_ACROSS)
    side = style.COLUMN / PICTURES_ACROSS
    figure = Figure((style.COLUMN, down * (side + 2 * style.LINE)))
    figure.subplots_adjust(left=0.01, right=0.99, bottom=0.02, top=1 - 0.25 / down, hspace=0.45)
    for place, (image, example) in enumerate(zip(images, examples.to_dict("records"), strict=True)):
        axes = figure.add_subplot(down, PICTURES_ACROSS, place + 1)
        axes.imshow(image.squeeze(), cmap="gray", vmin=0, vmax=255, interpolation="nearest")
        star = "*" if example.get("noisy") is True else ""
        title = f"{example['target']}{star} ({example['predicted']})"
        axes.set_title(style.wrap(title, 10, lines=2), pad=2)
        axes.set_axis_off()
    return figure


def _percent(rate: float, _: object = None) -> str:
    """Writes a tick's rate in percent, with only the digits that it needs."""
    return f"{100 * rate:g}%"
