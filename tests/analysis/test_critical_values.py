"""Critical values, against SciPy's distributions and against simulation."""

import itertools
import math

import numpy as np
import pytest
from scipy import stats

from experiments.comparison_calibration import dunnetts_critical_value
from memlab.analysis.critical_values import Level, effective_comparisons


@pytest.mark.parametrize(("cells", "seeds"), [(3, 3), (8, 5)])
def test_many_against_one_is_dunnetts(cells, seeds):
    dof, contrasts = cells * (seeds - 1), np.eye(cells)[1:] - np.eye(cells)[0]
    critical = Level(effective_comparisons(contrasts, dof)).critical(dof, seeds)
    assert critical == pytest.approx(dunnetts_critical_value(cells, seeds), rel=0.01)


def test_all_pairs_is_tukeys():
    contrasts = [first - second for first, second in itertools.combinations(np.eye(7), 2)]
    critical = Level(effective_comparisons(contrasts, 24)).critical(24, 5)
    assert critical == pytest.approx(stats.studentized_range.ppf(0.95, 7, 24) / 2**0.5, rel=0.01)


def test_a_single_contrast_needs_no_allowance():
    assert effective_comparisons([[-1, 1]], 4) == 1
    one_sided = Level(effective_comparisons([[-1, 1]], 4, one_sided=True))
    assert one_sided.critical(4, 5) == pytest.approx(stats.t.ppf(0.95, 4))


@pytest.mark.parametrize("level", [Level(), Level(7), Level(1, True), Level(3, True)])
def test_the_p_value_is_five_percent_at_the_critical_value(level):
    assert level.p_value(level.critical(9, 10), 9, 10) == pytest.approx(0.05)


def test_the_confidence_sequence_holds_over_any_number_of_looks():
    runs, seeds = np.random.default_rng(0).standard_normal((4000, 200)), np.arange(5, 201)
    means = runs.cumsum(1)[:, 4:] / seeds
    variances = ((runs**2).cumsum(1)[:, 4:] - seeds * means**2) / (seeds - 1)
    t = np.abs(means) / np.sqrt(variances / seeds)
    anytime, fixed = ([Level(1, flag).critical(n - 1, n) for n in seeds] for flag in (True, False))
    assert 0.01 < (t > anytime).any(1).mean() < 0.05 < 0.3 < (t > fixed).any(1).mean()
    assert Level(1, True).critical(1, 2) == math.inf
