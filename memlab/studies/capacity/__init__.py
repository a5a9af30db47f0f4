"""The capacity study: trials for N50, the dataset size that a model fits half of the time."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import count, pairwise
from typing import TYPE_CHECKING, Annotated, Any

import pandas as pd

from memlab.analysis.placement import next_size
from memlab.answers.base_model import describe_base
from memlab.answers.measured import Measured
from memlab.answers.statements import Statement
from memlab.answers.tables import Configuration, Tables, table_of
from memlab.config.settings import Between
from memlab.errors import SettingError
from memlab.store.trial import MAX_SEED, Finder, Run, Trace, Trial, TrialSpec
from memlab.studies.capacity import answer
from memlab.studies.capacity.cover import cover_table
from memlab.studies.capacity.laws import scaling_rows
from memlab.studies.capacity.tables import capacity_of, capacity_row
from memlab.studies.fitting import FittingStudy
from memlab.studies.fitting.tables import model_summary, probe_curves
from memlab.tasks.base import Task
from memlab.training.protocol import Protocol

if TYPE_CHECKING:
    from memlab.answers.figures.style import Picture

# Run s takes its trials' seeds from a block that starts at 10,000 s. Each stage has its own part
# of the block, so that asking for more trials keeps those already made.
SEEDS_PER_RUN = 10_000
REPEAT_SEEDS = 3_000
OVERLOAD_SEEDS = 6_000


@dataclass(frozen=True, kw_only=True)
class CapacityStudy(FittingStudy):
    """Places trials where they tell most about N50, then a few beyond it for the peak of bits.

    Attributes:
        trials: How many of each seed's trials are placed near N50.
        overload: The multiples of N50 at which one more trial each is trained.
    """

    name = home = "capacity"
    table_names = ("capacity", "scaling", "cover", "lr_search")

    trials: Annotated[int, Between(2, 1000)]
    overload: tuple[Annotated[float, Between(1, 1000)], ...] | None

    def check(
        self, task: Task, protocol: Protocol, seeds: Sequence[int], sizes: Sequence[int] | None
    ) -> list[str]:
        """Refuses a seed so large that its block of trials' seeds would not fit."""
        limit = MAX_SEED // SEEDS_PER_RUN
        if max(seeds) >= limit:
            raise SettingError(f"seed={max(seeds)}: must be below {limit:,} in a capacity study")
        return super().check(task, protocol, seeds, sizes)

    # The search

    def search(self, recipe: dict[str, Any], run: Run, find: Finder) -> Trace:
        """Follows the trials near N50 and then those beyond it, up to the first that is missing."""
        placed = self._place(recipe, run, find, self.first_size, self.trials, _seeds(run))
        if placed.missing:
            return placed
        trials = placed.trials
        # A model stores most when it has more than it can fit, so the peak lies beyond N50.
        centre = self._next_size(trials, self.first_size)
        sizes = {min(round(multiple * centre), self.max_size) for multiple in self.overload or ()}
        for size, seed in zip(sorted(sizes), _seeds(run, OVERLOAD_SEEDS), strict=False):
            spec = TrialSpec(recipe, size, seed)
            trial = find(spec)
            if trial is None:
                return Trace(run, trials, spec)
            trials.append(trial)
        return Trace(run, trials, None)

    def search_again(self, recipe: dict[str, Any], first: Trace, find: Finder) -> Trace:
        """Follows half as many trials under another recipe, starting at the first search's N50."""
        placed = [
            trial for trial in first.trials if trial.spec.seed % SEEDS_PER_RUN < OVERLOAD_SEEDS
        ]
        start = self._next_size(placed, self.first_size)
        seeds = _seeds(first.run, REPEAT_SEEDS)
        return self._place(recipe, first.run, find, start, self.trials // 2, seeds)

    def _place(
        self,
        recipe: dict[str, Any],
        run: Run,
        find: Finder,
        start: int,
        wanted: int,
        seeds: Iterator[int],
    ) -> Trace:
        """Follows trials from the size `start` on, until `wanted` of them lie near N50."""
        trials: list[Trial] = []
        while len(trials) - _approach_length(trials) < wanted:
            spec = TrialSpec(recipe, self._next_size(trials, start), next(seeds))
            trial = find(spec)
            if trial is None:
                return Trace(run, trials, spec)
            trials.append(trial)
        return Trace(run, trials, None)

    def _next_size(self, trials: Sequence[Trial], start: int) -> int:
        """Returns the size that would tell most about N50 after these trials; at first, `start`."""
        history = [(trial.spec.size, trial.fitted) for trial in trials]
        return next_size(history, start, self.max_size)

    # The answer

    @classmethod
    def tables(cls, configuration: Configuration) -> Iterator[tuple[str, pd.DataFrame]]:
        """Yields `capacity`, whose one row pools all seeds, and any `curves` or `cover`."""
        yield "capacity", pd.DataFrame([capacity_row(configuration)])
        yield from probe_curves(configuration)
        yield from cover_table(configuration)

    @classmethod
    def joint_tables(cls, results: Tables) -> Iterator[tuple[str, pd.DataFrame]]:
        """Yields `scaling`, with the power laws of each family of models."""
        yield "scaling", table_of(scaling_rows(results))

    @classmethod
    def measures(cls, results: Tables) -> Iterator[Measured]:
        """Yields each configuration's N50, with its own confidence interval."""
        return answer.measures(results)

    @classmethod
    def describe(cls, results: Tables) -> Iterator[Statement]:
        """Says what N50 is or how it scales, and whether other training might fit more."""
        yield from answer.describe(results)
        yield from describe_base(results)

    @classmethod
    def figures(cls, results: Tables) -> "Iterator[Picture]":
        """Yields the figures of N50, of the trials behind it, of its scaling and of bits stored."""
        from memlab.studies.capacity.figures import figures

        return figures(results)

    @classmethod
    def tracked(cls, configuration: Configuration) -> dict[str, Any]:
        """Returns the model's dimensions and, once every run is finished, N50 with its limits."""
        if any(trace.missing for trace in configuration.traces):
            return model_summary(configuration)
        return model_summary(configuration) | asdict(capacity_of(configuration.trials))


def _seeds(run: Run, offset: int = 0) -> Iterator[int]:
    """Returns the seeds of a run's trials, from `offset` within its block."""
    return count(run.seed * SEEDS_PER_RUN + offset)


def _approach_length(trials: Sequence[Trial]) -> int:
    """Returns how many of the first trials only doubled or halved toward N50, and do not count."""
    for steps, (trial, following) in enumerate(pairwise(trials)):
        if trial.fitted != following.fitted or trial.spec.size == following.spec.size:
            return steps
    return len(trials)
