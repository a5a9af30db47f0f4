"""What the threshold and capacity studies share: a trial either fits its training set or fails.

A run first settles the learning rate, then searches among sizes, and may then repeat the search
with twice the budget.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from memlab.analysis import published
from memlab.answers.statements import Panel
from memlab.answers.tables import Tables
from memlab.config.settings import Share, Size
from memlab.errors import SettingError
from memlab.store.trial import (
    BUDGETS,
    Curve,
    Finder,
    Manifest,
    Run,
    Trace,
    Trial,
    TrialSpec,
    remembering,
    with_protocol,
)
from memlab.study import Forecast, Study
from memlab.tasks.base import Task
from memlab.training import rules
from memlab.training.protocol import Protocol

if TYPE_CHECKING:
    from lightning import Callback

FIRST_TUNING_SIZE = 16
GUESSED_BITS_PER_PARAMETER = 1.0
GUESSED_SHARE_OF_BUDGET = 0.5  # that a probe uses, unless it fails with no plateau rule


@dataclass(frozen=True, kw_only=True)
class FittingStudy(Study, ABC):
    """A study whose trials, called probes, each fit their training set or fail to.

    Attributes:
        first_size: The size at which a search starts.
        max_size: The largest size that it may try.
        fit_accuracy: The share of examples that must be wholly right for a set to be fitted.
    """

    tuning_seeds = 1
    forecast_basis = "from guessed thresholds, so it may be off several times over"

    first_size: Size
    max_size: Size
    fit_accuracy: Share

    def __post_init__(self) -> None:
        if self.first_size > self.max_size:
            raise SettingError(
                f"study.first_size={self.first_size}: is above study.max_size={self.max_size}"
            )

    @abstractmethod
    def search(self, recipe: dict[str, Any], run: Run, find: Finder) -> Trace:
        """Follows the search itself, under a recipe whose learning rate is settled."""

    @abstractmethod
    def search_again(self, recipe: dict[str, Any], first: Trace, find: Finder) -> Trace:
        """Repeats a finished run's measurement under another recipe."""

    def check(
        self, task: Task, protocol: Protocol, seeds: Sequence[int], sizes: Sequence[int] | None
    ) -> list[str]:
        """Refuses `size`, which a search picks itself, and a range that the task cannot supply."""
        if sizes:
            raise SettingError(
                f"size: a {self.name} search picks its own sizes; "
                "set study.first_size and study.max_size, or use study=crossing"
            )
        task.check_size(self.max_size, "study.max_size", drawn=False)  # it may never get there
        task.check_size(self.first_size, "study.first_size")
        return []

    def tuning_sizes(self, manifest: Manifest, run: Run) -> Iterator[int]:
        """Yields sizes that grow by 40%, to choose the learning rate near the model's limit.

        Far below that limit every learning rate fits, and far above it the loss favours those too
        low to get the last examples right.
        """
        size = min(FIRST_TUNING_SIZE, self.max_size)
        yield size
        while size < self.max_size:
            size = min(math.ceil(size * 7 / 5), self.max_size)
            yield size

    def needs_full_lr_grid(self, manifest: Manifest, best: Sequence[Trial]) -> bool:
        """Returns False, since `rank` leads from a learning rate that diverges to a lower one."""
        return False

    def rank(self, trials: Sequence[Trial]) -> tuple[float, ...]:
        """Ranks a learning rate: fits by speed, then failures by loss, then diverged trials."""
        (trial,) = trials
        if trial.outcome == "diverged":
            return 2, trial.spec.protocol["lr"]
        if trial.fitted:
            return 0, trial.last("updates")
        return 1, trial.last("loss")

    def follow(self, manifest: Manifest, run: Run, find: Finder) -> Trace:
        """Follows the search, and then its repeat with twice the budget if that was asked for."""
        recipe = manifest.recipe
        trace = self.search(recipe, run, find)
        if trace.missing or not manifest.settings.get("protocol.double_budget"):
            return trace
        twice = {key: 2 * recipe["protocol"][key] for key in BUDGETS if recipe["protocol"][key]}
        again = self.search_again(with_protocol(recipe, **twice), trace, find)
        return replace(trace, missing=again.missing, doubled=again.trials)

    def forecast(self, manifest: Manifest, trace: Trace, parameters: int) -> Iterator[Forecast]:
        """Guesses the trials left, from the published threshold or else one bit a parameter."""
        assert manifest.shape
        stops_early = manifest.recipe["protocol"]["plateau_patience"]
        bits = manifest.bits_per_example or manifest.shape["target_length"]
        paper = published.threshold(manifest.recipe) if stops_early else {}
        limit = paper.get("mean", GUESSED_BITS_PER_PARAMETER * parameters / bits)
        known = {trial.spec.name: trial for trial in trace.every_trial}
        guessed = []

        def guess(spec: TrialSpec) -> Trial:
            """Returns the stored trial, or else one that is fitted if it is within the limit."""
            if spec.name in known:
                return known[spec.name]
            outcome = "fitted" if spec.size <= limit else "plateau"
            guessed.append(Trial(spec, outcome, {"updates": [0], "loss": [0]}, 0, 0, None, 0, {}))
            return guessed[-1]

        rules.trace(self, manifest, trace.run, remembering(guess))
        for trial in guessed:
            share = GUESSED_SHARE_OF_BUDGET if trial.fitted or stops_early else 1
            yield Forecast(trial.spec, trial.spec.size, share)

    def stop_rule(self) -> dict[str, Any]:
        """Returns the settings that end a trial. The search's own do not change its name."""
        return {"name": self.name, "revision": self.revision, "fit_accuracy": self.fit_accuracy}

    def early_outcome(self, curve: Curve, protocol: Protocol, at_budget: bool) -> str | None:
        """Returns `fitted` or `plateau` if a probe ends at its latest evaluation, or else None."""
        if curve["train"][-1] >= self.fit_accuracy:
            return "fitted"
        patience = None if at_budget else protocol.plateau_patience
        if patience and on_plateau(curve["loss"], patience, protocol.plateau_delta):
            return "plateau"
        return None

    def callback(self) -> "type[Callback]":
        """Returns the recorder that logs a point for each probe."""
        from memlab.studies.fitting.recorder import ProbeRecorder

        return ProbeRecorder

    @classmethod
    def panels(cls, results: Tables) -> Iterator[Panel]:
        """Yields for each seed a panel of the sizes that it tried, and one for each metric."""
        configurations = results.configurations.values()
        traces = [trace for configuration in configurations for trace in configuration.traces]
        trials = [trial for trace in traces for trial in trace.trials]
        metrics = [metric for trial in trials for metric in trial.metrics.values()]
        metric_columns = dict.fromkeys(column for metric in metrics for column in metric["columns"])
        for seed in sorted({trace.run.seed for trace in traces if trace.trials}):
            series = f"seed_{seed}"
            probe = f"{series}/probe"
            yield Panel(
                "Probes", f"Sizes tried, seed {seed}", probe, (f"{series}/size",), log_y=True
            )
            for column in metric_columns:
                yield Panel(column, f"{column}, seed {seed}", probe, (f"{series}/{column}",))


def on_plateau(losses: Sequence[float], patience: int, delta: float) -> bool:
    """Says whether the last `patience` losses each failed to beat the best before by `delta`.

    The best moves on any improvement, as in Hugging Face's `EarlyStoppingCallback`.
    """
    recent = range(len(losses) - 1, len(losses) - 1 - patience, -1)
    return len(losses) > patience and all(min(losses[:i]) - losses[i] <= delta for i in recent)
