"""Small seeded simulations that catch a broken test; experiments.calibration measures precisely."""

import numpy as np
import pytest
from scipy import stats

from experiments.calibration import measure
from memlab.analysis.sweet_spot import _largest_fall_p_value

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize(
    ("name", "repetitions"),
    [
        ("flat", 40),
        ("falling", 20),
        ("rising", 20),
        ("flat then rising", 40),
        ("last slow", 120),
        ("dip, then fastest", 20),
        ("dip, then as fast", 40),
        ("as fast, then a dip", 40),
        ("falling, budget 25k", 20),
        ("flat then rising, budget 25k", 40),
        ("last slow, budget 15k", 60),
    ],
)
def test_curves_without_a_valley(name: str, repetitions: int) -> None:
    rates = measure(name, repetitions)
    most = stats.binom.ppf(0.99, repetitions, 0.05) / repetitions
    assert rates.interior <= most
    assert rates.covered >= 0.9
    if name.startswith("falling") or "dip" in name:
        assert rates.earlier >= 0.9
    else:
        assert rates.earlier <= most


@pytest.mark.parametrize("name", ["published, budget 30k", "published, 2k and up"])
def test_published_curve_is_found(name: str) -> None:
    rates = measure(name, 60)
    assert rates.interior >= 0.8
    assert rates.covered >= 0.9


@pytest.mark.parametrize("evidence", [1.0, 2.0, 3.0])
def test_null_distribution_for_two_sizes_is_students_t(evidence: float) -> None:
    expected = stats.t.sf(evidence, 8)
    assert _largest_fall_p_value(evidence, 2, 8) == pytest.approx(expected, rel=0.1)


def test_null_distribution_matches_a_direct_simulation() -> None:
    logs = np.random.default_rng(1).standard_normal((20_000, 9, 5))
    means, error = logs.mean(axis=2), np.sqrt(2 / 5 * logs.var(axis=2, ddof=1).mean(axis=1))
    i, j = np.triu_indices(9, 1)
    largest = (means[:, i] - means[:, j]).max(axis=1) / error
    critical = float(np.quantile(largest, 0.95))
    assert _largest_fall_p_value(critical, 9, 36) == pytest.approx(0.05, abs=0.005)
