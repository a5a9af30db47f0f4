import math
from collections.abc import Sequence

import numpy as np
import pytest
from numpy.typing import NDArray
from scipy import stats

from experiments.calibration import FLAT, SCENARIOS, Scenario, simulate
from memlab.analysis.effects import pair
from memlab.analysis.samples import Sample
from memlab.analysis.survival import Flags, Floats
from memlab.analysis.sweet_spot import find_speedup, find_sweet_spot

pytestmark = pytest.mark.filterwarnings("error")

NEVER = [math.inf] * 5


def around(median: float) -> list[float]:
    return [median + median * percent // 100 for percent in (-10, -3, 0, 4, 11)]


def study(
    *times: Sequence[float], budget: float = 50_000
) -> tuple[NDArray[np.int64], Floats, Flags]:
    """The crossing times at sizes 1, 2, ..."""
    sizes = np.repeat(np.arange(1, len(times) + 1), [len(runs) for runs in times])
    updates = np.concatenate(times)
    return sizes, np.minimum(updates, budget), updates > budget


def test_valley() -> None:
    spot = find_sweet_spot(*study(NEVER, around(20_000), around(10_000), around(30_000)))
    assert (spot.critical_size, spot.sweet_spot, spot.verdict) == (2, 3, "interior")
    assert 2.5 < spot.slowdown_low < spot.slowdown < spot.slowdown_high < 3.5
    assert spot.slowdown == pytest.approx(3)


def test_falling_curve() -> None:
    runs = study(around(30_000), around(20_000), around(10_000))
    spot, speedup = find_sweet_spot(*runs), find_speedup(*runs)
    assert (spot.sweet_spot, spot.slowdown, spot.verdict) == (3, 1, "none")
    assert (speedup.from_size, speedup.to_size, speedup.ratio) == pytest.approx((1, 3, 3))
    assert speedup.verdict == "earlier"


def test_rising_curve() -> None:
    runs = study(around(10_000), around(20_000), around(30_000))
    assert find_sweet_spot(*runs).verdict == "undecided"
    assert find_speedup(*runs).verdict == "none"


def test_a_hump_is_not_a_valley() -> None:
    runs = study(around(10_000), around(30_000), around(30_000), around(10_000))
    assert find_sweet_spot(*runs).verdict != "interior"


@pytest.mark.parametrize("last", [7_000, 17_000, 17_500])
def test_a_dip_is_no_sweet_spot_if_an_end_is_as_fast(last: int) -> None:
    curve = [around(32_000), around(17_000), around(27_000), around(last)]
    assert find_sweet_spot(*study(*curve)).verdict == "none"
    assert find_sweet_spot(*study(*curve[::-1])).verdict == "undecided"


@pytest.mark.parametrize(
    "runs", [study(NEVER[:2], [250, 1200], budget=1200), study(NEVER, NEVER, around(10_000))]
)
def test_the_only_size_that_crossed_is_not_compared_with_itself(runs: tuple) -> None:
    spot = find_sweet_spot(*runs)
    assert (spot.sizes_crossed, spot.verdict) == (1, "undecided")
    assert (spot.slowdown_low, spot.slowdown_high) == (1, math.inf)


def test_a_level_met_before_training_is_no_sweet_spot() -> None:
    assert find_sweet_spot(*study(around(9000), [0] * 5, around(9000))).verdict == "undecided"


@pytest.mark.parametrize("budget", [50_000, 21_000])
def test_a_slowdown_is_the_comparison_that_any_two_configurations_get(budget: int) -> None:
    sizes, *runs = study(around(10_000), [19_000, 18_000, 22_000, 20_500, 26_000], budget=budget)
    seeds = np.tile(range(5), 2)
    sides = (Sample.of(*(c[sizes == n] for c in (*runs, seeds)), 100, kind="time") for n in (1, 2))
    expected, spot = pair(*sides), find_sweet_spot(sizes, *runs, step=100, seeds=seeds)
    assert (spot.slowdown, spot.slowdown_low) == (expected.ratio, expected.ratio_low)
    assert spot.slowdown_high == expected.ratio_high


def test_seeds_pair_the_runs() -> None:
    luck = np.array([500, 1000, 2000, 4000, 8000])
    runs, seeds = study(2 * luck, luck, 2 * luck), np.tile(range(5), 3)
    for find, verdict in (find_sweet_spot, "interior"), (find_speedup, "earlier"):
        assert find(*runs, step=10, seeds=seeds).verdict == verdict
        assert find(*runs, step=10).verdict == "undecided"


@pytest.mark.slow
def test_verdicts_agree_with_the_numbers_beside_them() -> None:
    rng = np.random.default_rng(0)
    verdicts = set()
    for _ in range(60):
        medians = rng.choice([10_000, 11_000, 20_000, 60_000], rng.integers(2, 6))
        noise, seeds = rng.choice([0.03, 0.15, 0.6]), rng.integers(2, 7)
        runs = simulate(Scenario(medians, 50_000, noise, seeds), rng)
        spot, speedup = find_sweet_spot(*runs), find_speedup(*runs)
        verdicts |= {spot.verdict, f"speedup {speedup.verdict}"}
        if spot.verdict == "interior":
            assert runs[0].min() < spot.fastest_low <= spot.sweet_spot
            assert spot.sweet_spot <= spot.fastest_high
            assert spot.fastest_high < runs[0].max() and spot.slowdown_low > 1
        if not runs[2][runs[0] == runs[0].max()].all() and spot.sweet_spot:
            assert (spot.fastest_high < runs[0].max()) == (spot.slowdown_low > 1)
        if spot.verdict == "none":
            assert spot.slowdown <= spot.slowdown_high <= 1.25 and spot.sizes_crossed > 1
        if speedup.verdict == "earlier":
            assert math.isnan(speedup.ratio) or speedup.ratio > 1
        if speedup.verdict == "none":
            assert speedup.ratio <= 1.25
    assert len(verdicts) == 6


def test_censored_largest_size_gives_only_a_lower_limit() -> None:
    spot = find_sweet_spot(*study(around(20_000), around(10_000), NEVER))
    assert math.isnan(spot.slowdown)
    assert 4 < spot.slowdown_low <= 5
    assert (spot.slowdown_high, spot.verdict) == (math.inf, "interior")


def test_lower_limit_never_passes_the_budget() -> None:
    spot = find_sweet_spot(*study(around(10_000) * 200, NEVER * 200))
    assert 4.9 < spot.slowdown_low <= 5


@pytest.mark.parametrize("middle", [around(10_000), around(45_000), [10_000] * 5])
@pytest.mark.parametrize("side", [1, 4])
def test_one_crossing_size_between_censored_ones(middle: list[float], side: int) -> None:
    spot = find_sweet_spot(*study(*[NEVER] * side, middle, *[NEVER] * side))
    assert (spot.sweet_spot, spot.verdict) == (side + 1, "interior")


def test_runs_censored_early_are_no_evidence() -> None:
    sizes, updates, censored = study(NEVER, around(10_000), NEVER)
    updates[censored] = 100
    spot = find_sweet_spot(sizes, updates, censored)
    assert (spot.slowdown_low, spot.slowdown_high, spot.verdict) == (1, math.inf, "undecided")
    assert find_speedup(sizes, updates, censored).verdict == "undecided"


@pytest.mark.parametrize("runs", [study(NEVER, NEVER, NEVER), ([], [], [])])
def test_nothing_crossed(runs: tuple[Floats, Floats, Flags]) -> None:
    spot, speedup = find_sweet_spot(*runs), find_speedup(*runs)
    assert spot.critical_size is spot.sweet_spot is speedup.from_size is speedup.to_size is None
    assert np.isnan([spot.slowdown, spot.slowdown_low, spot.p_value, speedup.ratio]).all()
    assert spot.verdict == speedup.verdict == "undecided"


def test_one_seed_gives_estimates_and_no_verdict() -> None:
    runs = study([2000], [1000], [3000])
    spot, speedup = find_sweet_spot(*runs), find_speedup(*runs)
    assert (spot.sweet_spot, spot.slowdown, speedup.ratio) == pytest.approx((2, 3, 2))
    assert (spot.slowdown_low, spot.slowdown_high) == (1, math.inf)
    assert spot.verdict == speedup.verdict == "undecided"


def test_one_or_two_sizes() -> None:
    assert find_sweet_spot(*study(around(10_000))).verdict == "undecided"
    assert find_speedup(*study(around(10_000))).verdict == "undecided"
    spot = find_sweet_spot(*study(around(10_000), around(20_000)))
    assert spot.slowdown_low < 2 < spot.slowdown_high
    assert math.isnan(spot.p_value)


def test_ties_are_not_certainty() -> None:
    spot = find_sweet_spot(*study([1100] * 5, [1000] * 5, [1100] * 5))
    assert spot.p_value > 1 / math.comb(15, 5)  # the least that a permutation test could give
    assert spot.slowdown_low < 1.05 and spot.slowdown_high > 1.15
    assert find_sweet_spot(*study([1100] * 2, [1000] * 2, [1100] * 2)).verdict != "interior"
    assert find_sweet_spot(*study(*[[1000] * 5] * 3)).slowdown_high > 1.05


def test_many_runs_settle_a_flat_curve() -> None:
    runs = simulate(Scenario(FLAT[:3], budget=16_000, seeds=200), np.random.default_rng(0))
    assert find_sweet_spot(*runs).verdict == find_speedup(*runs).verdict == "none"


def test_row_order_does_not_matter() -> None:
    rng = np.random.default_rng(0)
    runs = simulate(SCENARIOS["last slow, budgets 10k to 30k"], rng)
    order = rng.permutation(runs[0].size)
    for find in (find_sweet_spot, find_speedup):
        assert repr(find(*runs)) == repr(find(*(column[order] for column in runs)))


def test_awkward_studies_give_consistent_results() -> None:
    rng = np.random.default_rng(0)
    for _ in range(30):
        seeds = rng.integers(1, 6, rng.integers(1, 7))
        sizes = np.repeat(np.arange(1, seeds.size + 1), seeds)
        times = np.round(rng.lognormal(7, rng.choice([0, 0.15, 2]), sizes.size), -2)
        budgets = rng.choice([0, 1100, 50_000, 50_000], sizes.size)
        runs = sizes, np.minimum(times, budgets), times > budgets
        spot, speedup = find_sweet_spot(*runs), find_speedup(*runs)
        if not math.isnan(spot.slowdown):
            assert 1 <= spot.slowdown_low <= spot.slowdown <= spot.slowdown_high
        if spot.sweet_spot is not None:
            assert {spot.fastest_low, spot.fastest_high} <= set(sizes[~runs[2]])
        assert all(math.isnan(p) or 0 < p <= 1 for p in (spot.p_value, speedup.p_value))


def test_sizes_may_be_fractions_of_a_dataset() -> None:
    sizes, *runs = study(around(20_000), around(10_000), around(15_000), around(30_000))
    assert find_sweet_spot(sizes / 4, *runs).sweet_spot == 0.5
    assert repr(find_sweet_spot(sizes * 1.0, *runs).sweet_spot) == "2"


@pytest.mark.parametrize("sizes", [[1], [1, 2.5], [1, math.nan]])
def test_bad_sizes_are_refused(sizes: list[float]) -> None:
    with pytest.raises(ValueError, match="sizes"):
        find_sweet_spot(sizes, [100, 200], [False, False])


def equally_noisy(*medians: float) -> list[Floats]:
    """Five runs at each size, whose log times are as noisy in any pair of sizes as in another."""
    orthogonal = np.linalg.qr(np.c_[np.ones(5), np.eye(5)[:, :4]])[0][:, 1:].T
    return [median * np.exp(0.2 * noise) for median, noise in zip(medians, orthogonal, strict=True)]


def test_with_equal_noise_the_slowdowns_lower_limit_is_close_to_dunnetts() -> None:
    times = equally_noisy(10_000, 10_100, 10_200, 20_000)
    spot = find_sweet_spot(*study(*times), step=1, seeds=np.tile(range(5), 4))
    dunnett = stats.dunnett(*np.log(times[:3]), control=np.log(times[3]), rng=0)
    limit = -dunnett.confidence_interval().high[0]
    # Pairing costs 4 of Dunnett's 16 degrees of freedom.
    assert math.log(2 / spot.slowdown_low) == pytest.approx(math.log(2) - limit, rel=0.07)


def test_noise_is_borrowed_from_the_other_sizes() -> None:
    times = equally_noisy(12_200, 10_000, 10_000, 20_000)
    runs, seeds = study(*times), np.tile(range(5), 4)
    assert stats.ttest_rel(*np.log(times[:2]), alternative="greater").pvalue > 0.05 / 3
    assert find_sweet_spot(*runs, step=1, seeds=seeds).verdict == "interior"
    assert find_speedup(*runs, step=1, seeds=seeds).verdict == "earlier"


def test_a_noisy_size_is_judged_by_its_own_runs() -> None:
    noisy = [9000, 12_000, 16_000, 22_000, 30_000]
    steady = [np.roll(around(10_000), turn) for turn in range(4)]
    runs, seeds = study(noisy, *steady, around(30_000)), np.tile(range(5), 6)
    assert find_sweet_spot(*runs, step=100, seeds=seeds).verdict == "undecided"
    assert find_speedup(*runs, step=100, seeds=seeds).verdict == "undecided"


def test_looking_after_every_seed_widens_the_interval_and_moves_no_estimate() -> None:
    runs = study(*equally_noisy(20_000, 10_000, 11_000, 30_000))
    fixed, anytime = (find_sweet_spot(*runs, step=1, anytime=flag) for flag in (False, True))
    assert anytime.slowdown == fixed.slowdown and anytime.verdict == "interior"
    assert anytime.slowdown_low < fixed.slowdown_low < fixed.slowdown_high < anytime.slowdown_high
