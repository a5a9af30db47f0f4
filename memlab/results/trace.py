"""A run, and how far it has come among the stored trials."""

from collections.abc import Callable
from dataclasses import dataclass, field

from memlab.results.trial import Trial, TrialSpec

Finder = Callable[[TrialSpec], Trial | None]  # gives a stored trial, or None if there is none


@dataclass(frozen=True, order=True)
class Run:
    """A chain of trials in which each depends on the last: one search, or one trial at a size."""

    seed: int
    size: int | None


@dataclass(frozen=True)
class Trace:
    """The trials that a run has finished, and the one that it needs next."""

    run: Run
    trials: list[Trial]
    missing: TrialSpec | None  # None once the run is finished
    tuning: list[Trial] = field(default_factory=list)  # the search for a learning rate
    doubled: list[Trial] = field(default_factory=list)  # the repeat with twice the budget

    @property
    def every_trial(self) -> list[Trial]:
        return self.tuning + self.trials + self.doubled
