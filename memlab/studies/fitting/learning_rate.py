"""A short search for the learning rate at which a model fits most.

Rates are compared at the edge of what the model can fit. Far below it every rate fits, and far
above it the loss favours rates too low to get the last examples right.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

from memlab.store.trial import MAX_SEED, Finder, Trial, TrialSpec

FIRST_SEED = (
    MAX_SEED + 1
)  # above every seed that can be asked for, so none of these is ever reported
FIRST_SIZE = 16


@dataclass(frozen=True)
class RateSearch:
    trials: list[Trial]
    missing: TrialSpec | None
    chosen: float | None


def search_rate(
    recipe: dict[str, Any], rates: Sequence[float], max_size: int, find: Finder
) -> RateSearch:
    """Grows the dataset while the rate fits it. On a failure it tries the neighbouring rates and
    moves to the best; it ends when a rate that fails is still better than both neighbours."""
    trials: list[Trial] = []
    best, size = len(rates) // 2, min(FIRST_SIZE, max_size)
    for seed in count(FIRST_SEED):
        tried: dict[int, Trial] = {}
        wanted = [best]
        while wanted:
            spec = TrialSpec(recipe, size, seed).with_protocol(lr=rates[wanted[0]])
            if (trial := find(spec)) is None:
                return RateSearch(trials, spec, None)
            trials.append(trial)
            tried[wanted.pop(0)] = trial
            if not wanted:
                best = min(tried, key=lambda index: _rank(tried[index]))
                if not tried[best].fitted:
                    wanted = [i for i in (best - 1, best + 1) if 0 <= i < len(rates)]
                    wanted = [i for i in wanted if i not in tried]
        if not tried[best].fitted or size == max_size:
            break
        size = min(-(-size * 7 // 5), max_size)
    return RateSearch(trials, None, rates[best])


def _rank(trial: Trial) -> tuple[int, float]:
    """Fits by how soon, then failures by loss; among diverged trials, the lower rate."""
    if trial.outcome == "diverged":
        return 2, trial.spec.protocol["lr"]
    return (0, trial.last("updates")) if trial.fitted else (1, trial.last("loss"))
