"""The search on invented outcomes. experiments.sweet_spot_calibration measures it precisely."""

import math
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from experiments.sweet_spot_calibration import TRUTHS, Truth, measure
from memlab.analysis import survival
from memlab.studies.sweet_spot.look import MIN_SEEDS, Claim, Crossing, Times
from memlab.studies.sweet_spot.search import Outcome, critical_size, search


def drawn(name, seed=0, **changes):
    truth = replace(TRUTHS[name], **changes)
    return truth, truth.draw(np.random.default_rng(seed))


def exact(time, budget=1000):
    """Outcomes with a little noise, from the time at each size."""

    def outcome(size, seed):
        updates = round(time(size) * (1 + 0.02 * (seed % 3)))
        crossing = Crossing(min(updates, budget), updates > budget)
        return Outcome(crossing, crossing)

    return outcome


def test_the_published_curve_is_answered_with_half_the_updates_of_its_grid():
    rates = measure("published", 25)
    assert rates["`interior`"] >= 0.9 and rates["Updates"] <= 0.5
    assert rates["Slowdown covered"] >= 0.9 and rates["Critical covered"] >= 0.9


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "last slow, budget 17k",
        "last slow, 15% never cross",
        "three never cross, then flat, noise 40%, seed effect 50%",
        "shallow valley",
    ],
)
def test_wrong_verdicts_are_rare_on_the_hardest_curves(name):
    rates = measure(name, 40)
    assert max(rates["Wrong"], rates["Wrong above"], rates["Wrong on train"]) <= 0.05
    assert rates["Slowdown covered"] >= 0.9


def test_a_curve_without_a_valley_has_no_sweet_spot():
    assert measure("three never cross, then falling", 10)["`none`"] >= 0.8
    assert measure("last slow", 10)["Wrong"] == 0


@pytest.mark.parametrize("seed", range(3))
def test_a_round_does_not_depend_on_the_order_in_which_its_trials_finish(seed):
    truth, outcome = drawn("published, noise 40%", seed)
    whole, rng, store = truth.run(outcome), np.random.default_rng(seed), {}
    while (progress := truth.run(lambda *trial: store.get(trial))).missing:
        assert progress.trials == whole.trials[: len(progress.trials)]
        trial = progress.missing[rng.integers(len(progress.missing))]
        store[trial] = outcome(*trial)
    assert progress.trials == whole.trials and set(store) == set(whole.trials)
    assert len(set(whole.trials)) == len(whole.trials)
    assert progress.look.slowdown_interval() == whole.look.slowdown_interval()


def test_more_trials_only_extend_the_sequence_and_needed_buys_the_next_round():
    truth, outcome = drawn("shallow valley", max_trials=1)
    earlier, rounds = truth.run(outcome), 0
    while earlier.needed:
        short = replace(truth, max_trials=earlier.needed - 1).run(outcome)
        later = replace(truth, max_trials=earlier.needed).run(outcome)
        assert short.trials == earlier.trials == later.trials[: len(earlier.trials)]
        assert len(later.trials) == earlier.needed
        earlier, rounds = later, rounds + 1
    assert rounds > 5 and earlier.look.verdict != "undecided"
    assert replace(truth, max_trials=10_000).run(outcome).trials == earlier.trials


def test_all_claims_carries_on_from_the_main_verdict():
    falling_train = [40_000, 40_000, 40_000, 20_000, *[15_000] * 6]
    truth, outcome = drawn("published", train=falling_train, max_trials=300)
    first, rest = truth.run(outcome), replace(truth, all_claims=True).run(outcome)
    assert rest.trials[: len(first.trials)] == first.trials != rest.trials
    verdicts = rest.look.verdict, rest.look.above_verdict, rest.look.speedup_verdict
    assert verdicts == ("interior", "above", "earlier")


def test_a_clean_valley_is_located():
    valley = exact(lambda size: 5000 if size < 600 else 100 * math.exp(abs(math.log(size / 3000))))
    progress = search(valley, 10, 25_000, 60)
    look = progress.look
    assert (look.verdict, look.edge, look.fastest) == ("interior", 700, 3000)
    assert look.above_verdict == "above"
    ratio, low, high = look.slowdown_interval()
    assert low < 25 / 3 < high and ratio == pytest.approx(25 / 3, rel=0.01)
    middle, low, high = critical_size(progress.val)
    assert low <= 500 < middle < 700 <= high <= 1000
    assert all(len(progress.val.runs[size]) >= MIN_SEEDS for size in (500, 700, 3000, 25_000))


def test_one_run_that_never_crosses_does_not_end_the_scan():
    clean = exact(lambda size: 5000 if size < 90 else 100 + size // 20)
    stuck = Outcome(Crossing(1000, True), Crossing(1000, True))
    progress = search(lambda *trial: stuck if trial == (2000, 0) else clean(*trial), 10, 10**4, 60)
    assert progress.look.edge == 100


@pytest.mark.parametrize(
    ("time", "most"),
    [
        (lambda size: 5000, 12),
        (lambda size: 500 if size == 10_000 else 5000, 10),
        (lambda _: 0, 20),
    ],
    ids=["none crosses", "only the largest", "before training"],
)
def test_it_stops_where_more_seeds_cannot_help(time, most):
    progress = search(exact(time), 10, 10_000, 1000)
    assert len(progress.trials) <= most and not progress.needed
    assert progress.look is None or progress.look.verdict == "undecided"


@pytest.mark.parametrize(("least", "most"), [(1, 1), (1, 2), (7, 8), (10, 1709), (999, 1001)])
def test_sizes_stay_in_any_range(least, most):
    progress = search(exact(lambda size: 500), least, most, 40)
    sizes = [size for size, _ in progress.trials]
    assert (min(sizes), max(sizes)) == (least, most)


def test_medians_are_those_of_the_tables():
    outcome = Truth([15_000] * 10, budget=16_000).draw(np.random.default_rng(0))
    runs = {n: [outcome(1000 + n, seed).val for seed in range(n)] for n in range(1, 30)}
    for size, median in Times(runs).medians.items():
        expected = survival.median(*zip(*runs[size], strict=True))
        assert median == (math.inf if math.isnan(expected) else expected)


def test_one_pair_with_the_whole_share_is_a_t_test():
    slow, fast = [2001, 2500, 3200], [1000, 1250, 1600]  # equally noisy, as the test assumes
    times = Times({n: [Crossing(t, False) for t in own] for n, own in ((1, fast), (2, slow))})
    claim, expected = Claim(times, [(2, 1)], 1.0), stats.ttest_ind(np.log(slow), np.log(fast))
    assert claim.p_value((2, 1)) == pytest.approx(expected.pvalue / 2, rel=0.01)
    assert claim.limits() == pytest.approx(np.exp(expected.confidence_interval()), rel=0.01)
    later = Claim(times, [(2, 1)], 0.1)
    assert later.p_value((2, 1)) == pytest.approx(10 * claim.p_value((2, 1)))
