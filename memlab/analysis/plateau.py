"""Finds the top of a curve of bits against dataset size, and says whether it has levelled off.

The top is the largest of several noisy means, which luck pushes up. So its lower limit allows for
every size that could have come out on top.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from memlab.analysis.effects import Effect, Sample, mean_interval, pair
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
        return float(self.bits.mean())

    @property
    def sample(self) -> Sample:
        return Sample.of(self.bits, False, self.seeds)

    def limits(self, tests: float = 1, anytime: bool = False) -> tuple[float, float]:
        """The 95% interval of the mean. One seed leaves it anywhere from 0 to the entropy."""
        low, high = mean_interval(self.sample, tests, anytime)
        return (0, self.entropy) if math.isnan(low) else (low, min(high, self.entropy))


@dataclass(frozen=True)
class Top:
    """The most that a model stores at any of the sizes, and how the curve ends."""

    point: Point
    low: float  # NaN with a single seed
    high: float
    rivals: list[Point]  # those with enough data to be the top
    shape: CurveShape
    before: Point | None  # the best of the sizes well below the largest
    change: Effect  # the largest size's bits over that one's
    is_bound: bool  # whether the curve may still rise, so that the top is only a lower bound

    @property
    def sample(self) -> Sample:
        return Sample.of(self.point.bits, self.is_bound, self.point.seeds)


def find_top(points: Sequence[Point], anytime: bool = False) -> Top:
    """The top of a curve whose points are in order of size."""
    best, rivals = _best(points)
    low = max(point.limits(len(rivals), anytime)[0] for point in rivals)
    high = max(point.limits(1, anytime)[1] for point in rivals)
    if len(best.bits) < 2:
        low = high = math.nan

    last, before, change = points[-1], None, Effect(reason="range")
    shape: CurveShape = "unknown"
    if earlier := [point for point in points if APART * point.size <= last.size]:
        before, choices = _best(earlier)
        change = pair(before.sample, last.sample, len(choices), anytime)
        shape = _shape(change)
    if last.bits.min() >= WHOLE * last.entropy > 0:
        shape = "rising"
    may_rise = best is last or (change.has_limits and change.ratio_high > LEVEL)
    is_bound = shape == "rising" or (shape == "undecided" and may_rise)
    return Top(best, low, high, rivals, shape, before, change, is_bound)


def _best(points: Sequence[Point]) -> tuple[Point, list[Point]]:
    """The point that stores most, and all the points whose data hold enough bits to beat it."""
    best = max(points, key=lambda point: point.mean)
    return best, [point for point in points if point is best or point.entropy > best.mean]


def _shape(change: Effect) -> CurveShape:
    if change.ratio_low >= 1 / LEVEL and change.ratio_high <= LEVEL:
        return "plateau"
    return "rising" if change.ratio_low > 1 else "falling" if change.ratio_high < 1 else "undecided"
