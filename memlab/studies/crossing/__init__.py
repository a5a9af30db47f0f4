"""The crossing study: when accuracy first reaches each level, at each dataset size."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pandas import DataFrame

from memlab.answers.measured import Measured
from memlab.answers.statements import Panel, Statement
from memlab.answers.tables import Configuration, Tables
from memlab.config.settings import Share, Size
from memlab.errors import SettingError
from memlab.store.trial import (
    SPLITS,
    Curve,
    Manifest,
    Trace,
    Trial,
    crossings,
)
from memlab.studies.crossing import answer
from memlab.study import Forecast, Study
from memlab.tasks.base import Task
from memlab.training.protocol import Protocol

if TYPE_CHECKING:
    from lightning import Callback

    from memlab.answers.figures.style import Picture


@dataclass(frozen=True, kw_only=True)
class CrossingStudy(Study):
    """Trains each seed at each size, and notes when exact match first reaches each level."""

    name = home = "crossing"
    table_names = (
        "crossings",
        "cells",
        "crossing_summary",
        "sweet_spot",
        "train_speedup",
        "gap",
        "phases",
    )
    forecast_basis = "if no trial crosses before its budget ends"

    levels: tuple[Share, ...]
    train_sample: Size
    stop_when_crossed: bool

    def check(
        self, task: Task, protocol: Protocol, seeds: Sequence[int], sizes: Sequence[int] | None
    ) -> list[str]:
        super().check(task, protocol, seeds, sizes)
        return check_protocol(protocol)

    def forecast(self, manifest: Manifest, trace: Trace, parameters: int) -> Iterator[Forecast]:
        assert trace.missing
        sample = min(trace.missing.size, self.train_sample)
        yield Forecast(trace.missing, sample, validated=True)

    def rank(self, trials: Sequence[Trial]) -> tuple[float, ...]:
        """By the mean speed to the highest level; where no run gets there, by the best accuracy."""
        split = "val" if "val" in trials[0].curve else "train"
        rows = (row for t in trials for row in crossings(t.curve, [max(self.levels)]))
        speed = sum(1 / r["updates"] for r in rows if r["split"] == split and not r["censored"])
        return -speed, -sum(max(trial.curve[split]) for trial in trials), *super().rank(trials)

    def needs_full_lr_grid(self, manifest: Manifest, best: Sequence[Trial]) -> bool:
        return True  # crossing times are too noisy for a neighbour to show the way

    def stop_rule(self) -> dict[str, Any]:
        # Lower levels are read from the curve, so adding one retrains nothing.
        return {
            "name": self.name,
            "revision": self.revision,
            "train_sample": self.train_sample,
            "stop_at": max(self.levels) if self.stop_when_crossed else None,
        }

    def early_outcome(self, curve: Curve, protocol: Protocol, at_budget: bool) -> str | None:
        crossed = all(max(curve[split]) >= max(self.levels) for split in SPLITS if split in curve)
        return "crossed" if crossed and self.stop_when_crossed else None

    def milestones(self, curve: Curve) -> set[int]:
        return {row["updates"] for row in crossings(curve, self.levels) if not row["censored"]}

    def callback(self) -> "type[Callback]":
        from memlab.studies.crossing.recorder import StackCrossingRecorder

        return StackCrossingRecorder

    @classmethod
    def tables(cls, configuration: Configuration) -> Iterable[tuple[str, DataFrame]]:
        return answer.tables(configuration)

    @classmethod
    def joint_tables(cls, results: Tables) -> Iterable[tuple[str, DataFrame]]:
        return answer.joint_tables(results)

    @classmethod
    def tracked(cls, configuration: Configuration) -> dict[str, Any]:
        return answer.tracked(configuration)

    @classmethod
    def measures(cls, results: Tables) -> Iterable[Measured]:
        return answer.measures(results)

    @classmethod
    def describe(cls, results: Tables) -> Iterable[Statement]:
        return answer.describe(results)

    @classmethod
    def panels(cls, results: Tables) -> Iterable[Panel]:
        return answer.panels(results)

    @classmethod
    def figures(cls, results: Tables) -> "Iterable[Picture]":
        from memlab.studies.crossing.figures import figures

        return figures(results)


def check_protocol(protocol: Protocol) -> list[str]:
    """Refuses a protocol under which crossing times could not be compared, and gives warnings."""
    if protocol.plateau_patience:
        raise SettingError(
            "protocol.plateau_patience: must be null in a crossing study, "
            "because a plateau may come before a crossing"
        )
    if not (protocol.eval_every and protocol.max_updates):
        key = "max_updates" if protocol.eval_every else "eval_every"
        raise SettingError(
            f"protocol.{key}: a crossing study needs a number of updates, "
            "because counting in epochs would make larger sizes look slower"
        )
    if protocol.eval_every < protocol.max_updates:
        return []
    return [
        f"protocol.eval_every={protocol.eval_every} is not below protocol.max_updates="
        f"{protocol.max_updates}, so a run is scored once, and its crossings are dated at its end."
    ]
