"""Chooses the size of the next trial when looking for the largest dataset that a model fits.

`bisect` is the threshold study's rule: exponential search, and then bisection. `next_size` is the
capacity study's: Bayesian adaptive design by expected information, like the psi method of
psychophysics. An interrupted search finds its trials again by replaying the rule, which must so
give the same sizes on every machine. That is why `next_size` works in integers: logarithms are in
ticks, 256 to a doubling.
"""

import functools
import math
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]

_DOUBLING = 256
_ONE = 1 << 24  # certainty, in fixed point
_LEVELS = 1 << 14  # of chance, in the table of entropies
_FAR = 6 * _DOUBLING  # from N50, where the curves level off
_SLOPES = np.array([128, 72, 40, 23, 13, 7, 4, 2])  # 1 / the logistic scale in ln N
_LAPSE = 50  # one trial in this many fails at any size
_LOCATING = 12  # trials placed with no preference among the slopes
# Guesses at N50, as ticks from the size that best splits the outcomes: dense near it, sparse afar.
_STEPS = sorted({9**k // 8**k for k in range(63)})
_EDGES = np.array([-step for step in reversed(_STEPS)] + _STEPS)
_OFFSETS = (_EDGES[:-1] + _EDGES[1:]) // 2
_MOVES = (0, 2, 4, 7, 11, 16, 24, 36, 54, 80, 120, 180, 256)  # candidates, as ticks from the median


def bisect(
    fitted: Mapping[int, bool], first_size: int, max_size: int, resolution: int
) -> int | None:
    """Returns the next size to try: double until one fails, and then halve the gap.

    Args:
        fitted: Whether each size so far was fitted.
        first_size: The size to start with.
        max_size: The largest size to try.
        resolution: The gap between a fitted size and a failed one at which to stop.

    Returns:
        A size, or None when the search is over.
    """
    low, high = bracket(fitted)
    if high is None:
        return None if low == max_size else min(2 * low or first_size, max_size)
    return None if high - low <= resolution else (low + high) // 2


def bracket(fitted: Mapping[int, bool]) -> tuple[int, int | None]:
    """Returns the largest size that was fitted, or 0, and the least that failed, or None."""
    low = max((size for size, success in fitted.items() if success), default=0)
    return low, min((size for size, success in fitted.items() if not success), default=None)


def next_size(history: Sequence[tuple[int, bool]], first_size: int, max_size: int) -> int:
    """Returns the size to try after `history`, which holds (size, fitted) in the order run.

    Doubles or halves until both outcomes are seen. Then takes the size whose outcome is expected
    to tell most about N50, the slope being unknown. Of equals it takes the smallest.
    """
    # A NumPy integer would overflow in `_ticks`.
    sizes = [int(size) for size, _ in history]
    max_size = int(max_size)
    if min(first_size, max_size, *sizes) < 1:
        raise ValueError("sizes must be at least 1")
    if not history:
        return min(int(first_size), max_size)
    fitted = np.array([success for _, success in history], dtype=bool)
    least = min(max(min(sizes) // 2, 1), max_size)
    most = min(2 * max(sizes), max_size)
    if fitted.all():
        return most
    if not fitted.any():
        return least

    guesses, weights = _posterior(_logs(sizes), fitted)
    mass = weights.sum(axis=1).cumsum()
    median = int(guesses[np.searchsorted(2 * mass, mass[-1])])
    near = {_size(max(median + sign * move, 0)) for move in _MOVES for sign in (-1, 1)}
    candidates = sorted({min(max(size, least), most) for size in near})
    return candidates[_information(_logs(candidates), guesses, weights).argmax()]


def _posterior(ticks: Integers, fitted: NDArray[np.bool_]) -> tuple[Integers, Integers]:
    """Returns guesses at N50 in ticks, and the posterior weight of each pair of guess and slope.

    `ticks` are the sizes of the trials so far, and `fitted` their outcomes.
    """
    order = np.lexsort((~fitted, ticks))
    split = ticks[order][np.where(fitted[order], 1, -1).cumsum().argmax()]
    guesses = split + _OFFSETS
    _, surprise = _curves()
    cost = surprise[fitted.astype(int)[:, None], _rows(ticks, guesses)].sum(axis=0)
    cost -= _logs(np.diff(_EDGES).tolist())[:, None]
    if ticks.size >= _LOCATING:
        # Wide curves that are not yet ruled out set the width of the interval, so favour them.
        cost += _logs(_SLOPES.tolist()) // 2
    weights = _decay().take(cost - cost.min(), mode="clip")
    possible = weights.any(axis=1)
    return guesses[possible], weights[possible]


def _information(ticks: Integers, guesses: Integers, weights: Integers) -> Integers:
    """Returns the mutual information of N50 and a trial's outcome at each size, up to a factor.

    `ticks` are those sizes, and `guesses` and `weights` are from `_posterior`.
    """
    chance, _ = _curves()
    fitting = np.einsum("tgs,gs->tg", chance[_rows(ticks, guesses)], weights) // (_ONE // _LEVELS)
    mass = weights.sum(axis=1)
    of_outcome = mass.sum() * _entropy()[fitting.sum(axis=1) // mass.sum()]
    given_n50 = _entropy()[fitting // mass] @ mass
    return of_outcome - given_n50


def _rows(ticks: Integers, guesses: Integers) -> Integers:
    """Returns the row of `_curves` for the distance between each trial and each guess at N50."""
    return np.clip(ticks[:, None] - guesses, -_FAR, _FAR) + _FAR


@functools.cache
def _curves() -> tuple[Integers, Integers]:
    """Tabulates the logistic model by the distance above N50, in ticks, and by the slope.

    Returns:
        The chance of fitting, out of `_ONE`; and the negative log-likelihood in ticks of a failure
        and of a fit, along a first axis.
    """
    logit = np.arange(-_FAR, _FAR + 1, dtype=np.int64)[:, None] * _SLOPES
    odds = _decay()[np.minimum(abs(logit), 12 * _DOUBLING)]
    chance = np.where(logit > 0, odds, _ONE) * _ONE // (_ONE + odds)
    chance -= chance // _LAPSE
    return chance, np.searchsorted(-_decay(), -np.stack([_ONE - chance, chance]))


@functools.cache
def _entropy() -> Integers:
    """Tabulates the binary entropy of each of the `_LEVELS` of chance, in 65,536ths of a nat.

    No entry is near enough a half to be rounded differently on another machine.
    """
    chance = np.arange(1, _LEVELS) / _LEVELS
    nats = -chance * np.log(chance) - (1 - chance) * np.log(1 - chance)
    return np.pad(np.rint(nats * 2**16).astype(np.int64), 1)


@functools.cache
def _decay() -> Integers:
    """Tabulates `_ONE` times 2 ** (-ticks / 256), from 0 ticks until it is 0."""
    first = np.array([_size(_ticks(_ONE) - tick) for tick in range(_DOUBLING)], dtype=np.int64)
    return np.concatenate([first >> halvings for halvings in range(26)])


def _logs(sizes: Sequence[int]) -> Integers:
    """Returns the base-2 logarithms of some sizes, in ticks."""
    return np.array([_ticks(size) for size in sizes], dtype=np.int64)


@functools.cache
def _ticks(size: int) -> int:
    """Returns the base-2 logarithm of a size, in ticks, rounded down."""
    return (size**_DOUBLING).bit_length() - 1


@functools.cache
def _size(ticks: int) -> int:
    """Returns the whole number nearest to 2 ** (ticks / 256)."""
    twice = 1 << (ticks + _DOUBLING)
    for _ in range(8):
        twice = math.isqrt(twice)
    return (twice + 1) // 2
