"""Fits a power law of capacity against the number of parameters, and tests whether it fits.

It is a random-effects meta-regression on the logarithms, with the Paule-Mandel estimate of the
scatter between models, the Knapp-Hartung interval, and Cochran's Q as the test of fit.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, special

from memlab.analysis.survival import Floats

_NORMAL = float(special.ndtri(0.975))
_LEAST_VARIANCE = 1e-24  # keeps the weight of an exact point finite


@dataclass(frozen=True)
class PowerLaw:
    """The law `value = coefficient * parameters ** exponent`, with its test of fit."""

    exponent: float
    exponent_low: float  # 95%
    exponent_high: float
    coefficient: float
    # Cochran's Q: how far the points lie from the line, given their intervals. NaN without any.
    chi_square: float = math.nan
    p_value: float = math.nan  # against "the power law fits"


class _Line(NamedTuple):
    """A straight line that was fitted by weighted least squares."""

    slope: float
    intercept: float
    slope_variance: float
    misfit: float  # the chi-square of its residuals, for each degree of freedom


def fit_power_law(
    parameters: ArrayLike,
    values: ArrayLike,
    lows: ArrayLike | None = None,
    highs: ArrayLike | None = None,
) -> PowerLaw:
    """Fits a line through the logarithms. `lows` and `highs` are the values' own 95% limits.

    A model whose value is NaN or whose interval is open is left out. The result is NaN unless
    three remain, not all of one size, and every value is above 0.
    """
    x, y, variances = _points(parameters, values, lows, highs)
    if x.size < 3 or x[0] == x[-1] or not np.isfinite(y).all():
        return PowerLaw(math.nan, math.nan, math.nan, math.nan)
    dof = x.size - 2
    without_scatter = _weighted_line(x, y, variances)

    # Paule and Mandel: the scatter is the variance that must be added to explain the residuals.
    scatter = 0.0
    if without_scatter.misfit > 1:
        scatter = optimize.brentq(
            lambda added: _weighted_line(x, y, variances + added).misfit - 1,
            0,
            4 * y.var(),
            xtol=1e-30,
        )
    line = _weighted_line(x, y, variances + scatter)
    # Knapp and Hartung's interval, but points that line up by luck keep their own uncertainty.
    critical = max(float(special.stdtrit(dof, 0.975)) * math.sqrt(line.misfit), _NORMAL)
    margin = critical * math.sqrt(line.slope_variance)
    chi_square = math.nan if lows is None else without_scatter.misfit * dof
    return PowerLaw(
        exponent=line.slope,
        exponent_low=line.slope - margin,
        exponent_high=line.slope + margin,
        coefficient=math.exp(line.intercept),
        chi_square=chi_square,
        p_value=float(special.chdtrc(dof, chi_square)),
    )


def _weighted_line(x: Floats, y: Floats, variances: Floats) -> _Line:
    """Fits a line to three or more points, each weighted by the inverse of its variance in y."""
    weights = 1 / variances
    mean_x, mean_y = np.average([x, y], axis=1, weights=weights)
    slope_variance = 1 / (weights @ (x - mean_x) ** 2)
    slope = slope_variance * (weights @ ((x - mean_x) * (y - mean_y)))
    misfit = weights @ (y - mean_y - slope * (x - mean_x)) ** 2 / (x.size - 2)
    return _Line(float(slope), float(mean_y - slope * mean_x), float(slope_variance), float(misfit))


def _points(
    parameters: ArrayLike, values: ArrayLike, lows: ArrayLike | None, highs: ArrayLike | None
) -> tuple[Floats, Floats, Floats]:
    """Checks the models, and returns the usable ones' ln parameters, ln value and its variance."""
    if (lows is None) != (highs is None):
        raise ValueError("lows and highs must be given together")
    if lows is None or highs is None:
        lows = highs = values
    columns = parameters, values, lows, highs
    counts, middle, low, high = (np.asarray(column, dtype=float) for column in columns)
    if counts.ndim != 1 or not counts.shape == middle.shape == low.shape == high.shape:
        raise ValueError("parameters, values and limits must have one entry per model")
    if not np.all(np.isfinite(counts) & (counts > 0)):
        raise ValueError("parameters must be positive and finite")
    if np.any((low > middle) | (middle > high)):
        raise ValueError("each value must lie within its limits")
    with np.errstate(divide="ignore", invalid="ignore"):
        x, y = np.log(counts), np.log(middle)
        variances = (np.log(high / low) / (2 * _NORMAL)) ** 2 + _LEAST_VARIANCE
    order = np.lexsort((variances, y, x))
    # A value of 0 is kept, so that the fit refuses it and does not quietly leave it out.
    is_kept = (np.isfinite(variances) & np.isfinite(y)) | (middle <= 0)
    kept = order[is_kept[order]]
    return x[kept], y[kept], variances[kept]
