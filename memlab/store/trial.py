"""A trial's specification, which names it, and its result."""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

# One list per measure, one entry per evaluation: `updates`, `epochs`, `loss` and `train`, and
# whatever else the study and the metrics measure. A value that is not finite is stored as None.
Curve = dict[str, list[Any]]

MAX_SEED = 2**32 - 1  # that a user may ask for
BUDGETS = ("max_epochs", "max_updates")
PER_TRIAL = ("lr", *BUDGETS)  # the settings of a protocol that a study may vary within a job


def digest(value: Any, length: int = 20) -> str:
    """A short hash of plain data."""
    text = json.dumps(value, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()[:length]


def with_protocol(recipe: dict[str, Any], **changes: Any) -> dict[str, Any]:
    return {**recipe, "protocol": {**recipe["protocol"], **changes}}


@dataclass(frozen=True)
class TrialSpec:
    """Everything that decides how a trial goes."""

    recipe: dict[str, Any]  # the identities of the model, task, protocol and stop rule
    size: int
    seed: int

    def as_dict(self) -> dict[str, Any]:
        return {**self.recipe, "size": self.size, "seed": self.seed}

    @cached_property
    def name(self) -> str:
        return digest(self.as_dict())

    @property
    def protocol(self) -> dict[str, Any]:
        return self.recipe["protocol"]

    def with_protocol(self, **changes: Any) -> "TrialSpec":
        return TrialSpec(with_protocol(self.recipe, **changes), self.size, self.seed)


@dataclass(frozen=True)
class Trial:
    """One model trained once, on one training set, to its end."""

    spec: TrialSpec
    outcome: str  # fitted, plateau, crossed, budget, diverged, or a word from a user's study
    curve: Curve
    budget: int  # updates allowed
    parameters: int
    seen_target_share: float | None  # held-out examples whose answer also occurs in training
    seconds: float
    versions: dict[str, str]
    # By each metric's name: the hash of its `source`, and the `columns` that it gave the curve.
    metrics: dict[str, dict[str, Any]] = field(default_factory=dict)
    final: dict[str, Any] = field(default_factory=dict)  # what was measured only at its end

    @property
    def fitted(self) -> bool:
        return self.outcome == "fitted"

    def last(self, measure: str) -> Any:
        """The measure at the last evaluation, or None if it was not measured."""
        return self.curve[measure][-1] if measure in self.curve else None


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


@dataclass(frozen=True)
class Manifest:
    configuration: str  # a short hash; rows are pooled only where it is equal
    settings: dict[str, Any]  # under the dotted names that Hydra takes
    recipe: dict[str, Any]
    bits_per_example: float | None
    sweep: str | None
    seeds: list[int]
    sizes: list[int] | None
    command: str | None = None
    # A file of format 1 has none of these.
    study: str | None = None  # the study's name, which is "custom" for a user's
    shape: dict[str, Any] | None = None  # the task's
    supply: int | None = None  # all that the task can supply, if a size was given as a share of it
    room: int | None = None  # the largest size to advise, for a task from a user's file or code
    notes: list[str] = field(default_factory=list)  # for the reader of the report

    @property
    def name(self) -> str:
        return f"{self.configuration}-{digest([self.sweep, self.seeds, self.sizes], 8)}"

    @property
    def study_name(self) -> str:
        return str(self.study or self.recipe["stop"]["name"])

    @property
    def runs(self) -> list[Run]:
        """A run for each seed at each size."""
        sizes: Sequence[int | None] = self.sizes or [None]
        return [Run(seed, size) for size in sizes for seed in self.seeds]

    def group(self, name: str) -> dict[str, Any]:
        """The settings of one group, such as `study`, without the group's name."""
        prefix = f"{name}."
        return {k.removeprefix(prefix): v for k, v in self.settings.items() if k.startswith(prefix)}
