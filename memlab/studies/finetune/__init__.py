"""The fine-tuning study: what a pretrained model learns of some facts, and at what cost."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from memlab.answers.formatting import number, span
from memlab.answers.measured import Measured
from memlab.answers.overview import overviews
from memlab.answers.statements import Statement
from memlab.answers.tables import Configuration, Tables, curve_table, final_table
from memlab.config.settings import Share, not_in_name
from memlab.errors import SettingError
from memlab.measure import Scores
from memlab.store.trial import Curve, Manifest, Trial, digest
from memlab.studies.finetune import answer
from memlab.studies.finetune.measures import DAMAGE, RELATED_DAMAGE, TAUGHT_ANSWERS, TEXT_DAMAGE
from memlab.study import Study
from memlab.tasks.base import Task
from memlab.tasks.text import TextTask
from memlab.training.protocol import Protocol

if TYPE_CHECKING:
    from lightning import Callback

    from memlab.answers.figures.style import Picture

FEWEST_CHARACTERS = 100  # of `study.text`
MOST_CHARACTERS = 50_000
# In the order in which a sweep compares them.
MEASURES = ("train", RELATED_DAMAGE.name, DAMAGE.name, "val", TEXT_DAMAGE.name, TAUGHT_ANSWERS.name)


@dataclass(frozen=True, kw_only=True)
class FinetuneStudy(Study):
    """Trains each seed until it has learned the facts, and measures recall and damage.

    Attributes:
        stop_at: The share of the facts that ends training; None uses up the budget.
        text: A file of the user's own text, on which damage is measured too.
    """

    name = home = "finetune"
    revision = 2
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
        """Returns the values that enter a trial's name, with a hash of the user's own text."""
        return super().identity() | ({"text": digest(self.own_text)} if self.own_text else {})

    def default_sizes(self, task: Task, parameters: int) -> tuple[int, ...] | None:
        """Trains on all of the user's data."""
        is_file = isinstance(task, TextTask) and task.task.name == "file"
        return (task.total(),) if is_file else None

    def check(
        self, task: Task, protocol: Protocol, seeds: Sequence[int], sizes: Sequence[int] | None
    ) -> list[str]:
        """Refuses a model that is not pretrained, another early stop, or an unreadable text."""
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
        """Says whether it is enough to write this share of the answers, and to stop after them."""
        return self.stop_at is not None and exact >= self.stop_at

    def early_outcome(self, curve: Curve, protocol: Protocol, at_budget: bool) -> str | None:
        """Ends a trial once it has learned the facts."""
        return "learned" if self.has_learned(curve["exact"][-1]) else None

    def rank(self, trials: Sequence[Trial]) -> tuple[float, ...]:
        """Orders learning rates by recall, and those that learn the facts by their damage."""
        (trial,) = trials
        recall = 1 if trial.outcome == "learned" else trial.last("exact")
        damage = (trial.last(DAMAGE.name) or math.inf) * (trial.last(RELATED_DAMAGE.name) or 1)
        return trial.outcome == "diverged", -recall, damage

    def needs_full_lr_grid(self, manifest: Manifest, best: Sequence[Trial]) -> bool:
        """Says that every learning rate must be tried, if the best so far has learned nothing."""
        return not any(trial.last("exact") for trial in best)

    def callback(self) -> "type[Callback]":
        """Returns the recorder that measures recall and damage."""
        from memlab.studies.finetune.recorder import FinetuneRecorder

        return FinetuneRecorder

    @classmethod
    def score(cls, job: Manifest, trial: Trial) -> Scores:
        """Returns a trial's last recall and damage; nothing if it diverged."""
        scores = {}
        for name in MEASURES:
            if name in trial.curve and trial.outcome != "diverged":
                measure = trial.measure(name)
                if measure.split:
                    examples = answer.noun(job, [trial], measure.split)
                    measure = replace(measure, title=f"recall of {examples}s")
                scores[measure] = trial.last(name)
        return scores

    @classmethod
    def measures(cls, results: Tables) -> Iterator[Measured]:
        """Yields the scores over the seeds. Recall of the facts is no question if it ends runs."""
        trials = [
            t for configuration in results.configurations.values() for t in configuration.trials
        ]
        is_changed = any(map(answer.is_changed, trials))
        is_asked = {
            "train": any(trial.outcome != "learned" for trial in trials),
            "val": True,
            DAMAGE.name: is_changed,
            RELATED_DAMAGE.name: is_changed,
        }
        for measured in super().measures(results):
            name = measured.measure.name
            if name == "train":
                measured = replace(measured, details=_details(results, measured))
            if is_changed or measured.measure.split:
                yield replace(measured, is_asked=is_asked.get(name, False))

    @classmethod
    def describe(cls, results: Tables) -> Iterator[Statement]:
        """Says what was learned, and what that cost."""
        for overview in overviews(results, cls.measures(results)):
            if overview.measure.name == "train":
                yield from answer.describe(overview)

    @classmethod
    def tables(cls, configuration: Configuration) -> Iterator[tuple[str, pd.DataFrame]]:
        """Yields the curves, each measure's first and last value, and what was missed."""
        if not (trials := configuration.trials):
            return
        curves = curve_table(trials)
        yield "curves", curves
        yield "final", pd.concat(final_table(curves, name) for name in MEASURES if name in curves)
        rows = (
            {"seed": trial.spec.seed, "size": trial.spec.size, **row}
            for trial in trials
            for row in trial.final.get("missed", ())
        )
        yield "missed", pd.DataFrame(rows)

    @classmethod
    def figures(cls, results: Tables) -> "Iterator[Picture]":
        """Yields recall against damage, for a sweep."""
        from memlab.studies.finetune.figures import recall_against_damage

        return recall_against_damage(overviews(results, cls.measures(results)))


def _details(results: Tables, measured: Measured) -> dict[Any, dict[str, str]]:
    """Returns the main table's further columns at each size: updates, and a lone run's adapter."""
    configuration = results.configurations[measured.configuration]
    details = {}
    for size in measured.by_size:
        trials = [trial for trial in configuration.trials if size in (None, trial.spec.size)]
        details[size] = {"updates": span((trial.last("updates") for trial in trials), number)}
        if configuration.manifest.settings["protocol.lr_search"]:
            details[size]["learning rate"] = f"{trials[0].spec.protocol['lr']:g}"
        folder = f"weights/{trials[0].spec.name}"
        if len(trials) == 1 and trials[0].last("updates") and (results.folder / folder).is_dir():
            details[size]["adapter"] = folder
    return details
