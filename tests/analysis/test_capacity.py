import math
from dataclasses import astuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special

from experiments.capacity_calibration import as_estimate
from memlab.analysis import capacity
from memlab.analysis.capacity import estimate
from memlab.analysis.effects import pair

STEP = [250, 480, 490, 495, 505, 510, 520, 1000], [True] * 4 + [False] * 4


def sample(n50, spread, trials, seed=0, reach=(-3, 3), lapse=0.0):
    rng = np.random.default_rng(seed)
    sizes = np.round(n50 * np.exp(spread * rng.uniform(*reach, trials)))
    chance = (1 - lapse) / (1 + (1 - 2 * lapse) * (sizes / n50) ** (1 / spread))
    return sizes, rng.random(trials) < chance


@pytest.mark.parametrize(("spread", "trials"), [(0.01, 24), (0.05, 12), (0.3, 30)])
def test_it_agrees_with_a_dense_grid(spread, trials):
    sizes, fitted = sample(500, spread, trials)
    grid = math.log(500) + np.sinh(np.linspace(-6.7, 6.7, 1001)) / 100
    spreads = np.geomspace(*capacity._SPREADS, 61)[1::2]
    above = (np.log(sizes) - grid[:, None, None]) / spreads[:, None]
    density = 0
    for lapse, prior in capacity._LAPSES.items():
        chance = (1 - lapse) * special.expit(-above - math.log(1 - 2 * lapse))
        likelihood = np.where(fitted, chance, 1 - chance).prod(axis=2)
        density += prior * likelihood @ capacity._prior(spreads)
    mass = density * np.gradient(grid)
    shares = capacity.TAIL, 0.5, 1 - capacity.TAIL
    expected = np.interp(shares, (mass.cumsum() - mass / 2) / mass.sum(), grid)
    found = estimate(sizes, fitted)
    assert np.log([found.n50_low, found.n50, found.n50_high]) == pytest.approx(
        expected,
        abs=0.03 * np.ptp(expected),  # the estimate's own grid is coarse in the tails
    )


@pytest.mark.parametrize(("spread", "reach"), [(0.01, (-6, 6)), (0.3, (-6, 6)), (0.1, (-6, 1))])
def test_many_trials_give_logistic_regression(spread, reach):
    sizes, fitted = sample(100_000, spread, 3000, reach=reach)
    design = np.column_stack([np.ones(sizes.size), np.log(sizes / 100_000) / spread])
    a, b = optimize.root(lambda w: (fitted - special.expit(design @ w)) @ design, [0, -1]).x
    chance = special.expit(design @ [a, b])
    gradient = spread * np.array([-1 / b, a / b**2])
    covariance = np.linalg.inv(design.T * chance * (1 - chance) @ design)
    error = math.sqrt(gradient @ covariance @ gradient)

    found = estimate(sizes, fitted)
    assert math.log(found.n50 / 100_000) == pytest.approx(-spread * a / b, abs=0.2 * error)
    width = -2 * special.ndtri(capacity.TAIL) * error
    assert math.log(found.n50_high / found.n50_low) == pytest.approx(width, rel=0.05)
    assert found.spread == pytest.approx(-spread / b, rel=0.02)


def test_lapses_and_overloads_barely_move_it():
    sizes, fitted = sample(500, 0.02, 40)
    clean = estimate(sizes, fitted)
    found = estimate([*sizes, 2, 4, 8, 750, 4000], [*fitted, True, False, True, False, False])
    assert found.n50 == pytest.approx(clean.n50, rel=0.005)
    assert found.n50_high / found.n50_low < 1.1


def test_row_order_changes_nothing():
    sizes, fitted = sample(20, 0.2, 200)
    order = np.random.default_rng(1).permutation(200)
    assert estimate(sizes[order], fitted[order]) == estimate(sizes, fitted)


def test_separation_gives_the_whole_gap_and_no_spread():
    found = estimate([3] * 30 + [4] * 30, [True] * 30 + [False] * 30)
    assert (found.n50_low, found.n50_high) == pytest.approx((3, 4), rel=0.01)
    assert found.n50_low <= 3 < found.n50 < 4 <= found.n50_high
    assert math.isnan(found.spread)
    assert found.probability([3, found.n50, 4]).tolist() == [1, 0.5, 0]


def test_the_curve_is_the_logistic():
    found = estimate(*sample(500, 0.1, 100))
    sizes = found.n50 * np.exp([-found.spread, 0, found.spread])
    assert found.probability(sizes) == pytest.approx([0.731, 0.5, 0.269], abs=1e-3)


@pytest.mark.parametrize(
    ("sizes", "fitted", "low", "high"),
    [
        ([], [], 0, math.inf),
        ([1, 2, 4, 8, 16], [1, 1, 1, 0, 0], 0, math.inf),
        ([25, 50] + [100] * 6, [1] * 8, 100, math.inf),
        ([1, 2, 4, 8, 16, 32, 64], [1] * 7, 2, math.inf),
        ([64, 32, 16, 8, 4, 2, 1], [0] * 7, 0, 32),
        ([100] * 20, [0] + [1] * 19, 100, math.inf),
        ([8] + [1] * 20, [1] + [0] * 20, 0, 1),
    ],
)
def test_what_is_not_known_is_nan_and_open(sizes, fitted, low, high):
    found = estimate(sizes, fitted)
    assert astuple(found) == pytest.approx((math.nan, low, high, math.nan), nan_ok=True)
    assert np.isnan(found.probability([10])).all()


@given(st.lists(st.tuples(st.integers(1, 10**6), st.booleans()), max_size=30))
def test_any_trials_give_an_ordered_interval(trials):
    sizes, fitted = [size for size, _ in trials], [success for _, success in trials]
    found = estimate(sizes, fitted)
    assert 0 <= found.n50_low < found.n50_high
    assert math.isnan(found.n50) or found.n50_low <= found.n50 <= found.n50_high


@pytest.mark.parametrize(
    ("sizes", "fitted", "message"),
    [
        ([1, 2], [True], "one entry per trial"),
        ([0], [True], "positive"),
        ([math.nan], [True], "positive"),
        ([1], [math.nan], "true or false"),
        ([1], ["False"], "true or false"),
    ],
)
def test_bad_input_is_refused(sizes, fitted, message):
    with pytest.raises(ValueError, match=message):
        estimate(sizes, fitted)


def ratio(sizes, fitted, *other):
    found = pair(as_estimate(sizes, fitted), as_estimate(*other))
    return found.ratio, found.ratio_low, found.ratio_high


def test_swapping_the_sides_inverts_the_ratio():
    a, b = sample(500, 0.03, 24), sample(600, 0.03, 12, seed=1)
    middle, low, high = ratio(*a, *b)
    assert middle == pytest.approx(estimate(*b).n50 / estimate(*a).n50)
    assert 0 < low < 1.2 < high < math.inf
    assert ratio(*b, *a) == pytest.approx((1 / middle, 1 / high, 1 / low))


def test_the_ratios_errors_add_in_quadrature():
    a, b = sample(500, 0.05, 1000), sample(900, 0.2, 2000, seed=1)
    widths = [math.log(side.n50_high / side.n50_low) for side in (estimate(*a), estimate(*b))]
    _, low, high = ratio(*a, *b)
    assert math.log(high / low) == pytest.approx(math.hypot(*widths), rel=0.05)


def test_a_ratio_with_an_unknown_side_is_open():
    known, beyond = estimate(*STEP), ([5000] * 6, [True] * 6)
    low = ratio(*STEP, *beyond)[1]
    assert low == pytest.approx(5000 / known.n50_high, rel=0.05)
    assert ratio(*STEP, *beyond) == pytest.approx((math.nan, low, math.inf), nan_ok=True)
    assert ratio(*beyond, *STEP) == pytest.approx((math.nan, 0, 1 / low), nan_ok=True)
    assert ratio([], [], *STEP) == pytest.approx((math.nan, 0, math.inf), nan_ok=True)
