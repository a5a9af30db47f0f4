"""The sweet-spot study: a crossing study that picks its own sizes and seeds.

`search.py` has the rules.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from pandas import DataFrame

from memlab.analysis.findings import SEED_BLOCK, TEST, TrialTimes, times_of
from memlab.answers.measured import Measured
from memlab.answers.statements import Statement
from memlab.answers.tables import Configuration, Tables
from memlab.config.settings import Between, Share, Size, not_in_name
from memlab.errors import SettingError
from memlab.store.trial import Finder, Manifest, Run, TrialSpec, crossings, with_protocol
from memlab.studies.crossing import CrossingStudy
from memlab.studies.crossing.tables import trial_tables
from memlab.studies.crossing.times import crossing_times
from memlab.studies.sweet_spot import answer
from memlab.studies.sweet_spot.search import Search
from memlab.studies.sweet_spot.tables import search_tables
from memlab.tasks.base import Task
from memlab.training.protocol import Protocol
from memlab.training.rules import search_rate

MOST_TRIALS = 10_000


@dataclass(frozen=True, kw_only=True)
class SweetSpotStudy(CrossingStudy):
    """Finds the critical and the fastest size, and adds trials until it has a verdict.

    Attributes:
        level: The accuracy that the verdicts are about. Higher ones of `levels` are dropped.
        min_size: The least size to try.
        max_size: The greatest, whose slowdown is in question.
        max_trials: Where the search stops, if it has not ended before.
        all_claims: Whether it also tests that the fastest size lies above the critical one, and
            that more data is fitted sooner.
    """

    name = home = "sweet_spot"
    in_rounds = True
    forecast_basis = "for this round alone, if no trial crosses before its budget ends"

    level: Share
    min_size: Size
    max_size: Size
    # These two only say how far the search goes, so changing them keeps the configuration.
    max_trials: Annotated[int, Between(3, MOST_TRIALS)] = not_in_name()
    all_claims: bool = not_in_name()

    def __post_init__(self) -> None:
        lower = [level for level in self.levels if level < self.level]
        object.__setattr__(self, "levels", (*lower, self.level))

    def check(
        self, task: Task, protocol: Protocol, seeds: Sequence[int], sizes: Sequence[int] | None
    ) -> list[str]:
        """Refuses sizes and seeds, which it picks itself, and a task with no held-out set."""
        if sizes:
            raise SettingError(
                "size: a sweet_spot study picks its own sizes; "
                "add size=null, and set study.min_size and study.max_size"
            )
        if min(seeds):
            raise SettingError(f"seed={min(seeds)}: a sweet_spot study picks its own seeds")
        if self.min_size >= self.max_size:
            raise SettingError(
                f"study.min_size={self.min_size}: must be below study.max_size={self.max_size}"
            )
        task.check_size(self.max_size, "study.max_size")
        if not task.validation_size:
            raise SettingError("task: a sweet_spot study needs a task with held-out examples")
        return super().check(task, protocol, seeds, [self.max_size])

    def runs(self, manifest: Manifest, find: Finder) -> list[Run]:
        """Returns the runs of every round so far, up to the first that lacks a trial."""
        if search := self._search(manifest, find):
            return [Run(seed, size) for size, seed in search.trials]
        return [Run(0, self.max_size)]  # it carries the search for a learning rate, until that ends

    def choices(self, manifest: Manifest, find: Finder) -> dict[str, Any]:
        """Returns the sizes that are set against each other, and how far the whole rounds go."""
        search = self._search(manifest, find)
        if not search:
            return {}
        further = {split: list(sizes) for split, sizes in search.further.items()}
        progress = {"needed": search.needed, "complete": len(search.runs)}
        return {"rivals": search.rivals, "further": further, **progress}

    def tuning_sizes(self, manifest: Manifest, run: Run) -> list[int]:
        """Returns the largest size: its learning rate, used at all, can only hide a slowdown."""
        return [self.max_size]

    def _search(self, manifest: Manifest, find: Finder) -> Search | None:
        """Follows a job's search through the stored trials; None until it has a learning rate."""
        recipe = manifest.recipe
        if manifest.settings.get("protocol.lr_search"):
            learning_rate = search_rate(self, manifest, Run(0, self.max_size), find).chosen
            if learning_rate is None:
                return None
            recipe = with_protocol(recipe, lr=learning_rate)

        def times(size: int, seed: int) -> TrialTimes | None:
            """Returns a trial's crossing times, or None if it is not stored."""
            trial = find(TrialSpec(recipe, size, seed))
            return times_of(crossings(trial.curve, self.levels), trial.budget) if trial else None

        search = Search(self.min_size, self.max_size, manifest.settings["protocol.eval_every"])
        return search.follow(times, self.max_trials, self.all_claims, manifest.max_seeds)

    def stop_rule(self) -> dict[str, Any]:
        """Returns the stop rule of a crossing study, so that the two studies share their trials."""
        return super().stop_rule() | {
            "name": CrossingStudy.name,
            "revision": CrossingStudy.revision,
        }

    @classmethod
    def tables(cls, configuration: Configuration) -> Iterable[tuple[str, DataFrame]]:
        """Returns a crossing study's tables, with the search's own verdicts."""
        yield from trial_tables(configuration, with_tests=False)
        if configuration.trials:
            yield from search_tables(configuration)

    @classmethod
    def joint_tables(cls, results: Tables) -> Iterable[tuple[str, DataFrame]]:
        """Returns no phases: each configuration tries other sizes, so most cells would be empty."""
        return ()

    @classmethod
    def measures(cls, results: Tables) -> Iterable[Measured]:
        """Returns the times on the test seeds; or on all seeds, of a search that has none yet.

        The verdicts rest on the test seeds alone, since sizes were picked for their other runs.
        """
        if "crossings" not in results.measured:
            return ()
        runs = results.measured["crossings"]
        is_test = runs["seed"] // SEED_BLOCK == TEST
        has_tests = is_test.groupby(runs["configuration"]).transform("any")
        return crossing_times(results, runs[is_test | ~has_tests])

    @classmethod
    def describe(cls, results: Tables) -> Iterable[Statement]:
        """Says whether more data slows generalization, and gives the fastest and critical sizes."""
        return answer.describe(results)
