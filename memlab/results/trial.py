"""A trial's specification, which names it, and its result."""

import hashlib
import json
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

    @property
    def fitted(self) -> bool:
        return self.outcome == "fitted"

    def last(self, measure: str) -> Any:
        """The measure at the last evaluation, or None if it was not measured."""
        return self.curve[measure][-1] if measure in self.curve else None
