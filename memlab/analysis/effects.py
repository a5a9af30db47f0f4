"""The comparisons that studies and reports ask for: a mean, a pair, a trend, the best of many.

An interval is about the mean over seeds, of runs like those that were seen. `comparisons` is the
number of intervals that are read together: the chance of any error among them is 5%. With
`anytime`, that holds however often seeds were added and the interval looked at.
"""

import math
from bisect import bisect
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from memlab.analysis.contrasts import Effect, contrast
from memlab.analysis.critical_values import (
    ALPHA,
    Level,
    effective_comparisons,
)
from memlab.analysis.moderation import Prior, fit_prior
from memlab.analysis.samples import MOST_CENSORED, Result, Sample
from memlab.analysis.survival import Floats

# Results that differ only in one setting, each with the setting's place on the axis of the
# comparison: 0 and 1 for a pair, or log2 of the value for a trend per doubling.
Block = Sequence[tuple[float, Result]]


def mean_interval(
    sample: Sample, comparisons: float = 1, anytime: bool = False
) -> tuple[float, float]:
    """Student's 95% interval of `sample.value`, on the sample's scale; NaN, NaN for one seed.

    A censored run might never have ended, which leaves no upper limit. Only a mean speed can
    bear a few of them.
    """
    if sample.values.size < 2:
        return math.nan, math.nan
    if sample.censored.all():  # the least share of runs that could outlast the budget every time
        return sample.value * (ALPHA / 2 / comparisons) ** (1 / sample.values.size), math.inf
    mean = contrast([sample], np.ones(1), Level(comparisons, anytime))
    if sample.by_difference:
        return mean.difference_low, mean.difference_high
    is_open = sample.censored_share > (MOST_CENSORED if sample.kind == "time" else 0)
    return mean.ratio_low, math.inf if is_open else mean.ratio_high


def pair(baseline: Result, other: Result, comparisons: float = 1, anytime: bool = False) -> Effect:
    """One result against a baseline, by the paired t-test: their ratio, or their difference."""
    return effect([[(0, baseline), (1, other)]], comparisons, anytime)


def effect(
    blocks: Sequence[Block],
    comparisons: float = 1,
    anytime: bool = False,
    prior: Prior | None = None,
) -> Effect:
    """The least-squares slope of the results along the axis, with an intercept for each block."""
    if not (informative := _informative(blocks)):
        return Effect(reason="censored")
    results, weights = _slope(informative)
    span = float(max(np.ptp([place for place, _ in block]) for block in informative))
    slope = contrast(results, weights, Level(comparisons, anytime), prior, span)
    has_ratios = all(isinstance(r, Sample) and not (r.by_difference or r.is_zero) for r in results)
    if has_ratios and math.isnan(slope.ratio) and slope.has_limits:
        ratio = np.clip(np.exp(_recensored_slope(blocks, span)), slope.ratio_low, slope.ratio_high)
        return replace(slope, ratio=float(ratio))
    return slope


def interaction(
    first: Sequence[Block], second: Sequence[Block], comparisons: float = 1, anytime: bool = False
) -> Effect:
    """The effect in the second blocks over the effect in the first; for accuracies, less it."""
    first, second = _informative(first), _informative(second)
    if not (first and second):
        return Effect(reason="censored")
    first_results, first_weights = _slope(first)
    second_results, second_weights = _slope(second)
    weights = np.concatenate([-first_weights, second_weights])
    return contrast(first_results + second_results, weights, Level(comparisons, anytime))


class Family:
    """The results of one measure in the cells of a sweep, compared by the moderated t-test."""

    def __init__(self, results: Sequence[Result], anytime: bool = False) -> None:
        self.results = list(results)
        self.anytime = anytime
        self.prior = fit_prior([[result] for result in results])

    def pair(self, baseline: int, other: int, comparisons: float = 1) -> Effect:
        """One result against another, each given by its index."""
        block = [(0, self.results[baseline]), (1, self.results[other])]
        return effect([block], comparisons, self.anytime, self.prior)

    def is_noisy(self, index: int) -> bool:
        """Whether a result is shown to be noisier than the rest."""
        return self.prior is not None and self.results[index] in self.prior.noisy

    def effective_comparisons(self, contrasts: ArrayLike, one_sided: bool = False) -> float:
        """The `comparisons` at which these contrasts, a row of weights each, hold together."""
        return effective_comparisons(contrasts, _shared_dof(self.prior), one_sided)

    def against(self, baseline: int) -> dict[int, Effect]:
        """Dunnett's test of each other result against one."""
        return self._against(baseline, dunnett(len(self.results), self.prior))

    def against_best(self, best: int) -> dict[int, Effect]:
        """Each other result against the one that came out best, by the protected Dunnett's test."""
        strict = self._against(best, any_best(len(self.results), self.prior))
        return self.against(best) if any(e.is_different for e in strict.values()) else strict

    def _against(self, baseline: int, comparisons: float) -> dict[int, Effect]:
        """Each other result against one, at a given level."""
        others = (index for index in range(len(self.results)) if index != baseline)
        return {other: self.pair(baseline, other, comparisons) for other in others}


def dunnett(cells: int, prior: Prior | None) -> float:
    """The `comparisons` that give Dunnett's test of so many cells, one of them the baseline."""
    contrasts = np.eye(cells)[1:] - np.eye(cells)[0]
    return effective_comparisons(contrasts, _shared_dof(prior))


def any_best(cells: int, prior: Prior | None) -> float:
    """The `comparisons` that also allow for any cell's having come out best by luck.

    Dunnett's test alone would often set the luckiest of equal cells apart from the unluckiest. So
    it is used against the best only once some cell is told apart at this level, close to Tukey's.
    Any of the cells may be the baseline, and each pair then comes up twice.
    """
    return cells * dunnett(cells, prior) / 2


def _shared_dof(prior: Prior | None) -> float:
    """Returns the degrees of freedom of the variance that is pooled over a sweep's cells.

    Without a prior nothing is pooled, and it returns 1e6, which gives normal critical values.
    """
    return prior.pooled_dof if prior else 1e6


def _is_mostly_censored(result: Result) -> bool:
    """Whether under half of a sample's runs finished, so that only lucky ones were seen."""
    return isinstance(result, Sample) and result.censored_share > 0.5


def _informative(blocks: Sequence[Block]) -> list[Block]:
    """The blocks in which the setting varies, and at least one result is mostly known."""
    return [
        block
        for block in blocks
        if len({place for place, _ in block}) > 1
        and not all(_is_mostly_censored(result) for _, result in block)
    ]


def _recensored_slope(blocks: Sequence[Sequence[tuple[float, Any]]], span: float) -> float:
    """Estimates a slope under heavy censoring, as accelerated failure time models do.

    It is the slope that leaves none, once it is divided out and each block's samples are censored
    alike, at their least budget. NaN if the runs only bound it.
    """

    def left_over(slope: float) -> float:
        total = 0.0
        for block in blocks:
            middle = sum(place for place, _ in block) / len(block)
            cap = min(sample.budget / math.exp(slope * (place - middle)) for place, sample in block)
            for place, sample in block:
                factor = math.exp(slope * (place - middle))
                total += (place - middle) * math.log(sample.restricted_value(cap * factor) / factor)
        return total

    def slope_at(index: float) -> float:  # a fine grid, up to a ratio of 10,000 either way
        return math.log(10_000) / span * (index / 2**16 - 1)

    grid = range(2**17 + 1)
    first, last = (
        bisect(grid, edge, key=lambda i: -left_over(slope_at(i))) for edge in (-1e-12, 1e-12)
    )
    return slope_at((first + last - 1) / 2) if first > 0 and last < len(grid) else math.nan


def _slope(blocks: Sequence[Block]) -> tuple[list[Result], Floats]:
    """The blocks' results, and the weights whose sum with them is the least-squares slope."""
    axes = [np.array([place for place, _ in block], dtype=float) for block in blocks]
    places = np.concatenate([axis - axis.mean() for axis in axes])
    return [result for block in blocks for _, result in block], places / (places @ places)
