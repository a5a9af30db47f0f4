"""The first paper's search for the largest dataset that a model fits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from memlab.errors import SettingError
from memlab.results.trial import Curve, Trial, TrialSpec
from memlab.settings import Share, Size
from memlab.studies.base import Finder, Run, Study, Trace
from memlab.training.protocol import Protocol, Updates


@dataclass(frozen=True, kw_only=True)
class ThresholdStudy(Study):
    name = "threshold"

    first_size: Size
    max_size: Size
    resolution: Size
    fit_accuracy: Share
    rerun_epochs: Updates | None

    def __post_init__(self) -> None:
        if self.first_size > self.max_size:
            raise SettingError(
                f"study.first_size={self.first_size}: is above study.max_size={self.max_size}"
            )

    def stop_rule(self) -> dict[str, Any]:
        return {"name": self.name, "revision": self.revision, "fit_accuracy": self.fit_accuracy}

    def early_outcome(self, curve: Curve, protocol: Protocol, at_budget: bool) -> str | None:
        if curve["train"][-1] >= self.fit_accuracy:
            return "fitted"
        patience = protocol.plateau_patience
        if (
            patience
            and not at_budget
            and on_plateau(curve["loss"], patience, protocol.plateau_delta)
        ):
            return "plateau"
        return None

    def next_size(self, fitted: Mapping[int, bool]) -> int | None:
        """Doubles until a failure, then bisects. None when the search is over."""
        low, high = bracket(fitted)
        if high is None:
            return None if low == self.max_size else min(2 * low or self.first_size, self.max_size)
        return None if high - low <= self.resolution else (low + high) // 2

    def trace(self, recipe: dict[str, Any], run: Run, find: Finder) -> Trace:
        trials: list[Trial] = []
        while (size := self.next_size(verdicts(trials))) is not None:
            spec = TrialSpec(recipe, size, run.seed)
            trial = find(spec)
            if trial and trial.outcome == "budget" and self.rerun_epochs:
                trials.append(trial)
                spec = spec.with_max_epochs(self.rerun_epochs)
                trial = find(spec)
            if trial is None:
                return Trace(run, trials, spec)
            trials.append(trial)
        return Trace(run, trials, None)


def on_plateau(losses: Sequence[float], patience: int, delta: float) -> bool:
    """Whether the last `patience` losses each failed to beat the best before them by `delta`.

    The best moves on any improvement, as in Hugging Face's `EarlyStoppingCallback`.
    """
    recent = range(len(losses) - 1, len(losses) - 1 - patience, -1)
    return len(losses) > patience and all(min(losses[:i]) - losses[i] <= delta for i in recent)


def verdicts(trials: Sequence[Trial]) -> dict[int, bool]:
    """Whether each size was fitted. A rerun replaces the probe before it."""
    return {trial.spec.size: trial.outcome == "fitted" for trial in trials}


def bracket(fitted: Mapping[int, bool]) -> tuple[int, int | None]:
    """The largest size fitted, or 0, and the least size failed, or None."""
    low = max((size for size, success in fitted.items() if success), default=0)
    return low, min((size for size, success in fitted.items() if not success), default=None)


def summarize(trials: Sequence[Trial]) -> dict[str, Any]:
    """The result of a finished search."""
    threshold, first_failure = bracket(verdicts(trials))
    outcomes = {trial.spec.size: trial.outcome for trial in trials}
    return {
        "threshold": threshold,
        "first_failure": first_failure,
        "lower_bound": first_failure is None,
        "budget_limited": "budget" in outcomes.values(),
    }
