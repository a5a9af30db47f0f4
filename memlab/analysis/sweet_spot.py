"""Tests how the time to reach an accuracy depends on dataset size, over a fixed grid of sizes.

Each test takes one entry per finished run of one configuration, split and level. Estimates come
from Kaplan-Meier medians; p-values and intervals come from a censored log-normal fit. `alpha` is
lowered where the runs have been looked at before, and the p-value then allows for that.
"""

import functools
import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, special

from memlab.analysis import survival
from memlab.analysis.effects import ALPHA, NEGLIGIBLE, Reason
from memlab.analysis.lognormal import LogNormalFit
from memlab.analysis.survival import Floats

_NULL_DRAWS = 20_000
_COARSE = 0.2  # a step of this share of a time hides a ratio that is not negligible


@dataclass(frozen=True)
class SweetSpot:
    """The fastest size of a grid, and whether it lies between slower ones."""

    critical_size: float | None  # the least size whose median is reached: an upper bound
    sweet_spot: float | None  # the size with the least median; the smallest of equals
    slowdown: float  # median at the largest size over median at the sweet spot
    slowdown_low: float
    slowdown_high: float
    p_value: float  # against "the sweet spot is no faster than the smallest or the largest size"
    verdict: Literal["interior", "none", "undecided"]
    sizes_crossed: int = 0  # the sizes whose median is reached
    fastest_low: float | None = None  # the range of the sizes that are not shown to be slower
    fastest_high: float | None = None
    reason: Reason | None = None  # why it is undecided


@dataclass(frozen=True)
class Speedup:
    """Whether some larger size reaches the level sooner than a smaller one."""

    from_size: float | None
    to_size: float | None  # larger than from_size
    ratio: float  # median at from_size over median at to_size, so above 1 is earlier
    p_value: float  # against "no size is faster than a smaller one"
    verdict: Literal["earlier", "none", "undecided"]
    reason: Reason | None = None


@dataclass(frozen=True)
class _Grid:
    sizes: list[float]  # ascending
    medians: Floats  # inf where not reached
    censored_shares: Floats
    last_observed: float  # at the largest size
    first_crossed: float  # at any other size; inf if no run there crossed
    fit: LogNormalFit | None  # None if there is nothing to compare or no measure of noise


def find_sweet_spot(
    sizes: ArrayLike, updates: ArrayLike, censored: ArrayLike, alpha: float = ALPHA, step: float = 0
) -> SweetSpot:
    """Finds the fastest size, and tests whether it is faster than the smallest and the largest.

    `step`, the updates between evaluations, only serves to say why a result is undecided.
    """
    grid = _summarize(sizes, updates, censored)
    reached = np.isfinite(grid.medians)
    if not reached.any():
        nan = math.nan
        return SweetSpot(None, None, nan, nan, nan, nan, "undecided", reason="censored")
    best = int(grid.medians.argmin())
    slowdown = _ratio(grid.medians[-1], grid.medians[best])
    low, high, p_value, possible = 1.0, math.inf, math.nan, np.flatnonzero(reached)
    # If only the largest size crossed, the slowdown compares it with itself. A median of 0 means
    # that the level was met before training.
    if (fit := grid.fit) and reached[:-1].any() and grid.medians[best] > 0:
        low, high = _slowdown_interval(grid, fit, alpha)
        if reached.size > 2:
            p_value = min(_valley_p_value(grid, fit, best) * ALPHA / alpha, 1)
        critical = -special.stdtrit(fit.dof, alpha / 2 / (reached.size - 1))
        not_slower = (fit.ordering().max(1) <= critical) & (grid.censored_shares < 1)
        possible = np.union1d(np.flatnonzero(not_slower), [best])
    verdict: Literal["interior", "none", "undecided"] = (
        "interior" if p_value <= ALPHA else "none" if high <= NEGLIGIBLE else "undecided"
    )

    reason = _obstacle(grid, step)
    # Seeds can show that an unreached median is later, if the budget lies well beyond the best one.
    has_room = reached[-1] or grid.last_observed > NEGLIGIBLE * grid.medians[best]
    if not reason and (not reached[:-1].any() or (low > 1 and reached[0])):
        reason = "range"  # a size too small to generalize would settle the left side at once
    elif not reason and not (has_room and grid.censored_shares[[best, -1]].mean() <= 0.5):
        reason = "censored"
    return SweetSpot(
        grid.sizes[reached.argmax()], grid.sizes[best], slowdown, low, high, p_value, verdict,
        sizes_crossed=int(reached.sum()),
        fastest_low=grid.sizes[possible[0]],
        fastest_high=grid.sizes[possible[-1]],
        reason=(reason or "seeds") if verdict == "undecided" else None,
    )  # fmt: skip


def find_speedup(
    sizes: ArrayLike, updates: ArrayLike, censored: ArrayLike, alpha: float = ALPHA, step: float = 0
) -> Speedup:
    """Finds the pair of sizes with the best evidence that the larger crosses earlier; tests it."""
    grid = _summarize(sizes, updates, censored)
    smaller, larger = np.triu_indices(len(grid.sizes), 1)
    eligible = np.isfinite(grid.medians[larger])
    pairs = smaller[eligible], larger[eligible]
    reason = _obstacle(grid, step) or ("seeds" if np.isfinite(grid.medians).all() else "censored")
    if not eligible.any():
        return Speedup(None, None, math.nan, math.nan, "undecided", reason)

    p_value, ruled_out = math.nan, False
    if grid.fit is None:
        evidence = grid.medians[pairs[0]] / np.maximum(grid.medians[pairs[1]], 1)
    else:
        evidence = grid.fit.ordering()[pairs]
        # The model may neither find a fall that the medians do not show, nor deny one that they do.
        before, after = grid.medians[pairs[0]], grid.medians[pairs[1]]
        evidence = np.where(before > after, evidence, np.minimum(evidence, 0))
        chance = _largest_fall_p_value(evidence.max(), len(grid.sizes), grid.fit.dof)
        p_value = min(chance * ALPHA / alpha, 1)
        # Every pair has to pass, so this needs no allowance for their number.
        excess = grid.fit.slower(smaller, larger, NEGLIGIBLE).max()
        slight = np.all(before <= NEGLIGIBLE * after)
        ruled_out = bool(slight and excess <= special.stdtrit(grid.fit.dof, alpha / 2))
    i, j = (side[evidence.argmax()] for side in pairs)
    found = grid.sizes[i], grid.sizes[j], _ratio(grid.medians[i], grid.medians[j]), p_value
    if p_value <= ALPHA:
        return Speedup(*found, "earlier")
    return Speedup(*found, "none") if ruled_out else Speedup(*found, "undecided", reason)


def _obstacle(grid: _Grid, step: float) -> Reason | None:
    """What keeps any test of the sizes from a verdict, however many seeds there are."""
    fastest = grid.medians.min(initial=math.inf)
    if fastest in (0, math.inf):
        return "censored" if fastest else "level"
    if len(grid.sizes) == 1:
        return "range"
    return "coarse" if step > max(_COARSE * fastest, 1) else None


def _summarize(sizes: ArrayLike, updates: ArrayLike, censored: ArrayLike) -> _Grid:
    """Each size's median, and the model that compares them."""
    times, flags = survival.checked_runs(updates, censored)
    counts = np.asarray(sizes, dtype=float)
    if counts.shape != times.shape:
        raise ValueError("sizes must have one entry per run")
    whole = np.all(np.isfinite(counts) & (counts == np.round(counts)))
    if not whole and not np.all((counts > 0) & (counts <= 1)):
        raise ValueError("sizes must be whole numbers, or all be fractions of a dataset")
    if not times.size:
        return _Grid([], times, times, math.nan, math.inf, None)

    # One order of summation makes the result independent of row order, to the last bit.
    order = np.lexsort((flags, times, counts))
    times, flags = times[order], flags[order]
    distinct, starts, group = np.unique(counts[order], return_index=True, return_inverse=True)
    runs = zip(np.split(times, starts[1:]), np.split(flags, starts[1:]), strict=True)
    medians = np.nan_to_num([survival.median(*run) for run in runs], nan=np.inf)
    comparable = distinct.size > 1 and np.bincount(group, ~flags).max() > 1
    fit = LogNormalFit(group, times, flags) if comparable else None
    first = float(times[~flags & (group < group[-1])].min(initial=math.inf))
    shares = np.bincount(group, flags) / np.bincount(group)
    listed = distinct.astype(int if whole else float).tolist()
    return _Grid(listed, medians, shares, float(times[-1]), first, fit)


def _ratio(slow: float, fast: float) -> float:
    return float(slow / fast) if math.isfinite(slow) and fast > 0 else math.nan


def _valley_p_value(grid: _Grid, fit: LogNormalFit, best: int) -> float:
    """Tests whether the size `best` is faster than both the smallest and the largest size."""
    count = len(grid.sizes)
    if best == 0 or grid.medians[-1] == grid.medians[best]:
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
    """Simulates the largest fall among so many equal sizes: its values, and their counts."""
    means = np.random.default_rng(0).standard_normal((sizes, _NULL_DRAWS))
    falls = (np.maximum.accumulate(means) - means).max(axis=0) / math.sqrt(2)
    values, counts = np.unique(falls.round(2), return_counts=True)
    return values, counts.astype(float)


def _slowdown_interval(grid: _Grid, fit: LogNormalFit, alpha: float) -> tuple[float, float]:
    """The interval of the largest size's time over that of the truly fastest size."""
    others = np.arange(len(grid.sizes) - 1)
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
    low = limit(-special.stdtrit(fit.dof, alpha / 2 / others.size))
    largest, fastest = grid.medians[-1], grid.medians.min()
    high = limit(special.stdtrit(fit.dof, alpha / 2)) if math.isfinite(largest) else math.inf
    # The model may not claim more than was seen, nor exclude the ratio of medians that is reported.
    seen = float(min(largest, grid.last_observed) / fastest)
    high = _unless_extrapolated(max(high, seen), grid.last_observed, grid.first_crossed)
    return max(min(low, seen), 1.0), high


def _unless_extrapolated(high: float, slowest: float, fastest: float) -> float:
    """An upper limit on a ratio, or inf if it lies well beyond the most extreme pair of runs.

    Such a limit comes from the model's tails, and would date crossings at times when the curves
    show none. It is left open, since cutting it to what was seen would overstate what is known.
    """
    within = high < math.inf and high * fastest <= NEGLIGIBLE * max(slowest, fastest)
    return high if within else math.inf
