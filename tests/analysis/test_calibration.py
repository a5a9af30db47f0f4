"""Small seeded simulations that catch a broken test; experiments.calibration measures precisely."""

import pytest
from scipy import stats

from experiments.calibration import measure

pytestmark = [pytest.mark.filterwarnings("error"), pytest.mark.slow]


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
        assert rates.earlier >= 0.8
    else:
        assert rates.earlier <= most


@pytest.mark.parametrize("name", ["published, budget 30k", "published, 2k and up, 10 seeds"])
def test_published_curve_is_found(name: str) -> None:
    rates = measure(name, 30)
    assert rates.interior >= 0.8
    assert rates.covered >= 0.9
