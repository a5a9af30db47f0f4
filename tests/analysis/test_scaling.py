import math
from dataclasses import astuple

import numpy as np
import pytest
from scipy import stats

from memlab.analysis.scaling import fit_power_law

PARAMETERS = np.array([2e3, 5e3, 1e4, 4e4, 1e5])
EXACT = 0.1 * PARAMETERS**0.9
SCATTERED = EXACT * [1.1, 0.85, 1.0, 1.2, 0.95]


@pytest.mark.parametrize("models", [3, 5])
@pytest.mark.parametrize("width", [None, 1.0, 1.02])
def test_scatter_alone_gives_least_squares(models, width):
    x, y = PARAMETERS[:models], SCATTERED[:models]
    line = stats.linregress(np.log(x), np.log(y))
    margin = stats.t.ppf(0.975, models - 2) * line.stderr
    law = fit_power_law(x, y, *([y / width, y * width] if width else []))
    assert astuple(law)[:4] == pytest.approx(
        (line.slope, line.slope - margin, line.slope + margin, math.exp(line.intercept))
    )


def test_points_on_the_line_keep_their_own_uncertainty():
    law = fit_power_law(PARAMETERS, EXACT, EXACT / 1.2, EXACT * 1.2)
    margin = math.log(1.2) / math.sqrt(5 * np.log(PARAMETERS).var())
    assert astuple(law)[:4] == pytest.approx((0.9, 0.9 - margin, 0.9 + margin, 0.1))
    assert astuple(fit_power_law(PARAMETERS, EXACT))[:4] == pytest.approx((0.9, 0.9, 0.9, 0.1))
    assert fit_power_law(PARAMETERS, [7] * 5).exponent == pytest.approx(0)


def test_a_vague_point_counts_for_little():
    values, widths = EXACT * [1, 1, 1, 1, 2], np.array([1.02, 1.02, 1.02, 1.02, 4])
    law = fit_power_law(PARAMETERS, values, values / widths, values * widths)
    assert law.exponent == pytest.approx(0.9, abs=1e-3)


def test_row_order_changes_nothing():
    turned = fit_power_law(PARAMETERS[::-1], SCATTERED[::-1])
    assert repr(turned) == repr(fit_power_law(PARAMETERS, SCATTERED))


def test_the_fit_is_tested_against_the_points_own_intervals():
    logs, error = np.log(SCATTERED), math.log(1.02) / 1.959964
    line = np.polyval(np.polyfit(np.log(PARAMETERS), logs, 1), np.log(PARAMETERS))
    chi_square = (((logs - line) / error) ** 2).sum()
    law = fit_power_law(PARAMETERS, SCATTERED, SCATTERED / 1.02, SCATTERED * 1.02)
    assert law.chi_square == pytest.approx(chi_square) and law.p_value < 1e-6
    assert fit_power_law(PARAMETERS, SCATTERED, SCATTERED / 3, SCATTERED * 3).p_value > 0.5


@pytest.mark.parametrize("last", [(math.nan, 10, math.inf), (20, 0, 30), (20, 10, math.inf)])
def test_an_unmeasured_model_is_left_out(last):
    columns = np.array([SCATTERED, SCATTERED / 1.1, SCATTERED * 1.1])
    extended = np.column_stack([columns, last])
    assert fit_power_law([*PARAMETERS, 1e6], *extended) == fit_power_law(PARAMETERS, *columns)


@pytest.mark.parametrize(
    ("parameters", "values"),
    [
        ([], []),
        ([1, 2], [1, 2]),
        ([1, 2, 3], [1, 2, math.nan]),
        ([5, 5, 5], [1, 2, 3]),
        ([1, 2, 3, 4], [0, 2, 3, 4]),
        ([1, 2, 3, 4], [-1, 2, 3, 4]),
    ],
)
def test_what_cannot_be_estimated_is_nan(parameters, values):
    assert np.isnan(astuple(fit_power_law(parameters, values))).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, 2, 3], [1, 2]), "one entry per model"),
        (([0, 2, 3], [1, 2, 3]), "positive"),
        (([1, 2, 3], [1, 2, 3], [1, 2, 3]), "together"),
        (([1, 2, 3], [1, 2, 3], [2, 3, 4], [0.5, 1, 2]), "within its limits"),
    ],
)
def test_bad_input_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        fit_power_law(*arguments)
