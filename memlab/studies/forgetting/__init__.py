"""The forgetting study: what a model keeps of one set of examples while it learns another."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

from memlab.config.settings import Between, Size
from memlab.errors import SettingError
from memlab.store.trial import Manifest, Trace, TrialSpec
from memlab.study import Forecast, Study
from memlab.tasks.base import Task
from memlab.training.protocol import LearningRate, Protocol, Updates

if TYPE_CHECKING:
    from lightning import Callback

GONE = 0.02  # recall is gone once this share of it is left, beyond what guessing gives


@dataclass(frozen=True, kw_only=True)
class ForgettingStudy(Study):
    """Trains each seed on the old set for the protocol's budget, and then on the new set."""

    name = home = "forgetting"
    table_names = ("final", "forgetting")

    new_size: Size | None
    new_updates: Updates
    new_lr: LearningRate | None
    replay: Annotated[float, Between(0, 1)]

    def default_sizes(self, task: Task, parameters: int) -> tuple[int, ...] | None:
        return (task.total(),) if task.new_set() else None

    def check(
        self, task: Task, protocol: Protocol, seeds: Sequence[int], sizes: Sequence[int] | None
    ) -> list[str]:
        if protocol.plateau_patience:
            raise SettingError(f"protocol.plateau_patience: must be null in a {self.name} study")
        if sizes:
            task.set_after(task.training_set(seeds[0], max(sizes)), seeds[0], self.new_size)
        return super().check(task, protocol, seeds, sizes)

    def second_stage(self) -> dict[str, Any]:
        training = {"updates": self.new_updates, "lr": self.new_lr, "replay": self.replay}
        return {"size": self.new_size, **training}

    def stop_rule(self) -> dict[str, Any]:
        return {"name": self.name, "revision": self.revision}  # no setting changes a first stage

    def forecast(self, manifest: Manifest, trace: Trace, parameters: int) -> Iterator[Forecast]:
        assert trace.missing
        if not trace.missing.second_stage:
            yield from super().forecast(manifest, trace, parameters)
        spec = TrialSpec(manifest.recipe, trace.missing.size, trace.run.seed)
        yield Forecast(spec, spec.size + (self.new_size or spec.size))

    def callback(self) -> "type[Callback]":
        from memlab.studies.forgetting.recorder import ForgettingRecorder

        return ForgettingRecorder


def recall_at(share: float, known: float, guessing: float) -> float:
    """The recall at which that share is left of what was `known`, counted up from `guessing`."""
    return guessing + share * (known - guessing)
