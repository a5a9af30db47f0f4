"""The capacity study: trials for N50, the dataset size that a model fits half of the time."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count, pairwise
from typing import TYPE_CHECKING, Annotated, Any

from pandas import DataFrame

from memlab.analysis.placement import next_size
from memlab.answers.base_model import describe_base
from memlab.answers.measured import Measured
from memlab.answers.statements import Panel, Statement
from memlab.answers.tables import Configuration, Tables
from memlab.config.settings import Between
from memlab.errors import SettingError
from memlab.store.trial import (
    MAX_SEED,
    Finder,
    Run,
    Trace,
    Trial,
    TrialSpec,
)
from memlab.studies.capacity import answer
from memlab.studies.fitting import FittingStudy
from memlab.tasks.base import Task
from memlab.training.protocol import Protocol

if TYPE_CHECKING:
    from memlab.answers.figures.style import Picture

# Run s takes its trials' seeds from a block that starts at 10,000 s. Each stage has its own part
# of the block, so that asking for more trials keeps those already made.
SEEDS_PER_RUN = 10_000
REPEAT_SEEDS, OVERLOAD_SEEDS = 3_000, 6_000


@dataclass(frozen=True, kw_only=True)
class CapacityStudy(FittingStudy):
    """Places trials where they tell most about N50, then a few beyond it for the peak of bits."""

    name = home = "capacity"
    table_names = ("capacity", "scaling", "cover", "lr_search")

    trials: Annotated[int, Between(2, 1000)]
    overload: tuple[Annotated[float, Between(1, 1000)], ...] | None

    def check(
        self, task: Task, protocol: Protocol, seeds: Sequence[int], sizes: Sequence[int] | None
    ) -> list[str]:
        if max(seeds) >= (limit := MAX_SEED // SEEDS_PER_RUN):
            raise SettingError(f"seed={max(seeds)}: must be below {limit:,} in a capacity study")
        return super().check(task, protocol, seeds, sizes)

    def search(self, recipe: dict[str, Any], run: Run, find: Finder) -> Trace:
        placed = self._place(recipe, run, find, self.first_size, self.trials, _seeds(run))
        if placed.missing:
            return placed
        trials = placed.trials
        # A model stores most when it has more than it can fit, so the peak lies beyond N50.
        centre = self._next(trials, self.first_size)
        sizes = sorted({min(round(f * centre), self.max_size) for f in self.overload or ()})
        for size, seed in zip(sizes, _seeds(run, OVERLOAD_SEEDS), strict=False):
            if (trial := find(spec := TrialSpec(recipe, size, seed))) is None:
                return Trace(run, trials, spec)
            trials.append(trial)
        return Trace(run, trials, None)

    def search_again(self, recipe: dict[str, Any], first: Trace, find: Finder) -> Trace:
        placed = [t for t in first.trials if t.spec.seed % SEEDS_PER_RUN < OVERLOAD_SEEDS]
        start, seeds = self._next(placed, self.first_size), _seeds(first.run, REPEAT_SEEDS)
        return self._place(recipe, first.run, find, start, self.trials // 2, seeds)

    def _place(
        self, recipe: dict[str, Any], run: Run, find: Finder, start: int, wanted: int,
        seeds: Iterator[int],
    ) -> Trace:  # fmt: skip
        """Follows trials from the size `start` on, until `wanted` of them lie near N50."""
        trials: list[Trial] = []
        while len(trials) - _approach(trials) < wanted:
            spec = TrialSpec(recipe, self._next(trials, start), next(seeds))
            if (trial := find(spec)) is None:
                return Trace(run, trials, spec)
            trials.append(trial)
        return Trace(run, trials, None)

    def _next(self, trials: Sequence[Trial], start: int) -> int:
        return next_size([(t.spec.size, t.fitted) for t in trials], start, self.max_size)

    @classmethod
    def tables(cls, configuration: Configuration) -> Iterable[tuple[str, DataFrame]]:
        return answer.tables(configuration)

    @classmethod
    def joint_tables(cls, results: Tables) -> Iterable[tuple[str, DataFrame]]:
        return answer.joint_tables(results)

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
        from memlab.studies.capacity.figures import figures

        return figures(results)


def _seeds(run: Run, offset: int = 0) -> Iterator[int]:
    return count(run.seed * SEEDS_PER_RUN + offset)


def _approach(trials: Sequence[Trial]) -> int:
    """How many of the first trials only doubled or halved toward N50, and so do not count."""
    for steps, (a, b) in enumerate(pairwise(trials)):
        if a.fitted != b.fitted or a.spec.size == b.spec.size:
            return steps
    return len(trials)
