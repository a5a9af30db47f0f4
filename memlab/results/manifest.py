"""What a job set out to do, as plain data: enough to find its trials without running its code."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from memlab.results.trace import Run
from memlab.results.trial import digest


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
