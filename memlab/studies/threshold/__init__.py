"""The threshold study: for each seed, the largest dataset that a bisection finds fitted."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pandas import DataFrame

from memlab.analysis.placement import bisect
from memlab.answers.base_model import describe_base
from memlab.answers.measured import Measured
from memlab.answers.statements import Panel, Statement
from memlab.answers.tables import Configuration, Tables
from memlab.config.settings import Size
from memlab.errors import SettingError
from memlab.store.trial import (
    Finder,
    Run,
    Trace,
    Trial,
    TrialSpec,
)
from memlab.studies.fitting import FittingStudy
from memlab.studies.threshold import answer
from memlab.tasks.base import Task
from memlab.training.protocol import Protocol, Updates

if TYPE_CHECKING:
    from memlab.answers.figures.style import Picture


@dataclass(frozen=True, kw_only=True)
class ThresholdStudy(FittingStudy):
    """Runs one search for each seed, and reports the largest size that it fitted."""

    name = home = "threshold"
    table_names = ("thresholds", "threshold_summary", "lr_search")

    resolution: Size
    rerun_epochs: Updates | None

    def next_size(self, fitted: Mapping[int, bool]) -> int | None:
        return bisect(fitted, self.first_size, self.max_size, self.resolution)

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

    def search(self, recipe: dict[str, Any], run: Run, find: Finder) -> Trace:
        trials: list[Trial] = []
        while (size := self.next_size({t.spec.size: t.fitted for t in trials})) is not None:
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
        return self.search(recipe, first.run, find)

    @classmethod
    def tables(cls, configuration: Configuration) -> Iterable[tuple[str, DataFrame]]:
        return answer.tables(configuration)

    @classmethod
    def tracked(cls, configuration: Configuration) -> dict[str, Any]:
        return answer.tracked(configuration)

    @classmethod
    def measures(cls, results: Tables) -> Iterable[Measured]:
        return answer.measures(results)

    @classmethod
    def describe(cls, results: Tables) -> Iterable[Statement]:
        return [*answer.describe(results), *describe_base(results)]

    @classmethod
    def panels(cls, results: Tables) -> Iterable[Panel]:
        return answer.panels(results)

    @classmethod
    def figures(cls, results: Tables) -> "Iterable[Picture]":
        from memlab.studies.threshold.figures import figures

        return figures(results)
