"""Draws a folder's figures: each study's own, and those that any study has."""

from collections.abc import Iterator
from typing import Any

from memlab.answers.figures import common
from memlab.answers.figures.style import FORMATS, Picture, styled, write_figures
from memlab.answers.labels import subject
from memlab.answers.overview import Overview

__all__ = ["FORMATS", "pictures", "styled", "write_figures"]


def pictures(results: Any) -> Iterator[Picture]:
    """The figures of a `Results` one by one, each with its name and caption. The main one leads."""
    taken, parts = set[str](), [*results.by_study()]
    for study, own in parts:
        overviews = [each for each in Overview.each(own, study["measures"](own)) if each.axes]
        leading = map(common.overview_figure, (each for each in overviews if each.leads))
        following = map(common.overview_figure, (each for each in overviews if not each.leads))
        for each in leading, study["figures"](own), following:
            for name, caption, figure in each:
                name = f"{study.home}_{name}" if name in taken and len(parts) > 1 else name
                name += f"_{len(taken)}" * (name in taken)
                taken.add(name)
                yield name, f"{subject(own.settings)}. " * (len(parts) > 1) + caption, figure
    yield from common.effect_figures(results)
    yield from common.recall_figures(results)
    yield from common.subset_figures(results)
    yield from common.metric_figures(results)
