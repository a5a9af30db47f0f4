"""The threshold study: for each seed, the largest dataset that a bisection finds fitted."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

from memlab.analysis.placement import bisect
from memlab.answers.base_model import describe_base
from memlab.answers.measured import Measured
from memlab.answers.overview import overviews
from memlab.answers.statements import Panel, Statement
from memlab.answers.tables import Configuration, Tables
from memlab.config.settings import Size
from memlab.errors import SettingError
from memlab.store.trial import Finder, Run, Trace, Trial, TrialSpec
from memlab.studies.fitting import FittingStudy
from memlab.studies.fitting.tables import model_summary, probe_curves
from memlab.studies.threshold import answer
from memlab.studies.threshold.tables import RESULT_COLUMNS, summary_row, thresholds_table
from memlab.tasks.base import Task
from memlab.training.protocol import Protocol, Updates

if TYPE_CHECKING:
    from memlab.answers.figures.style import Picture


@dataclass(frozen=True, kw_only=True)
class ThresholdStudy(FittingStudy):
    """Runs one search for each seed, and reports the largest size that it fitted.

    Attributes:
        resolution: The search ends when a fitted size and a failed one are this close.
        rerun_epochs: If given, a probe that used up its epochs is trained again with this many.
    """

    name = home = "threshold"
    table_names = ("thresholds", "threshold_summary", "lr_search")

    resolution: Size
    rerun_epochs: Updates | None

    def check(
        self, task: Task, protocol: Protocol, seeds: Sequence[int], sizes: Sequence[int] | None
    ) -> list[str]:
        """Refuses a rerun that has no more epochs than a first try, or that is doubled too."""
        if rerun := self.rerun_epochs:
            if not protocol.max_epochs or rerun <= protocol.max_epochs:
                raise SettingError(
                    f"study.rerun_epochs={rerun}: needs a smaller protocol.max_epochs"
                )
            if protocol.double_budget:
                raise SettingError(
                    f"study.rerun_epochs={rerun}: needs protocol.double_budget=false"
                )
        return super().check(task, protocol, seeds, sizes)

    # The search

    def next_size(self, fitted: Mapping[int, bool]) -> int | None:
        """Returns the size to try, given whether each one so far was fitted; None at the end."""
        return bisect(fitted, self.first_size, self.max_size, self.resolution)

    def search(self, recipe: dict[str, Any], run: Run, find: Finder) -> Trace:
        """Follows the bisection through the stored trials, up to the first that is missing."""
        trials: list[Trial] = []
        while size := self.next_size({trial.spec.size: trial.fitted for trial in trials}):
            spec = TrialSpec(recipe, size, run.seed)
            trial = find(spec)
            if trial and trial.outcome == "budget" and self.rerun_epochs:
                trials.append(trial)
                spec = spec.with_protocol(max_epochs=self.rerun_epochs)
                trial = find(spec)
            if trial is None:
                return Trace(run, trials, spec)
            trials.append(trial)
        return Trace(run, trials, None)

    def search_again(self, recipe: dict[str, Any], first: Trace, find: Finder) -> Trace:
        """Repeats the whole bisection under another recipe."""
        return self.search(recipe, first.run, find)

    # The answer

    @classmethod
    def tables(cls, configuration: Configuration) -> Iterator[tuple[str, pd.DataFrame]]:
        """Yields `thresholds`, with a row for each seed, `threshold_summary`, and any `curves`."""
        thresholds = thresholds_table(configuration)
        yield "thresholds", thresholds
        yield "threshold_summary", pd.DataFrame([summary_row(configuration, thresholds)])
        yield from probe_curves(configuration)

    @classmethod
    def measures(cls, results: Tables) -> Iterator[Measured]:
        """Yields each configuration's thresholds, with the published mean beside them."""
        return answer.measures(results)

    @classmethod
    def describe(cls, results: Tables) -> Iterator[Statement]:
        """Says how many examples are memorized, and whether other training might fit more."""
        yield from answer.describe(results)
        yield from describe_base(results)

    @classmethod
    def figures(cls, results: Tables) -> "Iterator[Picture]":
        """Yields the thresholds against depth and against heads, beside the published ones."""
        from memlab.studies.threshold.figures import figures

        for overview in overviews(results, answer.measures(results)):
            yield from figures(overview)

    @classmethod
    def tracked(cls, configuration: Configuration) -> dict[str, Any]:
        """Returns each finished search's result and, once all are finished, the mean and median."""
        thresholds = thresholds_table(configuration)
        values = model_summary(configuration)
        for row in thresholds.query("finished").to_dict("records"):
            values |= {f"seed_{row['seed']}/{column}": row[column] for column in RESULT_COLUMNS}
        if thresholds["finished"].all():
            summary = summary_row(configuration, thresholds)
            values["threshold_mean"] = float(summary["mean"])
            values["threshold_median"] = float(summary["median"])
        return values

    @classmethod
    def panels(cls, results: Tables) -> Iterator[Panel]:
        """Yields the mean threshold against depth and heads, and then each search's probes."""
        for name, key in ("depth", "num_layers"), ("heads", "num_heads"):
            if f"model.{key}" in results.settings and results.settings[f"model.{key}"].count():
                title = f"Each job's mean threshold against {name}"
                yield Panel("Thresholds", title, key, ("threshold_mean",), of_summaries=True)
        yield from super().panels(results)
