"""The crossing study: when accuracy first reaches each level, at each dataset size."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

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
from memlab.study import Forecast, Study
from memlab.tasks.base import Task
from memlab.training.protocol import Protocol

if TYPE_CHECKING:
    from lightning import Callback
    from pandas import DataFrame

    from memlab.answers.figures.style import Picture
    from memlab.answers.statements import Measure, Panel, Statement
    from memlab.answers.tables import Configuration, Tables


@dataclass(frozen=True, kw_only=True)
class CrossingStudy(Study):
    """Trains each seed at each size, and notes when exact match first reaches each level."""

    name = "crossing"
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

    def callback(self) -> type[Callback]:
        from memlab.studies.callbacks import StackCrossingRecorder

        return StackCrossingRecorder

    def tables(self, configuration: Configuration) -> Iterable[tuple[str, DataFrame]]:
        from memlab.answers.crossing import trial_tables

        return trial_tables(configuration, self.levels)

    def tracked(self, configuration: Configuration) -> dict[str, Any]:
        from memlab.answers.crossing import tracked

        return tracked(configuration, self.levels)

    @classmethod
    def joint_tables(cls, results: Tables) -> Iterable[tuple[str, DataFrame]]:
        from memlab.answers.crossing import phase_rows
        from memlab.answers.tables import table_of

        return [("phases", table_of(phase_rows(results)))]

    @classmethod
    def measures(cls, results: Tables) -> Iterable[Measure]:
        from memlab.answers.crossing import crossing_measures

        return crossing_measures(results)

    @classmethod
    def describe(cls, results: Tables) -> Iterable[Statement]:
        from memlab.answers.generalization import describe

        return describe(results)

    @classmethod
    def figures(cls, results: Tables) -> Iterable[Picture]:
        from memlab.answers.figures.crossing import crossing_figures

        return crossing_figures(results)

    @classmethod
    def panels(cls, results: Tables) -> Iterator[Panel]:
        from memlab.answers.statements import Panel

        for configuration in results.configurations.values():
            for trial in configuration.trials:
                size, seed = trial.spec.size, trial.spec.seed
                series, title = f"size_{size}/seed_{seed}", f"Exact match, N = {size}, seed {seed}"
                lines = tuple(f"{series}/{split}" for split in SPLITS if split in trial.curve)
                yield Panel("Accuracy", title, f"{series}/updates", lines)
                for name in (c for metric in trial.metrics.values() for c in metric["columns"]):
                    title = f"{name}, N = {size}, seed {seed}"
                    yield Panel(name, title, f"{series}/updates", (f"{series}/{name}",))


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
