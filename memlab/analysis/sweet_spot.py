"""Tests how the time to reach an accuracy depends on dataset size, over a fixed grid of sizes.

Sizes are compared as the cells of any sweep are, by `memlab.analysis.effects`: a size's time is one
over its mean speed, runs are paired by seed, and the noise is borrowed across the sizes (moderated
t). Many pairs of sizes could show an effect by luck, so each test is a max-t test over them. Pairs
that clearly cannot show it are screened out first, and do not count (as in Hansen, 2005).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from memlab.analysis import survival
from memlab.analysis.contrasts import NEGLIGIBLE, Effect, Reason
from memlab.analysis.critical_values import ALPHA
from memlab.analysis.effects import Family, pair
from memlab.analysis.samples import Sample

_COARSE = 0.2  # a step of this share of a time hides a ratio that is not negligible
_SCREENING = 0.01  # the p-value below which a size is clearly slower than another

_Pair = tuple[int, int]  # the indices of two sizes: the one that may be slower, and the other


@dataclass(frozen=True)
class SweetSpot:
    """The fastest size of a grid, and whether it lies between slower ones.

    Attributes:
        critical_size: The least size at which half of the runs crossed. The true critical size is
            at most this.
        sweet_spot: The fastest of the sizes at which half of the runs crossed; of equals, the
            smallest.
        slowdown: The time at the largest size over that at the sweet spot. It is NaN if too few
            runs crossed at the largest size.
        slowdown_low: The lower limit of its 95% confidence interval. Above 1, more data is shown to
            be slower.
        slowdown_high: The upper limit.
        p_value: Against the hypothesis that the smallest or the largest size is the fastest.
        verdict: `interior` if that hypothesis is rejected, and `none` if the slowdown is shown to
            be at most 1.25.
        sizes_crossed: The number of sizes at which half of the runs crossed.
        fastest_low: The least size that crossed and is not shown to be slower than the sweet spot.
        fastest_high: The greatest such size.
        reason: Why the verdict is `undecided`.
    """

    critical_size: float | None
    sweet_spot: float | None
    slowdown: float
    slowdown_low: float
    slowdown_high: float
    p_value: float
    verdict: Literal["interior", "none", "undecided"]
    sizes_crossed: int = 0
    fastest_low: float | None = None
    fastest_high: float | None = None
    reason: Reason | None = None


@dataclass(frozen=True)
class Speedup:
    """Whether some larger size reaches the level sooner than a smaller one.

    Attributes:
        from_size: The smaller size of the pair with the best evidence.
        to_size: The larger one.
        ratio: The time at `from_size` over that at `to_size`, so that above 1 is sooner.
        p_value: Against the hypothesis that no size is faster than a smaller one.
        verdict: `earlier` if that hypothesis is rejected, and `none` if every pair's ratio is shown
            to be at most 1.25. `earlier` speaks of this pair alone, and not of the whole curve.
        reason: Why the verdict is `undecided`.
    """

    from_size: float | None
    to_size: float | None
    ratio: float
    p_value: float
    verdict: Literal["earlier", "none", "undecided"]
    reason: Reason | None = None


def find_sweet_spot(
    sizes: ArrayLike,
    updates: ArrayLike,
    censored: ArrayLike,
    alpha: float = ALPHA,
    step: float = 0,
    seeds: ArrayLike | None = None,
    anytime: bool = False,
) -> SweetSpot:
    """Finds the fastest size, and tests whether it is faster than the smallest and the largest.

    Args:
        sizes: Each run's number of training examples, or its fraction of a dataset.
        updates: When each run reached the level; for a censored run, how long it was watched.
        censored: Whether each run ended before it reached the level.
        alpha: The chance of a false verdict.
        step: The updates between evaluations. By default, the least gap between the times.
        seeds: Each run's seed. Runs that share one are paired; by default none are.
        anytime: Whether seeds were added until a verdict came, which the tests then allow for.
    """
    grid = _Grid.of(sizes, updates, censored, alpha, step, seeds, anytime)
    if not grid.reached:
        nan = math.nan
        return SweetSpot(None, None, nan, nan, nan, nan, "undecided", reason="censored")
    best, largest = grid.best, len(grid.sizes) - 1
    slowdown, low, high = _slowdown(grid)
    p_value, may_be_fastest = math.nan, grid.reached
    if not grid.samples[best].is_zero and grid.reached != [largest]:
        p_value = _valley_p_value(grid)
        may_be_fastest = _may_be_fastest(grid, largest_is_slower=low > 1)
        if p_value < ALPHA:
            may_be_fastest = [index for index in may_be_fastest if index > _smallest(grid)]

    verdict: Literal["interior", "none", "undecided"] = "undecided"
    if p_value < ALPHA:
        verdict = "interior"
    elif high <= NEGLIGIBLE:
        verdict = "none"
    return SweetSpot(
        critical_size=grid.sizes[grid.reached[0]],
        sweet_spot=grid.sizes[best],
        slowdown=slowdown,
        slowdown_low=low,
        slowdown_high=high,
        p_value=p_value,
        verdict=verdict,
        sizes_crossed=len(grid.reached),
        fastest_low=grid.sizes[may_be_fastest[0]],
        fastest_high=grid.sizes[may_be_fastest[-1]],
        reason=_why_no_sweet_spot(grid, low) if verdict == "undecided" else None,
    )


def find_speedup(
    sizes: ArrayLike,
    updates: ArrayLike,
    censored: ArrayLike,
    alpha: float = ALPHA,
    step: float = 0,
    seeds: ArrayLike | None = None,
    anytime: bool = False,
) -> Speedup:
    """Tests whether any size is faster than a smaller one, by Hayter's one-sided range test.

    It takes the same arguments as `find_sweet_spot`.
    """
    grid = _Grid.of(sizes, updates, censored, alpha, step, seeds, anytime)
    all_reached = len(grid.reached) == len(grid.sizes)
    reason = _obstacle(grid) or ("seeds" if all_reached else "censored")
    pairs = list(combinations(range(len(grid.sizes)), 2))
    if not any(larger in grid.reached for _, larger in pairs):
        return Speedup(None, None, math.nan, math.nan, "undecided", reason)

    plausible = [
        (smaller, larger)
        for smaller, larger in pairs
        if larger in grid.started and not grid.is_clearly_slower(larger, smaller)
    ]
    effects = grid.max_t(plausible)
    if not effects:  # every larger size is clearly slower
        effects = grid.max_t(pairs)

    def weakness(sides: _Pair) -> tuple[float, float]:
        """Sorts the pairs by their p-values, and those that tie by their gain."""
        gain = grid.time(sides[0]) / grid.time(sides[1])
        return float(np.fmin(p_slower(effects[sides]), 1)), -gain

    smaller, larger = min(effects, key=weakness)
    effect = effects[smaller, larger]
    evidence = grid.sizes[smaller], grid.sizes[larger], effect.ratio, p_slower(effect)
    if p_slower(effect) < ALPHA:
        return Speedup(*evidence, "earlier")
    # Every pair has to pass, so this needs no allowance for their number.
    if all(grid.compare(*sides).ratio_high <= NEGLIGIBLE for sides in pairs):
        return Speedup(*evidence, "none")
    return Speedup(*evidence, "undecided", reason)


def time_ratio(family: Family, slow: int, fast: int, comparisons: float = 1) -> Effect:
    """Estimates the time at one size over that at another. Grids and searches both use this.

    If the size `slow` is noisier than the rest, the pair borrows no noise. A few noisy runs that
    happen to miss the fast tail look both slow and steady, and would be called slower too often.

    Args:
        family: The crossing times at each size.
        slow: The index of the size that may be slower.
        fast: The index of the other.
        comparisons: The number of comparisons that share the 5% of errors.
    """
    if family.is_noisy(slow):
        return pair(family.results[fast], family.results[slow], comparisons, family.anytime)
    return family.pair(fast, slow, comparisons)


def p_slower(effect: Effect) -> float:
    """Returns the p-value of a ratio of times, or 1 if the ratio is below 1."""
    return 1.0 if effect.ratio < 1 or effect.ratio_high < 1 else effect.p_value


@dataclass(frozen=True)
class _Grid:
    """Each size's runs. A size is named by its index, from the smallest up."""

    sizes: list[float]
    samples: list[Sample]
    family: Family
    reached: list[int]  # the sizes at which half of the runs crossed
    started: list[int]  # the sizes at which any run crossed
    step: float  # as the caller gave it, so 0 if unknown
    strictness: float  # the factor by which `alpha` is below 5%
    compared: dict[tuple[int, int, float], Effect] = field(default_factory=dict)  # a cache

    @classmethod
    def of(
        cls,
        sizes: ArrayLike,
        updates: ArrayLike,
        censored: ArrayLike,
        alpha: float,
        step: float,
        seeds: ArrayLike | None,
        anytime: bool,
    ) -> "_Grid":
        """Checks the arguments of `find_sweet_spot`, and sorts the runs by their sizes."""
        times, flags = survival.checked_runs(updates, censored)
        run_sizes = np.asarray(sizes, dtype=float)
        if run_sizes.shape != times.shape or (seeds is not None and np.shape(seeds) != times.shape):
            raise ValueError("sizes and seeds must have one entry per run")
        are_whole = np.all(np.isfinite(run_sizes) & (run_sizes == np.round(run_sizes)))
        if not are_whole and not np.all((run_sizes > 0) & (run_sizes <= 1)):
            raise ValueError("sizes must be whole numbers, or all be fractions of a dataset")
        if seeds is None:  # ranks pair no runs, and do not depend on the order of the rows
            seeds = np.lexsort((flags, times, run_sizes)).argsort()
        run_seeds = np.asarray(seeds)
        resolution = step or float(min(np.diff(np.union1d(times, [0])), default=1))

        distinct = np.unique(run_sizes)
        samples = [
            Sample.of(times[at_size], flags[at_size], run_seeds[at_size], resolution, kind="time")
            for at_size in run_sizes == distinct[:, None]
        ]
        medians = [survival.median(sample.values, sample.censored) for sample in samples]
        return cls(
            sizes=distinct.astype(int if are_whole else float).tolist(),
            samples=samples,
            family=Family(samples, anytime),
            reached=[index for index, median in enumerate(medians) if not math.isnan(median)],
            started=[index for index, sample in enumerate(samples) if not sample.censored.all()],
            step=step,
            strictness=ALPHA / alpha,
        )

    @property
    def best(self) -> int:
        """The fastest of the sizes at which half of the runs crossed."""
        return min(self.reached, key=self.time)

    def time(self, index: int) -> float:
        """Returns one over the mean speed at a size."""
        return self.samples[index].value

    def compare(self, slow: int, fast: int, comparisons: float = 1) -> Effect:
        """Returns the time at one size over that at another."""
        key = slow, fast, comparisons
        if key not in self.compared:
            self.compared[key] = time_ratio(self.family, slow, fast, comparisons * self.strictness)
        return self.compared[key]

    def is_clearly_slower(self, slow: int, fast: int) -> bool:
        """Says whether a size is so much slower than another that screening may drop it."""
        if self.time(slow) <= self.time(fast):
            return False
        return p_slower(self.compare(slow, fast)) < _SCREENING

    def contenders(self, besides: Sequence[int]) -> list[int]:
        """Returns the sizes that could have looked fastest by luck, without some of them."""
        others = [index for index in self.started if index not in besides]
        return [index for index in others if not self.is_clearly_slower(index, self.best)]

    def comparisons(self, pairs: Sequence[_Pair]) -> float:
        """Returns the `comparisons` at which one-sided tests of some pairs together err 5%."""
        # Numbered as they appear, so that alike sets of pairs share one simulated critical value.
        used = list(dict.fromkeys(index for sides in pairs for index in sides))
        unit = dict(zip(used, np.eye(len(used)), strict=True))
        contrasts = [unit[slow] - unit[fast] for slow, fast in pairs]
        return self.family.effective_comparisons(contrasts, one_sided=True)

    def max_t(self, pairs: Sequence[_Pair], two_sided: bool = False) -> dict[_Pair, Effect]:
        """Compares some pairs together, and returns those whose faster side mostly crossed.

        The chance that any lower limit is too high is 5%; or 2.5% if `two_sided`, which leaves as
        much for an upper limit.
        """
        comparisons = self.comparisons(pairs) * (2 if two_sided else 1)
        return {
            (slow, fast): self.compare(slow, fast, comparisons)
            for slow, fast in pairs
            if fast in self.reached
        }

    def slower_than_contenders(
        self, slow: int, besides: Sequence[int] = (), two_sided: bool = False
    ) -> dict[int, Effect]:
        """Compares a size with each that may be the fastest, by Dunnett's test.

        A noisy size keeps only its comparison with the best. Each of its pairs has a variance of
        its own, and the least of several such is too often small by luck.
        """
        pairs = [(slow, fast) for fast in self.contenders([slow, *besides])]
        effects = {fast: effect for (_, fast), effect in self.max_t(pairs, two_sided).items()}
        return {self.best: effects[self.best]} if self.family.is_noisy(slow) else effects


def _slowdown(grid: _Grid) -> tuple[float, float, float]:
    """Returns the time at the largest size over that at the fastest, with its 95% limits."""
    best, largest = grid.best, len(grid.sizes) - 1
    if grid.samples[best].is_zero:  # the level was met before training
        return math.nan, 1.0, math.inf
    if grid.reached == [largest]:
        return 1.0, 1.0, math.inf
    # The upper limit fails only if the one truly fastest size looks slow, so it needs no allowance.
    high = max(1.0, *(grid.compare(largest, index).ratio_high for index in range(largest)))
    if best == largest:
        return 1.0, 1.0, high
    effects = grid.slower_than_contenders(largest, two_sided=True)
    slowdown = float(np.maximum(effects[best].ratio, 1))
    low = max(1.0, *(effect.ratio_low for effect in effects.values()))
    return slowdown, float(np.fmin(low, slowdown)), high


def _smallest(grid: _Grid) -> int:
    """Returns the size that stands for the grid's small end.

    A size with a single run has no spread to go by, so a next one below the best stands in for it.
    """
    return next((index for index in range(grid.best) if grid.samples[index].values.size > 1), 0)


def _valley_p_value(grid: _Grid) -> float:
    """Tests that both ends of the grid are slower than a size between them.

    It is an intersection-union test: the p-value is the larger of the two ends'. The largest size
    is tested as its slowdown is, so that the interval of an `interior` curve leaves out 1.
    """
    largest = len(grid.sizes) - 1
    if largest < 2:
        return math.nan
    if grid.best in (0, largest):
        return 1.0
    small_end = grid.slower_than_contenders(_smallest(grid), besides=[largest])
    large_end = grid.slower_than_contenders(largest, two_sided=True)
    p_values = [
        np.fmin.reduce([p_slower(effect) for effect in end.values()])
        for end in (small_end, large_end)
    ]
    return float(np.max(p_values))


def _may_be_fastest(grid: _Grid, largest_is_slower: bool) -> list[int]:
    """Returns the sizes that crossed, and that Hsu's test does not set apart from the best.

    The largest size goes by the test of its slowdown instead, so that the two never disagree.
    """
    best, largest = grid.best, len(grid.sizes) - 1
    others = [index for index in grid.started if index != best]
    comparisons = grid.comparisons([(best, index) for index in others])
    is_slower = {index: grid.compare(index, best, comparisons).ratio_low > 1 for index in others}
    is_slower |= {best: False, largest: largest_is_slower}
    return [index for index in grid.started if not is_slower[index]]


def _why_no_sweet_spot(grid: _Grid, slowdown_low: float) -> Reason:
    """Returns what keeps the test of a sweet spot undecided."""
    best, largest = grid.best, len(grid.sizes) - 1
    if grid.reached == [largest] and not grid.samples[best].is_zero:
        return "range"  # there is nothing to compare it with
    if obstacle := _obstacle(grid):
        return obstacle
    if slowdown_low > 1 and grid.reached[0] == 0:
        return "range"  # a size too small to generalize would settle the small end at once
    # Seeds can show that an unreached size is slower, if the budget lies well beyond the best time.
    has_room = largest in grid.reached or grid.time(largest) > NEGLIGIBLE * grid.time(best)
    censored_shares = [grid.samples[index].censored.mean() for index in (best, largest)]
    return "seeds" if has_room and sum(censored_shares) <= 1 else "censored"


def _obstacle(grid: _Grid) -> Reason | None:
    """Returns what keeps any test of the sizes from a verdict, however many seeds there are."""
    if not grid.reached:
        return "censored"
    fastest = grid.samples[grid.best]
    if fastest.is_zero:
        return "level"
    if len(grid.sizes) == 1:
        return "range"
    return "coarse" if grid.step > max(_COARSE * fastest.value, 1) else None
