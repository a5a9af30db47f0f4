"""A trial's specification, which names it, and its result."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

# One list per measure, one entry per evaluation: `updates`, `epochs`, `loss` and `train`, and in a
# crossing study `val`, `suffix` and `cells`. A loss that is not finite is stored as None.
Curve = dict[str, list[Any]]

BUDGETS = ("max_epochs", "max_updates")
PER_TRIAL = ("lr", *BUDGETS)  # the settings of a protocol that a study may vary within a job


def digest(value: Any, length: int = 20) -> str:
    text = json.dumps(value, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()[:length]


def with_protocol(recipe: dict[str, Any], **changes: Any) -> dict[str, Any]:
    return {**recipe, "protocol": {**recipe["protocol"], **changes}}


@dataclass(frozen=True)
class TrialSpec:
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
    spec: TrialSpec
    outcome: str  # fitted, plateau, crossed, budget or diverged
    curve: Curve
    budget: int  # updates allowed
    parameters: int
    seen_target_share: float | None  # held-out examples whose answer also occurs in training
    seconds: float
    versions: dict[str, str]

    @property
    def fitted(self) -> bool:
        return self.outcome == "fitted"

    def last(self, measure: str) -> Any:
        return self.curve[measure][-1] if measure in self.curve else None
