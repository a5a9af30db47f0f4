"""What a job set out to do, as plain data: enough to find its trials without running its code."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from memlab.results.trial import digest
from memlab.settings import build
from memlab.studies.base import Finder, Run, Study, Trace
from memlab.studies.crossing import CrossingStudy
from memlab.studies.threshold import ThresholdStudy

STUDIES: dict[str, type[Study]] = {"threshold": ThresholdStudy, "crossing": CrossingStudy}


@dataclass(frozen=True)
class Manifest:
    configuration: str  # a short hash; rows are pooled only where it is equal
    settings: dict[str, Any]  # under the dotted names that Hydra takes
    recipe: dict[str, Any]
    bits_per_example: float | None
    sweep: str | None
    seeds: list[int]
    sizes: list[int] | None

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
        return self.study.trace(self.recipe, run, find)
