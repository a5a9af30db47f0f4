"""The first paper's search for the largest dataset that a model fits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from memlab.store.trial import Trial


@dataclass(frozen=True)
class ThresholdSearch:
    """Doubles the size until a probe fails, then bisects."""

    first_size: int
    max_size: int
    resolution: int

    def next_size(self, fitted: Mapping[int, bool]) -> int | None:
        """The size to try, given whether each one so far was fitted. None when it is over."""
        low, high = bracket(fitted)
        if high is None:
            return None if low == self.max_size else min(2 * low or self.first_size, self.max_size)
        return None if high - low <= self.resolution else (low + high) // 2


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
