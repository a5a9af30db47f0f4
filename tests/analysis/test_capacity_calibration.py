import numpy as np
import pytest

from experiments.capacity_calibration import (
    LINKS,
    Truth,
    bisection_error,
    exponent_coverage,
    measure,
    run_bisections,
)


@pytest.mark.parametrize("link", LINKS)
def test_a_simulated_model_fits_n50_half_the_time(link):
    truth, rng = Truth(0.3, lapse=0.2, link=link), np.random.default_rng(0)
    assert np.mean([truth.fits(500, rng) for _ in range(4000)]) == pytest.approx(0.5, abs=0.025)


def test_bisections_find_a_step():
    assert run_bisections(Truth(0.0, 500.5), 300, 30, 1, np.random.default_rng(0)) == 500.5


def test_a_small_simulation_covers_and_beats_bisection():
    (rates,) = measure("scale 0.1", 30, [24])
    assert min(rates.covered, rates.ratio_covered) >= 0.9
    assert rates.error < bisection_error("scale 0.1", 200, 24)


def test_the_exponent_is_covered():
    assert exponent_coverage(4, 0.05, 0.05, 300) >= 0.9


@pytest.mark.slow
@pytest.mark.parametrize("name", ["scale 0.03", "scale 0.3", "scale 0.03, 3% lapses, from 1"])
def test_intervals_cover_and_errors_beat_bisection(name):
    for trials, rates in zip((12, 24), measure(name, 200, (12, 24)), strict=True):
        assert min(rates.covered, rates.ratio_covered) >= 0.9
        assert rates.error < bisection_error(name, 1000, trials)
