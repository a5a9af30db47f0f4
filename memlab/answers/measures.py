"""What a study offers for comparison, and the settings through which it can be measured better."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from memlab.analysis.comparison import Outcomes, Sample


@dataclass(frozen=True)
class Remedies:
    """The setting that carries out each part of an `Advice`. None if the study has none."""

    sizes: str | None = None
    budget: str | None = None
    step: str | None = None
    elsewhere: str = ""  # where to make the changes, if the study's own command cannot take them


@dataclass(frozen=True)
class Measure:
    """One configuration's runs, for one thing that was measured."""

    configuration: str
    name: str  # threshold, n50 or updates
    sample: Sample | Outcomes
    remedies: Remedies
    split: str | None = None
    level: float | None = None
    question: bool = True  # False if it is exploratory


REASONS = {
    "range": "the sizes tried do not bracket the critical size",
    "censored": "too many runs are censored",
    "coarse": "evaluations are too coarse",
    "seeds": "there are too few seeds",
    "level": "the level is met before training",
}
THRESHOLD_REASONS = REASONS | {
    "censored": "too many searches stopped at study.max_size",
    "coarse": "study.resolution is too coarse",
    "level": "not even the smallest size was fitted",
}
N50_REASONS = THRESHOLD_REASONS | {
    "range": "the model fits even study.max_size",
    "seeds": "there are too few trials",
}
