"""The table `capacity`: each configuration's N50, and what twice the budget does to it."""

import math
from collections.abc import Sequence
from dataclasses import asdict

import numpy as np

from memlab.analysis.capacity import Capacity, estimate
from memlab.analysis.effects import pair
from memlab.analysis.samples import Estimate
from memlab.answers.formatting import ratio_limits
from memlab.answers.tables import Configuration, Row
from memlab.store.trial import Trial
from memlab.studies.capacity.cover import fitted_all_that_can_be
from memlab.studies.fitting.diagnosis import diagnosis_columns, find_causes
from memlab.studies.fitting.tables import learning_rate, storage_columns


def capacity_of(trials: Sequence[Trial]) -> Capacity:
    """Estimates N50 and the slope around it, from the sizes and outcomes of some trials."""
    return estimate([trial.spec.size for trial in trials], [trial.fitted for trial in trials])


def n50_of(trials: Sequence[Trial]) -> Estimate:
    """Returns the N50 of some trials in the form in which results are compared."""
    capacity = capacity_of(trials)
    return Estimate(capacity.n50, capacity.n50_low, capacity.n50_high, len(trials))


def capacity_row(configuration: Configuration) -> Row:
    """Returns a configuration's row of `capacity`, which pools the trials of all its seeds."""
    trials = configuration.trials
    capacity = capacity_of(trials)
    doubling = _doubling_columns(configuration)
    return {
        **asdict(capacity),
        "trials": len(trials),
        **storage_columns(configuration, trials, capacity.n50),
        **doubling,
        **diagnosis_columns(trials, _causes(configuration, capacity, doubling)),
        "unfinished": sum(bool(trace.missing) for trace in configuration.traces),
        "protocol.lr": learning_rate(configuration),
        "reason": _why_open(capacity, trials),
    }


def _doubling_columns(configuration: Configuration) -> Row:
    """Returns N50 with twice the budget, and its ratio to the plain one; all None without it."""
    ends = ("", "_low", "_high", "_verdict", "_reason")
    if not configuration.doubled:
        return dict.fromkeys(["n50_doubled", *(f"doubling{end}" for end in ends)])
    doubled = n50_of(configuration.doubled)
    gain = pair(n50_of(configuration.trials), doubled, anytime=configuration.is_sequential)
    return {
        "n50_doubled": doubled.value,
        "doubling": gain.ratio,
        "doubling_low": gain.ratio_low,
        "doubling_high": gain.ratio_high,
        "doubling_verdict": gain.verdict,
        "doubling_reason": gain.reason,
    }


def _causes(configuration: Configuration, capacity: Capacity, doubling: Row) -> dict[str, str]:
    """Returns the parts of the recipe that may have set N50, judged by the failures near it."""
    failures = [trial for trial in configuration.trials if not trial.fitted]
    if not failures or fitted_all_that_can_be(configuration):
        return {}
    edge = max(capacity.n50_high, min(trial.spec.size for trial in failures))
    nearest = [trial for trial in failures if trial.spec.size <= edge]
    gain = doubling["doubling"]
    if gain is None or math.isnan(gain):
        return find_causes(nearest, None)
    limits = ratio_limits(doubling["doubling_low"], doubling["doubling_high"])
    return find_causes(nearest, gain, f" (95% CI {limits})")


def _why_open(capacity: Capacity, trials: Sequence[Trial]) -> str | None:
    """Returns why N50 lacks a confidence limit, or None if it has both.

    The reason is `level` if nothing was fitted, `range` if even the largest size mostly was, and
    otherwise `seeds`, for too few trials.
    """
    if capacity.n50_low > 0 and capacity.n50 <= capacity.n50_high < math.inf:
        return None
    if not trials:
        return "seeds"
    if not any(trial.fitted for trial in trials):
        return "level"
    largest = max(trial.spec.size for trial in trials)
    share_fitted = np.mean([trial.fitted for trial in trials if trial.spec.size == largest])
    return "range" if capacity.n50_high == math.inf and share_fitted > 0.5 else "seeds"
