"""Compare sizes under a log-normal model of censored crossing times.

Comparisons are signed roots of likelihood ratios. Without censoring they are t statistics; unlike
those, they stay finite and meaningful for a size at which no run crossed.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy import special

from memlab.analysis.survival import Flags, Floats

Indices = NDArray[np.intp]

# A size's variance is averaged with the pooled one, which counts as this many degrees of freedom.
# Underestimating noise makes false findings, so a few runs can raise it but only many can lower it.
_POOL_WEIGHT_NOISIER = 4
_POOL_WEIGHT_QUIETER = 50
_LEAST_NOISE = 0.01
_MAX_STEPS = 200
_TOLERANCE = 1e-9  # on the log-likelihood left to gain


class LogNormalFit:
    """A location (log median) and a noise (deviation of log time) for each size.

    `group` numbers the sizes from 0. Some size must have two crossings, or noise is unknown.
    """

    def __init__(self, group: Indices, updates: Floats, censored: Flags) -> None:
        # The evaluation interval is at most the least gap between recorded times.
        gaps = np.diff(np.unique(np.append(updates, 0)))
        interval = gaps.min() if gaps.size else 1.0
        logs = np.log(np.maximum(updates, interval / 2))  # moves only a time of 0

        self._runs = np.bincount(group)
        self._crossed = np.bincount(group, ~censored)
        self._mean = np.bincount(group, logs * ~censored) / np.maximum(self._crossed, 1)
        self._squares = np.bincount(group, (logs - self._mean[group]) ** 2 * ~censored)
        self._earliest = np.full(self._runs.size, np.inf)
        self._latest = np.full(self._runs.size, -np.inf)
        np.minimum.at(self._earliest, group, logs)
        np.maximum.at(self._latest, group, logs)

        # Runs censored together share one term of the likelihood. Terms are sorted by size.
        stops, self._stop_runs = np.unique(np.c_[group, logs][censored], axis=0, return_counts=True)
        self._stop = stops[:, 1]
        self._all = np.arange(self._runs.size)
        self._terms = np.bincount(stops[:, 0].astype(np.intp), minlength=self._all.size)

        # Ties hide noise: runs that straddle an evaluation would differ by half an interval.
        typical = np.exp(np.bincount(group, logs) / self._runs)
        floor = np.maximum(np.log1p(interval / typical) / 2, _LEAST_NOISE)
        dof = np.maximum(self._crossed - 1, 0)
        self.dof = int(dof.sum())
        self.noise = np.maximum(self._estimate_noise(dof), floor)
        self.location = self._locate(self.noise)
        self._peak = self._likelihood(self._all, self.location, self.noise)[0]

    def slower(self, i: Indices, j: Indices, factor: float = 1.0) -> Floats:
        """For each pair of sizes, the evidence that median i > factor * median j, on a t scale."""
        evidence = np.zeros(i.size)
        # Nothing orders two sizes without a crossing.
        known = self._crossed[i] + self._crossed[j] > 0
        i, j, shift = i[known], j[known], np.log(factor)
        weight = self._crossed / self.noise**2
        excess = self.location[i] - self.location[j] - shift
        # Newton's method for location i with location j tied to it; exact at once if uncensored.
        tied = self.location[i] - excess * weight[j] / (weight[i] + weight[j])
        for _ in range(_MAX_STEPS):
            value, slope, curvature = np.add(
                self._likelihood(i, tied, self.noise), self._likelihood(j, tied - shift, self.noise)
            )
            if np.all(slope**2 < _TOLERANCE * curvature):
                deviance = 2 * np.maximum(self._peak[i] + self._peak[j] - value, 0)
                evidence[known] = np.sign(excess) * np.sqrt(deviance)
                return evidence
            tied += slope / curvature
        raise ArithmeticError("the comparison of sizes did not converge")

    def ordering(self) -> Floats:
        """Entry [i, j] is the evidence that size i is slower than size j."""
        evidence = np.zeros((self._all.size, self._all.size))
        i, j = np.triu_indices(self._all.size, 1)
        evidence[i, j] = self.slower(i, j)
        evidence[j, i] = -evidence[i, j]

        # That no run crossed at one size while all did at another is unlikely between equal sizes
        # whatever their noise. This matters when few runs crossed, so that noise is poorly known.
        never, always = self._crossed == 0, self._crossed == self._runs
        i, j = np.nonzero(never[:, None] & always & (self._earliest[:, None] >= self._latest))
        rate = self._runs[j] / (self._runs[i] + self._runs[j])  # makes the split likeliest
        chance = np.maximum((1 - rate) ** self._runs[i] * rate ** self._runs[j], 1e-12)
        evidence[i, j] = np.maximum(evidence[i, j], -special.stdtrit(self.dof, chance))
        return evidence

    def _likelihood(
        self, sizes: Indices, location: Floats, noise: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """The log-likelihood of each given size at a location, its slope and negated curvature."""
        entry, runs, z, hazard = self._tails(sizes, location, noise)
        value, slope, curvature = (
            np.bincount(entry, runs * term, sizes.size)
            for term in (special.log_ndtr(-z), hazard, hazard * (hazard - z))
        )
        crossed, scale = self._crossed[sizes], noise[sizes]
        error = (self._mean[sizes] - location) / scale
        return (
            value - crossed * error**2 / 2,
            (slope + crossed * error) / scale,
            (curvature + crossed) / scale**2,
        )

    def _tails(
        self, sizes: Indices, location: Floats, noise: Floats
    ) -> tuple[Indices, Indices, Floats, Floats]:
        """A row per censored term of each given size: its entry in `sizes`, runs, z and hazard."""
        terms = self._terms[sizes]
        entry = np.repeat(np.arange(sizes.size), terms)
        term = np.arange(entry.size) + (self._terms.cumsum()[sizes] - terms.cumsum())[entry]
        z = (self._stop[term] - location[entry]) / noise[sizes][entry]
        return entry, self._stop_runs[term], z, np.sqrt(2 / np.pi) / special.erfcx(z / np.sqrt(2))

    def _locate(self, noise: Floats) -> Floats:
        known = np.flatnonzero(self._crossed)
        # With no crossing the best location is infinite; ten deviations out is as likely.
        location = np.where(self._crossed > 0, self._mean, self._latest + 10 * noise)
        for _ in range(_MAX_STEPS):
            _, slope, curvature = self._likelihood(known, location[known], noise)
            location[known] += slope / curvature
            if np.all(slope**2 < _TOLERANCE * curvature):
                return location
        raise ArithmeticError("the fit of the locations did not converge")

    def _variation(self, noise: Floats) -> Floats:
        """Each size's sum of squared residuals, as the likelihood equation for noise counts it."""
        location = self._locate(noise)
        entry, runs, z, hazard = self._tails(self._all, location, noise)
        crossed = self._squares + self._crossed * (self._mean - location) ** 2
        censored = noise**2 * np.bincount(entry, runs * z * hazard, noise.size)
        variation: Floats = np.maximum(crossed + censored, 0)
        return variation

    def _estimate_noise(self, dof: Floats) -> Floats:
        # Dividing by degrees of freedom, not crossings, undoes maximum likelihood's low bias.
        def settle(noise: Floats, update: Callable[[Floats], Floats]) -> Floats:
            for _ in range(_MAX_STEPS):
                previous = noise
                noise = np.maximum(np.sqrt(update(self._variation(noise))), _LEAST_NOISE)
                if np.max(np.abs(noise / previous - 1)) < 1e-4:
                    return noise
            raise ArithmeticError("the fit of the noise did not converge")

        ones = np.ones(dof.size)
        pooled = settle(0.2 * ones, lambda variation: variation.sum() / self.dof * ones)
        noisier = self._variation(pooled) > dof * pooled**2
        weight = np.where(noisier, _POOL_WEIGHT_NOISIER, _POOL_WEIGHT_QUIETER)
        return settle(pooled, lambda variation: (variation + weight * pooled**2) / (dof + weight))
