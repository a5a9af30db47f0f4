"""The two kinds of result that can be compared: a sample over seeds, and a finished estimate."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

from memlab.analysis.survival import Flags, Floats, checked_runs
from memlab.measure import Kind

MOST_CENSORED = 0.2  # with a larger share of censored runs, a mean is only a bound
_FLOAT_STEP = 2**-23  # the relative precision of a 32-bit number


class Mean(NamedTuple):
    """A sample's mean on the scale that it is compared on, and each seed's part in its error."""

    centre: float
    deviations: Floats  # from the jackknife; their squares add up to the variance of `centre`
    seeds: NDArray[Any]


@dataclass(frozen=True, eq=False)
class Sample:
    """One configuration's results at one size, with an entry for each seed.

    Accuracies and numbers of any sign are compared by the difference of their means, and all other
    kinds by the ratio. Times are averaged as speeds, so that a run that fails is a small value and
    not an outlier.
    """

    values: Floats
    censored: Flags  # where the true value is larger than this one
    seeds: NDArray[Any]
    step: float
    kind: Kind
    is_jackknifed: bool = False  # whether the values are one run's pseudo-values, and not seeds'

    @classmethod
    def of(
        cls,
        values: ArrayLike,
        censored: ArrayLike,
        seeds: ArrayLike,
        step: float | None = None,
        kind: Kind = "count",
    ) -> "Sample":
        """Checks the runs, and sorts them so that no result depends on their order.

        Args:
            values: Each run's result, or for a censored run the most that it was watched for.
            censored: A flag for each run, or one for all.
            seeds: Each run's seed. Samples are paired where they share seeds.
            step: How finely a value is measured: the updates between evaluations, a search's
                resolution, or one over the examples scored. By default 1 for counts and times.
            kind: That of the measure.
        """
        values, seeds = np.asarray(values, dtype=float), np.asarray(seeds)
        least = -math.inf if kind == "number" else 0
        most = 1 if kind == "accuracy" else math.inf
        if (bad := values[~(np.isfinite(values) & (least <= values) & (values <= most))]).size:
            raise ValueError(f"values must be finite and from {least} to {most}, got {bad[0]}")
        flags = censored if np.ndim(censored) else np.full(values.shape, censored)
        magnitudes, flags = checked_runs(np.abs(values), flags)
        if not values.size or seeds.shape != values.shape or np.unique(seeds).size < seeds.size:
            raise ValueError("a sample needs runs, each with a seed of its own")
        if kind in ("accuracy", "number") and flags.any():
            raise ValueError(f"values of the kind {kind} cannot be censored")
        if step is None:
            step = 1 if kind in ("count", "time") else 0
        if not 0 <= step < math.inf:
            raise ValueError(f"step must be finite and not negative, got {step}")
        step = step or _FLOAT_STEP * float(magnitudes.max() or 1)
        order = np.lexsort((seeds, flags, values))
        return cls(values[order], flags[order], seeds[order], step, kind)

    @classmethod
    def of_pseudo_values(cls, values: ArrayLike, step: float) -> "Sample":
        """An accuracy from jackknife pseudo-values, which may leave 0 to 1. They pair by index."""
        values = np.asarray(values, dtype=float)
        blocks = np.arange(values.size)
        return cls(values, np.zeros(values.size, bool), blocks, step, "accuracy", True)

    @property
    def by_difference(self) -> bool:
        """Whether its means are compared by their difference, and not by their ratio."""
        return self.kind in ("accuracy", "number")

    @cached_property
    def value(self) -> float:
        """The mean, or for times the harmonic mean. A censored run counts with the budget."""
        if self.kind == "accuracy":
            return float(np.clip(self.values.mean(), 0, 1))
        if self.kind == "number":
            return float(self.values.mean())
        return self.restricted_value(math.inf)

    def restricted_value(self, cap: float) -> float:
        """`value` as it would be if no run had been watched beyond `cap`."""
        return float(self._weights @ np.minimum(self._capped, cap) ** self._power) ** self._power

    @cached_property
    def budget(self) -> float:
        """The value up to which every unfinished run was watched; inf if the last one finished."""
        last = self.values[~self.censored].max(initial=0)
        budget = self.values[self.censored & (self.values >= last)].min(initial=math.inf)
        return float(budget) or self.step / 2

    @cached_property
    def censored_share(self) -> float:
        """The Kaplan-Meier estimate of the share of runs that outlast the budget."""
        return round(float(self._weights @ self.censored), 9)

    @cached_property
    def is_zero(self) -> bool:
        """Whether values of 0, which only mean "below one step", leave the log mean unknown."""
        zero = (self.values == 0) & ~self.censored
        return not self.by_difference and bool(zero.any() if self.kind == "time" else zero.all())

    @cached_property
    def mean(self) -> Mean:
        """The mean with each censored run at the budget, which is the least that it can be."""
        return self._jackknife(self.values if self.by_difference else self._capped)

    @cached_property
    def imputed_mean(self) -> Mean:
        """The mean with each censored run where a censored log-normal expects it.

        The log-normal is fitted by moments, to the share of runs that finished and to how far below
        the budget they did. With fewer than two such runs the mean is infinite.
        """
        if not self.censored_share:
            return self.mean
        if np.sum(~self.censored) < 2:
            return self.mean._replace(centre=math.inf)
        finished = 1 - self.censored_share
        z = special.ndtri(finished)
        density = math.exp(-(z**2) / 2) / math.sqrt(2 * math.pi)
        sigma = self._weights @ np.log(self.budget / self._capped) / (density + z * finished)
        expected = self.budget * math.exp(sigma * (density / self.censored_share - z))
        return self._jackknife(np.where(self.censored, expected, self._capped))

    @cached_property
    def rounding_variance(self) -> float:
        """The least variance that `mean` has, since runs that tie may differ within a step."""
        if self.kind == "accuracy":  # it is exact, but one run might have differed by one example
            return (self.step / self.values.size) ** 2
        step = self.step if self.by_difference else math.log1p(self.step / self.value)
        # Runs that tie share one rounding error, so only distinct values average it out.
        return (step * (1 - self.censored_share)) ** 2 / 12 / np.unique(self.values).size

    @property
    def _power(self) -> int:
        """The power in which the values are averaged."""
        return -1 if self.kind == "time" else 1

    @cached_property
    def _capped(self) -> Floats:
        """The values up to the budget, with half a step for 0 so that they have logarithms."""
        return np.minimum(np.where(self.values > 0, self.values, self.step / 2), self.budget)

    @cached_property
    def _weights(self) -> Floats:
        """Each run's Kaplan-Meier weight: one stopped early hands its own to the later ones."""
        weights = np.full(self.values.size, 1 / self.values.size)
        for run in np.flatnonzero(self.censored & (self._capped < self.budget)):
            weights[run + 1 :] += weights[run] / weights[run + 1 :].size
            weights[run] = 0
        return weights

    def _jackknife(self, values: Floats) -> Mean:
        """The mean of these values on the sample's scale, with its jackknife over seeds."""
        counted = self._weights > 0
        weights, terms = self._weights[counted], values[counted] ** self._power
        mean = float(weights @ terms)
        left_out = (mean - weights * terms) / (1 - weights) if terms.size > 1 else terms
        if not self.by_difference:
            mean = self._power * math.log(mean)
            left_out = self._power * np.log(np.maximum(left_out, terms.min()))
        deviations = (left_out.mean() - left_out) * math.sqrt(1 - 1 / terms.size)
        return Mean(mean, deviations, self.seeds[counted])


@dataclass(frozen=True, eq=False)
class Estimate:
    """A result that brings its own 95% limits, as N50 does. It shares no seeds with another."""

    value: float  # NaN if only a limit is known
    low: float
    high: float
    trials: int


Result = Sample | Estimate


def value_or_bound(result: Result) -> float:
    """A result's value, or the one limit that is known of an estimate that has no value."""
    if isinstance(result, Sample) or not math.isnan(result.value):
        return result.value
    return result.high if result.high < math.inf else result.low


def by_seed(means: list[Mean]) -> tuple[Floats, Flags]:
    """Lines up the means' deviations in a [mean, seed] matrix, and says which entries exist."""
    seeds, columns = np.unique(np.concatenate([mean.seeds for mean in means]), return_inverse=True)
    rows = np.repeat(np.arange(len(means)), [mean.seeds.size for mean in means])
    deviations = np.zeros((len(means), seeds.size))
    deviations[rows, columns] = np.concatenate([mean.deviations for mean in means])
    present = np.zeros(deviations.shape, dtype=bool)
    present[rows, columns] = True
    return deviations, present
