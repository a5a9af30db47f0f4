"""Fits a power law of capacity against the number of parameters, and tests whether it fits."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, special

from memlab.analysis.survival import Floats

_NORMAL = float(special.ndtri(0.975))
_LEAST_VARIANCE = 1e-24  # keeps the weight of an exact point finite


@dataclass(frozen=True)
class PowerLaw:
    """value = coefficient * parameters ** exponent"""

    exponent: float
    exponent_low: float  # 95%
    exponent_high: float
    coefficient: float
    # How far the points lie from the line, against their own intervals. NaN if they have none.
    chi_square: float = math.nan
    p_value: float = math.nan  # against "the power law fits"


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

    def line(scatter: float) -> tuple[float, float, float, float]:
        """Slope, intercept, the slope's variance, and chi-square per degree of freedom."""
        weights = 1 / (variances + scatter)
        mean_x, mean_y = np.average([x, y], axis=1, weights=weights)
        variance = 1 / (weights @ (x - mean_x) ** 2)
        slope = variance * (weights @ ((x - mean_x) * (y - mean_y)))
        misfit = weights @ (y - mean_y - slope * (x - mean_x)) ** 2 / dof
        return float(slope), float(mean_y - slope * mean_x), float(variance), float(misfit)

    # Paule and Mandel: the scatter is the variance that must be added to explain the residuals.
    scatter = 0.0
    if line(0)[3] > 1:
        scatter = optimize.brentq(lambda added: line(added)[3] - 1, 0, 4 * y.var(), xtol=1e-30)
    slope, intercept, variance, misfit = line(scatter)
    # Knapp and Hartung's interval, but points that line up by luck keep their own uncertainty.
    factor = max(float(special.stdtrit(dof, 0.975)) * math.sqrt(misfit), _NORMAL)
    margin = factor * math.sqrt(variance)
    chi_square = math.nan if lows is None else line(0)[3] * dof
    test = chi_square, float(special.chdtrc(dof, chi_square))
    return PowerLaw(slope, slope - margin, slope + margin, math.exp(intercept), *test)


def _points(
    parameters: ArrayLike, values: ArrayLike, lows: ArrayLike | None, highs: ArrayLike | None
) -> tuple[Floats, Floats, Floats]:
    """The usable models in order: ln parameters, ln value, and the latter's variance."""
    if (lows is None) != (highs is None):
        raise ValueError("lows and highs must be given together")
    columns = parameters, values, *(values if side is None else side for side in (lows, highs))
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
    kept = order[((np.isfinite(variances) & np.isfinite(y)) | (middle <= 0))[order]]
    return x[kept], y[kept], variances[kept]
