"""The moderated t-test, against SciPy's F fit and statsmodels' analysis of variance."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.stats.anova import AnovaRM

from memlab.analysis.effects import Family, pair
from memlab.analysis.moderation import fit_prior, fit_scaled_f
from memlab.analysis.samples import Sample


def numbers(table):
    return [Sample.of(row, False, range(len(row)), kind="number") for row in table]


def margin(effect):
    return effect.difference_high - effect.difference


def test_the_prior_is_the_maximum_likelihood_fit_of_a_scaled_f():
    variances = stats.f.rvs(4, 6, scale=2.5, size=2000, random_state=0)
    _, dof, _, scale = stats.f.fit(variances, fdfn=4, floc=0)
    variance, prior_dof = fit_scaled_f(variances, np.full(2000, 4))
    assert variance == pytest.approx(scale, rel=0.03) and prior_dof == round(dof) == 6


def test_cells_of_equal_noise_get_the_error_of_a_repeated_measures_anova():
    rng = np.random.default_rng(0)
    runs = rng.standard_normal((6, 5))
    runs = stats.zscore(runs, axis=1) + runs.mean(1, keepdims=True) + 10 * rng.standard_normal(5)
    table = pd.DataFrame(runs).rename_axis(index="cell", columns="seed").stack().rename("value")
    (anova,) = AnovaRM(table.reset_index(), "value", "seed", ["cell"]).fit().anova_table.to_numpy()
    f_value, _, dof, _ = anova
    residual = 5 * runs.mean(1).var(ddof=1) / f_value
    expected = stats.t.ppf(0.975, dof) * np.sqrt(2 * residual / 5)
    assert margin(Family(numbers(runs)).pair(0, 1)) == pytest.approx(expected, rel=0.01)


def test_two_cells_have_nothing_to_borrow():
    samples = numbers(np.random.default_rng(0).standard_normal((2, 5)))
    assert repr(Family(samples).pair(0, 1)) == repr(pair(*samples))


@pytest.mark.parametrize("factor", [5, 1000])
def test_a_noisy_cell_keeps_its_noise_and_does_not_spread_it(factor):
    runs = np.random.default_rng(0).standard_normal((8, 5))
    runs[0] = factor * stats.zscore(runs[0])
    family = Family(numbers(runs))
    assert [*filter(family.is_noisy, range(8))] == [0]
    error = stats.sem(runs[1] - runs[0])
    assert margin(family.pair(0, 1)) >= stats.t.ppf(0.975, 10) * error * 0.999
    assert margin(family.pair(1, 2)) < 1.5 * stats.t.ppf(0.975, 4) * np.sqrt(2 / 5)


def test_censored_cells_and_single_runs_lend_no_noise():
    rng = np.random.default_rng(0)
    sound = [[Sample.of(rng.lognormal(7, 0.2, 5), False, range(5), kind="time")] for _ in range(4)]
    never = Sample.of([5000] * 5, True, range(5), kind="time")
    alone = Sample.of([900], False, [0], kind="time")
    assert fit_prior([*sound, [never], [alone]]) == fit_prior(sound)
    assert fit_prior([*sound[:2], [never], [alone]]) is None
