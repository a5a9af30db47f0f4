"""The threshold study's settings and its choice of trials."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from memlab.config.settings import Size
from memlab.errors import SettingError
from memlab.store.trial import Finder, Run, Trace, Trial, TrialSpec
from memlab.studies.fitting import FittingStudy
from memlab.studies.threshold.search import ThresholdSearch, verdicts
from memlab.tasks.base import Task
from memlab.training.protocol import Protocol, Updates

if TYPE_CHECKING:
    from pandas import DataFrame

    from memlab.answers.measures import Measure
    from memlab.answers.plotting import Picture
    from memlab.answers.summary import Panel, Statement
    from memlab.answers.tables import Configuration, Tables


@dataclass(frozen=True, kw_only=True)
class ThresholdStudy(FittingStudy):
    """Runs one search for each seed, and reports the largest size that it fitted."""

    name = "threshold"
    table_names = ("thresholds", "threshold_summary", "lr_search")

    resolution: Size
    rerun_epochs: Updates | None

    def next_size(self, fitted: Mapping[int, bool]) -> int | None:
        return ThresholdSearch(self.first_size, self.max_size, self.resolution).next_size(fitted)

    def check(
        self, task: Task, protocol: Protocol, seeds: Sequence[int], sizes: Sequence[int] | None
    ) -> list[str]:
        if rerun := self.rerun_epochs:
            if rerun <= (protocol.max_epochs or rerun):
                raise SettingError(
                    f"study.rerun_epochs={rerun}: needs a smaller protocol.max_epochs"
                )
            if protocol.double_budget:
                raise SettingError(
                    f"study.rerun_epochs={rerun}: needs protocol.double_budget=false"
                )
        return super().check(task, protocol, seeds, sizes)

    def trace(self, recipe: dict[str, Any], run: Run, find: Finder) -> Trace:
        trials: list[Trial] = []
        while (size := self.next_size(verdicts(trials))) is not None:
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

    def trace_again(self, recipe: dict[str, Any], first: Trace, find: Finder) -> Trace:
        return self.trace(recipe, first.run, find)

    def tables(self, configuration: Configuration) -> Iterable[tuple[str, DataFrame]]:
        from memlab.studies.threshold.tables import threshold_tables

        return threshold_tables(configuration)

    def tracked(self, configuration: Configuration) -> dict[str, Any]:
        from memlab.studies.threshold.tables import tracked

        return tracked(configuration)

    @classmethod
    def measures(cls, results: Tables) -> Iterable[Measure]:
        from memlab.studies.threshold.samples import threshold_measures

        return threshold_measures(results)

    @classmethod
    def describe(cls, results: Tables) -> Iterable[Statement]:
        from memlab.studies.threshold.findings import describe

        return describe(results)

    @classmethod
    def figures(cls, results: Tables) -> Iterable[Picture]:
        from memlab.studies.threshold.figures import threshold_figures

        return threshold_figures(results)

    @classmethod
    def panels(cls, results: Tables) -> Iterator[Panel]:
        from memlab.answers.summary import Panel

        for name, key in ("depth", "num_layers"), ("heads", "num_heads"):
            if f"model.{key}" in results.settings and results.settings[f"model.{key}"].count():
                title = f"Each job's mean threshold against {name}"
                yield Panel("Thresholds", title, key, ("threshold_mean",), of_summaries=True)
        yield from super().panels(results)
