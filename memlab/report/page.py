"""Writes report.html, one file that needs no network, and shows results in a notebook."""

import base64
import io
import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from memlab.answers.figures.style import styled
from memlab.answers.labels import labels
from memlab.report.answer import Summary
from memlab.report.drawing import pictures
from memlab.report.folder import ReportedFolder
from memlab.store.trial import Trace, Trial
from memlab.version import __version__

MAX_SEARCHES = 150
MAX_POINTS = 30
PLOT = {"left": 46, "right": 350, "top": 10, "bottom": 170}


@dataclass(frozen=True)
class SearchPanel:
    """One seed's search among sizes, as the page shows it."""

    seed: int
    finished: bool
    trials: list[Trial]
    plot: dict[str, Any]


def render(results: ReportedFolder, summary: Summary, captions: dict[str, str]) -> str:
    """The page, with the figures that `captions` names, which must have been saved."""
    paths = {name: results.folder / "figures" / f"{name}.png" for name in captions}
    configurations = results.configurations.values()
    stages = [trace.every_trial for c in configurations for trace in c.traces]
    # A run that has no size of its own is a search among sizes.
    searched = {
        key: c.traces
        for key, c in results.configurations.items()
        if any(trace.run.size is None for trace in c.traces)
    }
    trials = {trial.spec.name: trial for stage in stages for trial in stage}.values()
    settings = results.settings
    return _template("page.html").render(
        name=results.folder.resolve().name,
        summary=summary,
        figures=[_embedded(captions[name], path.read_bytes()) for name, path in paths.items()],
        searches=list(_searches(searched, labels(results.settings.loc[list(searched)]))),
        all_searches=sum(map(len, searched.values())),
        frame=PLOT,
        commands=sorted({command.text() for c in configurations for command in c.commands}),
        machines=Counter(tuple(trial.versions.items()) for trial in trials).most_common(),
        seconds=sum(trial.seconds for trial in trials),
        settings={key: column.dropna().unique() for key, column in settings.items()},
        version=__version__,
    )


def in_a_notebook(results: ReportedFolder, summary: Summary) -> str:
    """The top of the page: the answer, the main figure and the main table."""
    figures = []
    with styled():
        for _, caption, figure in itertools.islice(pictures(results), 1):
            figure.savefig(picture := io.BytesIO(), format="png", dpi=150)
            figures.append(_embedded(caption, picture.getvalue()))
    return str(_template("parts.html").module.top(summary, figures))  # type: ignore[attr-defined]


def _template(name: str) -> jinja2.Template:
    """Loads a Jinja template from this folder. It escapes all that it is given."""
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    ).get_template(name)


def _embedded(caption: str, png: bytes) -> tuple[str, str]:
    """Returns a caption with its figure in Base64, for a page that needs no other file."""
    return caption, base64.b64encode(png).decode()


def _searches(
    searched: dict[str, list[Trace]], names: Any
) -> Iterator[tuple[str, list[SearchPanel]]]:
    """Yields each configuration's name with a panel for each seed, up to `MAX_SEARCHES` in all."""
    room = MAX_SEARCHES
    for key, every in searched.items():
        traces = [trace for trace in every if trace.trials][:room]
        room -= len(traces)
        if traces:
            yield (
                names[key],
                [SearchPanel(t.run.seed, not t.missing, t.trials, _plot(t.trials)) for t in traces],
            )


def _plot(trials: Sequence[Trial]) -> dict[str, Any]:
    """Loss against updates on log axes, as coordinates for SVG."""
    curves = []
    for trial in trials:
        points = np.array([trial.curve["updates"], trial.curve["loss"]], dtype=float).T
        kept = np.unique(np.geomspace(1, len(points), MAX_POINTS).round().astype(int)) - 1
        curves.append(np.log10(points[kept][np.isfinite(points[kept, 1])].clip(min=1e-6)))
    everything = np.vstack(curves) if any(map(len, curves)) else np.zeros((1, 2))
    low = np.floor(everything.min(0))
    high = np.maximum(np.ceil(everything.max(0)), low + 1)
    start, end = (np.array([PLOT[x], PLOT[y]]) for x, y in (("left", "bottom"), ("right", "top")))

    def place(logs: Any) -> Any:
        return (start + (logs - low) / (high - low) * (end - start)).round().astype(int)

    def ticks(axis: int) -> list[tuple[int, str]]:
        powers = range(int(low[axis]), int(high[axis]) + 1, math.ceil((high - low)[axis] / 5))
        return [(place(np.full(2, power))[axis], f"{10.0**power:g}") for power in powers]

    lines = [" ".join(f"{x},{y}" for x, y in place(curve)) for curve in curves]
    return {"lines": lines, "x": ticks(0), "y": ticks(1)}
