"""The sweet-spot study: a crossing study that picks its own sizes and seeds.

`memlab.analysis.search` has the rules. Here they are replayed over the stored trials.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import TYPE_CHECKING, Annotated, Any

from memlab.config.settings import Between, Share, Size, label
from memlab.errors import SettingError
from memlab.store.trial import (
    Finder,
    Manifest,
    Run,
    Trial,
    TrialSpec,
    crossings,
    with_protocol,
)
from memlab.studies.crossing import CrossingStudy
from memlab.study import RateSearch
from memlab.tasks.base import Task
from memlab.training.protocol import Protocol

if TYPE_CHECKING:
    from pandas import DataFrame

    from memlab.analysis.findings import TrialTimes
    from memlab.analysis.search import Search
    from memlab.answers.statements import Statement
    from memlab.answers.tables import Configuration, Tables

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
        if manifest.pooled_search:
            return [Run(seed, size) for size, seed in self._stored(manifest, find)]
        search = self._replay(manifest, find)
        # Until the rate is chosen, the first run carries the search for it.
        return [Run(seed, size) for size, seed in search.trials] if search else [self._first_run]

    def search_rate(self, manifest: Manifest, run: Run, find: Finder) -> RateSearch:
        """Searches at the largest size only. Using its rate everywhere can only hide a slowdown."""
        return super().search_rate(manifest, self._first_run, find)

    @property
    def _first_run(self) -> Run:
        return Run(0, self.max_size)

    def _replay(self, manifest: Manifest, find: Finder) -> Search | None:
        """Follows one job's search through the trials that `find` knows."""
        from memlab.analysis.search import Search

        recipe, own = manifest.recipe, manifest.group("study")
        if manifest.settings.get("protocol.lr_search"):
            if (rate := self.search_rate(manifest, self._first_run, find).chosen) is None:
                return None
            recipe = with_protocol(recipe, lr=rate)

        def times(size: int, seed: int) -> TrialTimes | None:
            trial = find(TrialSpec(recipe, size, seed))
            return self._times(trial) if trial else None

        search = Search(self.min_size, self.max_size, manifest.settings["protocol.eval_every"])
        return search.follow(times, own["max_trials"], own["all_claims"], manifest.max_seeds)

    def _stored(self, manifest: Manifest, find: Finder) -> Iterator[tuple[int, int]]:
        """The trials of a search of format 2, which gave round sizes the seeds from 0 up."""
        from memlab.analysis.search import round_sizes

        for size in round_sizes(self.min_size, self.max_size):
            for seed in count():
                if not find(TrialSpec(manifest.recipe, size, seed)):
                    break
                yield size, seed

    def _times(self, trial: Trial) -> TrialTimes:
        from memlab.analysis.findings import Crossing, TrialTimes

        # A run that diverged could never have crossed, so it counts as watched to the end.
        times = {
            row["split"]: Crossing(
                trial.budget if row["censored"] else row["updates"], row["censored"]
            )
            for row in crossings(trial.curve, [self.level])
        }
        return TrialTimes(times["val"], times["train"], max(trial.curve["val"]) >= min(self.levels))

    def stop_rule(self) -> dict[str, Any]:
        """The stop rule of a crossing study, so that the two studies share their trials."""
        return super().stop_rule() | {
            "name": CrossingStudy.name,
            "revision": CrossingStudy.revision,
        }

    def tables(self, configuration: Configuration) -> Iterator[tuple[str, DataFrame]]:
        from memlab.answers import sweet_spot
        from memlab.answers.crossing import trial_tables

        if not configuration.trials:
            return
        yield from trial_tables(configuration, self.levels, tested=False)
        stored = {t.spec.name: t for trace in configuration.traces for t in trace.every_trial}
        jobs = [job for job in configuration.jobs if not job.pooled_search]
        searches = [self._replay(job, lambda spec: stored.get(spec.name)) for job in jobs]
        if furthest := max(filter(None, searches), key=lambda s: len(s.trials), default=None):
            yield from sweet_spot.search_tables(furthest, self.level, configuration)
        else:
            runs = {(t.spec.size, t.spec.seed): self._times(t) for t in configuration.trials}
            yield from sweet_spot.pooled_tables(runs, self.level, configuration)

    @classmethod
    def joint_tables(cls, results: Tables) -> Iterable[tuple[str, DataFrame]]:
        """No phase diagram: each configuration tries other sizes, so most cells would be empty."""
        return ()

    @classmethod
    def describe(cls, results: Tables) -> Iterable[Statement]:
        from memlab.answers.sweet_spot import describe

        return describe(results)
