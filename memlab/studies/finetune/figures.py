"""The figure of a fine-tuning sweep: recall against damage."""

from collections.abc import Iterator

from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from memlab.answers.figures import style
from memlab.answers.figures.curves import line_styles
from memlab.answers.figures.estimates import log_range
from memlab.answers.figures.style import Key, Picture, finish, mark
from memlab.answers.formatting import capitalized
from memlab.answers.overview import Overview
from memlab.studies.finetune.measures import DAMAGE, RELATED_DAMAGE

MARKERS = {"-": "o", "--": "s", ":": "^"}  # in place of the dashes that the curves have


def recall_against_damage(overviews: list[Overview]) -> Iterator[Picture]:
    """Yields a point for each trial, if several settings were run.

    Recall is that of the validation set if there is one, and each kind of text has a panel.
    """
    by_name = {overview.measure.name: overview for overview in overviews}
    recall = by_name.get("val") or by_name.get("train")
    if not recall or len(recall.cells) < 2 or DAMAGE.name not in by_name:
        return
    curves = recall.results.measured["curves"]
    curves = curves[curves["configuration"].isin(recall.settings.index)]
    ends = curves.groupby(["configuration", "size", "seed"], sort=False).tail(1)
    by_setting = ends.groupby(["configuration", "size"], sort=False)
    looks, lines = line_styles(recall.results, list(by_setting.groups))
    damages = [measure for measure in (DAMAGE, RELATED_DAMAGE) if measure.name in by_name]
    titles = [capitalized(measure.title) for measure in damages]
    x_label = "Perplexity, as a multiple of the published model's"
    figure, panels = style.panels(titles, x_label, capitalized(recall.measure.title))
    for axes, damage in zip(panels, damages, strict=True):
        for place, look in looks.items():
            runs = by_setting.get_group(place)
            marker = MARKERS[look["linestyle"]]
            axes.plot(runs[damage.name], runs[recall.measure.name], marker, color=look["color"])
        log_range(axes, [1, 2, *ends[[measure.name for measure in damages]].stack().dropna()])
        axes.set(ylim=(-0.07, 1.07), yticks=[0, 0.5, 1])
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    legend: Key = {
        name: mark(line.get_color(), MARKERS[str(line.get_linestyle())], "")
        for name, line in lines.items()
        if isinstance(line, Line2D)
    }
    note = style.omitted(len(looks), len(by_setting), "settings")
    caption = "Recall against damage, with a point for each seed. Up and to the left is better."
    yield "recall_against_damage", caption, finish(figure, legend, note)
