"""N50, the dataset size that a model fits half the time, from trials that each fitted or failed.

This is Bayesian logistic regression on ln N with a lapse rate, as for a psychometric function: a
trial may fail at any size. Estimates are the median and the equal-tailed credible interval of the
posterior, which is computed on a grid. It exists under complete separation, and does not depend on
the rule that placed the trials.
"""

import functools
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from memlab.analysis.survival import Flags, Floats

MIN_TRIALS = 6  # the fewest whose agreement has a chance below 2.5% at N50
TAIL = 0.025  # of the posterior, beyond each limit
_SPREADS = (0.003, 1.0)  # the prior's range
_WIDE = 0.2  # where the prior has doubled
_LAPSES = {0.0: 0.4, 0.02: 0.4, 0.08: 0.2}  # chances of failing at any size, and their prior
_REACH = math.log(64)  # how far beyond the sizes tried N50 may lie
_OPEN = math.log(4)  # a limit this far beyond them comes from the prior, so it is left open


@dataclass(frozen=True)
class Capacity:
    """An estimate of N50, and of how sharply the chance of fitting falls around it."""

    n50: float  # NaN unless the trials place it among the sizes tried
    n50_low: float  # 95%; 0 if unknown
    n50_high: float  # inf if unknown
    spread: float  # the logistic scale in ln N; NaN also if no fit lies above a failure

    def probability(self, sizes: ArrayLike) -> Floats:
        """Returns the chance of fitting each size, lapses aside: a step if only `spread` is NaN."""
        below = np.log(self.n50 / np.asarray(sizes, dtype=float))
        if math.isnan(self.spread):
            return np.heaviside(below, 0.5)
        return special.expit(below / self.spread)


@dataclass(frozen=True)
class _Posterior:
    """The probability of each N50 and spread, on a grid."""

    locations: Floats  # the edges of the cells in ln N50
    scales: Floats  # and in ln spread
    mass: Floats  # by location and scale

    def location(self, share: float) -> float:
        """Returns the quantile of ln N50 below which this share of the posterior lies."""
        return _quantile(self.locations, self.mass.sum(axis=1), share)


def estimate(sizes: ArrayLike, fitted: ArrayLike, tail: float = TAIL) -> Capacity:
    """Estimates N50 from independent trials, each with a seed of its own.

    Args:
        sizes: Each trial's number of examples.
        fitted: Whether each was fitted.
        tail: The share of the posterior beyond each limit.

    Returns:
        N50 and its limits. With fewer than `MIN_TRIALS` nothing is known, and with only fits or
        only failures just one limit is.
    """
    counts, flags = _checked(sizes, fitted)
    if counts.size < MIN_TRIALS:
        return Capacity(math.nan, 0.0, math.inf, math.nan)
    # With one outcome only, the limit is a sign test's and needs no model.
    if flags.all():
        return Capacity(math.nan, float(counts[-MIN_TRIALS]), math.inf, math.nan)
    if not flags.any():
        return Capacity(math.nan, 0.0, float(counts[MIN_TRIALS - 1]), math.nan)

    logs = np.log(counts)
    posterior = _resolved(tuple(logs), tuple(flags))
    lower, middle, upper = map(posterior.location, (tail, 0.5, 1 - tail))
    low = min(math.exp(lower), float(counts[-1])) if lower > logs[0] - _OPEN else 0.0
    high = max(math.exp(upper), float(counts[0])) if upper < logs[-1] + _OPEN else math.inf
    if not logs[0] < middle < logs[-1]:
        return Capacity(math.nan, low, high, math.nan)
    spread = math.exp(_quantile(posterior.scales, posterior.mass.sum(axis=0), 0.5))
    largest_fit = float(counts[flags][-1])
    least_failure = float(counts[~flags][0])
    if largest_fit <= least_failure:
        # Complete separation: a step anywhere in the gap explains every trial.
        return Capacity(math.exp(middle), min(low, largest_fit), max(high, least_failure), math.nan)
    return Capacity(math.exp(middle), low, high, spread)


@functools.lru_cache(maxsize=64)  # a table, a comparison and a logger all ask
def _resolved(log_sizes: tuple[float, ...], fitted: tuple[bool, ...]) -> _Posterior:
    """Computes the posterior of trials sorted by size, on a grid that it refines as needed."""
    logs, flags = np.array(log_sizes), np.array(fitted)
    # The grid starts out centred on the size that best splits the fits from the failures.
    split = logs[np.where(flags, 1, -1).cumsum().argmax()]
    posterior = _posterior(logs, flags, split, np.log(_SPREADS))
    # Many trials make the posterior narrower than the grid, so look again until it is resolved.
    for _ in range(4):
        likely = np.flatnonzero(posterior.mass.sum(axis=0) > 1e-6)
        span = posterior.scales.take([likely[0] - 1, likely[-1] + 2], mode="clip")
        posterior = _posterior(logs, flags, posterior.location(0.5), span)
        if likely[-1] - likely[0] > 3:
            break
    return posterior


def _checked(sizes: ArrayLike, fitted: ArrayLike) -> tuple[Floats, Flags]:
    """Checks the trials and sorts them by size, so that their order cannot change the result."""
    counts, flags = np.asarray(sizes, dtype=float), np.asarray(fitted)
    if counts.ndim != 1 or counts.shape != flags.shape:
        raise ValueError("sizes and fitted must have one entry per trial")
    if not np.all(np.isfinite(counts) & (counts > 0)):
        raise ValueError("sizes must be positive and finite")
    if not np.all((flags == 0) | (flags == 1)):
        raise ValueError("fitted must be true or false")
    flags = flags.astype(bool)
    order = np.lexsort((~flags, counts))
    return counts[order], flags[order]


def _posterior(logs: Floats, flags: Flags, centre: float, span: Floats) -> _Posterior:
    """Computes the posterior on one grid, summed over the lapse rates.

    Args:
        logs: The trials' sizes as rising natural logarithms.
        flags: Whether each was fitted.
        centre: The ln N50 at which the grid is densest.
        span: The least and the greatest ln spread.
    """
    unit = 0.002
    ends = np.arcsinh((np.array([logs[0] - _REACH, logs[-1] + _REACH]) - centre) / unit)
    edges = centre + unit * np.sinh(np.linspace(ends[0], ends[1], 129))
    scales = np.linspace(span[0], span[1], 15)
    locations, spreads = _middles(edges), np.exp(_middles(scales))

    lapses = np.array(list(_LAPSES))[:, None, None]
    log_mass = np.log(list(_LAPSES.values()))[:, None, None] + np.log(_prior(spreads))
    log_mass = log_mass + np.log(np.diff(edges))[:, None]
    for outcome in (False, True):
        # Trials in one cell of the grid count at their mean, which bounds the cost.
        outcome_logs = logs[flags == outcome]
        _, starts, repeats = np.unique(
            np.searchsorted(edges, outcome_logs), return_index=True, return_counts=True
        )
        above = np.add.reduceat(outcome_logs, starts)[:, None] / repeats[:, None] - locations
        odds = np.exp(np.clip(above[:, None, :, None] / spreads, -30, 30))
        # The factor on the odds keeps the chance at N50 one half, whatever the lapse rate.
        chance = (1 - lapses) / (1 + (1 - 2 * lapses) * odds)
        log_mass += np.einsum("t,tlms->lms", repeats, np.log(chance if outcome else 1 - chance))
    mass = np.exp(log_mass - log_mass.max()).sum(axis=0)
    return _Posterior(edges, scales, mass / mass.sum())


def _prior(spreads: Floats) -> Floats:
    """Returns the prior density of ln spread: flat, but higher for wide curves, which hide well."""
    return 1 + spreads / _WIDE


def _middles(edges: Floats) -> Floats:
    """Returns the middle of each cell between these edges."""
    return (edges[:-1] + edges[1:]) / 2


def _quantile(edges: Floats, mass: Floats, share: float) -> float:
    """Returns a quantile of the histogram that has this `mass` between these `edges`."""
    return float(np.interp(share, np.append(0, mass.cumsum()), edges))
