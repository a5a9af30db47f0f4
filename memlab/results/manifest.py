"""What a job set out to do, as plain data: enough to find its trials without running its code."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from memlab.results.trial import BUDGETS, digest, with_protocol
from memlab.settings import build
from memlab.studies.base import Finder, Run, Study, Trace
from memlab.studies.capacity import CapacityStudy
from memlab.studies.crossing import CrossingStudy
from memlab.studies.fitting import FittingStudy
from memlab.studies.learning_rate import search_rate
from memlab.studies.threshold import ThresholdStudy

STUDIES: dict[str, type[Study]] = {
    study.name: study for study in (ThresholdStudy, CapacityStudy, CrossingStudy)
}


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

    @property
    def name(self) -> str:
        return f"{self.configuration}-{digest([self.sweep, self.seeds, self.sizes], 8)}"

    @cached_property
    def study(self) -> Study:
        group = "study."
        values = {k.removeprefix(group): v for k, v in self.settings.items() if k.startswith(group)}
        return build(STUDIES[self.recipe["stop"]["name"]], values, group)

    @property
    def runs(self) -> list[Run]:
        sizes: Sequence[int | None] = self.sizes or [None]
        return [Run(seed, size) for size in sizes for seed in self.seeds]

    def trace(self, run: Run, find: Finder) -> Trace:
        """A run's stages: choosing a learning rate, the study, and a repeat at twice the budget."""
        study, recipe = self.study, self.recipe
        if not isinstance(study, FittingStudy):
            return study.trace(recipe, run, find)
        tuning = []
        if rates := self.settings.get("protocol.lr_search"):
            search = search_rate(recipe, rates, study.max_size, find)
            if search.missing:
                return Trace(run, [], search.missing, search.trials)
            tuning, recipe = search.trials, with_protocol(recipe, lr=search.chosen)
        trace = replace(study.trace(recipe, run, find), tuning=tuning)
        if trace.missing or not self.settings.get("protocol.double_budget"):
            return trace
        twice = {key: 2 * recipe["protocol"][key] for key in BUDGETS if recipe["protocol"][key]}
        again = study.trace_again(with_protocol(recipe, **twice), trace, find)
        return replace(trace, missing=again.missing, doubled=again.trials)
