"""Tests how the time to reach an accuracy depends on dataset size, over a fixed grid of sizes.

Each test takes one entry per finished run of one configuration, split and level. Sizes are compared
as any two configurations are, by `memlab.analysis.effects`: a size's time is one over its mean
speed. Runs are paired where `seeds` says that they share one. `step` is the number of updates
between evaluations; by default, the least gap between the recorded times. `alpha` is lowered where
the runs have been looked at before, and the p-value then allows for that.
"""

import math
from dataclasses import dataclass
from functools import cache
from itertools import combinations
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from memlab.analysis import survival
from memlab.analysis.effects import ALPHA, NEGLIGIBLE, Effect, Reason, Sample, pair

_COARSE = 0.2  # a step of this share of a time hides a ratio that is not negligible


@dataclass(frozen=True)
class SweetSpot:
    """The fastest size of a grid, and whether it lies between slower ones."""

    critical_size: float | None  # the least size whose median is reached: an upper bound
    sweet_spot: float | None  # the fastest size whose median is reached; the smallest of equals
    slowdown: float  # the time at the largest size over that at the sweet spot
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
    ratio: float  # the time at from_size over that at to_size, so above 1 is earlier
    p_value: float  # against "no size is faster than a smaller one"
    verdict: Literal["earlier", "none", "undecided"]
    reason: Reason | None = None


@dataclass(frozen=True)
class _Grid:
    """Each size's runs. Sizes are named by their place, from the smallest up."""

    sizes: list[float]
    samples: list[Sample]
    reached: list[int]  # the places at which half of the runs crossed
    looks: float  # the factor by which `alpha` is stricter than 5%

    def time(self, place: int) -> float:
        return self.samples[place].value

    def compare(self, slow: int, fast: int, tests: float = 1) -> Effect:
        """The time at one place over that at another."""
        return pair(self.samples[fast], self.samples[slow], tests * self.looks)


def find_sweet_spot(
    sizes: ArrayLike, updates: ArrayLike, censored: ArrayLike, alpha: float = ALPHA,
    step: float = 0, seeds: ArrayLike | None = None,
) -> SweetSpot:  # fmt: skip
    """Finds the fastest size, and tests whether it is faster than the smallest and the largest."""
    grid = _grid(sizes, updates, censored, alpha, step, seeds)
    if not (reached := grid.reached):
        nan = math.nan
        return SweetSpot(None, None, nan, nan, nan, nan, "undecided", reason="censored")
    best, last = min(reached, key=grid.time), len(grid.sizes) - 1
    slowdown, low, high, p_value, possible = 1.0, 1.0, math.inf, math.nan, reached
    # Any size with a crossing could have looked fastest by luck, so the tests allow for them all.
    started = [place for place, sample in enumerate(grid.samples) if not sample.censored.all()]
    rivals = max(len({*started} - {last}), 1)
    if grid.samples[best].is_zero:  # the level was met before training
        slowdown = math.nan
    elif reached != [last]:
        # The upper limit fails only if the one truly fastest size looks slow.
        high = max(1, *(grid.compare(last, place).ratio_high for place in range(last)))
        p_value = 1.0 if last > 1 else math.nan
        if best != last:
            right = grid.compare(last, best, rivals)
            slowdown = float(np.maximum(right.ratio, 1))
            others = (grid.compare(last, p, rivals) for p in reached if p not in (best, last))
            low = float(np.fmin(max(1, *(e.ratio_low for e in (right, *others))), slowdown))
        if 0 < best < last:
            # A size with a single run has no spread to go by, so the next one stands in for it.
            first = next((p for p in range(best) if grid.samples[p].values.size > 1), 0)
            left = grid.compare(first, best, len({*started} - {first, last}) / 2)
            p_value = float(np.max([_p_slower(left), _p_slower(right)]))
        slower = (p for p in started if p != best and grid.compare(p, best, rivals).ratio_low > 1)
        possible = sorted({*started} - {*slower} - ({last} if low > 1 else set()))
    verdict: Literal["interior", "none", "undecided"] = (
        "interior" if p_value < ALPHA else "none" if high <= NEGLIGIBLE else "undecided"
    )

    reason, ends = _obstacle(grid, step), (grid.samples[best], grid.samples[last])
    # Seeds can show that an unreached size is slower, if the budget lies well beyond the best time.
    has_room = last in reached or grid.time(last) > NEGLIGIBLE * grid.time(best)
    if not reason and (reached == [last] or (low > 1 and reached[0] == 0)):
        reason = "range"  # a size too small to generalize would settle the left side at once
    elif not reason and not (has_room and sum(end.censored.mean() for end in ends) <= 1):
        reason = "censored"
    return SweetSpot(
        grid.sizes[reached[0]], grid.sizes[best], slowdown, low, high, p_value, verdict,
        sizes_crossed=len(reached),
        fastest_low=grid.sizes[possible[0]],
        fastest_high=grid.sizes[possible[-1]],
        reason=(reason or "seeds") if verdict == "undecided" else None,
    )  # fmt: skip


def find_speedup(
    sizes: ArrayLike, updates: ArrayLike, censored: ArrayLike, alpha: float = ALPHA,
    step: float = 0, seeds: ArrayLike | None = None,
) -> Speedup:  # fmt: skip
    """Finds the pair of sizes with the best evidence that the larger crosses earlier; tests it."""
    grid = _grid(sizes, updates, censored, alpha, step, seeds)
    reason = _obstacle(grid, step) or (
        "seeds" if len(grid.reached) == len(grid.sizes) else "censored"
    )
    pairs = list(combinations(range(len(grid.sizes)), 2))
    gains = {(i, j): grid.time(i) / grid.time(j) for i, j in pairs if j in grid.reached}
    if not gains:
        return Speedup(None, None, math.nan, math.nan, "undecided", reason)

    compare = cache(grid.compare)
    ranked = sorted(gains, key=lambda places: -gains[places])
    falls = [places for places in ranked if gains[places] > 1] or ranked[:1]
    i, j = min(falls, key=lambda places: np.fmin(_p_slower(compare(*places)), 1))
    # Every pair could have been the one. The p-values stay two-sided, although only a fall counts,
    # since so far out in its tail a few seeds make the t distribution too bold.
    p_value = float(np.minimum(_p_slower(compare(i, j)) * len(pairs), 1))
    found = grid.sizes[i], grid.sizes[j], compare(i, j).ratio, p_value
    if p_value < ALPHA:
        return Speedup(*found, "earlier")
    # Every pair has to pass, so this needs no allowance for their number.
    if all(compare(*places).ratio_high <= NEGLIGIBLE for places in falls + pairs):
        return Speedup(*found, "none")
    return Speedup(*found, "undecided", reason)


def _p_slower(found: Effect) -> float:
    """The p-value of a ratio, or 1 if it points the other way."""
    return 1.0 if found.ratio < 1 or found.ratio_high < 1 else found.p_value


def _obstacle(grid: _Grid, step: float) -> Reason | None:
    """What keeps any test of the sizes from a verdict, however many seeds there are."""
    if not grid.reached:
        return "censored"
    fastest = grid.samples[min(grid.reached, key=grid.time)]
    if fastest.is_zero:
        return "level"
    if len(grid.sizes) == 1:
        return "range"
    return "coarse" if step > max(_COARSE * fastest.value, 1) else None


def _grid(
    sizes: ArrayLike, updates: ArrayLike, censored: ArrayLike, alpha: float, step: float,
    seeds: ArrayLike | None,
) -> _Grid:  # fmt: skip
    """Checks the runs, and sorts them into a sample for each size."""
    times, flags = survival.checked_runs(updates, censored)
    counts = np.asarray(sizes, dtype=float)
    if counts.shape != times.shape or (seeds is not None and np.shape(seeds) != times.shape):
        raise ValueError("sizes and seeds must have one entry per run")
    whole = np.all(np.isfinite(counts) & (counts == np.round(counts)))
    if not whole and not np.all((counts > 0) & (counts <= 1)):
        raise ValueError("sizes must be whole numbers, or all be fractions of a dataset")
    # Without seeds no runs are paired. Their ranks keep the result independent of the rows' order.
    labels = np.lexsort((flags, times, counts)).argsort() if seeds is None else np.asarray(seeds)
    step = step or float(min(np.diff(np.union1d(times, [0])), default=1))

    distinct = np.unique(counts)
    samples = [
        Sample.of(times[own], flags[own], labels[own], step, times=True)
        for own in counts == distinct[:, None]
    ]
    medians = (survival.median(sample.values, sample.censored) for sample in samples)
    reached = [place for place, median in enumerate(medians) if not math.isnan(median)]
    return _Grid(distinct.astype(int if whole else float).tolist(), samples, reached, ALPHA / alpha)
