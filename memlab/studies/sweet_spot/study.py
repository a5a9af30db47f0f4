"""The sweet-spot study's settings, and the replay of its search over stored trials."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any

from memlab.config.settings import Between, Share, Size, label
from memlab.errors import SettingError
from memlab.store.trial import Finder, Manifest, Run, TrialSpec
from memlab.studies.crossing import CrossingStudy, crossings
from memlab.tasks.base import Task
from memlab.training.protocol import Protocol

if TYPE_CHECKING:
    from pandas import DataFrame

    from memlab.answers.measures import Measure
    from memlab.answers.summary import Statement
    from memlab.answers.tables import Configuration, Tables
    from memlab.studies.sweet_spot.search import Progress

MOST_TRIALS = 10_000


@dataclass(frozen=True, kw_only=True)
class SweetSpotStudy(CrossingStudy):
    """Finds the critical and the fastest size, and adds trials until it has a verdict."""

    name = "sweet_spot"
    in_rounds = True
    forecast_basis = "for this round alone, if no trial crosses before its budget ends"

    level: Share
    min_size: Size
    max_size: Size
    # These two only say how far the search goes, so changing them keeps the configuration.
    max_trials: Annotated[int, Between(3, MOST_TRIALS)] = label()
    all_claims: bool = label()

    def __post_init__(self) -> None:
        lower = [level for level in self.levels if level < self.level]
        object.__setattr__(self, "levels", (*lower, self.level))

    def check(
        self, task: Task, protocol: Protocol, seeds: Sequence[int], sizes: Sequence[int] | None
    ) -> list[str]:
        if sizes:
            raise SettingError(
                "size: a sweet_spot study picks its own sizes; "
                "add size=null, and set study.min_size and study.max_size"
            )
        if min(seeds):
            raise SettingError(f"seed={min(seeds)}: a sweet_spot study picks its own seeds, from 0")
        if self.min_size >= self.max_size:
            raise SettingError(
                f"study.min_size={self.min_size}: must be below study.max_size={self.max_size}"
            )
        task.check_size(self.max_size, "study.max_size")
        if not task.validation_size:
            raise SettingError("task: a sweet_spot study needs a task with held-out examples")
        return super().check(task, protocol, seeds, [self.max_size])

    def runs(self, manifest: Manifest, find: Finder) -> list[Run]:
        # The jobs of one configuration may differ in how far they go.
        own = manifest.group("study")
        progress = self.replay(manifest, find, own["max_trials"], own["all_claims"])
        return [Run(seed, size) for size, seed in progress.trials]

    def replay(
        self, manifest: Manifest, find: Finder, max_trials: int, all_claims: bool
    ) -> Progress:
        """Follows the search through the trials that `find` knows."""
        from memlab.studies.sweet_spot.search import Crossing, Outcome, search

        def outcome(size: int, seed: int) -> Outcome | None:
            if not (trial := find(TrialSpec(manifest.recipe, size, seed))):
                return None
            # A run that diverged could never have crossed, so it counts as watched to the end.
            times = {
                row["split"]: Crossing(
                    trial.budget if row["censored"] else row["updates"], row["censored"]
                )
                for row in crossings(trial.curve, [self.level])
            }
            return Outcome(times["val"], times["train"])

        return search(outcome, self.min_size, self.max_size, max_trials, all_claims)

    def stop_rule(self) -> dict[str, Any]:
        """A crossing study's, so that the two share their trials."""
        return super().stop_rule() | {
            "name": CrossingStudy.name,
            "revision": CrossingStudy.revision,
        }

    def tables(self, configuration: Configuration) -> Iterable[tuple[str, DataFrame]]:
        from memlab.studies.sweet_spot.tables import verdict_tables

        if not configuration.trials:
            return ()
        stored = {trial.spec.name: trial for trial in configuration.trials}
        most = max(self.max_trials, len(configuration.traces))
        progress = self.replay(
            configuration.manifest, lambda spec: stored.get(spec.name), most, self.all_claims
        )
        # A grid's tests would not allow for the search's choices and looks, so they are replaced.
        own = verdict_tables(progress, self.level, configuration)
        return (dict(super().tables(configuration)) | own).items()

    @classmethod
    def joint_tables(cls, results: Tables) -> Iterable[tuple[str, DataFrame]]:
        """No phase diagram: each configuration tries other sizes, so most cells would be empty."""
        return ()

    @classmethod
    def measures(cls, results: Tables) -> Iterable[Measure]:
        from memlab.studies.crossing.samples import REMEDIES, crossing_measures

        # The search picks its own seeds, and stops at its own verdict.
        grid = "in a grid over the sizes that they share (study=crossing reuses these trials)"
        return crossing_measures(results, replace(REMEDIES, elsewhere=grid))

    @classmethod
    def describe(cls, results: Tables) -> Iterable[Statement]:
        from memlab.studies.sweet_spot.findings import describe

        return describe(results)
