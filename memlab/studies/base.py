"""What a study must decide: when a trial ends, and which trial comes next."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from memlab.protocol import Protocol
from memlab.results.trial import Curve, Trial, TrialSpec
from memlab.settings import Component

Finder = Callable[[TrialSpec], Trial | None]


@dataclass(frozen=True, order=True)
class Run:
    """A chain of trials in which each depends on the last: one search, or one crossing trial."""

    seed: int
    size: int | None


@dataclass(frozen=True)
class Trace:
    """How far a run has come."""

    run: Run
    trials: list[Trial]
    missing: TrialSpec | None  # None once the run is finished
    tuning: list[Trial] = field(default_factory=list)  # the search for a learning rate
    doubled: list[Trial] = field(default_factory=list)  # the repeat with twice the budget


@dataclass(frozen=True, kw_only=True)
class Study(Component, ABC):
    @abstractmethod
    def stop_rule(self) -> dict[str, Any]:
        """The part of the study that changes a trial, and so belongs in its name."""

    @abstractmethod
    def early_outcome(self, curve: Curve, protocol: Protocol, at_budget: bool) -> str | None: ...

    @abstractmethod
    def trace(self, recipe: dict[str, Any], run: Run, find: Finder) -> Trace:
        """Follows a run through the trials that `find` knows."""

    def outcome(self, curve: Curve, protocol: Protocol, budget: int) -> str | None:
        """Why a trial ends at its latest evaluation, or None if it goes on."""
        if curve["loss"][-1] is None:
            return "diverged"
        at_budget = curve["updates"][-1] >= budget
        return self.early_outcome(curve, protocol, at_budget) or ("budget" if at_budget else None)
