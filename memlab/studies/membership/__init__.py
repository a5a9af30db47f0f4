"""The membership study: which examples a model memorizes, and whether an attacker can tell.

A run trains many models, in pairs, on complementary halves of one pool of examples. Each model is a
trial of its own, so they train side by side, and it stores only its score on every example.
`halves.py` says which model gets which examples, `recorder.py` scores them, `scores.py` gathers the
scores for the statistics of `memlab.analysis.membership`, and `answer.py` words the result.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any, Self

import pandas as pd

from memlab.analysis.membership import FEWEST_PAIRS
from memlab.answers.measured import Measured
from memlab.answers.statements import Panel, Statement
from memlab.answers.tables import Configuration, Tables, curve_table
from memlab.config.settings import Between, Share, not_in_name
from memlab.errors import SettingError
from memlab.store.trial import Curve, Finder, Manifest, Run, Trace, TrialSpec
from memlab.studies.membership import answer, halves, scores
from memlab.studies.membership.scores import (
    ACCURACY_OUT,
    AUC,
    TPR_AT_0_1,
    TPR_AT_1,
    share_memorized,
)
from memlab.study import Forecast, Study
from memlab.tasks.base import Task
from memlab.tasks.file import FileTask
from memlab.tasks.text import TextTask
from memlab.training.protocol import Protocol
from memlab.training.rules import TrainingData
from memlab.training.sampler import choose_sampler

if TYPE_CHECKING:
    from lightning import Callback

    from memlab.answers.figures.style import Picture

USUAL_MODELS = 64
USUAL_PRETRAINED_MODELS = 16
USUAL_POOL = 1000  # for a task that generates its examples
SMALLEST_POOL = 8


@dataclass(frozen=True, kw_only=True)
class MembershipStudy(Study):
    """Trains `models` models on halves of a pool of `size` examples, and attacks each of them."""

    name = home = "membership"
    table_names = ("memorization", "membership", "roc", "membership_blocks")
    divides_runs = True

    # No model depends on how many there are, so raising this reuses those that are trained.
    models: Annotated[int, Between(2 * FEWEST_PAIRS, halves.MOST_MODELS)] | None = not_in_name()
    stop_at: Share | None

    # Before training

    def resolve(self, task: Task) -> Self:
        """Fills in the number of models, which is smaller for a pretrained model."""
        usual = USUAL_PRETRAINED_MODELS if isinstance(task, TextTask) else USUAL_MODELS
        return replace(self, models=self.models or usual)

    def default_sizes(self, task: Task, parameters: int) -> tuple[int, ...] | None:
        """Takes all of a data set as the pool, or a thousand generated examples."""
        source = task.task if isinstance(task, TextTask) else task
        return (task.total() if isinstance(source, FileTask) else task.supply(USUAL_POOL),)

    def check(
        self, task: Task, protocol: Protocol, seeds: Sequence[int], sizes: Sequence[int] | None
    ) -> list[str]:
        """Refuses an odd number of models, and a pool that cannot be halved fairly."""
        assert self.models and sizes
        if self.models % 2:
            raise SettingError(
                f"study.models={self.models}: must be even, since models are trained in pairs on "
                "the two halves of the pool"
            )
        if min(sizes) < SMALLEST_POOL:
            raise SettingError(
                f"size={min(sizes)}: too few examples to halve; a membership study needs at least "
                f"{SMALLEST_POOL}"
            )
        if task.training_set(seeds[0], max(sizes)).repeated is not None:
            raise SettingError(
                "task.repeated_share: a membership study cannot honour it, since each half would "
                "repeat another number of examples; task.zipf or a count column does work"
            )
        if protocol.plateau_patience:
            raise SettingError(
                "protocol.plateau_patience: must be null in a membership study; "
                "study.stop_at ends training early"
            )
        return super().check(task, protocol, seeds, sizes)

    def forecast(self, manifest: Manifest, trace: Trace, parameters: int) -> Iterator[Forecast]:
        """Yields the one model that a run of the training loop stands for."""
        assert trace.missing
        yield Forecast(trace.missing, trace.missing.size, validated=True)

    # The models

    def runs(self, manifest: Manifest, find: Finder) -> list[Run]:
        """Asks for each model separately, so that they can train side by side."""
        assert self.models and manifest.sizes
        return [
            Run(halves.trial_seed(seed, model), size)
            for size in manifest.sizes
            for seed in manifest.seeds
            for model in range(self.models)
        ]

    def training_data(self, task: Task, protocol: Protocol, spec: TrialSpec) -> TrainingData:
        """Returns a model's half of the pool. Any wrong labels are the pool's, and so shared."""
        seed, _ = halves.seed_and_model(spec.seed)
        pool = task.training_set(seed, spec.size)
        half = pool.select(halves.members(spec.seed, spec.size))
        return TrainingData(half, choose_sampler(protocol, spec.seed, half))

    def protocol_for(self, protocol: Protocol, spec: TrialSpec) -> Protocol:
        """Counts epochs over half of the pool, and by default scores a model only at its end."""
        protocol, half = super().protocol_for(protocol, spec), halves.half_size(spec.size)
        budget = protocol.budget(half)
        is_watched = protocol.eval_every or self.stop_at
        return replace(
            protocol,
            batch_size=protocol.batch(half) if protocol.batch_size else None,
            max_updates=budget,
            max_epochs=None,
            eval_every=protocol.interval(half) if is_watched else budget,
        )

    def evaluation_interval(self, protocol: Protocol, spec: TrialSpec, updates: int) -> int:
        """Returns the interval that `protocol_for` has chosen."""
        return self.protocol_for(protocol, spec).interval(spec.size)

    def early_outcome(self, curve: Curve, protocol: Protocol, at_budget: bool) -> str | None:
        """Ends a model's training once it gets the share `stop_at` of its own examples right."""
        return "learned" if self.stop_at and curve["train"][-1] >= self.stop_at else None

    def callback(self) -> "type[Callback]":
        """Returns the recorder that scores each model on the whole pool."""
        from memlab.studies.membership.recorder import MembershipRecorder

        return MembershipRecorder

    # The answer

    @classmethod
    def tables(cls, configuration: Configuration) -> Iterator[tuple[str, pd.DataFrame]]:
        """Yields the tables of examples and of attacks, and the curves if any were recorded."""
        yield from scores.tables(configuration)
        if any(len(trial.curve["updates"]) > 1 for trial in configuration.trials):
            yield "curves", curve_table(configuration.trials)

    @classmethod
    def measures(cls, results: Tables) -> Iterator[Measured]:
        """Yields the attack's rates, and the accuracy that a defence may cost."""
        return answer.measures(results)

    @classmethod
    def describe(cls, results: Tables) -> Iterator[Statement]:
        """Says what is memorized, what the attack finds, and how many labels look wrong."""
        return answer.describe(results)

    @classmethod
    def figures(cls, results: Tables) -> "Iterator[Picture]":
        """Yields leakage against accuracy, the ROC curves, and pictures of the examples."""
        from memlab.studies.membership.figures import figures

        return figures(results)

    @classmethod
    def tracked(cls, configuration: Configuration) -> dict[str, Any]:
        """Returns both attacks' rates, the accuracy and the share memorized, as a job's means."""
        tables = dict(scores.tables(configuration))
        if not tables:
            return {}
        summary = {
            "memorized_share": share_memorized(tables["memorization"]["memorization"]),
            ACCURACY_OUT.name: tables["membership"][ACCURACY_OUT.name].mean(),
        }
        for attack, runs in tables["membership"].groupby("attack"):
            means = runs[[AUC.name, TPR_AT_1.name, TPR_AT_0_1.name]].mean().dropna()
            summary |= {f"{attack}/{name}": mean for name, mean in means.items()}
        return summary

    @classmethod
    def panels(cls, results: Tables) -> Iterator[Panel]:
        """Yields scatter plots, with a point for each job, of leakage against accuracy."""
        for measure in (TPR_AT_1, AUC):
            title = f"LiRA's {measure.title} against {ACCURACY_OUT.title}"
            rate = (f"lira/{measure.name}",)
            yield Panel("Membership", title, ACCURACY_OUT.name, rate, of_summaries=True)
        title = f"Share memorized against {ACCURACY_OUT.title}"
        yield Panel("Membership", title, ACCURACY_OUT.name, ("memorized_share",), of_summaries=True)
