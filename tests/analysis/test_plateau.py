"""The top of a curve of bits, and the verdict on how the curve ends."""

import numpy as np
import pytest
from scipy import stats

from memlab.analysis.plateau import Point, find_top

SIZES = (100, 200, 400, 800, 1600)


def curve(means, rng, seeds=3, noise=0.03):
    """Ten bits an example, with noise that a seed partly shares between its sizes."""
    shared = rng.normal(0, noise / 2, seeds)
    drawn = [mean * (1 + shared + rng.normal(0, noise, seeds)) for mean in means]
    pairs = zip(SIZES, drawn, strict=False)
    return [Point(n, 10 * n, np.minimum(bits, 10 * n), range(seeds)) for n, bits in pairs]


def test_one_sizes_interval_is_students():
    (point,) = curve([500], np.random.default_rng(0), seeds=4)
    top, expected = find_top([point]), stats.ttest_1samp(point.bits, 0).confidence_interval()
    assert (top.low, top.high) == pytest.approx(expected) and top.shape == "unknown"


def test_the_interval_covers_a_flat_top_that_luck_chose_from_four_sizes():
    rng = np.random.default_rng(0)
    tops = [find_top(curve([900, 1500, 1500, 1500, 1500], rng)) for _ in range(200)]
    assert np.mean([top.point.mean for top in tops]) > 1515  # the bias that it has to allow for
    assert np.mean([top.low <= 1500 <= top.high for top in tops]) >= 0.95
    assert np.mean([top.shape in ("rising", "falling") for top in tops]) <= 0.05


@pytest.mark.parametrize(
    ("means", "shape"),
    [
        ([900, 1500, 1500, 1520], "plateau"),
        ([900, 1200, 1500, 1900], "rising"),
        ([900, 1500, 1400, 1300, 1200], "falling"),  # though no single step is a tenth
    ],
)
def test_the_shape_is_found_with_enough_seeds_and_not_claimed_with_one(means, shape):
    rng = np.random.default_rng(1)
    assert find_top(curve(means, rng, seeds=10)).shape == shape
    assert find_top(curve(means, rng, seeds=1)).shape == "undecided"


def test_close_sizes_are_no_plateau_and_a_set_stored_whole_is_no_limit():
    close = [Point(n, 10 * n, np.array([500.0, 501, 502]) + n, range(3)) for n in (1000, 1050)]
    assert find_top(close).shape == "unknown"
    assert find_top([Point(100, 1000, np.array([990.0]), [0])]).shape == "rising"


def test_a_size_with_no_known_bits_does_not_count_as_stored_whole():
    """As when a pretrained model diverges at the largest size, and so keeps no base scores."""
    stored = Point(100, 1000, np.array([500.0, 510, 520]), range(3))
    assert find_top([stored, Point(400, 0, np.zeros(3), range(3))]).shape == "falling"
