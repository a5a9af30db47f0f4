"""Borrows the noise across the cells of a sweep, as Smyth's moderated t does across genes.

Each pair of cells has a variance of its paired differences. These are taken as draws from one
distribution, which is fitted to them all. The more alike they are, the more a comparison leans on
that distribution and the less on its own few seeds.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from memlab.analysis.samples import Result, Sample, by_seed
from memlab.analysis.survival import Floats

_PRIOR_DOFS = np.array([0.25, 0.5, 1, 2, 3, 4, 6, 8, 12, 20, 50, 1000])  # the candidates
_NOISY = 0.05  # the level of the F test that finds a cell noisier than the rest
_NOISY_DOF = 6  # the most degrees of freedom that such a cell borrows
_QUIET = 0.01  # the level of the test that finds a cell quieter than is typical


@dataclass(frozen=True)
class Prior:
    """What a sweep says of the noise in any one comparison of its cells."""

    variance: float  # of one run, in the units of `_unit_variance`
    dof: float  # how many degrees of freedom it is worth
    pooled_dof: float  # of all the cells together, which no comparison can exceed
    noisy: frozenset[Sample]  # the cells that are shown to be noisier than the rest
    quiet: frozenset[Sample]  # those that are shown to be quieter than `variance`

    def moderate(
        self, samples: Sequence[Sample], weights: Floats, variance: float, dof: float
    ) -> tuple[float, float]:
        """Turns a contrast's own variance and degrees of freedom into the moderated ones.

        A noisy cell is not made to look quieter, nor is one whose spread is cut off by censoring.
        Quiet cells borrow nothing to be compared with each other: the fit allows for a few noisy
        cells, but not for a sweep in which about half are.
        """
        if self.quiet.issuperset(samples):
            return variance, dof
        typical = self.variance * float(weights**2 @ [_unit_variance(s) for s in samples])
        moderated_dof = max(min(self.dof + dof, self.pooled_dof), dof)
        if self.noisy.intersection(samples):
            return max(variance, typical), min(moderated_dof, dof + _NOISY_DOF)
        if any(sample.censored_share for sample in samples):
            return max(variance, typical), moderated_dof
        return (self.dof * typical + dof * variance) / (self.dof + dof), moderated_dof


def fit_prior(groups: Sequence[Sequence[Result]]) -> Prior | None:
    """Fits the noise of a sweep; None unless three groups have several seeds and no censored run.

    Args:
        groups: The things that are compared: single cells, or for a main effect all the cells that
            have one value of the setting, which are averaged.
    """
    lenders = [[r for r in group if isinstance(r, Sample)] for group in groups]
    lenders = [group for group in lenders if group and all(map(_shows_its_noise, group))]
    if (count := len(lenders)) < 3:
        return None
    samples = [sample for group in lenders for sample in group]
    sizes = np.array([len(group) for group in lenders])
    averaging = np.repeat(np.diag(1 / sizes), sizes, axis=1)  # [group, sample]
    deviations = averaging @ by_seed([sample.mean for sample in samples])[0]
    floors = averaging**2 @ [sample.rounding_variance for sample in samples]
    units = averaging**2 @ [_unit_variance(sample) for sample in samples]
    dofs = np.array([min(sample.mean.seeds.size for sample in group) - 1 for group in lenders])

    a, b = np.triu_indices(count, 1)
    paired = ((deviations[a] - deviations[b]) ** 2).sum(1)
    variances = np.maximum(paired, floors[a] + floors[b]) / (units[a] + units[b])
    variance, dof = fit_scaled_f(variances, np.minimum(dofs[a], dofs[b]))

    # Grubbs's estimate of a cell's own variance: that of its pairs, less their other sides' part.
    totals = np.bincount(a, variances, count) + np.bincount(b, variances, count)
    rest = (variances.sum() - totals) / math.comb(count - 1, 2)
    alone = 2 * totals / (count - 1) - rest
    is_noisy = alone > rest * special.fdtri(dofs, (count - 2) * dofs, 1 - _NOISY)
    noisy = frozenset(sample for index in np.flatnonzero(is_noisy) for sample in lenders[index])
    unpaired = np.maximum((deviations**2).sum(1), floors) / units
    is_quiet = special.chdtr(dofs, dofs * unpaired / variance) < _QUIET
    quiet = frozenset(sample for index in np.flatnonzero(is_quiet) for sample in lenders[index])
    return Prior(variance, dof, float(dofs.sum() - dofs.max()), noisy, quiet)


def fit_scaled_f(variances: Floats, dofs: Floats) -> tuple[float, float]:
    """Smyth's prior variance and prior degrees of freedom, by maximum likelihood.

    A sample variance with `dofs` degrees of freedom is the prior variance times an F variable.
    """
    prior_dofs = _PRIOR_DOFS[:, None]
    scales = np.full(prior_dofs.shape, np.median(variances))
    for _ in range(20):  # the EM algorithm, for all the candidates at once
        weights = dofs * (prior_dofs + dofs) / (prior_dofs * scales + dofs * variances)
        scales = (weights * variances).sum(1, keepdims=True) / weights.sum(1, keepdims=True)
    log_likelihoods = (
        prior_dofs / 2 * np.log(prior_dofs * scales)
        - (prior_dofs + dofs) / 2 * np.log(prior_dofs * scales + dofs * variances)
        - special.betaln(prior_dofs / 2, dofs / 2)
    )
    best = log_likelihoods.sum(1).argmax()
    return float(scales[best, 0]), float(_PRIOR_DOFS[best])


def _shows_its_noise(sample: Sample) -> bool:
    """Whether a sample has several seeds, and neither censoring nor zeros hide their spread."""
    return sample.mean.seeds.size > 1 and not sample.censored_share and not sample.is_zero


def _unit_variance(sample: Sample) -> float:
    """A mean's variance if a run's is 1, for an accuracy in log-odds (delta method)."""
    seeds = sample.mean.seeds.size
    if sample.kind == "accuracy":
        return (sample.value * (1 - sample.value) + sample.step) ** 2 / seeds
    return 1 / seeds
