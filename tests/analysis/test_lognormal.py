import numpy as np
import pytest
from scipy import optimize, stats

from memlab.analysis.lognormal import LogNormalFit

pytestmark = pytest.mark.filterwarnings("error")


def test_without_censoring_evidence_is_students_t() -> None:
    fast = np.array([9000.0, 10_000, 10_100, 12_000, 13_000])
    slow = 1.3 * fast
    fit = LogNormalFit(np.repeat([0, 1], 5), np.r_[slow, fast], np.zeros(10, dtype=bool))
    expected = stats.ttest_ind(np.log(slow), np.log(fast))
    assert fit.ordering()[0, 1] == pytest.approx(expected.statistic)
    assert fit.dof == expected.df


def test_with_censoring_evidence_is_the_root_of_a_likelihood_ratio() -> None:
    rng = np.random.default_rng(0)
    group = np.repeat([0, 1, 2], 12)
    logs = 9 + np.array([0.1, 0.0, 0.4])[group] + 0.2 * rng.standard_normal(36)
    stops = rng.choice([8.9, 9.2, 9.4], 36)
    logs, censored = np.minimum(logs, stops), logs > stops
    fit = LogNormalFit(group, np.exp(logs), censored)

    def loss(size: int, location: float) -> float:
        y, model = logs[group == size], stats.norm(location, fit.noise[size])
        return -float(np.where(censored[group == size], model.logsf(y), model.logpdf(y)).sum())

    free = sum(optimize.minimize_scalar(lambda x, s=s: loss(s, x), (8, 10)).fun for s in (1, 2))
    tied = optimize.minimize_scalar(lambda x: loss(2, x + np.log(1.1)) + loss(1, x), (8, 10)).fun
    evidence = fit.slower(np.array([2]), np.array([1]), 1.1)
    assert evidence == pytest.approx(np.sqrt(2 * (tied - free)))


def test_many_runs_give_each_size_its_own_maximum_likelihood_fit() -> None:
    rng = np.random.default_rng(0)
    group = np.repeat([0, 1], 5000)
    logs = 9 + np.array([0.15, 0.3])[group] * rng.standard_normal(group.size)
    logs, censored = np.minimum(logs, 9.05), logs > 9.05
    fit = LogNormalFit(group, np.exp(logs), censored)
    for size in (0, 1):
        data = stats.CensoredData.right_censored(logs[group == size], censored[group == size])
        assert (fit.location[size], fit.noise[size]) == pytest.approx(
            stats.norm.fit(data), abs=0.005
        )
