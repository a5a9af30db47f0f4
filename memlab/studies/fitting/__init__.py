"""What the threshold and capacity studies share: a trial either fits its training set or fails.

A run first settles the learning rate, then searches among sizes, and may then repeat the search
with twice the budget.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import TYPE_CHECKING, Any

from memlab.analysis import published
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
    with_protocol,
)
from memlab.study import TUNING_SEED, Forecast, RateSearch, Study
from memlab.tasks.base import Task
from memlab.training.protocol import Protocol

if TYPE_CHECKING:
    from lightning import Callback

    from memlab.answers.statements import Panel
    from memlab.answers.tables import Tables

FIRST_TUNING_SIZE = 16
GUESSED_BITS_PER_PARAMETER = 1.0
GUESSED_SHARE_OF_BUDGET = 0.5  # that a probe uses, unless it fails with no plateau rule


@dataclass(frozen=True, kw_only=True)
class FittingStudy(Study, ABC):
    """A study whose trials, called probes, each fit their training set or fail to."""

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
        if sizes:
            raise SettingError(
                f"size: a {self.name} search picks its own sizes; "
                "set study.first_size and study.max_size, or use study=crossing"
            )
        task.check_size(self.max_size, "study.max_size", drawn=False)  # it may never get there
        task.check_size(self.first_size, "study.first_size")
        return []

    def search_rate(self, manifest: Manifest, run: Run, find: Finder) -> RateSearch:
        """Finds the rate at which the model fits most, from trials near the largest size fitted.

        Far below that size every rate fits, and far above it the loss favours rates too low to get
        the last examples right. So the size grows while the rate fits it. On a failure the search
        moves to the best neighbouring rate, and it ends when that one fails too.
        """
        rates = manifest.settings["protocol.lr_search"]
        trials: list[Trial] = []
        best, size = len(rates) // 2, min(FIRST_TUNING_SIZE, self.max_size)
        for seed in count(TUNING_SEED):
            tried: dict[int, Trial] = {}
            wanted = [best]
            while wanted:
                spec = TrialSpec(manifest.recipe, size, seed).with_protocol(lr=rates[wanted[0]])
                if (trial := find(spec)) is None:
                    return RateSearch(trials, spec, None)
                trials.append(trial)
                tried[wanted.pop(0)] = trial
                if not wanted:
                    best = min(tried, key=lambda index: self.rank([tried[index]]))
                    if not tried[best].fitted:
                        wanted = [i for i in (best - 1, best + 1) if 0 <= i < len(rates)]
                        wanted = [i for i in wanted if i not in tried]
            if not tried[best].fitted or size == self.max_size:
                break
            size = min(-(-size * 7 // 5), self.max_size)
        return RateSearch(trials, None, rates[best])

    def rank(self, trials: Sequence[Trial]) -> tuple[float, ...]:
        """Orders rates: fits by their speed, then failures by their loss, then diverged trials."""
        (trial,) = trials
        if trial.outcome == "diverged":
            return 2, trial.spec.protocol["lr"]
        return (0, trial.last("updates")) if trial.fitted else (1, trial.last("loss"))

    def follow(self, manifest: Manifest, run: Run, find: Finder) -> Trace:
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
            if spec.name in known:
                return known[spec.name]
            outcome = "fitted" if spec.size <= limit else "plateau"
            guessed.append(Trial(spec, outcome, {"updates": [0], "loss": [0]}, 0, 0, None, 0, {}))
            return guessed[-1]

        self.trace(manifest, trace.run, guess)
        for trial in guessed:
            share = GUESSED_SHARE_OF_BUDGET if trial.fitted or stops_early else 1
            yield Forecast(trial.spec, trial.spec.size, share)

    def stop_rule(self) -> dict[str, Any]:
        return {"name": self.name, "revision": self.revision, "fit_accuracy": self.fit_accuracy}

    def early_outcome(self, curve: Curve, protocol: Protocol, at_budget: bool) -> str | None:
        if curve["train"][-1] >= self.fit_accuracy:
            return "fitted"
        patience = None if at_budget else protocol.plateau_patience
        if patience and on_plateau(curve["loss"], patience, protocol.plateau_delta):
            return "plateau"
        return None

    def callback(self) -> type[Callback]:
        from memlab.studies.callbacks import ProbeRecorder

        return ProbeRecorder

    @classmethod
    def panels(cls, results: Tables) -> Iterator[Panel]:
        from memlab.answers.statements import Panel

        traces = [trace for c in results.configurations.values() for trace in c.traces]
        metrics = [m for trace in traces for trial in trace.trials for m in trial.metrics.values()]
        for seed in sorted({trace.run.seed for trace in traces if trace.trials}):
            series = f"seed_{seed}"
            title = f"Sizes tried, seed {seed}"
            yield Panel("Probes", title, f"{series}/probe", (f"{series}/size",), log_y=True)
            for name in dict.fromkeys(c for metric in metrics for c in metric["columns"]):
                yield Panel(name, f"{name}, seed {seed}", f"{series}/probe", (f"{series}/{name}",))


def on_plateau(losses: Sequence[float], patience: int, delta: float) -> bool:
    """Whether the last `patience` losses each failed to beat the best before them by `delta`.

    The best moves on any improvement, as in Hugging Face's `EarlyStoppingCallback`.
    """
    recent = range(len(losses) - 1, len(losses) - 1 - patience, -1)
    return len(losses) > patience and all(min(losses[:i]) - losses[i] <= delta for i in recent)
