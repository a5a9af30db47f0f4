import math

import numpy as np
import pytest

from experiments.advice_calibration import measure
from memlab.analysis.comparison import Outcomes, Sample
from memlab.analysis.undecided import (
    Advice,
    advise_comparison,
    advise_n50,
    advise_speedup,
    advise_sweet_spot,
)

NEVER = math.inf
SCATTER = np.array([0.8, 0.93, 1, 1.1, 1.2])


def runs(*medians, budget=50_000, step=100, seeds=5, turned=False):
    """At the sizes 100, 200, 400, ..."""
    scatter = SCATTER[::-1] if turned else SCATTER
    times = np.ceil(np.outer(medians, scatter[:seeds]).ravel() / step) * step
    seed, size = (grid.ravel() for grid in np.meshgrid(range(seeds), range(len(medians))))
    return Sample.of(np.minimum(times, budget), times > budget, seed, 100 * 2**size, step)


@pytest.mark.parametrize(
    ("sample", "expected"),
    [
        (runs(NEVER, NEVER), Advice("censored", sizes=(400,), budget=100_000)),
        (runs(NEVER, NEVER, 10_000), Advice("range", sizes=(800, 1600))),
        (runs(10_000, 15_000, 30_000), Advice("range", sizes=(25, 50))),
        (runs(10_000), Advice("range", sizes=(25, 50, 200, 400))),
        (runs(NEVER, 10_000, 11_500, budget=11_000), Advice("censored", budget=22_000)),
        (runs(300, 200, 400, step=1000), Advice("coarse", step=20)),
        (runs(20_000, 10_000, 20_000, seeds=1), Advice("seeds", 5)),
        (runs(0, 0, 0), Advice("level")),
    ],
)
def test_each_obstacle_to_a_sweet_spot_is_named(sample, expected):
    assert advise_sweet_spot(sample) == expected


def test_a_weaker_effect_needs_more_seeds():
    strong, weak = (advise_sweet_spot(runs(NEVER, 10_000, last)) for last in (12_500, 11_500))
    assert strong.reason == weak.reason == "seeds"
    assert 5 < strong.seeds < weak.seeds


def test_speedup():
    assert advise_speedup(runs(10_000, 9_000)).reason == "seeds"
    assert advise_speedup(runs(10_000, 9_000, budget=9_500)).reason == "censored"


def test_comparison():
    base = runs(10_000)
    alone, among_ten = (advise_comparison(base, runs(12_000, turned=True), n) for n in (1, 10))
    assert alone.reason == "seeds" and 5 < alone.seeds < among_ten.seeds
    assert advise_comparison(base, runs(NEVER, budget=9_000)).reason == "censored"
    assert advise_comparison(base, runs(10_000, step=5000)) == Advice("coarse", step=200)
    assert advise_comparison(base, runs(1, 1).at([200])) == Advice("range", sizes=(100, 200))


def test_n50():
    sizes = np.array([100, 200, 400, 800])
    placed, beyond = Outcomes(sizes, sizes < 300), Outcomes(sizes, sizes > 0)
    assert advise_n50(placed, placed) == Advice("seeds", 6)
    assert advise_n50(placed, beyond) == Advice("range", budget=3200)


def test_any_advice_changes_something():
    rng = np.random.default_rng(0)
    for _ in range(100):
        count, seeds = rng.integers(1, 5), rng.integers(1, 6)
        step, budget = rng.choice([1, 100, 5000]), rng.choice([0, 11_000, 50_000])
        a, b = (
            runs(
                *rng.choice([10_000, 11_000, 20_000, NEVER], count),
                budget=budget,
                step=step,
                seeds=seeds,
            )
            for _ in range(2)
        )
        for advice in (advise_sweet_spot(a), advise_speedup(a), advise_comparison(a, b)):
            assert (
                (advice.seeds or 0) > seeds
                or set(advice.sizes) - set(a.sizes)
                or (advice.budget or 0) > a.values.max()
                or (advice.step or step) < step
            ), advice


@pytest.mark.parametrize("name", ["sweet spot, valley", "sweet spot, flat", "comparison, 1.3"])
def test_following_the_advice_usually_decides(name):
    _, _, at_once, *_ = measure(name, 25)
    assert at_once >= 0.7
