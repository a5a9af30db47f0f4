"""The forgetting study: what a model keeps of one set of examples while it learns another.

A run has two trials. Its first stage learns the old set. Its second stage starts from those weights
and learns the new set, and the runs of a sweep over `study.*` settings share their first stages.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import pandas as pd

from memlab.answers.measured import Measured
from memlab.answers.statements import Panel, Statement
from memlab.answers.tables import Configuration, Tables, curve_table, final_table
from memlab.config.settings import Between, Size, added_later
from memlab.errors import SettingError
from memlab.measure import Scores
from memlab.store.trial import TUNING_SEED, Finder, Manifest, Run, Trace, Trial, TrialSpec
from memlab.studies.forgetting import answer, retention
from memlab.study import Forecast, Study
from memlab.tasks.base import Task
from memlab.training.protocol import Budget, LearningRate, Protocol, Updates
from memlab.training.rules import TrainingData
from memlab.training.sampler import Sampler, TwoSets

if TYPE_CHECKING:
    from lightning import Callback

    from memlab.answers.figures.style import Picture


@dataclass(frozen=True, kw_only=True)
class ForgettingStudy(Study):
    """Trains each seed on the old set for the protocol's budget, and then on the new set."""

    name = home = "forgetting"
    table_names = ("final", "forgetting")
    curves_figure = "forgetting"
    reads_new_path = True

    new_size: Size | None
    new_updates: Updates
    new_lr: LearningRate | None
    new_warmup: Budget | None = added_later(None)  # None: the protocol's
    replay: Annotated[float, Between(0, 1)]

    def default_sizes(self, task: Task, parameters: int) -> tuple[int, ...] | None:
        """With two files, trains on all of the first."""
        return (task.total(),) if task.new_set() else None

    def check(
        self, task: Task, protocol: Protocol, seeds: Sequence[int], sizes: Sequence[int] | None
    ) -> list[str]:
        """Refuses an early stop, and a task that cannot supply the new set."""
        if protocol.plateau_patience:
            raise SettingError(f"protocol.plateau_patience: must be null in a {self.name} study")
        if sizes:
            task.set_after(task.training_set(seeds[0], max(sizes)), seeds[0], self.new_size)
        return super().check(task, protocol, seeds, sizes)

    def forecast(self, manifest: Manifest, trace: Trace, parameters: int) -> Iterator[Forecast]:
        """Yields the first stage if it is still missing, and the second."""
        assert trace.missing
        if not trace.missing.second_stage:
            yield from super().forecast(manifest, trace, parameters)
        spec = TrialSpec(manifest.recipe, trace.missing.size, trace.run.seed)
        yield Forecast(spec, spec.size + (self.new_size or spec.size))

    # The two stages

    def stop_rule(self) -> dict[str, Any]:
        """Holds none of the study's settings, since none of them changes a first stage."""
        return {"name": self.name, "revision": self.revision}

    def recipe_parts(self) -> dict[str, Any]:
        """Returns how the second stage trains, which is a part of its name."""
        stage = {
            "size": self.new_size,
            "updates": self.new_updates,
            "lr": self.new_lr,
            "replay": self.replay,
        }
        if self.new_warmup is not None:
            stage["warmup"] = self.new_warmup
        return {"second_stage": stage}

    def follow(self, manifest: Manifest, run: Run, find: Finder) -> Trace:
        """Asks for the first stage, and then for the second."""
        assert run.size
        first_stage = TrialSpec(manifest.recipe, run.size, run.seed).first_stage
        trial = find(first_stage)
        if trial is None:
            return Trace(run, [], first_stage)
        return replace(super().follow(manifest, run, find), first_stages=[trial])

    def starts_from(self, spec: TrialSpec) -> TrialSpec | None:
        """A second stage starts from the last weights of its first."""
        return spec.first_stage if spec.second_stage else None

    def needs_weights(self, spec: TrialSpec) -> bool:
        """Keeps the weights of each first stage, unless it only tries a learning rate."""
        return not spec.second_stage and spec.seed < TUNING_SEED

    def protocol_for(self, protocol: Protocol, spec: TrialSpec) -> Protocol:
        """Gives a second stage its own budget, learning rate and warm-up.

        A new optimizer's first steps move every weight by the whole learning rate, whatever the
        data. Without a warm-up those steps alone would wipe out the old set.
        """
        protocol = super().protocol_for(protocol, spec)
        if not spec.second_stage:
            return protocol
        return replace(
            protocol,
            lr=protocol.lr if self.new_lr is None else self.new_lr,
            warmup_updates=protocol.warmup_updates if self.new_warmup is None else self.new_warmup,
            max_updates=self.new_updates,
            max_epochs=None,
        )

    def training_data(self, task: Task, protocol: Protocol, spec: TrialSpec) -> TrainingData:
        """A second stage draws from the new set, with a share `replay` from the old."""
        old = super().training_data(task, protocol, spec)
        if not spec.second_stage:
            return old
        new = task.set_after(old.examples, spec.seed, self.new_size)
        sampler = replaying_sampler(protocol, spec.seed, spec.size, len(new.inputs), self.replay)
        return TrainingData(old.examples, sampler, further=new)

    def evaluation_interval(self, protocol: Protocol, spec: TrialSpec, updates: int) -> int:
        """Scores a second stage after each of 16 updates, and then 8 times for each doubling.

        A model changes fastest just after its data does.
        """
        usual = super().evaluation_interval(protocol, spec, updates)
        if not spec.second_stage:
            return usual
        return min(usual, 2 ** max(updates.bit_length() - 4, 0))

    def callback(self) -> "type[Callback]":
        """Returns the recorder that scores both sets."""
        from memlab.studies.forgetting.recorder import ForgettingRecorder

        return ForgettingRecorder

    # The answer

    @classmethod
    def score(cls, job: Manifest, trial: Trial) -> Scores:
        """Returns each set's recall at the end, the old one's half-life and the new one's time."""
        return retention.scores(job, trial)

    @classmethod
    def measures(cls, results: Tables) -> Iterator[Measured]:
        """Yields all four scores, and asks about the one for each set that can differ."""
        asked = answer.asked_measures(results)
        for measured in super().measures(results):
            yield replace(measured, is_asked=measured.measure.name in asked)

    @classmethod
    def describe(cls, results: Tables) -> Iterator[Statement]:
        """Says how the old set was lost, and whether it was erased or only hidden."""
        return answer.describe(results, cls.measures(results))

    @classmethod
    def tables(cls, configuration: Configuration) -> Iterator[tuple[str, pd.DataFrame]]:
        """Yields the second stages' curves, both sets' `final` recall, and `forgetting`."""
        if trials := configuration.trials:
            curves = curve_table(trials)
            rows = [retention.of_run(configuration.manifest, trial) for trial in trials]
            yield "curves", curves
            yield "final", pd.concat([final_table(curves, "old"), final_table(curves, "new")])
            yield "forgetting", pd.DataFrame(rows)

    @classmethod
    def figures(cls, results: Tables) -> "Iterator[Picture]":
        """Yields the figure of what was kept against what was learned."""
        from memlab.studies.forgetting.figures import kept_against_learned

        return kept_against_learned(results)

    @classmethod
    def tracked(cls, configuration: Configuration) -> dict[str, Any]:
        """Returns each run's four scores, for the logger."""
        rows = [retention.of_run(configuration.manifest, trial) for trial in configuration.trials]
        return {
            f"size_{row['size']}/seed_{row['seed']}/{name}": row[name]
            for row in rows
            for name in ("old", "half_life", "new", "new_learned_after")
        }

    @classmethod
    def panels(cls, results: Tables) -> Iterator[Panel]:
        """Yields a panel of both sets' recall for each size and seed."""
        specs = [trial.spec for c in results.configurations.values() for trial in c.trials]
        for size, seed in sorted({(spec.size, spec.seed) for spec in specs}):
            series = f"size_{size}/seed_{seed}"
            lines = f"{series}/old", f"{series}/new"
            yield Panel(
                "Forgetting", f"Recall, N = {size}, seed {seed}", f"{series}/updates", lines
            )


def replaying_sampler(protocol: Protocol, seed: int, old: int, new: int, replay: float) -> Sampler:
    """Returns a sampler over `old` examples and then `new` ones, in which the old fill `replay`."""
    size = old + new
    return Sampler(TwoSets(seed, np.arange(size) < old, replay), size, protocol.batch(new), size)
