"""Trials for N50, the size that a model fits half of the time. Each has a seed of its own."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count, pairwise
from typing import Annotated, Any

from memlab.results.trial import Trial, TrialSpec
from memlab.settings import Between
from memlab.studies.base import Finder, Run, Trace
from memlab.studies.fitting import FittingStudy
from memlab.studies.placement import next_size

# Run s takes its trials' seeds from a block that starts at 10,000 s. Each stage has its own part
# of the block, so that asking for more trials keeps those already made.
SEEDS_PER_RUN = 10_000
REPEAT_SEEDS, OVERLOAD_SEEDS = 3_000, 6_000


@dataclass(frozen=True, kw_only=True)
class CapacityStudy(FittingStudy):
    name = "capacity"

    trials: Annotated[int, Between(2, 1000)]
    overload: tuple[Annotated[float, Between(1, 1000)], ...] | None

    def trace(self, recipe: dict[str, Any], run: Run, find: Finder) -> Trace:
        trials: list[Trial] = []
        for spec in self._placed(recipe, trials, self.first_size, self.trials, _seeds(run)):
            if (trial := find(spec)) is None:
                return Trace(run, trials, spec)
            trials.append(trial)
        # A model stores most when it has more than it can fit, so the peak lies beyond N50.
        centre = self._next(trials, self.first_size)
        sizes = sorted({min(round(f * centre), self.max_size) for f in self.overload or ()})
        for size, seed in zip(sizes, _seeds(run, OVERLOAD_SEEDS), strict=False):
            if (trial := find(spec := TrialSpec(recipe, size, seed))) is None:
                return Trace(run, trials, spec)
            trials.append(trial)
        return Trace(run, trials, None)

    def trace_again(self, recipe: dict[str, Any], first: Trace, find: Finder) -> Trace:
        placed = [t for t in first.trials if t.spec.seed % SEEDS_PER_RUN < OVERLOAD_SEEDS]
        start, seeds = self._next(placed, self.first_size), _seeds(first.run, REPEAT_SEEDS)
        trials: list[Trial] = []
        for spec in self._placed(recipe, trials, start, self.trials // 2, seeds):
            if (trial := find(spec)) is None:
                return Trace(first.run, trials, spec)
            trials.append(trial)
        return Trace(first.run, trials, None)

    def _placed(
        self, recipe: dict[str, Any], done: list[Trial], start: int, wanted: int,
        seeds: Iterator[int],
    ) -> Iterator[TrialSpec]:  # fmt: skip
        while len(done) - _approach(done) < wanted:
            yield TrialSpec(recipe, self._next(done, start), next(seeds))

    def _next(self, trials: Sequence[Trial], start: int) -> int:
        return next_size([(t.spec.size, t.fitted) for t in trials], start, self.max_size)


def _seeds(run: Run, offset: int = 0) -> Iterator[int]:
    return count(run.seed * SEEDS_PER_RUN + offset)


def _approach(trials: Sequence[Trial]) -> int:
    """The first trials, which only walked toward the transition and do not count."""
    for steps, (a, b) in enumerate(pairwise(trials)):
        if a.fitted != b.fitted or a.spec.size == b.spec.size:
            return steps
    return len(trials)
