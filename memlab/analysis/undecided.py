"""Why a result is undecided, and what would probably decide it.

Each function takes the runs of a test whose verdict was `undecided`. The advice assumes that the
estimates so far are right, and aims at four chances in five of a verdict.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import special

from memlab.analysis import capacity
from memlab.analysis.comparison import (
    Outcomes,
    Sample,
    compare_n50,
    estimate_shift,
    shared_sizes,
)
from memlab.analysis.sweet_spot import ALPHA, NEGLIGIBLE, Curve, summarize

Reason = Literal["range", "censored", "coarse", "seeds", "level"]

_FIRST_SEEDS = 5  # asked for when there is no measure of noise yet
_FIRST_TRIALS = 24
_MOST_SEEDS = 1000
_POWER = float(special.ndtri(0.8))
_COARSE = 0.2  # a step of this share of a value hides a ratio that is not negligible
_FINE = 0.02
_SLIGHT = math.log(NEGLIGIBLE)


@dataclass(frozen=True)
class Advice:
    """The main obstacle, and everything to change. None, or no sizes, means no change."""

    reason: Reason  # `level`: the level is met before training, so only a higher one can help
    seeds: int | None = None  # in all, at each size
    sizes: tuple[float, ...] = ()  # to add
    budget: int | None = None  # in updates; for thresholds and N50, the largest size to allow
    step: int | None = None  # the evaluation interval; for thresholds, the resolution


def advise_sweet_spot(runs: Sample) -> Advice:
    curve = summarize(runs.sizes, runs.values, runs.censored)
    if advice := _obstacle(runs, curve):
        return advice
    reached, best = np.isfinite(curve.medians), int(curve.medians.argmin())
    if not reached[:-1].any():
        return Advice("range", sizes=_beyond(curve.sizes[-1], 2, 4))
    smaller = _beyond(curve.sizes[0], 1 / 4, 1 / 2)
    if curve.fit is None:
        return Advice("seeds", _FIRST_SEEDS, smaller if best == 0 else ())

    fit, count = curve.fit, len(curve.sizes)
    # A size that is not reached is only known to be slower than the budget.
    logs = np.where(reached, fit.location, np.log(np.maximum(runs.values.max(), 1)))
    left, right = logs[[0, -1]] - logs[best]

    def seeds(end: int, gap: float, tail: float) -> int:
        noise = math.hypot(fit.noise[end], fit.noise[best])
        return _seeds_for(gap, noise, tail, lambda n: count * (n - 1))

    present = _seeds_present(runs)
    for_left = seeds(0, left, ALPHA / max(count - 2, 1))
    for_right = seeds(-1, right, ALPHA / 2 / (count - 1))
    for_none = seeds(-1, _SLIGHT - right, ALPHA / 2) if reached[-1] else _MOST_SEEDS
    needed = min(max(for_left, for_right), for_none)
    # A size too small to cross at all would settle the left side at once.
    if reached[0] and smaller and for_right < needed:
        return Advice("range", for_right if for_right > present else None, smaller)
    weaker = 0 if for_left > for_right else -1
    if not reached[weaker] or _often_censored(runs.at([curve.sizes[best], curve.sizes[-1]])):
        return Advice("censored", budget=_longer(runs))
    return Advice("seeds", _more(needed, present))


def advise_speedup(runs: Sample) -> Advice:
    curve = summarize(runs.sizes, runs.values, runs.censored)
    if advice := _obstacle(runs, curve):
        return advice
    if curve.fit is None:
        return Advice("seeds", _FIRST_SEEDS)
    if not np.isfinite(curve.medians).all() or _often_censored(runs):
        return Advice("censored", budget=_longer(runs))
    count = len(curve.sizes)
    smaller, larger = np.triu_indices(count, 1)
    falls = curve.fit.location[smaller] - curve.fit.location[larger]
    pair = falls.argmax()
    noise = math.hypot(*curve.fit.noise[[smaller[pair], larger[pair]]])
    needed = min(
        _seeds_for(gap, noise, tail, lambda n: count * (n - 1))
        for gap, tail in ((falls[pair], ALPHA / falls.size), (_SLIGHT - falls[pair], ALPHA / 2))
    )
    return Advice("seeds", _more(needed, _seeds_present(runs)))


def advise_comparison(first: Sample, second: Sample, tests: int = 1) -> Advice:
    if not np.intersect1d(first.sizes, second.sizes).size:
        return Advice("range", sizes=tuple(np.union1d(first.sizes, second.sizes).tolist()))
    a, b = sides = shared_sizes(first, second)
    if not a.values.size or any(s.censored.any() and not s.is_measured for s in sides):
        return Advice("censored", budget=max(_longer(first), _longer(second)))
    typical = min(float(np.median(side.values)) for side in sides)
    if typical == 0:
        return Advice("level")
    if max(a.step, b.step) > max(_COARSE * typical, 1):
        return Advice("coarse", step=_finer(typical))
    if not (a.is_measured and b.is_measured):
        return Advice("seeds", _FIRST_SEEDS)
    if _often_censored(a) or _often_censored(b):
        return Advice("censored", budget=max(_longer(first), _longer(second)))

    shift, present = estimate_shift(a, b), min(_seeds_present(a), _seeds_present(b))
    noise = max(shift.error, shift.rounding) * math.sqrt(present)
    gap = _nearer_verdict(shift.estimate) - shift.bias
    seeds = _more(_seeds_for(gap, noise, ALPHA / 2 / tests, lambda n: n - 1), present)
    # More seeds do not help while they all tie.
    if shift.rounding > shift.error and _finer(typical) < max(a.step, b.step):
        return Advice("coarse", max(present, _FIRST_SEEDS), step=_finer(typical))
    return Advice("seeds", seeds)


def advise_capacity(trials: Outcomes) -> Advice | None:
    """What would give an N50 both of its limits. None if it has them."""
    sizes, fitted = np.asarray(trials.sizes), np.asarray(trials.fitted, bool)
    found = capacity.estimate(sizes, fitted)
    if found.n50_low > 0 and found.n50 <= found.n50_high < math.inf:
        return None
    if sizes.size and not fitted.any():
        return Advice("level")
    if sizes.size and found.n50_high == math.inf and fitted[sizes == sizes.max()].mean() > 0.5:
        return Advice("range", budget=4 * int(sizes.max()))
    return _more_trials(max(2 * sizes.size, _FIRST_TRIALS), trials)


def advise_n50(first: Outcomes, second: Outcomes, tests: int = 1) -> Advice:
    for advice in map(advise_capacity, (first, second)):
        if advice and advice.reason != "seeds":
            return advice
    present = min(np.size(side.sizes) for side in (first, second))
    found = compare_n50(first, second, tests)
    if math.isnan(found.ratio) or found.ratio_low == 0 or found.ratio_high == math.inf:
        return _more_trials(max(2 * present, _FIRST_TRIALS), first, second)
    # The first trials only find the transition, so the interval shrinks about as 1 / trials.
    margin = math.log(found.ratio_high / found.ratio_low) / 2
    wanted = _nearer_verdict(math.log(found.ratio)) / (
        1 - _POWER / special.ndtri(ALPHA / 2 / tests)
    )
    return _more_trials(_more(math.ceil(present * margin / wanted), present), first, second)


def _more_trials(wanted: int, *sides: Outcomes) -> Advice:
    """The seeds that would give each side so many trials."""
    seeds = (math.ceil(side.seeds * wanted / (np.size(side.sizes) or wanted)) for side in sides)
    return Advice("seeds", max(seeds))


def _obstacle(runs: Sample, curve: Curve) -> Advice | None:
    """What keeps any test of sizes from a verdict."""
    fastest = curve.medians.min()
    if fastest == 0:
        return Advice("level")
    if fastest == math.inf:
        return Advice("censored", sizes=_beyond(curve.sizes[-1], 2), budget=_longer(runs))
    step = _finer(fastest) if runs.step > max(_COARSE * fastest, 1) else None
    if len(curve.sizes) == 1:
        return Advice("range", sizes=_beyond(curve.sizes[0], 1 / 4, 1 / 2, 2, 4), step=step)
    return Advice("coarse", step=step) if step else None


def _nearer_verdict(log_ratio: float) -> float:
    """How far an interval may reach and still leave out either 1, or every ratio that matters."""
    return max(abs(log_ratio), _SLIGHT - abs(log_ratio))


def _seeds_for(
    gap: float, noise: float, tail: float, dof: Callable[[np.ndarray], np.ndarray]
) -> int:
    """The fewest seeds at which a one-sided t-test probably shows a gap."""
    seeds = np.arange(2, _MOST_SEEDS + 1)
    enough = (_POWER - special.stdtrit(dof(seeds), tail)) * noise / np.sqrt(seeds) <= gap
    return int(seeds[enough].min(initial=_MOST_SEEDS))


def _more(needed: int, present: int) -> int:
    """At least half as many again: an estimate that just missed is probably a lucky one."""
    return max(min(needed, _MOST_SEEDS), math.ceil(1.5 * present))


def _seeds_present(runs: Sample) -> int:
    return int(np.unique(runs.sizes, return_counts=True)[1].max())


def _often_censored(runs: Sample) -> bool:
    return bool(runs.censored.mean() > 1 / 3)


def _longer(runs: Sample) -> int:
    return max(math.ceil(2 * runs.values.max()), 1)


def _finer(typical: float) -> int:
    """A round step, 1, 2 or 5 times a power of ten."""
    wanted = max(_FINE * typical, 1)
    unit: int = 10 ** int(math.log10(wanted))
    return max(step for step in (unit, 2 * unit, 5 * unit) if step <= wanted)


def _beyond(size: float, *factors: float) -> tuple[float, ...]:
    """Other sizes of the same kind: whole numbers, or fractions of a dataset."""
    whole = isinstance(size, int)
    sizes = {max(round(size * f), 1) if whole else min(size * f, 1.0) for f in factors}
    return tuple(sorted(sizes - {size}))
