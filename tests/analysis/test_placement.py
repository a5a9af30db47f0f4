import math
import random
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from memlab.analysis import placement
from memlab.analysis.placement import next_size


def chain(fits, first_size, max_size=1 << 20, trials=24):
    history = []
    for index in range(trials):
        size = next_size(history, first_size, max_size)
        history.append((size, fits(size, index)))
    return [size for size, _ in history]


def noisy(n50, slope, seed):
    """A logistic in ln N with 3% lapses, in integers so that the pins hold on any machine."""
    rng = random.Random(seed)

    def fits(size, _):
        draw = int(rng.random() * 10_000)
        return draw * (size**slope + n50**slope) < 9_700 * n50**slope

    return fits


def test_the_rule_is_pinned():
    """If this fails, stored capacity trials can no longer be found."""
    sizes = chain(noisy(500, 50, 0), 200)
    assert sizes[:12] == [200, 400, 800, 609, 492, 558, 522, 478, 508, 477, 506, 493]
    assert sizes[12:] == [533, 467, 515, 498, 506, 497, 482, 497, 488, 497, 492, 478]
    chains = [
        chain(noisy(n50, slope, seed), first_size, max_size, trials=48)
        for seed, (n50, first_size, max_size) in enumerate(
            [(3, 8, 100), (40, 1, 1000), (500, 1, 10**6), (700, 300, 720), (10**5, 40_000, 10**7)]
        )
        for slope in (2, 5, 30, 100)
    ]
    assert zlib.crc32(repr(chains).encode()) == 3703630040


def test_no_entropy_is_near_a_rounding_tie():
    chance = np.arange(1, placement._LEVELS) / placement._LEVELS
    exact = -(chance * np.log(chance) + (1 - chance) * np.log1p(-chance)) * 2**16
    assert np.abs(exact - placement._entropy()[1:-1]).max() < 0.5 - 1e-6


def test_ticks_are_logarithms():
    for size in [*range(1, 300), 99_999, 1 << 20, 10**9]:
        assert placement._ticks(size) == math.floor(256 * math.log2(size))
    for ticks in range(0, 6000, 37):
        assert placement._size(ticks) == round(2 ** (ticks / 256))


def test_it_doubles_or_halves_until_both_outcomes_are_seen():
    assert chain(lambda *_: True, 3, 50, trials=7) == [3, 6, 12, 24, 48, 50, 50]
    assert chain(lambda *_: False, 21, 50, trials=7) == [21, 10, 5, 2, 1, 1, 1]
    assert next_size([], 100, 50) == 50


@pytest.mark.parametrize(("limit", "first_size"), [(3, 8), (500, 1), (500, 1900), (99_000, 30_000)])
def test_it_closes_in_on_a_step(limit, first_size):
    sizes = chain(lambda size, _: size <= limit, first_size)
    assert max(size for size in sizes if size <= limit) >= 0.99 * limit
    assert min(size for size in sizes if size > limit) <= 1.01 * limit + 1


@pytest.mark.parametrize("lapses", [{0}, {2}, {7}, {2, 3}])
def test_it_recovers_from_lapses(lapses):
    sizes = chain(lambda size, index: size <= 500 and index not in lapses, 1, trials=30)
    assert all(400 < size < 625 for size in sizes[-5:])


@settings(deadline=None)
@given(
    st.lists(st.tuples(st.integers(1, 10**9), st.booleans()), max_size=40),
    st.integers(1, 10**9),
    st.integers(1, 10**9),
)
def test_any_history_gives_a_size_in_range(history, first_size, max_size):
    size = next_size(history, first_size, max_size)
    assert type(size) is int
    assert 1 <= size <= max_size


def test_numpy_scalars_give_the_same_size():
    history = [(300, True), (600, True), (611, False)]
    scalars = [(np.int64(size), np.bool_(fitted)) for size, fitted in history]
    size = next_size(scalars, np.int64(300), np.int64(611))
    assert type(size) is int
    assert size == next_size(history, 300, 611)


def test_sizes_below_one_are_refused():
    with pytest.raises(ValueError, match="at least 1"):
        next_size([], 0, 10)
