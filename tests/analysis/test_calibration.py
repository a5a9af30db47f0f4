"""Small seeded simulations that catch a broken test; experiments.calibration measures precisely."""

import numpy as np
import pytest
from scipy import stats

from experiments.calibration import measure, textbook

pytestmark = [pytest.mark.filterwarnings("error"), pytest.mark.slow]


@pytest.mark.parametrize(
    ("name", "repetitions"),
    [
        ("flat", 40),
        ("falling", 20),
        ("rising", 20),
        ("flat then rising", 40),
        ("last slow", 60),
        ("seven sizes, last slow, first x3 as noisy", 120),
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
    assert rates["interior"] <= most
    assert rates["covered"] >= 0.9
    if name.startswith("falling") or "dip" in name:
        assert rates["earlier"] >= 0.8
    else:
        assert rates["earlier"] <= most


@pytest.mark.parametrize("name", ["published, budget 30k", "published, 2k and up, 10 seeds"])
def test_published_curve_is_found(name: str) -> None:
    rates = measure(name, 30)
    assert rates["interior"] >= 0.8
    assert rates["covered"] >= 0.9


def test_the_seven_sizes_that_generalize_are_enough() -> None:
    repetitions = 150
    rates = measure("published, 2k and up", repetitions)
    for verdict, power in ("interior", 0.9), ("earlier", 0.8):
        assert rates[verdict] >= stats.binom.ppf(0.05, repetitions, power) / repetitions
        assert rates[verdict] > rates[f"paired_t_{verdict}"]


def test_the_textbook_tests_have_their_error_rates() -> None:
    rng = np.random.default_rng(0)
    flat_then_slow = np.array([1, 1, 1, 1, 9])[:, None]
    studies = [textbook(flat_then_slow * rng.lognormal(0, 0.2, (5, 5))) for _ in range(1500)]
    assert np.mean([s["dunnett_interior"] for s in studies]) == pytest.approx(0.05, abs=0.017)
    assert np.mean([s["paired_t_interior"] for s in studies]) == pytest.approx(0.045, abs=0.017)
