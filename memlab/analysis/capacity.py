"""N50, the dataset size that a model fits half the time, from trials that each fitted or failed.

The chance of fitting is logistic in ln N, less a small chance of failing at any size. Estimates are
quantiles of the posterior, which exists under complete separation and does not depend on the rule
that placed the trials.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from memlab.analysis.survival import Flags, Floats

MIN_TRIALS = 6  # the fewest whose agreement has a chance below 2.5% at N50
_QUANTILES = (0.025, 0.5, 0.975)
_SPREADS = (0.003, 1.0)  # the prior's range
_LEAN = 0.5  # the prior on ln spread is spread ** _LEAN, as few trials make a wide curve look sharp
_LAPSES = {0.0: 0.4, 0.02: 0.4, 0.08: 0.2}  # chances of failing at any size, and their prior
_REACH = math.log(64)  # how far beyond the sizes tried N50 may lie
_OPEN = math.log(4)  # a limit this far beyond them comes from the prior, so it is left open


@dataclass(frozen=True)
class Capacity:
    n50: float  # NaN unless the trials place it among the sizes tried
    n50_low: float  # 95%; 0 if unknown
    n50_high: float  # inf if unknown
    spread: float  # the logistic scale in ln N; NaN also if no fit lies above a failure

    def probability(self, sizes: ArrayLike) -> Floats:
        """The fitted chance at each size, lapses aside: a step if only `spread` is NaN."""
        below = np.log(self.n50 / np.asarray(sizes, dtype=float))
        if math.isnan(self.spread):
            return np.heaviside(below, 0.5)
        return special.expit(below / self.spread)


@dataclass(frozen=True)
class _Marginal:
    """A distribution that is uniform between consecutive edges."""

    edges: Floats
    mass: Floats

    def quantiles(self, shares: ArrayLike) -> Floats:
        return np.interp(np.asarray(shares), np.append(0, self.mass.cumsum()), self.edges)


def estimate(sizes: ArrayLike, fitted: ArrayLike) -> Capacity:
    """Estimate N50 from independent trials, each with a seed of its own."""
    return _estimate(sizes, fitted)[0]


def ratio(
    sizes_a: ArrayLike, fitted_a: ArrayLike, sizes_b: ArrayLike, fitted_b: ArrayLike
) -> tuple[float, float, float]:
    """N50 of b over N50 of a, and its lower and upper 95% limits, from independent samples."""
    (a, log_a), (b, log_b) = _estimate(sizes_a, fitted_a), _estimate(sizes_b, fitted_b)
    low, high = b.n50_low / a.n50_high, b.n50_high / a.n50_low if a.n50_low else math.inf
    if log_a is None or log_b is None:
        return math.nan, low, high
    shares = (np.arange(400) + 0.5) / 400
    differences = log_b.quantiles(shares)[:, None] - log_a.quantiles(shares)
    lower, _, upper = np.exp(np.quantile(differences, _QUANTILES)).tolist()
    return b.n50 / a.n50, lower if low else 0.0, upper if high < math.inf else math.inf


def _estimate(sizes: ArrayLike, fitted: ArrayLike) -> tuple[Capacity, _Marginal | None]:
    """The estimate and, unless N50 is NaN, the posterior of its logarithm."""
    counts, flags = _checked(sizes, fitted)
    if counts.size < MIN_TRIALS:
        return Capacity(math.nan, 0.0, math.inf, math.nan), None
    # With one outcome only, the limit is a sign test's and needs no model.
    if flags.all():
        return Capacity(math.nan, float(counts[-MIN_TRIALS]), math.inf, math.nan), None
    if not flags.any():
        return Capacity(math.nan, 0.0, float(counts[MIN_TRIALS - 1]), math.nan), None

    logs = np.log(counts)
    split = logs[np.where(flags, 1, -1).cumsum().argmax()]
    location, scale = _posterior(logs, flags, split, np.log(_SPREADS))
    # Many trials make the posterior narrower than the first grid, so look again more closely.
    likely = np.flatnonzero(scale.mass > 1e-6)
    span = scale.edges[[max(likely[0] - 1, 0), min(likely[-1] + 2, scale.mass.size)]]
    location, scale = _posterior(logs, flags, float(location.quantiles(0.5)), span)

    lower, middle, upper = location.quantiles(_QUANTILES).tolist()
    low = min(math.exp(lower), float(counts[-1])) if lower > logs[0] - _OPEN else 0.0
    high = max(math.exp(upper), float(counts[0])) if upper < logs[-1] + _OPEN else math.inf
    if not logs[0] < middle < logs[-1]:
        return Capacity(math.nan, low, high, math.nan), None
    spread = math.exp(scale.quantiles(0.5))
    largest_fit, least_failure = float(counts[flags][-1]), float(counts[~flags][0])
    if largest_fit <= least_failure:
        # A step anywhere in the gap explains every trial.
        low, high, spread = min(low, largest_fit), max(high, least_failure), math.nan
    return Capacity(math.exp(middle), low, high, spread), location


def _checked(sizes: ArrayLike, fitted: ArrayLike) -> tuple[Floats, Flags]:
    """The trials by size, fits first, so that row order cannot change even the last bit."""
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


def _posterior(
    logs: Floats, flags: Flags, centre: float, span: Floats
) -> tuple[_Marginal, _Marginal]:
    """The posteriors of ln N50, on a grid densest at `centre`, and of ln spread, within `span`."""
    unit = 0.002
    ends = np.arcsinh((np.array([logs[0] - _REACH, logs[-1] + _REACH]) - centre) / unit)
    edges = centre + unit * np.sinh(np.linspace(ends[0], ends[1], 129))
    scale_edges = np.linspace(span[0], span[1], 15)
    locations = (edges[:-1] + edges[1:]) / 2
    spreads = np.exp((scale_edges[:-1] + scale_edges[1:]) / 2)

    lapses = np.array(list(_LAPSES))[:, None, None]
    log_mass = np.log(list(_LAPSES.values()))[:, None, None] + _LEAN * np.log(spreads)
    log_mass = log_mass + np.log(np.diff(edges))[:, None]
    for outcome in (False, True):
        # Trials in one cell of the grid count at their mean, which bounds the cost.
        own = logs[flags == outcome]
        _, starts, repeats = np.unique(
            np.searchsorted(edges, own), return_index=True, return_counts=True
        )
        above = np.add.reduceat(own, starts)[:, None] / repeats[:, None] - locations
        odds = np.exp(np.clip(above[:, None, :, None] / spreads, -30, 30))
        # The factor on the odds keeps the chance at N50 one half, whatever the lapse rate.
        chance = (1 - lapses) / (1 + (1 - 2 * lapses) * odds)
        log_mass += np.einsum("t,tlms->lms", repeats, np.log(chance if outcome else 1 - chance))
    mass = np.exp(log_mass - log_mass.max()).sum(axis=0)
    mass /= mass.sum()
    return _Marginal(edges, mass.sum(axis=1)), _Marginal(scale_edges, mass.sum(axis=0))
