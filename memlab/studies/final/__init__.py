"""The final study: any measure of the curves, once training has used up its budget."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import pandas as pd

from memlab.answers.measured import Measured, per_run
from memlab.answers.statements import Statement
from memlab.answers.tables import Configuration, Tables, curve_table, final_table
from memlab.config.settings import Size
from memlab.errors import SettingError
from memlab.measure import Scores
from memlab.store.trial import Manifest, Trace, Trial
from memlab.studies.final import answer
from memlab.study import Forecast, Study
from memlab.tasks.base import Task
from memlab.training.protocol import Protocol

if TYPE_CHECKING:
    from lightning import Callback


@dataclass(frozen=True, kw_only=True)
class FinalStudy(Study):
    """Trains each seed at each size to the end of its budget, and answers about `measure`."""

    name = home = "final"
    table_names = ("final",)

    measure: str | None
    train_sample: Size

    def resolve(self, task: Task) -> Self:
        """Asks about validation accuracy by default, or training accuracy if there is no other."""
        return replace(self, measure=self.measure or ("val" if task.validation_size else "train"))

    def wanted_columns(self) -> tuple[str, ...]:
        """Returns the one column that is asked about."""
        return (str(self.measure),)

    def default_sizes(self, task: Task, parameters: int) -> tuple[int, ...] | None:
        """Trains on all of the user's data."""
        return (task.total(),) if getattr(task, "task", task).name == "file" else None

    def check(
        self, task: Task, protocol: Protocol, seeds: Sequence[int], sizes: Sequence[int] | None
    ) -> list[str]:
        """Refuses an early stop, since the runs could then not be compared."""
        if protocol.plateau_patience:
            raise SettingError(
                f"protocol.plateau_patience: must be null in a {self.name} study, "
                "which trains every model to the end of its budget"
            )
        return super().check(task, protocol, seeds, sizes)

    def forecast(self, manifest: Manifest, trace: Trace, parameters: int) -> Iterator[Forecast]:
        """Yields the trials left, each of which scores a training sample and the held-out set."""
        for trial in super().forecast(manifest, trace, parameters):
            yield replace(trial, evaluated=min(trial.evaluated, self.train_sample), validated=True)

    def rank(self, trials: Sequence[Trial]) -> tuple[float, ...]:
        """Orders learning rates by the measure if it has a direction, and then by training loss."""
        measure = trials[0].measure(str(self.measure))
        values = [trial.last(measure.name) for trial in trials]
        if None in values or measure.better is None:
            return math.inf, *super().rank(trials)
        return -measure.merit(sum(values)), *super().rank(trials)

    def stop_rule(self) -> dict[str, Any]:
        """Leaves the measure out of a trial's name, so asking about another retrains nothing."""
        return {"name": self.name, "revision": self.revision, "train_sample": self.train_sample}

    def callback(self) -> "type[Callback]":
        """Returns the recorder that scores both splits, from before the first update on."""
        from memlab.studies.final.recorder import FinalRecorder

        return FinalRecorder

    @classmethod
    def score(cls, job: Manifest, trial: Trial) -> Scores:
        """Returns the last value of the measure that is asked about."""
        name = job.settings["study.measure"]
        # A stored trial lacks a new metric until it has been trained again.
        return {trial.measure(name): trial.last(name)} if name in trial.curve else {}

    @classmethod
    def tables(cls, configuration: Configuration) -> Iterator[tuple[str, pd.DataFrame]]:
        """Yields the curves, and `final` with the measure's first and last value in each run."""
        name = configuration.manifest.settings["study.measure"]
        if trials := [trial for trial in configuration.trials if name in trial.curve]:
            curves = curve_table(trials)
            yield "curves", curves
            yield "final", final_table(curves, name)

    @classmethod
    def measures(cls, results: Tables) -> Iterator[Measured]:
        """Yields the values in `final`, which `compare measure=NAME` also makes from curves."""
        if "final" not in results.measured:
            return
        for name, runs in results.measured["final"].groupby("measure", sort=False):
            places = zip(runs["configuration"], runs["size"], strict=True)
            examples = [results.declaration(name, *place).examples for place in places]
            runs = runs.assign(censored=False, examples=examples)
            yield from per_run(results, results.declaration(name), runs)

    @classmethod
    def describe(cls, results: Tables) -> Iterator[Statement]:
        """Says where the measure ended, and if it was better on the way."""
        return answer.describe(results, cls.measures(results))
