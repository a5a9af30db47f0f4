"""How many standard errors wide an interval is: for one look or many, one comparison or many."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

ALPHA = 0.05
FIRST_SEEDS = 5  # with fewer, a confidence sequence hardly ever closes
_MIXTURE = 0.25  # in seeds; it makes the confidence sequence narrowest at a few dozen
_DRAWS = 50_000  # they give a max-t critical value to about 0.3%
_MOST_SIMULATED = 200  # contrasts; any more get Bonferroni's count


@dataclass(frozen=True)
class Level:
    """A two-sided error rate of 5%, shared among `comparisons` intervals (Bonferroni).

    Intervals are Student's. With `anytime` they are the t confidence sequence of Lindon et al.
    (arXiv 2210.08589), which holds however often seeds were added and the interval looked at.
    """

    comparisons: float = 1
    anytime: bool = False

    def critical(self, dof: float, seeds: float) -> float:
        """The standard errors from an estimate to each limit; inf if it cannot close yet."""
        alpha = ALPHA / self.comparisons
        if not self.anytime:
            return float(-special.stdtrit(dof, alpha / 2))
        share = _MIXTURE / (seeds + _MIXTURE)
        k = (alpha**2 * share) ** (-1 / (dof + 1))
        return math.sqrt(dof * (k - 1) / (1 - k * share)) if k * share < 1 else math.inf

    def p_value(self, t: float, dof: float, seeds: float) -> float:
        """The adjusted p-value of a t statistic: below 5% exactly if it is beyond `critical`."""
        chance = 2 * special.stdtr(dof, -abs(t))
        if self.anytime:
            share = _MIXTURE / (seeds + _MIXTURE)
            chance = ((dof + share * t**2) / (dof + t**2)) ** ((dof + 1) / 2) / math.sqrt(share)
        return float(min(self.comparisons * chance, 1))


def effective_comparisons(contrasts: ArrayLike, dof: float, one_sided: bool = False) -> float:
    """The Bonferroni count that gives the critical value of the max-t test of some contrasts.

    That test is Dunnett's for many cells against one, and Tukey's for all pairs. Contrasts that
    share cells are correlated, so the count is below their number. It is simulated, with a fixed
    seed, for cells of equal noise.

    Args:
        contrasts: A row of weights for each contrast, with a column for each cell.
        dof: The degrees of freedom of the noise that they share.
        one_sided: Whether only a contrast above 0 is read as a finding.
    """
    rows = tuple(map(tuple, np.asarray(contrasts, dtype=float)))
    bonferroni = len(rows) / 2 if one_sided else len(rows)
    if not 1 < len(rows) <= _MOST_SIMULATED:
        return bonferroni
    return min(_max_t_count(rows, dof, one_sided), bonferroni)


@lru_cache(maxsize=256)
def _max_t_count(rows: tuple[tuple[float, ...], ...], dof: float, one_sided: bool) -> float:
    """Simulates the largest t statistic of the contrasts, and turns its 95% point into a count."""
    rng = np.random.default_rng(0)
    weights = np.array(rows) / np.linalg.norm(rows, axis=1, keepdims=True)
    z = weights @ rng.standard_normal((weights.shape[1], _DRAWS))
    largest = (z if one_sided else np.abs(z)).max(0) / np.sqrt(rng.chisquare(dof, _DRAWS) / dof)
    return float(ALPHA / (2 * special.stdtr(dof, -np.quantile(largest, 1 - ALPHA))))


def more_seeds(present: int) -> int:
    """How many seeds to have at the next look. Small steps overshoot a verdict least."""
    return present + math.ceil(present / 8)
