"""The crossing study: when accuracy first reaches each level, at each dataset size."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pandas import DataFrame

from memlab.answers.measured import Measured
from memlab.answers.statements import Statement
from memlab.answers.tables import Configuration, Tables, table_of
from memlab.config.settings import Share, Size
from memlab.errors import SettingError
from memlab.store.trial import SPLITS, Curve, Manifest, Trace, Trial, crossings
from memlab.studies.crossing import answer
from memlab.studies.crossing.tables import crossing_table, phase_rows, trial_tables
from memlab.studies.crossing.times import crossing_times
from memlab.study import Forecast, Study
from memlab.tasks.base import Task
from memlab.training.protocol import Protocol

if TYPE_CHECKING:
    from lightning import Callback

    from memlab.answers.figures.style import Picture


@dataclass(frozen=True, kw_only=True)
class CrossingStudy(Study):
    """Trains each seed at each size, and notes when exact match first reaches each level.

    Attributes:
        levels: The accuracies whose crossings are timed. The answer is about the highest.
        train_sample: Training accuracy is measured on the first so many examples.
        stop_when_crossed: Whether a trial ends once every split has reached every level.
    """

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
        """Refuses settings without sizes, or under which times could not be compared."""
        super().check(task, protocol, seeds, sizes)
        return check_protocol(protocol)

    def forecast(self, manifest: Manifest, trace: Trace, parameters: int) -> Iterator[Forecast]:
        """Yields the one trial that a run still lacks."""
        assert trace.missing
        sample = min(trace.missing.size, self.train_sample)
        yield Forecast(trace.missing, sample, validated=True)

    def rank(self, trials: Sequence[Trial]) -> tuple[float, ...]:
        """Ranks a learning rate by its speed to the highest level, and then by best accuracy."""
        split = "val" if "val" in trials[0].curve else "train"
        rows = (row for trial in trials for row in crossings(trial.curve, [max(self.levels)]))
        times = [row["updates"] for row in rows if row["split"] == split and not row["censored"]]
        speed = sum(1 / time for time in times)
        accuracy = sum(max(trial.curve[split]) for trial in trials)
        return -speed, -accuracy, *super().rank(trials)

    def needs_full_lr_grid(self, manifest: Manifest, best: Sequence[Trial]) -> bool:
        """Always says yes, since crossing times are too noisy for a neighbour to show the way."""
        return True

    def stop_rule(self) -> dict[str, Any]:
        """Names only the highest level, so that adding a lower one retrains nothing."""
        return {
            "name": self.name,
            "revision": self.revision,
            "train_sample": self.train_sample,
            "stop_at": max(self.levels) if self.stop_when_crossed else None,
        }

    def early_outcome(self, curve: Curve, protocol: Protocol, at_budget: bool) -> str | None:
        """Ends a trial as `crossed` once every split has reached the highest level."""
        crossed = all(max(curve[split]) >= max(self.levels) for split in SPLITS if split in curve)
        return "crossed" if crossed and self.stop_when_crossed else None

    def milestones(self, curve: Curve) -> set[int]:
        """Returns the updates at which any split first reached any level."""
        return {row["updates"] for row in crossings(curve, self.levels) if not row["censored"]}

    def callback(self) -> "type[Callback]":
        """Returns the recorder that scores both splits."""
        from memlab.studies.crossing.recorder import StackCrossingRecorder

        return StackCrossingRecorder

    @classmethod
    def tables(cls, configuration: Configuration) -> Iterable[tuple[str, DataFrame]]:
        """Returns each run's crossings, their summary, and the tests of the sizes."""
        return trial_tables(configuration)

    @classmethod
    def joint_tables(cls, results: Tables) -> Iterable[tuple[str, DataFrame]]:
        """Returns the table `phases`, which has rows only if two or more things were swept."""
        return [("phases", table_of(phase_rows(results)))]

    @classmethod
    def tracked(cls, configuration: Configuration) -> dict[str, Any]:
        """Returns each crossing's time. A censored run's last update gets another key."""
        values = {}
        for row in crossing_table(configuration).itertuples():
            level = str(row.level).replace(".", "_")  # W&B reads a dot as nesting
            kind = "censored_at" if row.censored else "crossed_at"
            values[f"size_{row.size}/seed_{row.seed}/{row.split}_{level}/{kind}"] = row.updates
        return values

    @classmethod
    def measures(cls, results: Tables) -> Iterable[Measured]:
        """Returns the times to each level, on each split."""
        if "crossings" not in results.measured:
            return ()
        return crossing_times(results, results.measured["crossings"])

    @classmethod
    def describe(cls, results: Tables) -> Iterable[Statement]:
        """Says whether more data slows generalization, or which phase each setting is in."""
        return answer.describe(results, cls.measures(results))

    @classmethod
    def figures(cls, results: Tables) -> "Iterable[Picture]":
        """Returns the phase diagram, the times against size, and the learning curves."""
        from memlab.studies.crossing.figures import figures

        return figures(results, cls.measures(results))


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
