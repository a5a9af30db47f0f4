"""Where a capacity study puts its next trial.

Stored trials are found again by replaying this rule, so any change to it strands them. For the same
reason it uses integers only: logarithms are in ticks, 256 to a doubling.
"""

import functools
import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]

_DOUBLING = 256
_ONE = 1 << 24  # certainty, in fixed point
_FAR = 6 * _DOUBLING  # how far from the best split N50 may lie, and where the curves level off
_SLOPES = np.array([128, 72, 40, 23, 13, 7, 4, 2])  # 1 / the logistic scale in ln N
_LAPSE = 50  # one trial in this many fails at any size
# Guesses at N50, as ticks from the best split: dense near it and sparse far away.
_STEPS = sorted({9**k // 8**k for k in range(63)})
_EDGES = np.array([-step for step in reversed(_STEPS)] + _STEPS)
_OFFSETS = (_EDGES[:-1] + _EDGES[1:]) // 2
_MOVES = (0, 2, 4, 7, 11, 16, 24, 36, 54, 80, 120, 180, 256)  # candidates, as ticks from the median


def next_size(history: Sequence[tuple[int, bool]], first_size: int, max_size: int) -> int:
    """The size to try after `history`, which holds (size, fitted) in the order run.

    Doubles or halves until both outcomes are seen. Then takes the size whose outcome is expected
    to cut the posterior variance of ln N50 most.
    """
    sizes = [int(size) for size, _ in history]
    if min(first_size, max_size, *sizes) < 1:
        raise ValueError("sizes must be at least 1")
    if not history:
        return min(first_size, max_size)
    fitted = np.array([success for _, success in history], dtype=bool)
    least, most = min(max(min(sizes) // 2, 1), max_size), min(2 * max(sizes), max_size)
    if fitted.all():
        return most
    if not fitted.any():
        return least

    guesses, weights = _posterior(np.array([_ticks(size) for size in sizes]), fitted)
    mass = weights.sum(axis=1).cumsum()
    median = int(guesses[np.searchsorted(2 * mass, mass[-1])])
    near = {_size(max(median + sign * move, 0)) for move in _MOVES for sign in (-1, 1)}
    candidates = sorted({min(max(size, least), most) for size in near})
    gains = _gains(np.array([_ticks(size) for size in candidates]), guesses, weights)
    return candidates[gains.index(max(gains))]


def _posterior(ticks: Integers, fitted: NDArray[np.bool_]) -> tuple[Integers, Integers]:
    """Guesses at N50, and the weight of each pair of guess and slope."""
    order = np.lexsort((~fitted, ticks))
    split = ticks[order][np.where(fitted[order], 1, -1).cumsum().argmax()]
    guesses = split + _OFFSETS
    prior, _, surprise = _tables()
    cost = prior + surprise[fitted.astype(int)[:, None], _rows(ticks, guesses)].sum(axis=0)
    return guesses, _decay().take(cost - cost.min(), mode="clip")


def _gains(ticks: Integers, guesses: Integers, weights: Integers) -> list[Fraction]:
    """For each trial, the variance over its outcomes of the posterior mean, up to a factor."""
    _, chance, _ = _tables()
    fitting = (chance[_rows(ticks, guesses)] * weights).sum(axis=2) // _ONE
    total, moment = int(weights.sum()), int(weights.sum(axis=1) @ guesses)
    return [
        Fraction((part_moment * total - part * moment) ** 2, part * (total - part) + 1)
        for part, part_moment in zip(
            fitting.sum(axis=1).tolist(), (fitting @ guesses).tolist(), strict=True
        )
    ]


def _rows(ticks: Integers, guesses: Integers) -> Integers:
    return np.clip(ticks[:, None] - guesses, -_FAR, _FAR) + _FAR


@functools.cache
def _tables() -> tuple[Integers, Integers, Integers]:
    """The prior's cost, the chance of fitting, and the cost of a failure and of a success.

    A cost is a negative logarithm. The last two tables are by distance above N50 and by slope.
    """
    widths = np.array([_ticks(width) for width in np.diff(_EDGES).tolist()])
    prior = np.array([_ticks(slope) for slope in _SLOPES.tolist()]) // 2 - widths[:, None]
    logit = np.arange(-_FAR, _FAR + 1, dtype=np.int64)[:, None] * _SLOPES
    odds = _decay()[np.minimum(abs(logit), 12 * _DOUBLING)]
    chance = np.where(logit > 0, odds, _ONE) * _ONE // (_ONE + odds)
    chance -= chance // _LAPSE
    surprise = np.searchsorted(-_decay(), -np.stack([_ONE - chance, chance]))
    return prior, chance, surprise


@functools.cache
def _decay() -> Integers:
    """`_ONE` halved every 256 entries, down to 0."""
    first = np.array([_size(_ticks(_ONE) - tick) for tick in range(_DOUBLING)], dtype=np.int64)
    return np.concatenate([first >> halvings for halvings in range(26)])


@functools.cache
def _ticks(size: int) -> int:
    return (size**_DOUBLING).bit_length() - 1


@functools.cache
def _size(ticks: int) -> int:
    """The whole number nearest to 2 ** (ticks / 256)."""
    twice = 1 << (ticks + _DOUBLING)
    for _ in range(8):
        twice = math.isqrt(twice)
    return (twice + 1) // 2
