"""Estimates a weighted sum of results, with a confidence interval and a verdict.

The sum is of means for accuracies and numbers of any sign, and of log means for all other kinds.
Its standard error is the jackknife over seeds, so a pair with shared seeds gets the paired t-test
and a pair without them Welch's. Each limit takes the less favourable view of the censored runs.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from memlab.analysis.critical_values import Level
from memlab.analysis.moderation import Prior
from memlab.analysis.samples import MOST_CENSORED, Estimate, Result, Sample, by_seed, value_or_bound
from memlab.analysis.survival import Floats

NEGLIGIBLE = 1.25  # `same` rules out any ratio beyond this, either way
NEGLIGIBLE_DIFFERENCE = 0.05  # and any difference of accuracies beyond this
_FARTHEST = math.log(1e8)  # a limit that is further than this factor from its estimate is open

Verdict = Literal["higher", "lower", "same", "undecided"]
# What keeps a result undecided: too few seeds, runs that end without a value, steps of measurement
# that hide the difference, a value of 0, or sizes that do not cover the question.
Reason = Literal["seeds", "censored", "coarse", "level", "range"]


@dataclass(frozen=True)
class Effect:
    """A ratio with its 95% confidence interval, and the verdict that follows from them.

    Accuracies and numbers of any sign get a difference, which then gives the verdict and the
    p-value. Its limits are NaN for all other results, and infinite for a single seed.
    """

    ratio: float = math.nan  # NaN if one side has only a bound
    ratio_low: float = 0.0  # 0 if unknown
    ratio_high: float = math.inf  # inf if unknown
    p_value: float = math.nan  # against no effect; NaN if there is no test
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

    @property
    def is_different(self) -> bool:
        """Whether the two sides are told apart."""
        return self.verdict in ("higher", "lower")


class _End(NamedTuple):
    """What one limit of an interval is built from."""

    centre: float  # infinite if the limit is open
    error: float
    dof: float
    seeds: float


def contrast(
    results: Sequence[Result],
    weights: Floats,
    level: Level,
    prior: Prior | None = None,
    span: float = 1,
) -> Effect:
    """Estimates the weighted sum of some results of one kind.

    Args:
        results: All samples, or all estimates.
        weights: One for each result.
        level: The error rate of the interval.
        prior: The noise to borrow from the rest of the sweep.
        span: For a slope, the length of its axis, over all of which `same` must hold.
    """
    if estimates := [result for result in results if isinstance(result, Estimate)]:
        return _of_estimates(estimates, weights, level, span)
    samples = [r for r, w in zip(results, weights, strict=True) if w and isinstance(r, Sample)]
    of_samples = _difference if samples[0].by_difference else _ratio
    return of_samples(samples, weights[weights != 0], level, prior, span)


def _difference(
    samples: list[Sample], weights: Floats, level: Level, prior: Prior | None, span: float
) -> Effect:
    """The weighted sum of the means of accuracies, or of numbers of any sign."""
    end = _end(samples, weights, prior)
    low, high, p_value = _limits(end, end, level)
    effect, negligible = Effect(), 0.0
    if samples[0].kind == "accuracy":
        negligible = NEGLIGIBLE_DIFFERENCE / span
        if samples[0].is_jackknifed:  # an attack's rate is small, and may double within 5 points
            least = min(sample.value for sample in samples)
            negligible = min(negligible, (NEGLIGIBLE - 1) * least / span)
        if span == 1 and math.isclose(np.abs(weights).sum(), 2):  # one average against another
            effect = _fieller(samples, weights, high - end.centre)
        if math.isfinite(low):
            low = max(low, float(weights[weights < 0].sum()))
            high = min(high, float(weights[weights > 0].sum()))
    effect = replace(effect, difference=end.centre, difference_low=low, difference_high=high)
    return _judged(effect, low, high, p_value, negligible, "seeds")


def _ratio(
    samples: list[Sample], weights: Floats, level: Level, prior: Prior | None, span: float
) -> Effect:
    """The weighted sum of the samples' log means, as a ratio, with why it may stay undecided."""
    lower = upper = _end(samples, weights, prior)
    estimate, bias = lower.centre, _rounding_bias(samples, weights)
    reason: Reason = "seeds"
    # If the runs tie, no more seeds narrow the interval below this, which may leave it open.
    least_margin = 3 * _rounding_error(samples, weights) + bias
    is_hidden = math.log(NEGLIGIBLE) - least_margin < abs(estimate) < least_margin
    if is_hidden and 3 * lower.error <= least_margin:
        reason = "coarse"
    if any(sample.censored_share for sample in samples):
        lower = _end(samples, weights, prior, impute=-1)
        upper = _end(samples, weights, prior, impute=1)
        shares = np.array([sample.censored_share for sample in samples])
        for side in (weights > 0, weights < 0):
            if np.abs(weights[side]) @ (shares[side] - MOST_CENSORED) > 1e-9:
                estimate = math.nan  # that side's mean is only a bound
        # More seeds would only draw the limits in to these two centres.
        if _verdict(lower.centre, upper.centre, math.log(NEGLIGIBLE) / span) == "undecided":
            reason = "censored"
    if (zero := np.array([sample.is_zero for sample in samples])).any():
        estimate, reason = math.nan, "level"
        if zero[weights > 0].any():
            lower = lower._replace(centre=-math.inf)
        if zero[weights < 0].any():
            upper = upper._replace(centre=math.inf)
    lower = lower._replace(centre=lower.centre - bias)
    upper = upper._replace(centre=upper.centre + bias)
    return _from_logs(estimate, lower, upper, level, span, reason)


def _end(samples: list[Sample], weights: Floats, prior: Prior | None, impute: int = 0) -> _End:
    """The weighted sum of the means, with its jackknife error and Satterthwaite's dof.

    Censored runs count with the budget, but are imputed where a weight has the sign of `impute`.
    """
    means = [
        sample.imputed_mean if impute * weight > 0 else sample.mean
        for sample, weight in zip(samples, weights, strict=True)
    ]
    centre = float(weights @ [mean.centre for mean in means])
    if (seeds := min(mean.seeds.size for mean in means)) < 2:
        return _End(centre, math.inf, 0, seeds)
    deviations, present = by_seed(means)
    squares = (weights @ deviations) ** 2
    variance, dof = float(squares.sum()), seeds - 1.0
    if variance > 1e-100 and not present.all():  # seeds that the same samples have form a group
        _, groups, sizes = np.unique(present, axis=1, return_inverse=True, return_counts=True)
        parts = np.bincount(groups.ravel(), squares) / variance
        dof = float(1 / (parts**2 / np.maximum(sizes - 1, 1)).sum())
    if prior:
        variance, dof = prior.moderate(samples, weights, variance, dof)
    return _End(centre, max(math.sqrt(variance), _rounding_error(samples, weights)), dof, seeds)


def _rounding_error(samples: list[Sample], weights: Floats) -> float:
    """The least standard error that the steps of measurement leave in a weighted sum."""
    return math.sqrt(weights**2 @ [sample.rounding_variance for sample in samples]) or 1e-9


def _rounding_bias(samples: list[Sample], weights: Floats) -> float:
    """How far unequal steps can move a log ratio. Rounding moves each value by half a step."""
    steps = np.array([sample.step for sample in samples])
    values = np.array([sample.value for sample in samples])
    return abs(float(weights @ np.log1p((steps - steps.min()) / 2 / values)))


def _of_estimates(estimates: list[Estimate], weights: Floats, level: Level, span: float) -> Effect:
    """The weighted sum of the logs of results with their own limits, by MOVER.

    That is the method of variance estimates recovery: each limit gives the error on its side.
    """
    totals: dict[Estimate, float] = defaultdict(float)  # one may stand in several blocks
    for estimate, weight in zip(estimates, weights, strict=True):
        totals[estimate] += weight
    reason: Reason = "seeds"
    if bounds := [e for e in totals if math.isnan(e.value) and (e.low > 0) != (e.high < math.inf)]:
        # One that is only known to be above a size fitted them all; below one, it fitted none.
        reason = "range" if any(bound.low > 0 for bound in bounds) else "level"
    if not all(0 < value_or_bound(estimate) < math.inf for estimate in totals):
        return Effect(reason=reason)
    # A trial only fits or fails, so three of them tell about as much as one measured seed.
    dofs = {estimate: max(estimate.trials / 3, 1) for estimate in totals}
    dof = max(sum(dofs[estimate] for estimate in totals if not math.isnan(estimate.value)), 1)
    centre, variances = 0.0, np.full(2, 1e-18)  # below the centre, and above it
    for estimate, weight in totals.items():
        if weight:
            value = value_or_bound(estimate)
            margins = np.log(
                [value / estimate.low if estimate.low else math.inf, estimate.high / value]
            )
            # Limits from few trials are wide for a reason: they may not shrink with `dof`.
            own_dof = dofs[estimate] if dofs[estimate] >= 8 else max(dof, dofs[estimate])
            errors = weight * margins / Level().critical(own_dof, 0)
            centre += weight * math.log(value)
            variances += (errors if weight > 0 else errors[::-1]) ** 2
    lower, upper = (_End(centre, error, dof, min(dofs.values())) for error in np.sqrt(variances))
    is_known = not any(math.isnan(estimate.value) for estimate in totals)
    return _from_logs(centre if is_known else math.nan, lower, upper, level, span, reason)


def _fieller(samples: list[Sample], weights: Floats, margin: float) -> Effect:
    """Fieller's interval for a ratio of accuracies, from the `margin` of their difference.

    The margin is split between the sides by their noise, so the ratio's interval holds 1 exactly
    if the difference's holds 0.
    """
    sides = np.abs(weights) * [weights < 0, weights > 0]  # the baseline, and the other side
    baseline, other = map(float, sides @ [sample.value for sample in samples])
    if not (baseline and other):
        return Effect()
    variances = sides**2 @ [(s.mean.deviations**2).sum() + s.rounding_variance for s in samples]
    below, above = np.array([baseline, other]) ** 2 - margin**2 * variances / variances.sum()
    if below <= 0 and above <= 0:
        return Effect(other / baseline)
    root = baseline * other + math.sqrt(max((baseline * other) ** 2 - below * above, 0))
    high = float(root / below) if below > 0 else math.inf
    return Effect(other / baseline, max(float(above / root), 0), high)


def _limits(lower: _End, upper: _End, level: Level) -> tuple[float, float, float]:
    """The two limits of an interval, and the p-value against 0."""
    if not lower.dof:
        return -math.inf, math.inf, math.nan
    low = lower.centre - level.critical(lower.dof, lower.seeds) * lower.error
    high = upper.centre + level.critical(upper.dof, upper.seeds) * upper.error
    if lower.centre <= 0 <= upper.centre:
        return float(low), float(high), 1.0
    end = lower if lower.centre > 0 else upper
    return float(low), float(high), level.p_value(end.centre / end.error, end.dof, end.seeds)


def _from_logs(
    estimate: float, lower: _End, upper: _End, level: Level, span: float, reason: Reason
) -> Effect:
    """Turns a log ratio and its two ends into an `Effect`."""
    low, high, p_value = _limits(lower, upper, level)
    effect = Effect(
        math.exp(estimate) if math.isfinite(estimate) else math.nan,
        math.exp(low) if low > min(lower.centre, 0) - _FARTHEST else 0.0,
        math.exp(high) if high < max(upper.centre, 0) + _FARTHEST else math.inf,
    )
    return _judged(effect, low, high, p_value, math.log(NEGLIGIBLE) / span, reason)


def _judged(
    effect: Effect, low: float, high: float, p_value: float, negligible: float, reason: Reason
) -> Effect:
    """Adds to an effect its p-value and verdict, and the `reason` if that is undecided."""
    verdict = _verdict(low, high, negligible)
    return replace(
        effect, p_value=p_value, verdict=verdict, reason=reason if verdict == "undecided" else None
    )


def _verdict(low: float, high: float, negligible: float) -> Verdict:
    """What an interval shows: a sign, or else that no more than a `negligible` effect remains."""
    if low > 0:
        return "higher"
    if high < 0:
        return "lower"
    return "same" if max(-low, high) <= negligible else "undecided"
