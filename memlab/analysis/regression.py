"""Fit how much one side's values exceed the other's, when some values are only lower bounds.

The model is log value = a location for each size + a shift for the second side + normal noise.
A censored run counts with the chance of exceeding its value. This is Tobit regression, fitted in
Olsen's parameters (each divided by the noise), in which the log-likelihood has a single peak.

Many fits are made at once: each row of `used` says which runs go into one of them.
"""

import numpy as np
from scipy import special

from memlab.analysis.lognormal import Indices
from memlab.analysis.survival import Flags, Floats

_LEAST_NOISE = 0.001  # one residual of this size keeps the fit finite when runs agree exactly
_MOST_UNEQUAL = np.log(4)  # of the two sides' noise
_MAX_STEPS = 200
_TOLERANCE = 1e-10  # on the log-likelihood left to gain


def fit_shifts(size: Indices, second: Flags, logs: Floats, censored: Flags, used: Flags) -> Floats:
    """The likeliest shift in each fit, which needs an uncensored run on both sides.

    `size` numbers the sizes from 0.
    """
    sizes = np.eye(size.max() + 1)[size]
    centred = logs - (logs @ sizes / sizes.sum(axis=0))[size]
    scale = np.ones(used.shape)
    # How far beyond its bound a censored run lies depends on its own side's noise.
    if censored.any():
        unequal = _noise_ratio(sizes, second, centred, censored, used)
        scale[:, second] = 1 / unequal[:, None]
    design = np.c_[-sizes, -second.astype(float), centred]
    parameters = _maximize(design, censored, _informative(sizes, censored, used), scale)
    return parameters[:, -2] / parameters[:, -1]


def _noise_ratio(
    sizes: Floats, second: Flags, logs: Floats, censored: Flags, used: Flags
) -> Floats:
    """The second side's noise over the first's, drawn toward 1 where few runs measure it."""
    noises, dofs = [], []
    for side in (~second, second):
        own = _informative(sizes, censored, used & side)
        precision = _maximize(np.c_[-sizes, logs], censored, own, np.ones(used.shape))[:, -1]
        observed = (own & ~censored) @ sizes
        dofs.append(np.maximum(observed - 1, 0).sum(axis=1))
        noises.append(np.sqrt(observed.sum(axis=1) / np.maximum(dofs[-1], 1)) / precision)
    dof = np.minimum(*dofs)
    apart = np.clip(np.log(noises[1] / noises[0]), -_MOST_UNEQUAL, _MOST_UNEQUAL)
    ratio: Floats = np.exp(apart * dof / (dof + 1))
    return ratio


def _informative(sizes: Floats, censored: Flags, used: Flags) -> Flags:
    """A size at which every run is censored has an infinite location, and says nothing."""
    kept: Flags = used & ((used & ~censored) @ sizes @ sizes.T > 0)
    return kept


def _maximize(design: Floats, censored: Flags, used: Flags, scale: Floats) -> Floats:
    """Newton's method. A run's standard score is scale * design @ parameters.

    The last column of `design` holds the values, so the last parameter is 1 / noise.
    """
    observed = (used & ~censored).sum(axis=1)

    def likelihood(parameters: Floats) -> Floats:
        z, precision = scale * (parameters @ design.T), np.maximum(parameters[:, -1], 1e-300)
        runs = (used * np.where(censored, special.log_ndtr(-z), -(z**2) / 2)).sum(axis=1)
        total: Floats = runs + observed * np.log(precision) - (_LEAST_NOISE * precision) ** 2 / 2
        return total

    parameters = np.zeros((len(used), design.shape[1]))
    parameters[:, -1] = 1 / max(design[:, -1].std(), _LEAST_NOISE)
    for _ in range(_MAX_STEPS):
        z, precision = scale * (parameters @ design.T), parameters[:, -1]
        hazard = np.sqrt(2 / np.pi) / special.erfcx(z / np.sqrt(2))
        slope = -(used * scale * np.where(censored, hazard, z)) @ design
        slope[:, -1] += observed / precision - _LEAST_NOISE**2 * precision
        bend = used * scale**2 * np.where(censored, hazard * (hazard - z), 1)
        # The ridge stands in for the sizes that a fit leaves out.
        curvature = (bend[:, None] * design.T) @ design + 1e-12 * np.eye(design.shape[1])
        curvature[:, -1, -1] += observed / precision**2 + _LEAST_NOISE**2
        step = np.linalg.solve(curvature, slope[..., None])[..., 0]
        if np.all((step * slope).sum(axis=1) < _TOLERANCE):
            return parameters + step
        before = likelihood(parameters) - 1e-6
        while (overshot := likelihood(parameters + step) < before).any():
            step[overshot] /= 2
        parameters += step
    raise ArithmeticError("the fit of the ratio did not converge")
