"""Draws a folder's figures: each study's special ones, and those that follow from its measures."""

import re
from collections.abc import Iterator
from itertools import islice

from memlab.answers.figures.curves import measure_curves, metric_figures, subset_figures
from memlab.answers.figures.effects import effect_figures
from memlab.answers.figures.repeats import recall_figures
from memlab.answers.figures.settings import overview_figure
from memlab.answers.figures.style import FORMATS, Picture, styled, write_figures
from memlab.answers.labels import subject
from memlab.answers.overview import Overview
from memlab.answers.tables import Tables
from memlab.report.folder import ReportedFolder
from memlab.study import Study

__all__ = ["FORMATS", "pictures", "styled", "write_figures"]


def pictures(results: ReportedFolder) -> Iterator[Picture]:
    """Draws the figures one by one, the main one first, each with a unique name and a caption."""
    parts = list(results.by_study())
    taken: set[str] = set()
    for reporter, part in parts:
        for name, caption, figure in _of_study(reporter.study, part, results.overviews(reporter)):
            if len(parts) > 1:
                caption = f"{subject(part.settings)}. {caption}"
                name = f"{reporter.home}_{name}" if name in taken else name
            if name in taken:
                name = f"{name}_{len(taken)}"
            taken.add(name)
            yield name, caption, figure
    measures = [measured.measure for measured in results.measures()]
    yield from effect_figures(results, {m.name for m in measures if m.kind == "accuracy"})
    yield from recall_figures(results)
    yield from subset_figures(results)
    yield from metric_figures(results)


def _of_study(study: type[Study], results: Tables, overviews: list[Overview]) -> Iterator[Picture]:
    """Draws one study's figures. Its special ones lead, unless one measure has several settings."""
    swept = [overview for overview in overviews if overview.is_asked and overview.axes]
    by_settings = _by_settings(swept)
    special = iter(study.figures(results))
    first_special = None
    if not (len(overviews) == 1 and len(overviews[0].swept) > 1):
        first_special = next(special, None)
    if first_special:
        yield first_special
    else:
        yield from islice(by_settings, 1)
    yield from special
    yield from measure_curves(results, [o.measure for o in overviews], study.curves_figure)
    yield from by_settings


def _by_settings(overviews: list[Overview]) -> Iterator[Picture]:
    """Draws each measure against its sweep. After the first, a figure's name has its measure's."""
    for overview in overviews:
        name, caption, figure = overview_figure(overview)
        if overview is not overviews[0]:
            name += "_" + re.sub(r"\W", "_", overview.measure.name)
        yield name, caption, figure
