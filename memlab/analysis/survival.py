"""Medians and means of crossing times when some runs never crossed (Kaplan-Meier).

`updates` is a run's crossing time or, where `censored`, the last update at which it was observed.
"""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]

# The curve is a running product, so an exact half can come out as 0.5000000000000001.
_ROUNDING = 1e-10


def median(updates: ArrayLike, censored: ArrayLike) -> float:
    """Returns the first time at which the survival curve is at or below one half, or else NaN.

    Where the curve rests at exactly one half this is the start of that stretch, not its midpoint,
    so a median is always a time at which some run crossed.
    """
    return median_range(updates, censored)[0]


def median_range(updates: ArrayLike, censored: ArrayLike) -> tuple[float, float]:
    """Returns the median, and the time at which the survival curve falls below one half.

    They differ where the curve rests at exactly one half, as between the times of two runs. The
    second is inf if the curve never falls further. Both are NaN if it never reaches one half.
    """
    times, survival = _kaplan_meier(updates, censored)
    reached = times[survival <= 0.5 + _ROUNDING]
    passed = times[survival < 0.5 - _ROUNDING]
    if not reached.size:
        return math.nan, math.nan
    return float(reached[0]), float(passed[0]) if passed.size else math.inf


def restricted_mean(updates: ArrayLike, censored: ArrayLike, horizon: float) -> float:
    """Returns the mean of min(crossing time, horizon): the area under the survival curve.

    It is NaN if observation ends before the horizon with a run yet to cross, as the curve is
    unknown from there on.
    """
    if not 0 <= horizon < math.inf:
        raise ValueError(f"horizon must be finite and not negative, got {horizon}")
    times, survival = _kaplan_meier(updates, censored)
    if not times.size or (times[-1] < horizon and survival[-1] > 0):
        return math.nan
    widths = np.diff(np.minimum(times, horizon), prepend=0, append=horizon)
    return float(widths @ np.append(1, survival))


def checked_runs(updates: ArrayLike, censored: ArrayLike) -> tuple[Floats, Flags]:
    """Returns both columns as arrays. Raises ValueError at any that would give a wrong number."""
    times = np.asarray(updates, dtype=float)
    flags = np.asarray(censored)
    if times.ndim != 1 or times.shape != flags.shape:
        raise ValueError("updates and censored must have one entry per run")
    if not np.all(np.isfinite(times) & (times >= 0)):
        raise ValueError("updates must be finite and not negative, for censored runs too")
    # A plain cast would read NaN and the string "False" as True.
    if not set(flags.tolist()) <= {False, True}:
        raise ValueError("censored must be true or false for every run")
    return times, flags.astype(bool)


def _kaplan_meier(updates: ArrayLike, censored: ArrayLike) -> tuple[Floats, Floats]:
    """Returns each distinct time, and the share of runs that are yet to cross after it.

    `scipy.stats.ecdf` gives the same, but takes a second to import.
    """
    times, flags = checked_runs(updates, censored)
    distinct, index, ending = np.unique(times, return_inverse=True, return_counts=True)
    at_risk = ending[::-1].cumsum()[::-1]
    crossing = np.bincount(index, ~flags, distinct.size)
    return distinct, np.cumprod(1 - crossing / at_risk)
