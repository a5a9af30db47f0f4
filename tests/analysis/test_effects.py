"""Means, pairs, trends and rankings: against SciPy, on awkward inputs, and in simulation."""

import math
from dataclasses import astuple

import numpy as np
import pytest
from scipy import optimize, stats

from experiments.capacity_calibration import as_estimate
from experiments.comparison_calibration import measure
from memlab.analysis.effects import Family, effect, interaction, mean_interval, pair
from memlab.analysis.samples import Estimate, Sample

FIRST = np.array([9_000, 10_000, 10_100, 12_000, 13_000])
SECOND = np.array([11_000, 13_500, 12_000, 16_000, 15_000])


def sample(values, budget=math.inf, first_seed=0, step=1e-6, kind="count"):
    values = np.asarray(values, dtype=float)
    seeds = first_seed + np.arange(values.size)
    return Sample.of(np.minimum(values, budget), values > budget, seeds, step, kind)


def accuracies(values, examples=1000):
    return sample(values, step=1 / examples, kind="accuracy")


def blocks(first, second):
    return [[(0, a), (1, b)] for a, b in zip(first, second, strict=True)]


def jackknife(statistic, *columns, confidence=0.95):
    """The textbook interval from leaving out one seed at a time, written out plainly."""
    n = len(columns[0])
    without = [statistic(*(np.delete(column, i) for column in columns)) for i in range(n)]
    error = math.sqrt((n - 1) * np.var(without))
    return np.exp(stats.t.interval(confidence, n - 1, statistic(*columns), error))


def limits(found):
    if found.by_difference:
        return pytest.approx([found.difference_low, found.difference_high], rel=1e-4)
    return pytest.approx([found.ratio_low, found.ratio_high], rel=1e-4)


# Counts, times and losses


@pytest.mark.parametrize("kind", ["count", "loss", "ratio"])
def test_a_pair_is_the_ratio_of_means_with_a_paired_jackknife(kind):
    found = pair(sample(FIRST, kind=kind), sample(SECOND, kind=kind))
    assert found.ratio == pytest.approx(SECOND.mean() / FIRST.mean()) and found.verdict == "higher"
    assert jackknife(lambda a, b: np.log(b.mean() / a.mean()), FIRST, SECOND) == limits(found)


def test_times_are_averaged_as_speeds():
    found = pair(sample(FIRST, kind="time"), sample(SECOND, kind="time"))
    assert found.ratio == pytest.approx(stats.hmean(SECOND) / stats.hmean(FIRST))


def test_it_is_the_paired_t_test_or_welchs():
    a, b = sample(FIRST, kind="number"), sample(SECOND, kind="number")
    paired, expected = pair(a, b), stats.ttest_rel(SECOND, FIRST)
    assert paired.p_value == pytest.approx(expected.pvalue)
    assert [*expected.confidence_interval()] == limits(paired)
    apart = pair(a, sample(SECOND[:4], first_seed=10, kind="number"))
    expected = stats.ttest_ind(SECOND[:4], FIRST, equal_var=False)
    assert apart.p_value == pytest.approx(expected.pvalue)
    assert [*expected.confidence_interval()] == limits(apart)


def test_several_comparisons_share_the_error_rate():
    one, five = (pair(sample(FIRST), sample(SECOND), comparisons) for comparisons in (1, 5))
    expected = jackknife(lambda a, b: np.log(b.mean() / a.mean()), FIRST, SECOND, confidence=0.99)
    assert expected == limits(five) and five.p_value == pytest.approx(5 * one.p_value)


def test_a_trend_is_the_least_squares_slope_of_the_log_means():
    places, rng = [0, 1, 3], np.random.default_rng(0)
    columns = [100 * 1.3**place * rng.lognormal(0, 0.1, 6) for place in places]

    def slope(*runs):
        return stats.linregress(places, np.log([column.mean() for column in runs])).slope

    found = effect([list(zip(places, map(sample, columns), strict=True))])
    assert found.ratio == pytest.approx(math.exp(slope(*columns)))
    assert jackknife(slope, *columns) == limits(found)


def test_over_sizes_each_seed_counts_once():
    runs = np.random.default_rng(0).lognormal(7, 0.2, (6, 5))
    samples = [sample(row, kind="time") for row in runs]

    def average(*rows):
        logs = np.log(stats.hmean(rows, axis=1))
        return logs[3:].mean() - logs[:3].mean()

    assert jackknife(average, *runs) == limits(effect(blocks(samples[:3], samples[3:])))


def test_an_interaction_is_the_ratio_of_two_effects():
    level, doubled = (blocks([sample(FIRST)], [sample(f * SECOND[::-1])]) for f in (1, 2))
    assert interaction(level, doubled).ratio == pytest.approx(2)
    assert interaction(level, level).verdict == "same"


def test_the_anytime_interval_is_wider():
    fixed, anytime = (pair(sample(FIRST), sample(SECOND), anytime=flag) for flag in (False, True))
    widths = [math.log(found.ratio_high / found.ratio_low) for found in (fixed, anytime)]
    assert widths[1] / widths[0] == pytest.approx(1.9, abs=0.05)


def test_a_side_that_never_crossed_gives_only_a_limit():
    crossed, never = sample(FIRST, kind="time"), sample([math.inf] * 5, 30_000, kind="time")
    found, turned = pair(crossed, never), pair(never, crossed)
    assert math.isnan(found.ratio) and found.ratio_high == math.inf
    assert 2 < found.ratio_low < 30_000 / FIRST.min()
    assert (found.verdict, turned.verdict) == ("higher", "lower")


def test_a_ratio_under_heavy_censoring_is_not_shrunk():
    first, second = np.random.default_rng(0).lognormal([[7], [7.4]], 0.3, (2, 400))
    found = pair(sample(first, 1600, kind="time"), sample(second, 1600, kind="time"))
    assert found.ratio == pytest.approx(stats.hmean(second) / stats.hmean(first), rel=0.03)


def test_a_ratio_is_exact_under_censoring_if_the_sides_differ_only_in_scale():
    found = pair(sample(FIRST, 16_000, kind="time"), sample(1.5 * FIRST, 16_000, kind="time"))
    assert found.ratio == pytest.approx(1.5, rel=1e-3)


def test_a_few_lucky_runs_do_not_put_a_side_ahead():
    lucky = sample([*FIRST, *FIRST, *[math.inf] * 40], 15_000, kind="time")
    found = pair(lucky, sample([math.inf] * 50, 15_000, kind="time"))
    assert (found.verdict, found.reason, found.has_limits) == ("undecided", "censored", False)


def test_runs_stopped_early_are_no_evidence():
    assert pair(sample(FIRST), sample(FIRST, budget=100)).reason == "censored"
    assert pair(sample(FIRST, budget=200), sample(FIRST, budget=100)).reason == "censored"


def test_one_seed_gives_a_ratio_and_no_verdict():
    found = pair(sample([100]), sample([300]))
    assert astuple(found)[:3] == (pytest.approx(3), 0, math.inf) and found.reason == "seeds"


def test_ties_show_sameness_only_if_they_are_finely_measured():
    fine, coarse = (sample([1000] * 30, step=step) for step in (10, 1000))
    assert (pair(fine, fine).verdict, pair(coarse, coarse).reason) == ("same", "coarse")


def test_evaluating_less_often_is_not_taken_for_a_slower_run():
    times = np.random.default_rng(0).lognormal(math.log(15_000), 0.15, (2, 200))
    often, seldom = (
        sample(np.ceil(runs / step) * step, step=step, kind="time")
        for runs, step in zip(times, (100, 5000), strict=True)
    )
    found = pair(often, seldom)
    assert found.ratio_low < 1 < 1.1 < found.ratio


def test_a_threshold_of_zero_has_no_ratio():
    found = pair(sample([0] * 5, step=10), sample(FIRST, step=10))
    assert math.isnan(found.ratio)
    assert (found.ratio_high, found.verdict) == (math.inf, "higher")


def test_the_unit_of_a_loss_changes_nothing():
    def losses(values):
        return sample(values, step=0, kind="loss")

    large = pair(losses(FIRST), losses(SECOND))
    small = pair(losses(FIRST * 1e-12), losses(SECOND * 1e-12))
    assert astuple(small)[:4] == pytest.approx(astuple(large)[:4])
    assert pair(losses(FIRST), losses([0] * 5)).verdict == "lower"


def awkward_runs(rng, kind):
    """Runs with ties, zeros, budgets, wild noise and seeds that others may lack."""
    seeds = np.arange(rng.integers(1, 9)) + rng.choice([0, 0, 2])
    noise = rng.choice([0, 0.05, 0.3, 2, 20])
    values = np.round(rng.lognormal(rng.choice([7, 7, 8]), noise, seeds.size), -2)
    if kind == "accuracy":
        return np.minimum(values / 2000, 1), np.zeros(seeds.size, bool), seeds
    budgets = rng.choice([0, 1100, 50_000, 50_000, 1e30], rng.choice([1, seeds.size]))
    return np.minimum(values, budgets), values > budgets, seeds


@pytest.mark.parametrize("kind", ["time", "count", "accuracy"])
def test_awkward_sweeps_give_consistent_results_that_mirror(kind):
    rng, step, verdicts = np.random.default_rng(0), 0.05 if kind == "accuracy" else 100, set()
    for _ in range(80):
        runs = [awkward_runs(rng, kind) for _ in range(rng.choice([2, 7]))]
        anytime = rng.random() < 0.2
        family = Family([Sample.of(*columns, step, kind) for columns in runs], anytime)
        found, turned = family.pair(0, 1), family.pair(1, 0)
        verdicts.add(found.verdict)
        assert found.ratio_low <= found.ratio_high
        assert math.isnan(found.ratio) or found.ratio_low <= found.ratio <= found.ratio_high
        assert (found.p_value < 0.05) == found.is_different
        assert found.ratio_low == pytest.approx(1 / turned.ratio_high)
        assert found.difference_low == pytest.approx(-turned.difference_high, nan_ok=True)
        if not math.isnan(found.ratio):
            assert found.is_different == (found.ratio_low > 1 or found.ratio_high < 1)
        backwards = [Sample.of(*(c[::-1] for c in columns), step, kind) for columns in runs]
        assert repr(Family(backwards, anytime).pair(0, 1)) == repr(found)
        low, high = mean_interval(family.results[0])
        assert math.isnan(low) or 0 <= low <= family.results[0].value <= high
    assert verdicts >= {"higher", "lower", "undecided"}


# Accuracies


def test_accuracies_are_judged_by_their_difference():
    found = pair(accuracies([0.005, 0.015, 0.01, 0.01]), accuracies([0.02, 0.015, 0.025, 0.02]))
    assert (found.ratio, found.difference) == pytest.approx((2, 0.01)) and found.verdict == "same"
    assert math.isnan(pair(sample(FIRST), sample(SECOND)).difference_low)
    alone = pair(accuracies([0.2]), accuracies([0.5]))
    assert alone.difference == pytest.approx(0.3) and not alone.has_limits


@pytest.mark.parametrize("level", [0, 0.5, 0.98])
def test_a_difference_of_accuracies_is_the_paired_t_test_even_near_an_end(level):
    a, b = level + FIRST / 1e6, level + SECOND[::-1] / 1e6
    assert [*stats.ttest_rel(b, a).confidence_interval()] == limits(pair(*map(accuracies, (a, b))))


def test_none_against_all_on_every_seed_is_nearly_certain():
    found = pair(accuracies([1] * 5, 200), accuracies([0] * 5, 200))
    assert (found.difference_low, found.verdict) == (-1, "lower")
    assert -1 < found.difference_high < -0.99 and math.isnan(found.ratio) and not found.is_blank


def test_three_seeds_decide_a_gap_that_the_paired_t_test_decides():
    few, most = [0.1, 0.02, 0], [0.96, 1, 1]
    found = pair(accuracies(few, 50), accuracies(most, 50), 3)
    assert found.p_value == pytest.approx(3 * stats.ttest_rel(few, most).pvalue)
    assert found.verdict == "higher"


def test_a_ratio_of_accuracies_has_fiellers_interval():
    a, b = np.array([0.2, 0.3, 0.2, 0.3]), np.array([0.5, 0.5, 0.7, 0.7])  # uncorrelated
    found = pair(accuracies(a), accuracies(b))

    def excess(ratio):
        return stats.ttest_rel(b, ratio * a).pvalue - 0.05

    expected = optimize.brentq(excess, 1, found.ratio), optimize.brentq(excess, found.ratio, 99)
    assert (found.ratio_low, found.ratio_high) == pytest.approx(expected, rel=1e-3)


def test_trends_and_interactions_of_accuracies_are_differences_too():
    low, middle, high = (accuracies(base + FIRST / 1e6) for base in (0.1, 0.3, 0.7))
    assert effect([[(0, low), (1, middle), (3, high)]]).difference == pytest.approx(0.2)
    found = interaction(blocks([low], [middle]), blocks([middle], [high]))
    assert (found.difference, found.verdict) == (pytest.approx(0.2), "higher")


# A cell's own interval


def test_a_mean_has_students_interval_on_its_scale():
    expected = stats.ttest_1samp(FIRST / 1e5, 0).confidence_interval()
    assert mean_interval(accuracies(FIRST / 1e5)) == pytest.approx(expected)
    expected = jackknife(lambda runs: np.log(runs.mean()), FIRST)
    assert mean_interval(sample(FIRST, step=1)) == pytest.approx(expected)
    assert np.isnan(mean_interval(sample([14]))).all()


def test_a_mean_stays_within_what_is_possible():
    assert mean_interval(sample([1, 2, 40], step=1))[0] > 0
    assert mean_interval(sample([0, 0, 0], step=1))[0] == 0
    assert mean_interval(accuracies([0.9, 1, 1]))[1] == 1
    assert mean_interval(sample(FIRST, budget=12_500, step=1))[1] == math.inf


def test_one_censored_run_of_many_leaves_a_mean_time_bounded():
    times = [*FIRST, *SECOND, math.inf]
    low, high = mean_interval(sample(times, 50_000, kind="time"))
    assert low < stats.hmean(times) < high < 17_000
    assert mean_interval(sample(FIRST, 11_000, kind="time"))[1] == math.inf


def test_runs_that_all_outlast_the_budget_do_not_prove_that_the_mean_does():
    least_share = stats.binomtest(3, 3).proportion_ci().low
    low, high = mean_interval(sample([math.inf] * 3, 1000))
    assert (low, high) == (pytest.approx(1000 * least_share), math.inf)


def test_pseudo_values_get_students_interval_within_what_is_possible():
    values = [-0.01, 0.03, 0.02, 0.05]
    expected = stats.ttest_1samp(values, 0).confidence_interval().high
    assert mean_interval(Sample.of_pseudo_values(values, 1e-4)) == pytest.approx((0, expected))


def test_ties_do_not_make_a_mean_certain():
    low, high = mean_interval(sample([14, 14], step=1))
    assert low < 13 and high > 15
    low, high = mean_interval(sample([1000] * 5, step=100, kind="time"))
    assert low < 950 and high > 1050
    exact = stats.binomtest(5000, 5000).proportion_ci()
    assert mean_interval(accuracies([1] * 5)) == pytest.approx([*exact], abs=2e-4)


# The best of many


def sweep(means, seeds=5, noise=1):
    runs = stats.zscore(np.random.default_rng(0).standard_normal((len(means), seeds)), axis=1)
    return np.c_[means] + noise * runs


def test_the_best_is_told_apart_from_the_cells_that_dunnetts_test_tells_apart():
    runs = sweep([10, 9.5, 9, 7, 6, 5, 0, 8.8])
    effects = Family([sample(row, kind="number") for row in runs]).against_best(0)
    expected = stats.dunnett(*runs[1:], control=runs[0], rng=0)
    assert [e.is_different for e in effects.values()] == list(expected.pvalue < 0.05)
    assert sum(expected.pvalue < 0.05) == 4


# Results with limits of their own


def n50(truth, trials=40):
    sizes = np.geomspace(400, 1000, trials)
    return as_estimate(sizes, sizes < truth * np.exp(0.05 * np.resize([1, -1], trials)))


def test_n50s_are_compared_by_their_own_limits():
    a, b = n50(500), n50(650)
    found, among_ten = pair(a, b), pair(a, b, 10)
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


# Simulations. Each of these rows is in the kept table, from many more studies.


@pytest.mark.parametrize("noise", ["times", "losses", "accuracy 97%", "accuracy 2%"])
def test_ordinary_pairs_cover_and_are_as_narrow_as_the_textbooks(noise):
    rates = measure(f"pair, {noise}, 3 seeds", 300)
    assert rates["covered"] >= 0.92 and rates["width"] <= 1.05


@pytest.mark.parametrize(
    "name",
    [
        "pair, times, half censored, 5 seeds",
        "pair, counts, a fifth collapsed, 5 seeds",
        "equal pair, half censored, one side 3 times as noisy, 40 seeds",
    ],
)
def test_intervals_cover_under_censoring_and_collapse(name):
    assert measure(name, 150)["covered"] >= 0.9


@pytest.mark.slow
def test_a_sweep_has_dunnetts_power_and_fewer_false_verdicts():
    rates = measure("best of 8, normal, 5 seeds", 300)
    assert rates["power"] >= 0.9 * rates["textbook_power"] and rates["width"] <= 1.1
    for name in ("best of 8, all equal", "7 against a baseline, one 3 times as noisy"):
        rates = measure(f"{name}, 5 seeds", 400)
        assert rates["false"] <= 0.07 < rates["textbook_false"]


@pytest.mark.slow
def test_adding_seeds_until_it_is_decided_is_seldom_wrong_and_soon_done():
    assert measure("until decided, counts, ratio 1", 200)["false"] <= 0.05
    assert measure("until decided, counts, ratio 1.5", 60)["seeds"] <= 20
