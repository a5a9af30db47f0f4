"""The first paper's search for the largest dataset that a model fits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from memlab.protocol import Updates
from memlab.results.trial import Trial, TrialSpec
from memlab.settings import Size
from memlab.studies.base import Finder, Run, Trace
from memlab.studies.fitting import FittingStudy


@dataclass(frozen=True, kw_only=True)
class ThresholdStudy(FittingStudy):
    name = "threshold"

    resolution: Size
    rerun_epochs: Updates | None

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
                spec = spec.with_protocol(max_epochs=self.rerun_epochs)
                trial = find(spec)
            if trial is None:
                return Trace(run, trials, spec)
            trials.append(trial)
        return Trace(run, trials, None)

    def trace_again(self, recipe: dict[str, Any], first: Trace, find: Finder) -> Trace:
        return self.trace(recipe, first.run, find)


def verdicts(trials: Sequence[Trial]) -> dict[int, bool]:
    """Whether each size was fitted. A rerun replaces the probe before it."""
    return {trial.spec.size: trial.fitted for trial in trials}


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
