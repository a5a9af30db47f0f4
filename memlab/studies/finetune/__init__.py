"""The fine-tuning study: what a pretrained model learns of some facts, and at what cost."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pandas import DataFrame

from memlab.answers.measured import Measured
from memlab.answers.statements import Panel, Statement
from memlab.answers.tables import Configuration, Tables
from memlab.config.settings import Share, not_in_name
from memlab.errors import SettingError
from memlab.store.trial import Curve, Manifest, Trial, digest
from memlab.studies.finetune import answer
from memlab.study import Study
from memlab.tasks.base import Task
from memlab.tasks.text import TextTask
from memlab.training.protocol import Protocol

if TYPE_CHECKING:
    from lightning import Callback

    from memlab.answers.figures.style import Picture

FEWEST_CHARACTERS, MOST_CHARACTERS = 100, 50_000  # of `study.text`


@dataclass(frozen=True, kw_only=True)
class FinetuneStudy(Study):
    """Trains each seed until it has learned the facts, and measures recall and damage."""

    name = home = "finetune"
    table_names = ("final", "missed")
    tuning_seeds = 1
    may_only_measure = True
    forecast_basis = "if the facts are not learned before the budget ends"

    stop_at: Share | None
    text: str | None = not_in_name()

    @cached_property
    def own_text(self) -> str | None:
        """The start of the file that `text` names."""
        if self.text is None:
            return None
        try:
            with Path(self.text).expanduser().open(encoding="utf-8-sig") as file:
                text = file.read(MOST_CHARACTERS)
        except (OSError, UnicodeError) as error:
            reason = getattr(error, "strerror", "it is not text in UTF-8")
            raise SettingError(f"study.text={self.text}: cannot be read: {reason}") from error
        if len(text.strip()) < FEWEST_CHARACTERS:
            raise SettingError(f"study.text={self.text}: needs {FEWEST_CHARACTERS} characters")
        return text

    def identity(self) -> dict[str, Any]:
        return super().identity() | ({"text": digest(self.own_text)} if self.own_text else {})

    def default_sizes(self, task: Task, parameters: int) -> tuple[int, ...] | None:
        is_file = isinstance(task, TextTask) and task.task.name == "file"
        return (task.total(),) if is_file else None

    def check(
        self, task: Task, protocol: Protocol, seeds: Sequence[int], sizes: Sequence[int] | None
    ) -> list[str]:
        if not isinstance(task, TextTask):
            raise SettingError(
                "study=finetune: needs model=pretrained; study=final takes any model"
            )
        if protocol.plateau_patience:
            raise SettingError(
                "protocol.plateau_patience: must be null in a finetune study; study.stop_at ends it"
            )
        self.identity()  # reads the text, so that a wrong path is refused now
        return super().check(task, protocol, seeds, sizes)

    def has_learned(self, exact: float) -> bool:
        """Whether it is enough to write this share of the answers, and to stop after them."""
        return self.stop_at is not None and exact >= self.stop_at

    def early_outcome(self, curve: Curve, protocol: Protocol, at_budget: bool) -> str | None:
        return "learned" if self.has_learned(curve["exact"][-1]) else None

    def rank(self, trials: Sequence[Trial]) -> tuple[float, ...]:
        """The least damage among the rates that learn the facts, or else the most recall."""
        (trial,) = trials
        recall = 1 if trial.outcome == "learned" else trial.last("exact")
        return trial.outcome == "diverged", -recall, trial.last("damage") or float("inf")

    def shows_no_direction(self, manifest: Manifest, best: Sequence[Trial]) -> bool:
        return not any(trial.last("exact") for trial in best)

    def callback(self) -> "type[Callback]":
        from memlab.studies.finetune.recorder import FinetuneRecorder

        return FinetuneRecorder

    @classmethod
    def tables(cls, configuration: Configuration) -> Iterable[tuple[str, DataFrame]]:
        return answer.tables(configuration)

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
        from memlab.studies.finetune.figures import figures

        return figures(results)
