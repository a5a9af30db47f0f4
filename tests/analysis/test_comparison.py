import math
from dataclasses import astuple

import numpy as np
import pytest
from scipy import optimize, stats

from experiments.comparison_calibration import CURVE, Pair, measure
from memlab.analysis import capacity
from memlab.analysis.comparison import Outcomes, Sample, compare, compare_n50
from memlab.analysis.regression import fit_shifts

FIRST = np.array([9_000, 10_000, 10_100, 12_000, 13_000])
SECOND = np.array([11_000, 13_500, 12_000, 16_000, 15_000])


def sample(values, budget=math.inf, first_seed=0, step=1e-6):
    values = np.asarray(values, dtype=float)
    seeds = first_seed + np.arange(values.size)
    return Sample.of(np.minimum(values, budget), values > budget, seeds, step=step)


def assert_matches(found, test, confidence=0.95):
    limits = np.exp(test.confidence_interval(confidence))
    assert (found.ratio_low, found.ratio_high) == pytest.approx(limits)


def test_equal_seeds_give_the_paired_t_test():
    found = compare(sample(FIRST), sample(SECOND))
    expected = stats.ttest_rel(np.log(SECOND), np.log(FIRST))
    assert_matches(found, expected)
    assert found.ratio == pytest.approx(stats.gmean(SECOND / FIRST))
    assert (found.p_value, found.verdict) == (pytest.approx(expected.pvalue), "higher")


def test_other_seeds_give_welchs_test():
    found = compare(sample(FIRST), sample(SECOND[:4], first_seed=10))
    expected = stats.ttest_ind(np.log(SECOND[:4]), np.log(FIRST), equal_var=False)
    assert_matches(found, expected)
    assert (found.p_value, found.verdict) == (pytest.approx(expected.pvalue), "undecided")


def test_several_tests_share_the_error_rate():
    found = compare(sample(FIRST), sample(SECOND), tests=5)
    expected = stats.ttest_rel(np.log(SECOND), np.log(FIRST))
    assert_matches(found, expected, 0.99)
    assert found.p_value == pytest.approx(5 * expected.pvalue)


def test_over_sizes_each_seed_counts_once():
    a, b = Pair(1.2, CURVE, lasting=0.5, steps=(1e-6, 1e-6)).samples(np.random.default_rng(0))
    by_seed = [np.log(side.values).reshape(len(CURVE), -1).mean(axis=0) for side in (b, a)]
    assert_matches(compare(a, b), stats.ttest_rel(*by_seed))


def test_sizes_that_one_side_lacks_are_left_out():
    a, b = Pair(1.2, CURVE).samples(np.random.default_rng(0))
    assert compare(a, b.at([1, 2])) == compare(a.at([1, 2]), b.at([1, 2]))
    assert compare(a.at([0]), b.at([1])).verdict == "undecided"


def test_censored_fit_matches_a_direct_optimizer():
    """Mirrored sides are equally noisy, so the likelihood has one noise."""
    rng = np.random.default_rng(0)
    size = np.tile(np.repeat([0, 1, 2], 8), 2)
    second = np.arange(48) >= 24
    errors = np.tile(rng.normal(0, 0.3, 24), 2)
    stops = np.tile(rng.choice([-0.2, 0.0, 0.5], 24), 2)
    logs = np.array([9, 9.5, 9.2])[size] + np.minimum(errors, stops)
    logs += second * np.array([0.1, 0.4, 0.9])[size]
    censored = errors > stops

    def loss(x):
        model = stats.norm(x[size] + x[3] * second, np.exp(x[4]))
        return -np.where(censored, model.logsf(logs), model.logpdf(logs)).sum()

    expected = optimize.minimize(loss, [9, 9, 9, 0, -1]).x[3]
    found = fit_shifts(size, second, logs, censored, np.ones((1, 48), bool))
    assert 10 < censored.sum() < 30
    assert found[0] == pytest.approx(expected, abs=1e-4)


def test_censored_ratio_matches_scipys_fit_of_each_side():
    pair = Pair(1.5, seeds=(range(500),) * 2, noise=(0.2, 0.4), budgets=(18_000, 21_000))
    a, b = pair.samples(np.random.default_rng(0))
    first, second = (
        stats.norm.fit(stats.CensoredData.right_censored(np.log(s.values), s.censored))[0]
        for s in (a, b)
    )
    found = compare(a, b)
    assert found.ratio == pytest.approx(math.exp(second - first), rel=1e-3)
    assert stats.gmean(b.values) / stats.gmean(a.values) < found.ratio_low < 1.5 < found.ratio_high


def test_a_side_that_never_crossed_gives_only_a_limit():
    crossed, never = sample(FIRST), sample([math.inf] * 5, budget=30_000)
    found, turned = compare(crossed, never), compare(never, crossed)
    assert math.isnan(found.ratio) and found.ratio_high == math.inf
    assert 2 < found.ratio_low < 30_000 / stats.gmean(FIRST)
    assert (found.verdict, turned.verdict) == ("higher", "lower")


def test_runs_stopped_early_are_no_evidence():
    assert compare(sample(FIRST), sample(FIRST, budget=100)).verdict == "undecided"
    assert compare(sample(FIRST, budget=200), sample(FIRST, budget=100)).verdict == "undecided"


def test_one_seed_gives_a_ratio_and_no_verdict():
    found = compare(sample([100]), sample([300]))
    assert astuple(found)[:3] == (pytest.approx(3), 0, math.inf)


def test_ties_show_sameness_only_if_they_are_finely_measured():
    fine, coarse = (sample([1000] * 30, step=step) for step in (10, 1000))
    assert (compare(fine, fine).verdict, compare(coarse, coarse).verdict) == ("same", "undecided")


def test_a_threshold_of_zero_has_no_ratio():
    found = compare(sample([0] * 5, step=10), sample(FIRST, step=10))
    assert math.isnan(found.ratio)
    assert (found.ratio_high, found.verdict) == (math.inf, "higher")


def test_awkward_samples_give_consistent_results():
    rng = np.random.default_rng(0)

    def draw():
        seeds, sizes = np.nonzero(rng.random((rng.integers(1, 7), rng.integers(1, 4))) < 0.9)
        noise = rng.choice([0, 0.05, 0.3, 2])
        times = np.round(rng.lognormal(rng.choice([7, 7, 8]), noise, seeds.size), -2)
        budgets = rng.choice([0, 1100, 50_000, 50_000, 50_000], rng.choice([1, seeds.size]))
        return np.minimum(times, budgets), times > budgets, seeds + rng.choice([0, 0, 2]), sizes

    verdicts = set()
    for _ in range(60):
        first, second = draw(), draw()
        a, b = Sample.of(*first, step=100), Sample.of(*second, step=100)
        found, turned = compare(a, b), compare(b, a)
        verdicts.add(found.verdict)
        assert found.ratio_low <= found.ratio_high
        assert math.isnan(found.ratio) or found.ratio_low <= found.ratio <= found.ratio_high
        assert (found.p_value < 0.05) == (found.verdict in ("higher", "lower"))
        assert found.ratio_low == pytest.approx(1 / turned.ratio_high, rel=1e-4)
        backwards = Sample.of(*(column[::-1] for column in first), step=100)
        assert repr(compare(backwards, b)) == repr(found)
    assert verdicts >= {"higher", "lower", "undecided"}


def outcomes(n50, trials=40):
    sizes = np.geomspace(400, 1000, trials)
    return Outcomes(sizes, sizes < n50 * np.exp(0.05 * np.resize([1, -1], trials)))


def test_n50s_are_compared_by_their_posterior():
    a, b = outcomes(500), outcomes(650)
    found, among_ten = compare_n50(a, b), compare_n50(a, b, tests=10)
    assert astuple(found)[:3] == capacity.ratio(a.sizes, a.fitted, b.sizes, b.fitted)
    assert among_ten.ratio_low < found.ratio_low < 1.3 < found.ratio_high < among_ten.ratio_high
    assert found.verdict == "higher"
    p_value = compare_n50(a, close := outcomes(550)).p_value
    _, low, _ = capacity.ratio(a.sizes, a.fitted, close.sizes, close.fitted, p_value / 2)
    assert low == pytest.approx(1, abs=0.005)
    assert compare_n50(a, close, tests=2).p_value == pytest.approx(2 * p_value, rel=0.05)
    assert compare_n50(a, a).verdict == "same"


def test_an_n50_beyond_every_trial_gives_only_a_limit():
    found = compare_n50(outcomes(500), outcomes(5000))
    assert math.isnan(found.ratio) and found.ratio_high == math.inf
    assert found.verdict == "higher" and found.p_value < 0.05
    assert compare_n50(outcomes(500), outcomes(5000, trials=3)).verdict == "undecided"


@pytest.mark.parametrize(
    "name", ["equal, half censored", "5 sizes, equal, other seeds, seed effect", "1.26"]
)
def test_intervals_cover(name):
    assert measure(name, 60)["covered"] >= 0.88


def test_pairing_finds_a_small_ratio_under_a_large_seed_effect():
    assert measure("1.1, seed effect 90%", 50)["higher"] > 0.5
