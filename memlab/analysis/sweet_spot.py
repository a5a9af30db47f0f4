"""Tests on the curve of crossing time against dataset size.

Each takes one entry per finished run of one configuration, split and level. Estimates come from
Kaplan-Meier medians; p-values and intervals come from a censored log-normal fit.
"""

import functools
import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, special

from memlab.analysis import survival
from memlab.analysis.lognormal import LogNormalFit
from memlab.analysis.survival import Floats

ALPHA = 0.05
NEGLIGIBLE = 1.25  # a verdict of "none" rules out any ratio of times above this
_NULL_DRAWS = 20_000


@dataclass(frozen=True)
class SweetSpot:
    critical_size: float | None  # the least size whose median is reached
    sweet_spot: float | None  # the size with the least median; the smallest of equals
    slowdown: float  # median at the largest size over median at the sweet spot
    slowdown_low: float
    slowdown_high: float
    p_value: float  # against "the sweet spot is no faster than the smallest or the largest size"
    verdict: Literal["interior", "none", "undecided"]
    sizes_crossed: int = 0  # the sizes whose median is reached


@dataclass(frozen=True)
class Speedup:
    from_size: float | None
    to_size: float | None  # larger than from_size
    ratio: float  # median at from_size over median at to_size, so above 1 is earlier
    p_value: float  # against "no size is faster than a smaller one"
    verdict: Literal["earlier", "none", "undecided"]


@dataclass(frozen=True)
class Curve:
    sizes: list[float]  # ascending
    medians: Floats  # inf where not reached
    last_observed: float  # at the largest size
    first_crossed: float  # at any other size; inf if no run there crossed
    fit: LogNormalFit | None  # None if there is nothing to compare or no measure of noise


def find_sweet_spot(sizes: ArrayLike, updates: ArrayLike, censored: ArrayLike) -> SweetSpot:
    """Find the fastest size, and test whether it is faster than the smallest and the largest."""
    curve = summarize(sizes, updates, censored)
    reached = np.isfinite(curve.medians)
    if not reached.any():
        return SweetSpot(None, None, math.nan, math.nan, math.nan, math.nan, "undecided")
    best = int(curve.medians.argmin())
    slowdown = _ratio(curve.medians[-1], curve.medians[best])

    low, high, p_value = 1.0, math.inf, math.nan
    # If only the largest size crossed, the slowdown compares it with itself. A median of 0 means
    # that the level was met before training.
    if curve.fit is not None and reached[:-1].any() and curve.medians[best] > 0:
        low, high = _slowdown_interval(curve, curve.fit)
        if reached.size > 2:
            p_value = _valley_p_value(curve, curve.fit, best)

    verdict: Literal["interior", "none", "undecided"] = (
        "interior" if p_value <= ALPHA else "none" if high <= NEGLIGIBLE else "undecided"
    )
    critical, crossed = curve.sizes[reached.argmax()], int(reached.sum())
    return SweetSpot(critical, curve.sizes[best], slowdown, low, high, p_value, verdict, crossed)


def find_speedup(sizes: ArrayLike, updates: ArrayLike, censored: ArrayLike) -> Speedup:
    """Find the pair of sizes with the best evidence that the larger crosses earlier; test it."""
    curve = summarize(sizes, updates, censored)
    smaller, larger = np.triu_indices(len(curve.sizes), 1)
    eligible = np.isfinite(curve.medians[larger])
    pairs = smaller[eligible], larger[eligible]
    if not eligible.any():
        return Speedup(None, None, math.nan, math.nan, "undecided")

    p_value, ruled_out = math.nan, False
    if curve.fit is None:
        evidence = curve.medians[pairs[0]] / np.maximum(curve.medians[pairs[1]], 1)
    else:
        evidence = curve.fit.ordering()[pairs]
        # The model may neither find a fall that the medians do not show, nor deny one that they do.
        before, after = curve.medians[pairs[0]], curve.medians[pairs[1]]
        evidence = np.where(before > after, evidence, np.minimum(evidence, 0))
        p_value = _largest_fall_p_value(evidence.max(), len(curve.sizes), curve.fit.dof)
        # Every pair has to pass, so this needs no allowance for their number.
        excess = curve.fit.slower(smaller, larger, NEGLIGIBLE).max()
        slight = np.all(before <= NEGLIGIBLE * after)
        ruled_out = bool(slight and excess <= special.stdtrit(curve.fit.dof, ALPHA / 2))

    i, j = (side[evidence.argmax()] for side in pairs)
    ratio = _ratio(curve.medians[i], curve.medians[j])
    verdict: Literal["earlier", "none", "undecided"] = (
        "earlier" if p_value <= ALPHA else "none" if ruled_out else "undecided"
    )
    return Speedup(curve.sizes[i], curve.sizes[j], ratio, p_value, verdict)


def summarize(sizes: ArrayLike, updates: ArrayLike, censored: ArrayLike) -> Curve:
    """Each size's median, and the model that compares them."""
    times, flags = survival.checked_runs(updates, censored)
    counts = np.asarray(sizes, dtype=float)
    if counts.shape != times.shape:
        raise ValueError("sizes must have one entry per run")
    whole = np.all(np.isfinite(counts) & (counts == np.round(counts)))
    if not whole and not np.all((counts > 0) & (counts <= 1)):
        raise ValueError("sizes must be whole numbers, or all be fractions of a dataset")
    if not times.size:
        return Curve([], times, math.nan, math.inf, None)

    # One order of summation makes the result independent of row order, to the last bit.
    order = np.lexsort((flags, times, counts))
    times, flags = times[order], flags[order]
    distinct, starts, group = np.unique(counts[order], return_index=True, return_inverse=True)
    runs = zip(np.split(times, starts[1:]), np.split(flags, starts[1:]), strict=True)
    medians = np.nan_to_num([survival.median(*run) for run in runs], nan=np.inf)
    comparable = distinct.size > 1 and np.bincount(group, ~flags).max() > 1
    fit = LogNormalFit(group, times, flags) if comparable else None
    first = float(times[~flags & (group < group[-1])].min(initial=math.inf))
    return Curve(
        distinct.astype(int if whole else float).tolist(), medians, float(times[-1]), first, fit
    )


def _ratio(slow: float, fast: float) -> float:
    return float(slow / fast) if math.isfinite(slow) and fast > 0 else math.nan


def _valley_p_value(curve: Curve, fit: LogNormalFit, best: int) -> float:
    """Both ends must be slower than `best`, or the curve could dip and yet be fastest at an end."""
    count = len(curve.sizes)
    if best == 0 or curve.medians[-1] == curve.medians[best]:
        return 1.0
    left, right = special.stdtr(fit.dof, -fit.ordering()[[0, -1], best])
    # Any inner size could have looked fastest by luck. On the right the allowance is that of the
    # slowdown's lower limit, so that the interval of an `interior` curve leaves out 1.
    return float(min(max((count - 2) * left, 2 * (count - 1) * right), 1.0))


def _largest_fall_p_value(evidence: float, sizes: int, dof: int) -> float:
    """The chance that some pair among equal sizes, taken in order, shows this large a fall."""
    if evidence <= 0:
        return 1.0
    # A drawn fall exceeds the evidence when the noise estimate is low enough: a chi-square tail.
    falls, weights = _null_falls(sizes)
    exceeding = weights @ special.chdtr(dof, dof * (falls / evidence) ** 2)
    return float((exceeding + 1) / (_NULL_DRAWS + 1))


@functools.cache
def _null_falls(sizes: int) -> tuple[Floats, Floats]:
    """Values and counts of the one-sided range of normal means, drawn from a fixed seed."""
    means = np.random.default_rng(0).standard_normal((sizes, _NULL_DRAWS))
    falls = (np.maximum.accumulate(means) - means).max(axis=0) / math.sqrt(2)
    values, counts = np.unique(falls.round(2), return_counts=True)
    return values, counts.astype(float)


def _slowdown_interval(curve: Curve, fit: LogNormalFit) -> tuple[float, float]:
    """The factors by which the largest size may be slower than the truly fastest one."""
    others = np.arange(len(curve.sizes) - 1)
    last = np.full_like(others, others.size)

    @functools.cache
    def evidence(log_factor: float) -> float:
        return float(fit.slower(last, others, math.exp(log_factor)).max())

    def limit(critical: float) -> float:
        if evidence(0.0) <= critical:
            return 1.0
        for reach in (1.0, 4.0, 16.0):
            if evidence(reach) < critical:
                root = optimize.brentq(lambda x: evidence(x) - critical, 0, reach, xtol=1e-6)
                return math.exp(root)
        return math.inf

    # Any size could look fastest by luck, so the lower limit allows for them all. The upper limit
    # fails only if the one truly fastest size looks slow.
    low = limit(-special.stdtrit(fit.dof, ALPHA / 2 / others.size))
    largest, fastest = curve.medians[-1], curve.medians.min()
    high = limit(special.stdtrit(fit.dof, ALPHA / 2)) if math.isfinite(largest) else math.inf
    # The model may not claim more than was seen, nor exclude the ratio of medians that is reported.
    seen = float(min(largest, curve.last_observed) / fastest)
    high = unless_extrapolated(max(high, seen), curve.last_observed, curve.first_crossed)
    return max(min(low, seen), 1.0), high


def unless_extrapolated(high: float, slowest: float, fastest: float) -> float:
    """An upper limit on a ratio, or inf if it lies well beyond the most extreme pair of runs.

    Such a limit comes from the model's tails, and would date crossings at times when the curves
    show none. It is left open, since cutting it to what was seen would overstate what is known.
    """
    within = high < math.inf and high * fastest <= NEGLIGIBLE * max(slowest, fastest)
    return high if within else math.inf
