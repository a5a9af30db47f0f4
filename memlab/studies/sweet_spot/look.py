"""One look at the runs so far: what they show, and at which sizes more would tell most."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from memlab.analysis.lognormal import LogNormalFit
from memlab.analysis.sweet_spot import ALPHA, NEGLIGIBLE

MIN_SEEDS = 3  # no verdict rests on a size with fewer

Pair = tuple[int, int]  # two sizes: the one that may be slower, then the other


class Crossing(NamedTuple):
    updates: int  # the budget, if censored
    censored: bool


class Times:
    """The crossings of one split, by size."""

    def __init__(self, runs: Mapping[int, Sequence[Crossing]]) -> None:
        self.runs = dict(sorted(runs.items()))
        self.sizes = list(self.runs)
        self.medians = {size: _median(own) for size, own in self.runs.items()}
        self.reached = [size for size in self.sizes if self.medians[size] < math.inf]
        self.fastest = min(self.reached, key=self.medians.__getitem__, default=None)

    def ratio(self, slow: int, fast: int) -> float:
        """One median over another: inf if only the second is reached, and NaN if it is not."""
        below = self.medians[fast]
        return self.medians[slow] / below if 0 < below < math.inf else math.nan

    def repeated(self, pair: Pair) -> bool:
        return all(len(self.runs[size]) >= MIN_SEEDS for size in pair)

    def p_values(self, pairs: Sequence[Pair], factor: float = 1.0) -> list[float]:
        """For each pair, against "the first size takes at most `factor` times as long"."""
        if not (pairs and self._fit):
            return [0.5] * len(pairs)
        slow, fast = np.searchsorted(self.sizes, pairs).T
        return list(special.stdtr(self._fit.dof, -self._fit.slower(slow, fast, factor)))

    @cached_property
    def _fit(self) -> LogNormalFit | None:
        group = np.repeat(np.arange(len(self.sizes)), [len(own) for own in self.runs.values()])
        updates, flags = np.array([run for own in self.runs.values() for run in own], float).T
        has_noise = np.bincount(group, flags == 0).max() > 1
        return LogNormalFit(group, updates, flags == 1) if has_noise else None


class Claim:
    """That in one of `pairs` the first size is the slower, tested with a `share` of the errors."""

    def __init__(self, times: Times, pairs: Sequence[Pair], share: float) -> None:
        self.times, self.pairs, self.share = times, pairs, share
        self._chance = dict(zip(pairs, times.p_values(pairs), strict=True))
        self._shown = sorted(
            (p for p in pairs if times.ratio(*p) > 1), key=self._chance.__getitem__
        )

    @property
    def strongest(self) -> Pair | None:
        return next(filter(self.times.repeated, self._shown), None)

    def p_value(self, pair: Pair | None) -> float:
        """Allowing for all the pairs and all the looks."""
        if pair not in self._shown or not self.times.repeated(pair):
            return 1.0
        return min(float(self._chance[pair]) * len(self.pairs) / self.share, 1.0)

    @cached_property
    def open(self) -> list[Pair]:
        """The pairs whose ratio may yet be more than negligible."""
        # Every pair has to pass, so this needs no allowance for their number.
        chances = self.times.p_values(self.pairs, NEGLIGIBLE)
        return [
            pair
            for pair, chance in zip(self.pairs, chances, strict=True)
            if 1 - chance > self.share * ALPHA / 2
            or self.times.ratio(*pair) > NEGLIGIBLE
            or not self.times.repeated(pair)
        ]

    def verdict(self, finding: str, p_value: float) -> str:
        if p_value <= ALPHA:
            return finding
        return "none" if self.pairs and not self.open else "undecided"

    def sizes_to_repeat(self) -> set[int]:
        """Two promising pairs may prove the claim, whereas refuting it takes every open one."""
        promising = [pair for pair in self._shown if self.times.ratio(*pair) > NEGLIGIBLE]
        return {size for pair in promising[:2] or self.open for size in pair}

    def limits(self) -> tuple[float, float]:
        """The 95% limits of the largest ratio among the pairs, which is taken to be at least 1."""

        def limit(level: float) -> float:
            def excess(log_factor: float) -> float:
                return min(self.times.p_values(self.pairs, math.exp(log_factor))) - level

            if excess(0.0) >= 0:
                return 1.0
            if excess(reach := 8.0) <= 0:
                return math.inf
            return math.exp(optimize.brentq(excess, 0, reach, xtol=1e-4))

        tail = self.share * ALPHA / 2
        return limit(tail / len(self.pairs)), limit(1 - tail)


@dataclass(frozen=True)
class Look:
    """The three questions, asked of runs in which some size's median is reached."""

    val: Times
    train: Times
    share: float  # of the error rate, which all the looks divide among them

    @property
    def fastest(self) -> int:
        assert self.val.fastest
        return self.val.fastest

    @property
    def edge(self) -> int:
        """The smallest size that generalizes."""
        return self.val.reached[0]

    @cached_property
    def span(self) -> list[int]:
        """The sizes from the one just below the edge. Smaller ones are taken to be slower still."""
        return self.val.sizes[max(self.val.sizes.index(self.edge) - 1, 0) :]

    @cached_property
    def slowdown(self) -> Claim:
        *others, largest = self.span
        # Nothing can be compared if only the largest crosses, or if the level needs no training.
        comparable = self.edge < largest and self.val.medians[self.fastest] > 0
        return Claim(self.val, [(largest, size) for size in others if comparable], self.share)

    @cached_property
    def descent(self) -> Claim:
        """That the fastest size beats the first of the span."""
        # The runs chose both sizes, so the allowance is for every pair.
        return Claim(self.val, list(combinations(self.span, 2)), self.share)

    @cached_property
    def above(self) -> Claim:
        pairs = [(self.edge, size) for size in self.span if size > self.edge]
        return Claim(self.val, pairs, self.share)

    @cached_property
    def speedup(self) -> Claim:
        return Claim(self.train, list(combinations(self.train.sizes, 2)), self.share)

    @property
    def p_value(self) -> float:
        """Against "the fastest size is no faster than one of the two ends"."""
        return max(self._left_p_value, self.slowdown.p_value((self.span[-1], self.fastest)))

    @property
    def verdict(self) -> str:
        return self.slowdown.verdict("interior", self.p_value)

    @property
    def above_p_value(self) -> float:
        return self.above.p_value((self.edge, self.fastest))

    @property
    def above_verdict(self) -> str:
        return self.above.verdict("above", self.above_p_value)

    @property
    def speedup_p_value(self) -> float:
        return self.speedup.p_value(self.speedup.strongest)

    @property
    def speedup_verdict(self) -> str:
        return self.speedup.verdict("earlier", self.speedup_p_value)

    def sizes_to_repeat(self, all_claims: bool) -> set[int]:
        """Empty once the questions are answered, or if more seeds could not answer them."""
        sizes: set[int] = set()
        if self.verdict == "undecided" and self.slowdown.pairs:
            sizes = self.slowdown.sizes_to_repeat()
            if self._left_p_value > ALPHA and self.fastest != self.span[-1]:
                sizes |= {self.span[0], self.fastest}
        elif all_claims:
            if self.above_verdict == "undecided":
                sizes |= self.above.sizes_to_repeat()
            if self.speedup_verdict == "undecided":
                sizes |= self.speedup.sizes_to_repeat()
        return sizes

    def slowdown_interval(self) -> tuple[float, float, float]:
        """The median at the largest size over the least median, and its limits."""
        if not self.slowdown.pairs:
            return math.nan, 1.0, math.inf
        low, high = self.slowdown.limits()
        ratio = self.val.ratio(self.span[-1], self.fastest)
        if math.isfinite(ratio):
            return ratio, min(low, ratio), max(high, ratio)
        # The model may not claim more than was seen.
        budget = max(self.val.runs[self.span[-1]]).updates
        return math.nan, min(low, budget / self.val.medians[self.fastest]), math.inf

    @property
    def _left_p_value(self) -> float:
        return self.descent.p_value((self.span[0], self.fastest))


def _median(runs: Sequence[Crossing]) -> float:
    """Kaplan-Meier's median, as all censored runs have the same budget; inf if not reached."""
    times = sorted(math.inf if run.censored else run.updates for run in runs)
    return times[(len(times) - 1) // 2]
