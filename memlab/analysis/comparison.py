"""Compare two configurations: the ratio of their results, with an interval and a verdict.

Every ratio is the second over the first. `tests` is the number of comparisons that are read
together. Each interval and p-value allows for it, so that the chance of any error among them is 5%.
"""

import functools
import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

from memlab.analysis import capacity
from memlab.analysis.lognormal import Indices
from memlab.analysis.regression import fit_shifts
from memlab.analysis.survival import Flags, Floats, checked_runs
from memlab.analysis.sweet_spot import ALPHA, NEGLIGIBLE, unless_extrapolated

Verdict = Literal["higher", "lower", "same", "undecided"]

_MOST_BLOCKS = 32  # more seeds than this are left out in blocks, which bounds the cost
_LEAST_P = 1e-4  # of a ratio of N50s, whose posterior is on a grid


@dataclass(frozen=True)
class Comparison:
    ratio: float  # NaN if one side has only a bound
    ratio_low: float  # 0 if unknown
    ratio_high: float  # inf if unknown
    p_value: float  # against a ratio of 1; NaN if there is no test

    @property
    def verdict(self) -> Verdict:
        if self.ratio_low > 1:
            return "higher"
        if self.ratio_high < 1:
            return "lower"
        slight = self.ratio_low >= 1 / NEGLIGIBLE and self.ratio_high <= NEGLIGIBLE
        return "same" if slight else "undecided"


UNKNOWN = Comparison(math.nan, 0.0, math.inf, math.nan)


@dataclass(frozen=True)
class Sample:
    """One configuration's crossing times or thresholds, with an entry for each run."""

    values: Floats
    censored: Flags  # where the value is only a lower bound
    seeds: NDArray[np.generic]
    sizes: NDArray[np.generic]
    step: float  # how finely a value is measured: the evaluation interval, or the resolution

    @classmethod
    def of(
        cls,
        values: ArrayLike,
        censored: ArrayLike,
        seeds: ArrayLike,
        sizes: ArrayLike = 0,
        step: float = 1,
    ) -> "Sample":
        """A checked sample, in an order that makes results independent of the order of rows."""
        times, flags = checked_runs(values, censored)
        seeds, sizes = np.asarray(seeds), np.broadcast_to(sizes, times.shape)
        if seeds.shape != times.shape:
            raise ValueError("seeds must have one entry per run")
        if not 0 < step < math.inf:
            raise ValueError(f"step must be positive and finite, got {step}")
        return cls(times, flags, seeds, sizes, step).only(np.lexsort((flags, times, seeds, sizes)))

    def only(self, runs: Flags | Indices) -> "Sample":
        return Sample(
            self.values[runs], self.censored[runs], self.seeds[runs], self.sizes[runs], self.step
        )

    def at(self, sizes: ArrayLike) -> "Sample":
        return self.only(np.isin(self.sizes, sizes))

    @property
    def is_measured(self) -> bool:
        """Whether enough seeds have an uncensored run: three, or two that are half of them."""
        seeds = np.unique(self.seeds[~self.censored]).size
        return seeds > 2 or (seeds == 2 and np.unique(self.seeds).size <= 4)


@dataclass(frozen=True)
class Outcomes:
    """One configuration's trials for N50."""

    sizes: ArrayLike
    fitted: ArrayLike
    seeds: int = 1  # each adds a chain of trials


@dataclass(frozen=True)
class Shift:
    """The log of a ratio, and what makes it uncertain."""

    estimate: float
    error: float  # the standard error, from the differences between seeds
    dof: float
    rounding: float  # the least error that the steps of measurement allow
    bias: float  # how much more those steps move one side than the other

    def margin(self, tests: int) -> float:
        critical = -special.stdtrit(self.dof, ALPHA / 2 / tests)
        return float(critical * max(self.error, self.rounding) + self.bias)

    def p_value(self, tests: int) -> float:
        t = max(abs(self.estimate) - self.bias, 0) / max(self.error, self.rounding)
        return float(min(2 * tests * special.stdtr(self.dof, -t), 1))


def compare(first: Sample, second: Sample, tests: int = 1) -> Comparison:
    """The ratio of typical values, over the sizes that both sides have, paired by seed."""
    a, b = shared_sizes(first, second)
    if a.is_measured and b.is_measured:
        shift = estimate_shift(a, b)
        margin = min(shift.margin(tests), 100)
        ratio, low, high = (math.exp(shift.estimate + side * margin) for side in (0, -1, 1))
        found = Comparison(ratio, low, high, shift.p_value(tests))
        return _within_the_runs(found, a, b)
    if not (a.censored.any() or b.censored.any()) and a.values.size:
        shift_only = _shifts(a, b, np.ones((1, a.values.size + b.values.size), bool))
        return _within_the_runs(replace(UNKNOWN, ratio=math.exp(shift_only[0])), a, b)
    if a.is_measured:
        return _at_least(a, b, tests)
    if b.is_measured:
        bound = _at_least(b, a, tests)
        high = 1 / bound.ratio_low if bound.ratio_low else math.inf
        return Comparison(math.nan, 0.0, high, bound.p_value)
    return UNKNOWN


def compare_n50(first: Outcomes, second: Outcomes, tests: int = 1) -> Comparison:
    """The ratio of two N50s. Trials are placed adaptively, so they cannot be paired."""
    limits = functools.partial(
        capacity.ratio, first.sizes, first.fitted, second.sizes, second.fitted
    )

    def differs(p_value: float) -> bool:
        _, low, high = limits(p_value / 2 / tests)
        return low > 1 or high < 1

    ratio, low, high = limits(ALPHA / 2 / tests)
    if (low, high) == (0, math.inf):
        return replace(UNKNOWN, ratio=ratio)
    # The p-value is the least error rate at which the interval leaves out 1.
    below, above = (_LEAST_P, ALPHA) if differs(ALPHA) else (ALPHA, 1.0)
    for _ in range(10):
        middle = math.sqrt(below * above)
        below, above = (below, middle) if differs(middle) else (middle, above)
    return Comparison(ratio, low, high, above)


def shared_sizes(first: Sample, second: Sample) -> tuple[Sample, Sample]:
    """Both samples, at the sizes that both have and at which some run is not censored."""
    measured = np.r_[first.sizes[~first.censored], second.sizes[~second.censored]]
    sizes = np.intersect1d(np.intersect1d(first.sizes, second.sizes), measured)
    return first.at(sizes), second.at(sizes)


def estimate_shift(a: Sample, b: Sample) -> Shift:
    """Fits again without each seed in turn (a jackknife). Both sides must be measured.

    A seed leaves with all its runs, on both sides and at every size. That pairs the sides, and
    keeps runs that share a seed from counting as independent. At one size with nothing censored
    this is the paired t-test if the sides have the same seeds, and Welch's if they have none alike.
    """
    kinds = [np.intersect1d(a.seeds, b.seeds)]
    kinds += [np.setdiff1d(side.seeds, kinds[0]) for side in (a, b)]
    seeds = np.r_[a.seeds, b.seeds]
    measured = seeds[~np.r_[a.censored, b.censored]]
    blocks = [_blocks(kind, measured) for kind in kinds]
    used = [np.ones(seeds.size, bool), *(~np.isin(seeds, out) for kind in blocks for out in kind)]
    estimate, *refits = _shifts(a, b, np.array(used))

    variances, dofs = [], []
    for own in np.split(np.array(refits), np.cumsum([len(kind) for kind in blocks[:-1]])):
        if own.size:
            dofs.append(max(own.size - 1, 1))
            variances.append(own.var() * dofs[-1] if own.size > 1 else (own[0] - estimate) ** 2)
    variance = sum(variances)
    spread = sum(part**2 / dof for part, dof in zip(variances, dofs, strict=True))
    dof = variance**2 / spread if variance > 1e-20 else sum(dofs)  # Satterthwaite's

    # Runs that tie share one rounding error, so only distinct values average it out.
    halves = [float(np.log1p(s.step / _positive(s)).mean() / 2) for s in (a, b)]
    ties = [
        half / math.sqrt(np.unique(s.values).size) for half, s in zip(halves, (a, b), strict=True)
    ]
    return Shift(estimate, math.sqrt(variance), dof, math.hypot(*ties), abs(halves[0] - halves[1]))


def _blocks(seeds: NDArray[np.generic], measured: NDArray[np.generic]) -> list[NDArray[np.generic]]:
    seeds = seeds[np.argsort(~np.isin(seeds, measured), kind="stable")]
    return [seeds[start::_MOST_BLOCKS] for start in range(min(seeds.size, _MOST_BLOCKS))]


def _shifts(a: Sample, b: Sample, used: Flags) -> Floats:
    size = np.unique(np.r_[a.sizes, b.sizes], return_inverse=True)[1]
    second = np.arange(size.size) >= a.values.size
    logs = np.log(np.r_[_positive(a), _positive(b)])
    return fit_shifts(size, second, logs, np.r_[a.censored, b.censored], used)


def _positive(sample: Sample) -> Floats:
    return np.where(sample.values > 0, sample.values, sample.step / 2)


def _at_least(a: Sample, b: Sample, tests: int) -> Comparison:
    """A lower limit for a `b` that is mostly censored: take its bounds as its values."""
    b = replace(b, censored=np.zeros_like(b.censored))
    if not b.is_measured:
        return UNKNOWN
    shift = estimate_shift(a, b)
    low = math.exp(shift.estimate - min(shift.margin(tests), 100))
    p_value = shift.p_value(tests) if shift.estimate > 0 else 1.0
    return _within_the_runs(Comparison(math.nan, low, math.inf, p_value), a, b)


def _within_the_runs(found: Comparison, a: Sample, b: Sample) -> Comparison:
    """Leaves open what the runs cannot support: a limit far beyond them, or a ratio with 0."""
    high = unless_extrapolated(found.ratio_high, b.values.max(), a.values.min())
    inverse = 1 / found.ratio_low if found.ratio_low else math.inf
    low = (
        found.ratio_low
        if unless_extrapolated(inverse, a.values.max(), b.values.min()) < math.inf
        else 0.0
    )
    zero_a, zero_b = (np.any((s.values == 0) & ~s.censored) for s in (a, b))
    if (zero_a and high < 1) or (zero_b and low > 1):
        return UNKNOWN
    return Comparison(
        math.nan if zero_a or zero_b else found.ratio,
        0.0 if zero_b else low,
        math.inf if zero_a else high,
        found.p_value,
    )
