"""Samples: their checks, their means and jackknives, and where censored runs are placed."""

import math

import numpy as np
import pytest
from scipy import stats

from memlab.analysis import survival
from memlab.analysis.samples import Sample

VALUES = np.array([9_000, 10_000, 10_100, 12_000, 23_000])


@pytest.mark.parametrize(("kind", "average"), [("count", np.mean), ("time", stats.hmean)])
def test_the_error_of_a_log_mean_is_the_jackknifes(kind, average):
    mean = Sample.of(VALUES, False, range(5), kind=kind).mean
    left_out = [math.log(average(np.delete(VALUES, run))) for run in range(5)]
    assert mean.centre == pytest.approx(math.log(average(VALUES)))
    assert mean.deviations @ mean.deviations == pytest.approx(4 * np.var(left_out))


def test_runs_that_were_stopped_early_count_as_in_kaplan_meier():
    censored = np.array([False, True, False, False, True])
    expected = survival.restricted_mean(VALUES, censored, VALUES[-1])
    assert Sample.of(VALUES, censored, range(5)).value == pytest.approx(expected)


@pytest.mark.parametrize("budget", [900, 1000, 1500])
def test_censored_runs_are_placed_as_scipys_censored_log_normal_has_them(budget):
    times = np.random.default_rng(0).lognormal(math.log(1000), 0.3, 1000)
    seen, censored = np.minimum(times, budget), times > budget
    mean, sigma = stats.norm.fit(stats.CensoredData.right_censored(np.log(seen), censored))
    beyond = stats.truncnorm.mean((math.log(budget) - mean) / sigma, np.inf, mean, sigma)
    expected = stats.hmean(np.where(censored, math.exp(beyond), seen))
    sample = Sample.of(seen, censored, range(1000), kind="time")
    assert math.exp(sample.imputed_mean.centre) == pytest.approx(expected, rel=0.01)
    assert sample.value < expected == pytest.approx(stats.hmean(times), rel=0.03)


def test_one_finished_run_places_no_others():
    sample = Sample.of([100, 500, 500], [False, True, True], range(3), kind="time")
    assert sample.imputed_mean.centre == math.inf


@pytest.mark.parametrize("values", [[0.5, 1.2], [0.5, -0.1], [0.5, math.nan]])
def test_what_is_no_accuracy_is_refused(values):
    with pytest.raises(ValueError, match=f"from 0 to 1, got {values[1]}"):
        Sample.of(values, False, range(2), kind="accuracy")


def test_runs_that_would_give_a_wrong_number_are_refused():
    with pytest.raises(ValueError, match="a seed of its own"):
        Sample.of([1, 2], False, [0, 0])
    with pytest.raises(ValueError, match="cannot be censored"):
        Sample.of([0.1, 0.2], True, [0, 1], kind="accuracy")
