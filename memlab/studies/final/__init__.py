"""The final study: any measure of the curves, once training has used up its budget."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

from memlab.config.settings import Size
from memlab.errors import SettingError
from memlab.store.trial import Manifest, Trace, Trial, is_accuracy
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
        return replace(self, measure=self.measure or ("val" if task.validation_size else "train"))

    def wanted_columns(self) -> tuple[str, ...]:
        return (str(self.measure),)

    def check(
        self, task: Task, protocol: Protocol, seeds: Sequence[int], sizes: Sequence[int] | None
    ) -> list[str]:
        if protocol.plateau_patience:
            raise SettingError(
                f"protocol.plateau_patience: must be null in a {self.name} study, "
                "which trains every model to the end of its budget"
            )
        return super().check(task, protocol, seeds, sizes)

    def forecast(self, manifest: Manifest, trace: Trace, parameters: int) -> Iterator[Forecast]:
        for trial in super().forecast(manifest, trace, parameters):
            yield replace(trial, evaluated=min(trial.evaluated, self.train_sample), validated=True)

    def rank(self, trials: Sequence[Trial]) -> tuple[float, ...]:
        """By the measure if it is an accuracy or a loss, and otherwise by the training loss."""
        name = str(self.measure)
        values = [trial.last(name) for trial in trials]
        if None in values or not (is_accuracy(name) or "loss" in name):
            return float("inf"), *super().rank(trials)
        return -sum(values) if is_accuracy(name) else sum(values), *super().rank(trials)

    def stop_rule(self) -> dict[str, Any]:
        # The measure is read from the curve, so asking about another retrains nothing.
        return {"name": self.name, "revision": self.revision, "train_sample": self.train_sample}

    def callback(self) -> "type[Callback]":
        from memlab.studies.final.recorder import FinalRecorder

        return FinalRecorder
