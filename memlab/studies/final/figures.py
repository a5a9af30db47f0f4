"""The figure of a final study's own: its measure during training."""

from collections.abc import Iterator

from memlab.answers.figures.common import mean_curves
from memlab.answers.figures.style import Picture
from memlab.answers.tables import Tables
from memlab.studies.final.answer import title


def figures(results: Tables) -> Iterator[Picture]:
    if (final := results.measured.get("final")) is None:
        return
    for number, (measure, own) in enumerate(final.groupby("measure", sort=False)):
        name = title(measure)
        # With labels to memorize, fitting them is half of the story.
        wrong = results.settings.filter(["task.random_labels", "task.noise"]).any(axis=None)
        shown = {"train": title("train")} if wrong and measure == "val" else {}
        figure = mean_curves(results.only(set(own["configuration"])), shown | {measure: name})
        caption = f"The {name} during training, as the mean of the seeds."
        yield "curves" + f"_{measure}" * bool(number), caption, figure
