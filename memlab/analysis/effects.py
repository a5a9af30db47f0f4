"""Estimates how much a setting changes a result, with an interval and a verdict.

Every comparison is a weighted sum of the configurations' log means. A pair weighs two of them
against each other, a trend fits a slope through several, and a main effect does either over all
the values of the other settings. Crossing times are averaged as speeds (1 / time), so that a run
that fails is a small value and not an outlier. The error comes from leaving out one seed at a time,
which pairs the configurations where they share seeds and is also valid where they do not.
Accuracies are judged by the same sum without the logarithms: 2% against 1% is no doubling that
matters.

`tests` is the number of comparisons that are read together: the chance of any error among them is
5%. With `anytime`, that holds however often seeds were added and the interval looked at.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

from memlab.analysis.survival import Flags, Floats, checked_runs

ALPHA = 0.05
NEGLIGIBLE = 1.25  # `same` rules out any ratio beyond this, either way
NEGLIGIBLE_DIFFERENCE = 0.05  # and any difference of accuracies beyond this
MOST_CENSORED = 0.2  # a side with more censored runs has a mean that is only a bound
_LEAST_ENDED = 0.5  # a side counts as ahead only if this share of some sample's runs ended
FIRST_SEEDS = 5  # with fewer, an anytime interval hardly ever closes
_PRIOR = 0.25  # in seeds; it makes the anytime interval narrowest at a few dozen
_REACH = math.log(10_000)  # a limit beyond this ratio is left open
_FLOAT_STEP = 2**-23  # of a value that is measured as finely as 32 bits allow

Verdict = Literal["higher", "lower", "same", "undecided"]
# What keeps a result undecided: too few seeds, runs that end without a value, steps of measurement
# that hide the difference, a value of 0, or sizes that do not cover the question.
Reason = Literal["seeds", "censored", "coarse", "level", "range"]


@dataclass(frozen=True)
class Effect:
    """A ratio with its 95% interval, and the verdict that follows from them.

    Samples of `shares` or `signed` values also get a difference, which then gives the verdict and
    the p-value. Its limits are NaN for all other results, and infinite for a single seed.
    """

    ratio: float = math.nan  # NaN if one side has only a bound
    ratio_low: float = 0.0  # 0 if unknown
    ratio_high: float = math.inf  # inf if unknown
    p_value: float = math.nan  # against a ratio of 1; NaN if there is no test
    verdict: Verdict = "undecided"
    reason: Reason | None = "seeds"  # None once it is decided
    difference: float = math.nan
    difference_low: float = math.nan
    difference_high: float = math.nan

    @property
    def by_difference(self) -> bool:
        """Whether the verdict is about the difference, and not the ratio."""
        return not math.isnan(self.difference)

    @property
    def has_limits(self) -> bool:
        """Whether at least one end of the interval is known."""
        if self.by_difference:
            return math.isfinite(self.difference_low)
        return (self.ratio_low, self.ratio_high) != (0, math.inf)

    @property
    def is_blank(self) -> bool:
        """Whether nothing is known: no estimate, and no limit."""
        return math.isnan(self.ratio) and not (self.has_limits or self.by_difference)


@dataclass(frozen=True, eq=False)
class Sample:
    """One configuration's results at one size, with an entry for each seed."""

    values: Floats
    censored: Flags  # where the true value is larger than this one
    seeds: NDArray[Any]
    step: float  # how finely a value is measured: the evaluation interval, or the resolution
    times: bool  # whether the values are times, which are averaged as speeds
    shares: bool = False  # whether they are accuracies, from 0 to 1
    signed: bool = False  # whether they may be negative
    continuous: bool = False  # whether they are positive and measured in no steps, as losses are

    @classmethod
    def of(
        cls, values: ArrayLike, censored: ArrayLike, seeds: ArrayLike, step: float | None = None,
        times: bool = False, shares: bool = False, signed: bool = False, *, kind: str = "count",
    ) -> "Sample":  # fmt: skip
        """A checked sample, sorted so that no result depends on the order of the rows.

        `censored` has an entry for each run, or is one flag for all. By what was measured:

            counts:      Sample.of(thresholds, censored, seeds, step=resolution)
            times:       Sample.of(updates, censored, seeds, step=eval_every, times=True)
            losses:      Sample.of(losses, False, seeds, step=0)
            accuracies:  Sample.of(accuracies, False, seeds, step=1 / examples_scored, shares=True)
            any number:  Sample.of(values, False, seeds, step=0, signed=True)

        The first three are compared by their ratio, and the last two by their difference. Signed
        values have no scale on which a difference is negligible, so they are never the `same`.
        """
        times, shares = times or kind == "time", shares or kind == "accuracy"
        signed = signed or kind == "number"
        if step is None:
            step = 1 if kind in ("count", "time") else 0
        values, seeds = np.asarray(values, dtype=float), np.asarray(seeds)
        least, most = -math.inf if signed else 0, 1 if shares else math.inf
        if (bad := values[~(np.isfinite(values) & (least <= values) & (values <= most))]).size:
            raise ValueError(f"values must be finite and from {least} to {most}, got {bad[0]}")
        flags = censored if np.ndim(censored) else np.full(values.shape, censored)
        sizes, flags = checked_runs(np.abs(values), flags)
        if not values.size or seeds.shape != values.shape or np.unique(seeds).size < seeds.size:
            raise ValueError("a sample needs runs, each with a seed of its own")
        if not 0 <= step < math.inf:
            raise ValueError(f"step must be finite and not negative, got {step}")
        if times + shares + signed > 1 or ((shares or signed) and flags.any()):
            raise ValueError("shares and signed values are kinds of their own, and never censored")
        order = np.lexsort((seeds, flags, values))
        continuous = not (step or times or shares or signed)
        step = step or _FLOAT_STEP * float(sizes.max() or 1)
        return cls(
            values[order], flags[order], seeds[order], step, times, shares, signed, continuous
        )

    @property
    def kind(self) -> str:
        """The kind of measure that the values are of."""
        if self.by_difference:
            return "accuracy" if self.shares else "number"
        if self.times:
            return "time"
        return "loss" if self.continuous else "count"

    @property
    def by_difference(self) -> bool:
        return self.shares or self.signed

    @cached_property
    def positive(self) -> Floats:
        """The values, with half a step in place of 0 so that they have logarithms."""
        return np.where(self.values > 0, self.values, self.step / 2)

    @cached_property
    def budget(self) -> float:
        """The value up to which every unfinished run was watched; inf if the last one finished."""
        last = self.values[~self.censored].max(initial=0)
        return float(self.positive[self.censored & (self.values >= last)].min(initial=math.inf))

    @cached_property
    def weights(self) -> Floats:
        """Each run's weight in the mean.

        A run that was stopped early hands its weight to the later ones, as in Kaplan-Meier.
        """
        weights = np.full(self.values.size, 1 / self.values.size)
        for run in np.flatnonzero(self.censored & (self.positive < self.budget)):
            weights[run + 1 :] += weights[run] / weights[run + 1 :].size
            weights[run] = 0
        return weights

    @cached_property
    def value(self) -> float:
        """The mean, or for times one over the mean speed. A censored run counts with the budget."""
        if self.by_difference:
            return float(self.values.mean())
        power = -1 if self.times else 1
        return float(self.weights @ np.minimum(self.positive, self.budget) ** power) ** power

    @cached_property
    def censored_share(self) -> float:
        return float(self.weights @ self.censored)

    @property
    def is_zero(self) -> bool:
        """Whether values of 0, which only mean "below one step", leave the mean unknown."""
        zero = (self.values == 0) & ~self.censored
        return bool(zero.any() if self.times else zero.all())


@dataclass(frozen=True, eq=False)
class Estimate:
    """A result that brings its own 95% limits, as N50 does. It shares no seeds with another."""

    value: float  # NaN if only a limit is known
    low: float
    high: float
    trials: int


Result = Sample | Estimate
# Results that differ only in the setting, each with the setting's place on the axis of the
# comparison: 0 and 1 for a pair, or log2 of the value for a trend per doubling.
Block = Sequence[tuple[float, Result]]


def pair(baseline: Result, other: Result, tests: float = 1, anytime: bool = False) -> Effect:
    """One result against a baseline: their ratio, and for accuracies their difference."""
    return effect([[(0, baseline), (1, other)]], tests, anytime)


def effect(blocks: Sequence[Block], tests: float = 1, anytime: bool = False) -> Effect:
    """How much the result grows for each unit along the axis, over all the blocks."""
    if not (design := _Design.of(blocks)):
        return Effect(reason="censored")
    return design.effect(_Test(tests, anytime))


def interaction(
    first: Sequence[Block], second: Sequence[Block], tests: float = 1, anytime: bool = False
) -> Effect:
    """The effect in the second blocks over the effect in the first; for accuracies, less it."""
    a, b = _Design.of(first), _Design.of(second)
    if not (a and b):
        return Effect(reason="censored")
    if a.is_censored or b.is_censored:
        x, y = (effect(side, 2 * tests, anytime) for side in (first, second))
        with np.errstate(divide="ignore"):
            low, high = np.log([y.ratio_low, y.ratio_high]) - np.log([x.ratio_high, x.ratio_low])
        return _judged(math.log(y.ratio / x.ratio), low, high, math.nan, "censored")
    both = replace(a, results=a.results + b.results, weights=np.r_[-a.weights, b.weights])
    return both.effect(_Test(tests, anytime))


def mean_interval(sample: Sample, tests: float = 1, anytime: bool = False) -> tuple[float, float]:
    """The 95% interval of `sample.value`, the mean over the seeds; NaN, NaN for a single seed.

    It is Student's, but seeds that tie still leave the `step` of their measurement open. It reaches
    further on the side where a long tail may lie: toward one half for accuracies, upward for
    losses and speeds. If a run is censored, the upper limit allows that it would never have ended.
    """
    if (seeds := sample.values.size) < 2:
        return math.nan, math.nan
    test = _Test(tests, anytime)
    critical = float(test.critical(seeds - 1, seeds))
    if sample.by_difference:
        found = _Design([sample], np.ones(1), np.zeros(1), np.zeros(1, np.intp))
        return found.difference_limits(test)[:2]

    def limits(values: Floats, step: float) -> tuple[float, float]:
        mean, rounding = float(values.mean()), step / math.sqrt(12 * np.unique(values).size)
        error = max(float(values.std(ddof=1)) / math.sqrt(seeds), rounding)
        low, high = max(mean - critical * error, 0), mean + critical * error
        if mean and (sample.times or sample.continuous):
            # A sample that misses the long tail has both a low mean and a small error. This is the
            # correction of Johnson (1978) for the skew of a log-normal with the same variation.
            reach = critical * error / mean + (critical**2 + 1) / 2 * (error / mean) ** 2
            high = max(high, mean * math.exp(reach)) if reach < _REACH else math.inf
        return low, high

    if not sample.times:
        low, high = limits(sample.values, sample.step)
        return low, math.inf if sample.censored.any() else high
    speeds, step = 1 / sample.positive, sample.step / sample.value**2
    slowest, fastest = limits(speeds * ~sample.censored, step)[0], limits(speeds, step)[1]
    return min(1 / fastest, sample.value), 1 / slowest if slowest else math.inf


class Family:
    """The results of one measure in the cells of a sweep, to be compared with each other."""

    def __init__(self, results: Sequence[Result], anytime: bool = False) -> None:
        self.results, self.anytime = list(results), anytime

    def pair(self, baseline: int, other: int, comparisons: float = 1) -> Effect:
        """One result against another, each given by its index."""
        return pair(self.results[baseline], self.results[other], comparisons, self.anytime)

    def contrast(self, weights: ArrayLike, comparisons: float = 1) -> Effect:
        """A weighted sum of the results on their scale. The weights add up to 0."""
        weights = np.asarray(weights, dtype=float)
        used = np.flatnonzero(weights)
        places = weights[used] / (weights @ weights)
        results = [self.results[index] for index in used]
        design = _Design(results, weights[used], places, np.zeros(used.size, np.intp))
        return design.effect(_Test(comparisons, self.anytime))

    def effective_comparisons(self, contrasts: ArrayLike, one_sided: bool = False) -> float:
        """The `comparisons` at which these contrasts, a row of weights each, hold together."""
        return len(np.asarray(contrasts)) / (2 if one_sided else 1)

    def against(self, baseline: int, one_sided: bool = False) -> dict[int, Effect]:
        """Each other result against one of them, with intervals that hold together."""
        others = [index for index in range(len(self.results)) if index != baseline]
        comparisons = len(others) / (2 if one_sided else 1)
        return {other: self.pair(baseline, other, comparisons) for other in others}


@dataclass(frozen=True)
class Ranking:
    """Which of a sweep's cells is best, and how each other one compares with it."""

    best: int | None  # None if the measure has no direction, or no cell can be named
    effects: dict[int, Effect]  # each other cell against the best
    intervals: list[tuple[float, float]]  # each cell's own 95% confidence interval


def rank(results: Sequence[Result], better: str | None, anytime: bool = False) -> Ranking:
    """Finds the best of a sweep's cells, and compares each other one with it."""
    intervals = [mean_interval(r) if isinstance(r, Sample) else (r.low, r.high) for r in results]
    known = [index for index, result in enumerate(results) if not math.isnan(result.value)]
    if better is None or not known:
        return Ranking(None, {}, intervals)
    best = (max if better == "higher" else min)(known, key=lambda index: results[index].value)
    return Ranking(best, Family(results, anytime).against(best), intervals)


def more_seeds(present: int) -> int:
    """How many seeds to have at the next look. Small steps overshoot a verdict least."""
    return present + math.ceil(present / 8)


def anytime_alpha(seeds: int) -> float:
    """The level at which to test after so many seeds, if 5% is to hold over any number of looks."""
    return float(2 * special.ndtr(-_Test(1, True).critical(1e6, seeds)))


@dataclass(frozen=True)
class _Test:
    """Student's t, or the t confidence sequence of Lindon et al. (arXiv 2210.08589)."""

    tests: float
    anytime: bool

    @property
    def alpha(self) -> float:
        return ALPHA / self.tests

    def critical(self, dof: Any, seeds: float) -> Any:
        if not self.anytime:
            return -special.stdtrit(dof, self.alpha / 2)
        prior = _PRIOR / (seeds + _PRIOR)
        k = (self.alpha**2 * prior) ** (-1 / (dof + 1))
        with np.errstate(divide="ignore"):
            return np.sqrt(dof * (k - 1) / np.maximum(1 - k * prior, 0))

    def p_value(self, t: float, dof: float, seeds: float) -> float:
        chance = 2 * special.stdtr(dof, -t)
        if self.anytime:
            prior = _PRIOR / (seeds + _PRIOR)
            chance = ((dof + prior * t**2) / (dof + t**2)) ** ((dof + 1) / 2) / math.sqrt(prior)
        return float(min(self.tests * chance, 1))


@dataclass(frozen=True)
class _Design:
    """The results that enter one comparison, and the weight of each."""

    results: list[Any]
    weights: Floats
    places: Floats  # on the axis, from the middle of the result's own block
    blocks: NDArray[np.intp]

    @classmethod
    def of(cls, blocks: Sequence[Block]) -> "_Design | None":
        """Leaves out the blocks in which no run has a value, since those say nothing."""
        kept = [
            block
            for block in blocks
            if len({place for place, _ in block}) > 1
            and not all(isinstance(r, Sample) and r.censored.all() for _, r in block)
        ]
        if not kept:
            return None
        axes = [np.array([place for place, _ in block], float) for block in kept]
        places = np.concatenate([axis - axis.mean() for axis in axes])
        numbers = np.repeat(np.arange(len(kept)), [len(block) for block in kept])
        return cls([r for b in kept for _, r in b], places / (places @ places), places, numbers)

    @property
    def is_censored(self) -> bool:
        return max(self._censored_shares) > MOST_CENSORED + 1e-9

    @cached_property
    def _censored_shares(self) -> list[float]:
        """The share of censored runs in the ratio's numerator, and in its denominator."""
        shares = [r.censored_share if isinstance(r, Sample) else 0 for r in self.results]
        sides = (np.maximum(sign * self.weights, 0) for sign in (1, -1))
        return [float(side @ shares / side.sum()) for side in sides]

    def effect(self, test: _Test) -> Effect:
        span = max(np.ptp(self.places[self.blocks == block]) for block in set(self.blocks))
        if not isinstance(self.results[0], Sample):
            return _judged(*self._from_estimates(test), span)
        if self.results[0].by_difference:
            return self._by_difference(test, span)
        return _judged(*self._from_samples(test), span)

    def _by_difference(self, test: _Test, span: float) -> Effect:
        means, shares = np.array([r.value for r in self.results]), self.results[0].shares
        difference, (low, high, p_value) = float(self.weights @ means), self.difference_limits(test)
        if shares:
            # Runs may collapse on both sides too seldom to be seen, which shrinks the difference.
            sound = ALPHA ** (1 / (2 * min(sample.values.size for sample in self.results)))
            low, high = min(low, sound * difference), max(high, sound * difference)
        verdict = _verdict(low, high, NEGLIGIBLE_DIFFERENCE / span if shares else 0)
        ratio = Effect()
        if shares and means.all():
            _, least, most, _, _ = self._from_samples(test)
            if verdict not in ("higher", "lower"):
                least, most = min(least, 0), max(most, 0)
            estimate = float(self.weights @ np.log(means))
            ratio = _judged(estimate, min(least, estimate), max(most, estimate), p_value, "seeds")
        return replace(
            ratio, difference=difference, difference_low=low, difference_high=high, p_value=p_value,
            verdict=verdict, reason="seeds" if verdict == "undecided" else None,
        )  # fmt: skip

    def difference_limits(self, test: _Test) -> tuple[float, float, float]:
        """The two limits of the weighted sum of the means, and its p-value against 0."""
        runs = _Runs(self.results, self.weights, logs=False)
        if runs.seeds < 2:
            return -math.inf, math.inf, math.nan
        (centre,), (error,), (dof,) = runs.contrast(runs.values[None])
        shares, critical = self.results[0].shares, float(test.critical(dof, runs.seeds))
        error = max(error, 1e-12 if shares else runs.rounding)  # `_skew` allows for tied accuracies
        down, up, least, most = error, error, -math.inf, math.inf
        if shares:
            least, most = (float(self.weights @ (sign * self.weights > 0)) for sign in (-1, 1))
            if math.isfinite(critical):
                normal = float(test.critical(1e6, runs.seeds))
                below, above = np.transpose([_skew(s, critical, normal) for s in self.results])
                down, up = (
                    math.sqrt(error**2 + self.weights**2 @ np.where(self.weights > 0, a, b))
                    for a, b in ((below, above), (above, below))
                )
        p_value = test.p_value(abs(centre) / (down if centre > 0 else up), dof, runs.seeds)
        low, high = max(centre - critical * down, least), min(centre + critical * up, most)
        return float(low), float(high), p_value

    def _from_estimates(self, test: _Test) -> tuple[float, float, float, float, Reason]:
        """As `_from_samples`, for results with their own limits; each side's errors add apart."""
        distinct = list(dict.fromkeys(self.results))  # one may stand in several blocks
        weights = np.array([self.weights[[r is d for r in self.results]].sum() for d in distinct])
        with np.errstate(divide="ignore", invalid="ignore"):
            middle, low, high = np.log([[r.value, r.low, r.high] for r in distinct]).T
            # A result with only a limit stands at that limit, and is open on its other side.
            placed = np.where(np.isnan(middle), np.where(high < np.inf, high, low), middle)
            below, above = np.nan_to_num([placed - low, high - placed], nan=np.inf, posinf=np.inf)
        # A trial only fits or fails, so three of them tell about as much as one measured seed.
        dofs = np.array([max(r.trials / 3, 1) for r in distinct])
        dof, seeds = max(dofs[~np.isnan(middle)].sum(), 1), dofs.min()
        # Limits from under two dozen trials are wide for a reason: they may not shrink with `dof`.
        units = -special.stdtrit(np.where(dofs < 8, np.maximum(dof, dofs), dofs), ALPHA / 2)
        # One that is only known to be above a size fitted them all; only below one, it fitted none.
        open_above, open_below = (
            np.isfinite(a) & np.isinf(b) & np.isnan(middle) for a, b in ((low, high), (high, low))
        )
        reason: Reason = "range" if open_above.any() else "level" if open_below.any() else "seeds"
        if not np.isfinite(placed).all():
            return math.nan, -math.inf, math.inf, math.nan, reason
        used = weights != 0
        down, up = (
            float(np.linalg.norm(weights[used] * (np.where(weights > 0, a, b) / units)[used]))
            + 1e-9
            for a, b in ((below, above), (above, below))
        )
        centre, critical = float(weights @ placed), test.critical(dof, seeds)
        p_value = test.p_value(abs(centre) / (down if centre > 0 else up), dof, seeds)
        limits = centre - critical * down, centre + critical * up
        return float(weights @ middle), *limits, p_value, reason

    def _from_samples(self, test: _Test) -> tuple[float, float, float, float, Reason]:
        """The log ratio, its two limits, its p-value, and what would keep it undecided."""
        runs = _Runs(self.results, self.weights)
        zero = np.array([sample.is_zero for sample in self.results])
        if runs.seeds < 2:
            known = not (self.is_censored or zero.any())
            estimate = float(self.weights @ np.log([sample.value for sample in self.results]))
            return estimate if known else math.nan, -math.inf, math.inf, math.nan, "seeds"

        def excess(slopes: Floats) -> tuple[Floats, Floats, Floats]:
            """What is left once each slope is divided out, with its error and dof.

            Each has two rows: for censored runs counted at the cut, and for those placed beyond it.
            """
            cut, caps = self._recensored(runs, slopes)
            placed, ended = runs.beyond_caps(cut, caps)
            found = runs.contrast(np.concatenate([cut, placed]))
            left, error, dof = (part.reshape(2, -1) for part in found)
            # A few lucky runs do not put a side ahead: a noisier one has more of them.
            ahead = np.outer(left[0], self.weights) < 0
            left[1] *= (ended * ahead).max(1) >= _LEAST_ENDED - 1e-9
            return left, error, dof

        def margins(error: Floats, dof: Floats) -> Any:
            return test.critical(dof, runs.seeds) * np.maximum(error, runs.rounding) + runs.bias

        def beyond(slopes: Floats) -> Flags:
            """Whether a slope is too low, shown to be so, too high, and shown to be so."""
            left, error, dof = excess(slopes)
            margin = margins(error, dof)
            too_low, too_high = (left > margin).all(0), (left < -margin).all(0)
            return np.array([left[0] > 1e-12, too_low, left[0] < -1e-12, too_high])

        if self.is_censored:
            lefts, errors, dofs = (part[:, 0] for part in excess(np.zeros(1)))
            least, low, most, high = _edges(beyond, _REACH / np.ptp(self.places))
            estimate = (least + most) / 2 if math.isfinite(least + most) else math.nan
        else:
            lefts, errors, dofs = runs.contrast(runs.values[None])
            estimate, (margin,) = lefts[0], margins(errors, dofs)
            low, high = estimate - margin, estimate + margin
        at_one, error = lefts[0], errors[0]
        ts = np.maximum(np.sign(at_one) * lefts - runs.bias, 0) / np.maximum(errors, runs.rounding)
        p_value = max(test.p_value(t, dof, runs.seeds) for t, dof in zip(ts, dofs, strict=True))
        if p_value >= ALPHA:
            low, high = min(low, 0), max(high, 0)

        if zero.any():
            low = -math.inf if zero[self.weights > 0].any() else low
            high = math.inf if zero[self.weights < 0].any() else high
            return math.nan, low, high, p_value if low > 0 or high < 0 else 1.0, "level"
        reason: Reason = "seeds"
        least_margin = 3 * runs.rounding + runs.bias  # however many seeds there are, if they tie
        if min(self._censored_shares) > 0.5 or (self.is_censored and error < 1e-12):
            reason = "censored"
        elif error < runs.rounding + runs.bias and (
            math.log(NEGLIGIBLE) - least_margin < abs(at_one) < least_margin
        ):
            reason = "coarse"
        return estimate, low, high, p_value, reason

    def _recensored(self, runs: "_Runs", slopes: Floats) -> tuple[Floats, Floats]:
        """Divides each slope out of the values, and cuts them off at their block's least budget.

        If the slope is the true one, the results of a block are then alike, censoring included.
        Gives the values by [slope, sample, seed], and the caps at which they were cut.
        """
        scale = np.exp(-np.outer(slopes, self.places))
        budgets = scale * [sample.budget for sample in self.results]
        caps = np.minimum.reduceat(budgets, np.unique(self.blocks, return_index=True)[1], axis=1)
        caps = caps[:, self.blocks, None]
        return np.minimum(runs.values * scale[..., None], caps), caps


class _Runs:
    """Samples side by side in arrays of [sample, seed]. A seed that a sample lacks has no share."""

    def __init__(self, samples: Sequence[Sample], weights: Floats, logs: bool = True) -> None:
        seeds = np.unique(np.concatenate([sample.seeds for sample in samples]))
        self.values = np.ones((len(samples), seeds.size))
        self.shares = np.zeros(self.values.shape)
        for values, shares, sample in zip(self.values, self.shares, samples, strict=True):
            columns = np.searchsorted(seeds, sample.seeds)
            values[columns] = np.minimum(sample.positive, sample.budget) if logs else sample.values
            shares[columns] = sample.weights
        self.weights, self.power = weights, -1 if samples[0].times else 1
        self.has, self.logs = self.shares > 0, logs
        self.seeds = int(self.has.sum(1).min())

        steps, values, measured = np.transpose(
            [(sample.step, sample.value, 1 - sample.censored_share) for sample in samples]
        )
        # A step moves a value by half its length on average, and not every side by as much.
        halves = np.maximum(steps - 1, 0) / 2 / np.maximum(values, steps)
        self.bias = abs(float(weights @ (np.log1p(self.power * halves) * measured)))
        # Runs that tie share one rounding error, so only distinct values average it out.
        steps = np.log1p(steps / values) * measured if logs else steps
        distinct = np.array([np.unique(sample.values).size for sample in samples])
        self.rounding = math.sqrt(weights**2 @ (steps**2 / 12 / distinct)) or 1e-9
        # Losses have a long tail, which a few seeds miss: Cox's term for a log-normal's mean.
        self.tail = sum(
            weight**2 * (s.positive.var(ddof=1) / s.value**2) ** 2 / 2 / (s.values.size - 1)
            for weight, s in zip(weights, samples, strict=True)
            if s.continuous and self.seeds > 1
        )

    def contrast(self, values: Floats) -> tuple[Floats, Floats, Floats]:
        """For each set of values: the weighted sum of the means, its error, and the error's dof."""
        parts, counts = self.shares * values**self.power, self.has.sum(1, keepdims=True)
        means = parts.sum(2, keepdims=True)
        without = self._scaled((means - parts) / (1 - self.shares)) * self.has
        moved = (without - without.sum(2, keepdims=True) / counts) * self.has
        by_seed = (self.weights @ (moved * np.sqrt(1 - 1 / counts))) ** 2
        # Satterthwaite's rule, over the kinds of seed: those that the same samples have.
        variances, dofs = by_seed @ self._kinds, np.maximum(self._kinds.sum(0) - 1, 1)
        variance = variances.sum(1)
        dof = variance**2 / np.maximum(variances**2 @ (1 / dofs), 1e-300)
        dof = np.where(variance > 1e-20, dof, self.seeds - 1)
        error = np.sqrt(variance + self.tail)
        return self.power * self._scaled(means[..., 0]) @ self.weights, error, dof

    def beyond_caps(self, cut: Floats, caps: Floats) -> tuple[Floats, Floats]:
        """Moves the runs at a cap to where a log-normal through their sample's others has them.

        Cutting flatters a noisy sample more than a quiet one, since it hides worse runs there. Also
        gives each sample's share of runs that ended below the cap.
        """
        capped = cut >= caps * (1 - 1e-9)
        # A block without a budget has no run at its cap.
        leads = np.log(np.where(np.isfinite(caps), caps, cut) / cut)
        ended = np.clip((self.shares * ~capped).sum(2), 1e-9, 1 - 1e-9)
        z = special.ndtri(ended)
        density = np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi)
        noise = (self.shares * leads).sum(2) / (density + z * ended)
        lags = noise * (density / (1 - ended) - z)
        # A sample with no run below its cap lies at least as far out as any other.
        lags = np.where(ended > 1e-6, lags, lags.max(1, keepdims=True))
        return cut * np.exp(np.minimum(lags, _REACH)[..., None] * capped), ended

    def _scaled(self, means: Floats) -> Floats:
        return np.log(np.maximum(means, 1e-300)) if self.logs else means

    @cached_property
    def _kinds(self) -> Floats:
        """Sorts the seeds into kinds, by which samples have them: a [seed, kind] matrix."""
        patterns = [column.tobytes() for column in self.has.T]
        return np.array(
            [[own == kind for kind in sorted(set(patterns))] for own in patterns], float
        )


def _skew(sample: Sample, critical: float, normal: float) -> Floats:
    """The variance to add to a mean accuracy's, below it and above it.

    An accuracy near 0 or 1 varies less than one further in, so its interval reaches further inward.
    This is Wilson's interval for as many examples as would give the noise that was seen, but no
    more than were scored (after Korn and Graubard, 1998). `normal` is `critical` for known noise.
    """
    mean, seeds = sample.value, sample.values.size
    variance, binomial = float(sample.values.var(ddof=1)) / seeds, mean * (1 - mean)
    tail = 1 + (1 - 2 * mean) ** 2  # a few seeds miss the long tail that runs have near an end
    width = max(tail * critical**2 * variance / (binomial or 1), normal**2 * sample.step / seeds)
    shift, reach = width * (0.5 - mean), math.sqrt(width * binomial + width**2 / 4)
    margins = np.array([reach - shift, reach + shift]) / (1 + width)
    return np.maximum((margins / critical) ** 2 - variance, 0)


def _edges(beyond: Callable[[Floats], Flags], reach: float) -> list[float]:
    """Finds where each of `beyond`'s four conditions stops holding, for slopes within `reach`.

    The first two hold at low slopes, and the others at high ones. It looks on a grid, and then on
    ever finer ones. A condition that never holds gets an infinite edge.
    """
    grid = np.linspace(-reach, reach, 33)
    edges = []
    for number, holds in enumerate(beyond(grid)):
        inward = 1 if number < 2 else -1
        edge, width = inward * (inward * grid[holds]).max(initial=-math.inf), grid[1] - grid[0]
        for _ in range(3 if math.isfinite(edge) else 0):
            width /= 16
            finer = edge + inward * width * np.arange(16)
            edge = finer[np.flatnonzero(beyond(finer)[number]).max(initial=0)]
        edges.append(float(edge))
    return edges


def _verdict(low: float, high: float, negligible: float) -> Verdict:
    if low > 0 or high < 0:
        return "higher" if low > 0 else "lower"
    return "same" if max(-low, high) <= negligible else "undecided"


def _judged(
    estimate: float, low: float, high: float, p_value: float, reason: Reason, span: float = 1
) -> Effect:
    """Turns a log ratio and its limits into an `Effect`. `same` must hold over the whole `span`."""
    verdict = _verdict(low, high, math.log(NEGLIGIBLE) / span)
    low, high = (-math.inf if low < -2 * _REACH else low), (math.inf if high > 2 * _REACH else high)
    if not math.isnan(estimate):
        estimate = min(max(estimate, low), high)
    ratio, low, high = (math.exp(value) for value in (estimate, low, high))
    return Effect(ratio, low, high, p_value, verdict, reason if verdict == "undecided" else None)
