"""Finds the top of a curve of bits against dataset size, and says whether it has levelled off.

The top is the largest of several noisy means, which luck pushes up (the winner's curse). So its
lower confidence limit has a Bonferroni correction for every size that could have come out on top.
A plateau is shown by an equivalence test: the interval of a ratio must lie close to 1.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from memlab.analysis.contrasts import Effect
from memlab.analysis.effects import mean_interval, pair
from memlab.analysis.samples import Sample
from memlab.analysis.survival import Floats

LEVEL = 1.1  # on a plateau, more data changes the bits stored by less than this factor
APART = 1.5  # sizes that are closer than this factor say nothing of the curve's shape
WHOLE = 0.95  # a model that stores this share of its data is limited by the data

# `unknown` needs more sizes, and `undecided` more seeds.
CurveShape = Literal["rising", "plateau", "falling", "undecided", "unknown"]


@dataclass(frozen=True, eq=False)
class Point:
    """The bits that each seed's model stores at one size."""

    size: int
    entropy: float  # of the data, which is the most that a model can store
    bits: Floats
    seeds: Sequence[int]

    @property
    def mean(self) -> float:
        """The mean bits over the seeds."""
        return float(self.bits.mean())

    @property
    def sample(self) -> Sample:
        """The seeds' bits, in the form in which results are compared."""
        return Sample.of(self.bits, False, self.seeds)

    def limits(self, comparisons: float = 1) -> tuple[float, float]:
        """Returns Student's 95% confidence interval of the mean, cut to between 0 and the entropy.

        One seed leaves the mean anywhere in that range. `comparisons` is a Bonferroni count.
        """
        in_bits = Sample.of(self.bits, False, self.seeds, step=1, kind="number")
        low, high = mean_interval(in_bits, comparisons)
        if math.isnan(low):
            return 0, self.entropy
        return max(low, 0), min(high, self.entropy)


@dataclass(frozen=True)
class Top:
    """The most that a model stores at any of the sizes, and how the curve ends."""

    point: Point
    low: float  # of the 95% confidence interval; NaN with a single seed
    high: float
    rivals: list[Point]  # those with enough data to be the top
    shape: CurveShape
    before: Point | None  # the best of the sizes well below the largest
    change: Effect  # the largest size's bits over that one's
    is_bound: bool  # whether the curve may still rise, so that the top is only a lower bound

    @property
    def sample(self) -> Sample:
        """The seeds' bits at the top. They count as censored if the curve may still rise."""
        return Sample.of(self.point.bits, self.is_bound, self.point.seeds)


def find_top(points: Sequence[Point], anytime: bool = False) -> Top:
    """Returns the top of a curve, and the verdict on how it ends.

    Args:
        points: The curve, in order of size.
        anytime: Whether seeds were added until the verdict came, which it must then allow for.
    """
    best, rivals = _best(points)
    low = high = math.nan
    if len(best.bits) > 1:
        low = max(point.limits(len(rivals))[0] for point in rivals)
        high = max(point.limits()[1] for point in rivals)

    last = points[-1]
    before = None
    change = Effect(reason="range")
    shape: CurveShape = "unknown"
    if earlier := [point for point in points if APART * point.size <= last.size]:
        before, candidates = _best(earlier)
        change = pair(before.sample, last.sample, len(candidates), anytime)
        shape = _shape(change)
    if last.bits.min() >= WHOLE * last.entropy > 0:
        shape = "rising"
    may_rise = best is last or (change.has_limits and change.ratio_high > LEVEL)
    is_bound = shape == "rising" or (shape == "undecided" and may_rise)
    return Top(best, low, high, rivals, shape, before, change, is_bound)


def _best(points: Sequence[Point]) -> tuple[Point, list[Point]]:
    """Returns the point that stores most, and all those whose data hold enough bits to match it."""
    best = max(points, key=lambda point: point.mean)
    return best, [point for point in points if point is best or point.entropy > best.mean]


def _shape(change: Effect) -> CurveShape:
    """Returns what the ratio of the bits at a larger size to those at a smaller one shows."""
    if change.ratio_low >= 1 / LEVEL and change.ratio_high <= LEVEL:
        return "plateau"
    if change.ratio_low > 1:
        return "rising"
    if change.ratio_high < 1:
        return "falling"
    return "undecided"
