"""The search on invented outcomes. experiments.sweet_spot_calibration measures it precisely."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest

from experiments.sweet_spot_calibration import TRUTHS, measure
from memlab.analysis.findings import SEED_BLOCK, Crossing, Findings, TrialTimes
from memlab.studies.sweet_spot.search import Search


def drawn(name, seed=0, **changes):
    truth = replace(TRUTHS[name], **changes)
    return truth, truth.draw(np.random.default_rng(seed))


def exact(time, budget=1000):
    """Outcomes with a little noise, from the time at each size."""

    def outcome(size, seed):
        updates = round(time(size) * (1 + 0.02 * (seed % 3)))
        crossing = Crossing(min(updates, budget), updates > budget)
        return TrialTimes(crossing, crossing, not crossing.censored)

    return outcome


def search(outcome, least, most, trials, all_claims=False):
    return Search(least, most, 1).follow(outcome, trials, all_claims)


def test_the_published_curve_is_answered_with_fewer_updates_than_its_grid():
    rates = measure("published", 12)
    assert rates["slowdown"] >= 0.9 and rates["updates"] <= 0.7
    assert rates["covered"] >= 0.9 and rates["critical_covered"] >= 0.9


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "found"),
    [
        ("kept noise, valley of 1.5", 0.7),
        ("kept noise, valley of 1", 0),
        ("three never cross, then flat, noise 40%, seed effect 50%", 0),
        ("three never cross, then flat, 15% never cross", 0),
    ],
)
def test_a_shallow_valley_is_found_and_wrong_verdicts_are_rare(name, found):
    rates = measure(name, 40)
    assert rates["slowdown"] >= found and rates["false"] <= 0.05 and rates["covered"] >= 0.9


def test_a_size_that_never_crossed_is_not_called_the_fastest():
    crossed, never = (TrialTimes(*[Crossing(900, failed)] * 2, True) for failed in (False, True))
    runs = {(1000, SEED_BLOCK + seed): never for seed in range(4)}
    runs |= {(100, SEED_BLOCK + seed): never for seed in range(3)}
    runs[100, SEED_BLOCK + 3] = crossed._replace(val=Crossing(800, False))
    assert Findings(runs, 1000, 100, [100], {}).fastest == 100


@pytest.mark.slow
def test_a_falling_curve_rules_a_slowdown_out():
    assert measure("three never cross, then falling", 6)["none"] >= 0.5


@pytest.mark.parametrize("seed", range(2))
def test_a_round_does_not_depend_on_the_order_in_which_its_trials_finish(seed):
    truth, outcome = drawn("published, noise 40%", seed)
    whole, rng, store = truth.run(outcome), np.random.default_rng(seed), {}
    while (progress := truth.run(lambda *trial: store.get(trial))).missing:
        assert progress.trials == whole.trials[: len(progress.trials)]
        trial = progress.missing[rng.integers(len(progress.missing))]
        store[trial] = outcome(*trial)
    assert progress.trials == whole.trials and set(store) == set(whole.trials)
    assert len(set(whole.trials)) == len(whole.trials)
    assert repr(progress.findings.slowdown) == repr(whole.findings.slowdown)


def test_more_trials_only_extend_the_sequence_and_needed_buys_the_next_round():
    truth, outcome = drawn("published", max_trials=1)
    earlier, rounds = truth.run(outcome), 0
    while earlier.needed:
        short = replace(truth, max_trials=earlier.needed - 1).run(outcome)
        later = replace(truth, max_trials=earlier.needed).run(outcome)
        assert short.trials == earlier.trials == later.trials[: len(earlier.trials)]
        assert len(later.trials) == earlier.needed
        earlier, rounds = later, rounds + 1
    assert rounds > 4 and earlier.findings.slowdown.shown
    assert replace(truth, max_trials=10_000).run(outcome).trials == earlier.trials


def test_a_clean_valley_is_located_on_some_seeds_and_tested_on_others():
    valley = exact(
        lambda size: 5000 if size < 600 else 100 * math.exp(abs(math.log(size / 2000))), 2000
    )
    first, found = search(valley, 10, 25_000, 200), search(valley, 10, 25_000, 200, True)
    assert found.trials[: len(first.trials)] == first.trials != found.trials
    assert found.findings.fastest == 2000 and found.findings.slowdown.shown
    assert found.findings.slowdown.effect.ratio == pytest.approx(12.5, rel=0.01)
    middle, low, high = found.findings.critical
    assert low <= 600 <= high <= 1.5 * low and low < middle < high
    assert found.findings.optional_test("val").shown and found.findings.optional_test("train").shown
    tested = {size for size, seed in first.trials if seed // SEED_BLOCK == 1}
    assert tested == {2000, 25_000}


def test_a_vague_critical_size_neither_starves_the_optional_tests_nor_depends_on_them():
    clean = exact(lambda size: 100 * math.exp(abs(math.log(size / 5000))), 3000)
    stuck = TrialTimes(Crossing(3000, True), Crossing(3000, True), True)

    def outcome(size, seed):
        luck = np.random.default_rng([size, seed]).logistic(0, 0.6)
        return clean(size, seed) if math.log(size / 500) > luck else stuck

    plain, full = search(outcome, 10, 10**5, 200), search(outcome, 10, 10**5, 200, True)
    narrowing = [[t for t in each.trials if t[1] >= 2 * SEED_BLOCK] for each in (plain, full)]
    assert len(narrowing[1]) > 40 and narrowing[1] == narrowing[0][: len(narrowing[1])]
    assert search(outcome, 10, 10**5, 80, True).findings.optional_test("val")


def test_one_run_that_never_crosses_does_not_end_the_scan():
    clean = exact(lambda size: 5000 if size < 90 else 100 + size // 20)
    stuck = TrialTimes(Crossing(1000, True), Crossing(1000, True), False)
    found = search(lambda *trial: stuck if trial == (2000, 0) else clean(*trial), 10, 10**4, 60)
    assert found.findings.fastest <= 200 and found.findings.critical[1] < 90


def test_sizes_that_are_too_slow_for_the_budget_do_not_end_the_scan():
    times = {10_000: 950, 5000: 1050, 2000: 1050}
    found = search(exact(lambda n: times.get(n, 5000 if n < 90 else 300 + n // 2)), 10, 10**4, 60)
    assert found.findings.fastest <= 200 and found.findings.critical[1] < 90


@pytest.mark.parametrize(
    "time", [lambda size: 5000, lambda _: 0], ids=["none crosses", "before training"]
)
def test_it_stops_where_more_seeds_cannot_help(time):
    found = search(exact(time), 10, 10_000, 1000)
    assert len(found.trials) <= 30 and not found.needed
    assert not (found.findings.slowdown and found.findings.slowdown.shown)


@pytest.mark.parametrize(("least", "most"), [(1, 2), (7, 8), (10, 1709), (999, 1001)])
def test_sizes_stay_in_any_range(least, most):
    sizes = [size for size, _ in search(exact(lambda size: 500), least, most, 40, True).trials]
    assert (min(sizes), max(sizes)) == (least, most)


def test_findings_are_read_from_plain_data_in_any_order_without_the_search():
    truth, outcome = drawn("published", all_claims=True, max_trials=100)
    done = truth.run(outcome)
    rivals, further = json.loads(json.dumps([done.rivals, done.further]))
    runs = {trial: outcome(*trial) for trial in sorted(done.trials, reverse=True)}
    read, live = Findings(runs, 100_000, 100, rivals, further), done.findings
    assert read.slowdown.shown and repr(read.slowdown) == repr(live.slowdown)
    assert (read.critical, read.fastest_range) == (live.critical, live.fastest_range)
    assert read.optional_test("train").effect.ratio == live.optional_test("train").effect.ratio


@pytest.mark.parametrize("critical", [230, 280, 340])
def test_a_sharp_critical_size_is_reported_within_a_factor_of_one_and_a_half(critical):
    found = search(exact(lambda size: 5000 if size < critical else 10**5 / size), 10, 429, 60)
    _, low, high = found.findings.critical
    assert low <= critical <= high <= 1.5 * low and high <= 429


def test_a_flat_curve_does_not_use_up_the_trials_before_the_critical_size_is_located():
    truth, outcome = drawn("three never cross, then flat", noise=0.3)
    findings = truth.run(outcome).findings
    _, low, high = findings.critical
    assert findings.slowdown.wants_seeds and high <= 1.5 * low


@pytest.mark.parametrize("trials", [24, 28, 60])
def test_limits_stay_within_the_data_and_among_the_sizes_that_crossed(trials):
    found = search(exact(lambda size: 5000 if size < 1250 else 400), 10, 1481, trials)
    _, _, high = found.findings.critical
    least, most = found.findings.fastest_range
    assert 1250 <= high <= 1481 and 1250 <= least <= most == 1481


def test_the_critical_size_is_left_open_if_the_largest_size_mostly_fails():
    crossed, never = (TrialTimes(*[Crossing(900, failed)] * 2, True) for failed in (False, True))
    runs = {(size, SEED_BLOCK + seed): never for size in (500, 1000) for seed in range(4)}
    runs[1000, SEED_BLOCK] = crossed
    assert Findings(runs, 1000, 100, [500], {}).critical[2] == math.inf


def test_a_slowdown_is_found_between_the_largest_size_and_a_rung_that_never_crosses():
    found = search(exact(lambda size: 5000 if size < 520 else (size / 30) ** 1.9), 10, 1100, 60)
    assert found.rivals[0] == 500 and 520 < found.findings.fastest < 1000
    assert found.findings.slowdown.shown


def test_one_unlucky_run_at_the_only_size_that_can_cross_does_not_end_the_search():
    clean = exact(lambda size: 5000 if size < 300 else 200)
    stuck = TrialTimes(Crossing(1000, True), Crossing(1000, True), False)
    found = search(lambda *trial: stuck if trial == (400, 0) else clean(*trial), 10, 400, 60)
    assert found.findings.fastest == 400
