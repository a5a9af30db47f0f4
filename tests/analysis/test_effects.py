import math
from dataclasses import astuple

import numpy as np
import pytest
from scipy import stats

from experiments.capacity_calibration import as_estimate
from experiments.comparison_calibration import CURVE, Times, blocks, measure
from memlab.analysis.effects import (
    Estimate,
    Sample,
    anytime_alpha,
    effect,
    interaction,
    mean_interval,
    pair,
)

FIRST = np.array([9_000, 10_000, 10_100, 12_000, 13_000])
SECOND = np.array([11_000, 13_500, 12_000, 16_000, 15_000])


def sample(values, budget=math.inf, first_seed=0, step=1e-6, times=False):
    values = np.asarray(values, dtype=float)
    seeds = first_seed + np.arange(values.size)
    return Sample.of(np.minimum(values, budget), values > budget, seeds, step, times)


def jackknife(statistic, *columns, confidence=0.95):
    """The textbook interval from leaving out one seed at a time, written out plainly."""
    n = len(columns[0])
    without = [statistic(*(np.delete(column, i) for column in columns)) for i in range(n)]
    error = math.sqrt((n - 1) * np.var(without))
    return np.exp(stats.t.interval(confidence, n - 1, statistic(*columns), error))


def limits(found):
    return pytest.approx([found.ratio_low, found.ratio_high], rel=1e-4)


def test_a_pair_is_the_ratio_of_means_with_a_paired_jackknife():
    found = pair(sample(FIRST), sample(SECOND))
    assert found.ratio == pytest.approx(SECOND.mean() / FIRST.mean()) and found.verdict == "higher"
    assert jackknife(lambda a, b: np.log(b.mean() / a.mean()), FIRST, SECOND) == limits(found)


def test_times_are_averaged_as_speeds():
    found = pair(sample(FIRST, times=True), sample(SECOND, times=True))
    assert found.ratio == pytest.approx(stats.hmean(SECOND) / stats.hmean(FIRST))


def test_with_little_noise_it_is_the_paired_t_test_or_welchs():
    a, b = FIRST + 1e7, SECOND + 1e7
    paired, apart = (pair(sample(a), sample(b, first_seed=seed)) for seed in (0, 10))
    assert paired.p_value == pytest.approx(stats.ttest_rel(a, b).pvalue, rel=0.01)
    assert apart.p_value == pytest.approx(stats.ttest_ind(a, b, equal_var=False).pvalue, rel=0.01)


def test_several_tests_share_the_error_rate():
    one, five = (pair(sample(FIRST), sample(SECOND), tests) for tests in (1, 5))
    expected = jackknife(lambda a, b: np.log(b.mean() / a.mean()), FIRST, SECOND, confidence=0.99)
    assert expected == limits(five) and five.p_value == pytest.approx(5 * one.p_value)


def test_a_trend_is_the_least_squares_slope_of_the_log_means():
    places, rng = [0, 1, 3], np.random.default_rng(0)
    columns = [100 * 1.3**place * rng.lognormal(0, 0.1, 6) for place in places]

    def slope(*own):
        return stats.linregress(places, np.log([column.mean() for column in own])).slope

    found = effect([list(zip(places, map(sample, columns), strict=True))])
    assert found.ratio == pytest.approx(math.exp(slope(*columns)))
    assert jackknife(slope, *columns) == limits(found)


def test_over_sizes_each_seed_counts_once():
    a, b = Times(1.2, CURVE, lasting=0.5, steps=(1e-6, 1e-6)).sides(np.random.default_rng(0))
    by_seed = [side.values[np.argsort(side.seeds)] for side in (*a, *b)]

    def average(*own):
        logs = np.log([stats.hmean(column) for column in own])
        return logs[len(CURVE) :].mean() - logs[: len(CURVE)].mean()

    assert jackknife(average, *by_seed) == limits(effect(blocks(a, b)))


def test_an_interaction_is_the_ratio_of_two_effects():
    level, doubled = (blocks([sample(FIRST)], [sample(f * SECOND[::-1])]) for f in (1, 2))
    assert interaction(level, doubled).ratio == pytest.approx(2)
    assert interaction(level, level).verdict == "same"


def test_the_anytime_interval_is_wider_and_holds_over_any_number_of_looks():
    fixed, anytime = (pair(sample(FIRST), sample(SECOND), anytime=flag) for flag in (False, True))
    widths = [math.log(found.ratio_high / found.ratio_low) for found in (fixed, anytime)]
    assert widths[1] / widths[0] == pytest.approx(1.9, abs=0.05)
    seeds = np.arange(5, 200)
    sums = np.random.default_rng(0).standard_normal((4000, seeds[-1])).cumsum(1)[:, seeds - 1]
    critical = stats.norm.isf([anytime_alpha(n) / 2 for n in seeds])
    assert 0.01 < (np.abs(sums) / np.sqrt(seeds) > critical).any(1).mean() < 0.05


def test_a_side_that_never_crossed_gives_only_a_limit():
    crossed, never = sample(FIRST, times=True), sample([math.inf] * 5, 30_000, times=True)
    found, turned = pair(crossed, never), pair(never, crossed)
    assert math.isnan(found.ratio) and found.ratio_high == math.inf
    assert 2 < found.ratio_low < 30_000 / FIRST.min()
    assert (found.verdict, turned.verdict) == ("higher", "lower")


def test_censoring_does_not_favour_the_noisier_side():
    assert measure("1.5, the slower noisier and half censored, 40 seeds", 20)["covered"] >= 0.9


def test_a_few_lucky_runs_do_not_put_a_side_ahead():
    lucky = sample([*FIRST, *FIRST, *[math.inf] * 40], 15_000, times=True)
    found = pair(lucky, sample([math.inf] * 50, 15_000, times=True))
    assert (found.verdict, found.reason, found.has_limits) == ("undecided", "censored", False)


def test_runs_stopped_early_are_no_evidence():
    assert pair(sample(FIRST), sample(FIRST, budget=100)).verdict == "undecided"
    assert pair(sample(FIRST, budget=200), sample(FIRST, budget=100)).reason == "censored"


def test_one_seed_gives_a_ratio_and_no_verdict():
    assert astuple(pair(sample([100]), sample([300])))[:3] == (pytest.approx(3), 0, math.inf)


def test_ties_show_sameness_only_if_they_are_finely_measured():
    fine, coarse = (sample([1000] * 30, step=step) for step in (10, 1000))
    assert (pair(fine, fine).verdict, pair(coarse, coarse).reason) == ("same", "coarse")


def test_a_threshold_of_zero_has_no_ratio():
    found = pair(sample([0] * 5, step=10), sample(FIRST, step=10))
    assert math.isnan(found.ratio)
    assert (found.ratio_high, found.verdict) == (math.inf, "higher")


def test_awkward_samples_give_consistent_results():
    rng = np.random.default_rng(0)

    def draw():
        seeds = np.arange(rng.integers(1, 9)) + rng.choice([0, 0, 2])
        noise = rng.choice([0, 0.05, 0.3, 2])
        times = np.round(rng.lognormal(rng.choice([7, 7, 8]), noise, seeds.size), -2)
        budgets = rng.choice([0, 1100, 50_000, 50_000, 50_000], rng.choice([1, seeds.size]))
        return np.minimum(times, budgets), times > budgets, seeds

    verdicts = set()
    for times in [True, False] * 40:
        first, second = draw(), draw()
        a, b = Sample.of(*first, 100, times), Sample.of(*second, 100, times)
        found, turned = pair(a, b), pair(b, a)
        verdicts.add(found.verdict)
        assert found.ratio_low <= found.ratio_high
        assert math.isnan(found.ratio) or found.ratio_low <= found.ratio <= found.ratio_high
        assert (found.p_value < 0.05) == (found.verdict in ("higher", "lower"))
        assert found.ratio_low == pytest.approx(1 / turned.ratio_high, rel=1e-3)
        backwards = Sample.of(*(column[::-1] for column in first), 100, times)
        assert repr(pair(backwards, b)) == repr(found)
    assert verdicts >= {"higher", "lower", "undecided"}


def accuracies(values, examples=1000, first_seed=0):
    seeds = first_seed + np.arange(len(values))
    return Sample.of(values, False, seeds, 1 / examples, shares=True)


def test_accuracies_are_judged_by_their_difference():
    found = pair(accuracies([0.005, 0.015, 0.01, 0.01]), accuracies([0.02, 0.015, 0.025, 0.02]))
    assert (found.ratio, found.difference) == pytest.approx((2, 0.01)) and found.verdict == "same"
    found = pair(accuracies([0] * 5), accuracies([1] * 5))
    assert (found.difference, found.difference_high, found.verdict) == (1, 1, "higher")
    assert math.isnan(found.ratio) and not found.is_blank and found.difference_low < 1
    assert math.isnan(pair(sample(FIRST), sample(SECOND)).difference_low)
    alone = pair(accuracies([0.2]), accuracies([0.5]))
    assert alone.difference == pytest.approx(0.3) and not alone.has_limits


def test_a_difference_is_the_paired_t_test_away_from_the_ends():
    a, b = 0.4 + FIRST / 1e5, 0.39 + SECOND / 1e5
    expected = stats.ttest_rel(b, a)
    signed = pair(*(Sample.of(x - 1, False, range(5), 0, signed=True) for x in (a, b)))
    limits = pytest.approx([*expected.confidence_interval()], abs=1e-3)
    assert signed.p_value == pytest.approx(expected.pvalue)
    for found in signed, pair(accuracies(a, 10**6), accuracies(b, 10**6)):
        assert [found.difference_low, found.difference_high] == limits


def test_trends_and_interactions_of_accuracies_are_differences_too():
    low, middle, high = (accuracies(base + FIRST / 1e6) for base in (0.1, 0.3, 0.7))
    assert effect([[(0, low), (1, middle), (3, high)]]).difference == pytest.approx(0.2)
    found = interaction(blocks([low], [middle]), blocks([middle], [high]))
    assert (found.difference, found.verdict) == (pytest.approx(0.2), "higher")


def test_the_unit_of_a_loss_changes_nothing():
    large = pair(sample(FIRST, step=0), sample(SECOND, step=0))
    small = pair(sample(FIRST * 1e-12, step=0), sample(SECOND * 1e-12, step=0))
    assert astuple(small)[:4] == pytest.approx(astuple(large)[:4])
    assert pair(sample(FIRST, step=0), sample([0] * 5, step=0)).verdict == "lower"


def test_a_mean_has_students_interval_but_ties_do_not_make_it_certain():
    expected = stats.ttest_1samp(FIRST, 0).confidence_interval()
    assert mean_interval(sample(FIRST, step=1)) == pytest.approx(expected)
    low, high = mean_interval(sample([14, 14], step=1))
    assert low < 13 and high > 15
    low, high = mean_interval(sample([1000] * 5, step=100, times=True))
    assert low < 950 and high > 1050
    assert np.isnan(mean_interval(sample([14]))).all()
    assert mean_interval(sample(FIRST, budget=12_500, step=1))[1] == math.inf


@pytest.mark.parametrize("right", [0, 30, 60])
def test_accuracies_that_tie_get_wilsons_interval(right):
    expected = stats.binomtest(5 * right, 5 * 60).proportion_ci(method="wilson")
    assert mean_interval(accuracies([right / 60] * 5, 60)) == pytest.approx([*expected], abs=1e-5)


@pytest.mark.parametrize("values", [[0.5, 1.2], [0.5, -0.1], [0.5, math.nan]])
def test_what_is_no_accuracy_is_refused(values):
    with pytest.raises(ValueError, match=f"from 0 to 1, got {values[1]}"):
        accuracies(values)


def n50(truth, trials=40):
    sizes = np.geomspace(400, 1000, trials)
    return as_estimate(sizes, sizes < truth * np.exp(0.05 * np.resize([1, -1], trials)))


def test_n50s_are_compared_by_their_own_limits():
    a, b = n50(500), n50(650)
    found, among_ten = pair(a, b), pair(a, b, tests=10)
    assert (found.ratio, found.verdict) == (pytest.approx(b.value / a.value), "higher")
    assert among_ten.ratio_low < found.ratio_low < 1.3 < found.ratio_high < among_ten.ratio_high
    assert b.low / a.high < found.ratio_low and found.ratio_high < b.high / a.low
    assert pair(a, n50(500)).verdict == "same"


def test_a_ratio_is_no_surer_than_an_n50_from_few_trials():
    found = pair(Estimate(100, 99, 101, 48), Estimate(200, 100, 400, 12))
    assert (found.ratio_low, found.ratio_high) == pytest.approx((1, 4), rel=1e-3)


def test_an_n50_beyond_every_trial_gives_only_a_limit():
    found = pair(n50(500), n50(5000))
    assert math.isnan(found.ratio) and found.ratio_high == math.inf
    assert found.verdict == "higher" and found.p_value < 0.05


@pytest.mark.parametrize(
    "name",
    [
        "equal, half censored",
        "5 sizes, equal, other seeds, seed effect",
        "1.26",
        "transformers, 2, a fifth collapsed",
        "shallow MLPs, 1, a fifth collapsed",
        "accuracy 100% and 97%, skewed",
        "accuracy 60% and 99%, a fifth collapsed",
        "one mean, losses, 1, noise 1",
    ],
)
def test_intervals_cover(name):
    assert measure(name, 60)["covered"] >= 0.9


def test_pairing_finds_a_small_ratio_under_a_large_seed_effect():
    assert measure("1.1, seed effect 90%", 50)["higher"] > 0.5


def test_adding_seeds_until_it_is_decided_is_seldom_wrong_and_soon_done():
    assert measure("until decided, log-normal, 1", 60)["false"] <= 0.05
    assert measure("until decided, transformers, 1.5", 60)["seeds"] <= 40
