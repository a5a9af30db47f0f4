"""Label noise: a share of the training examples get a wrong target, chosen at random."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from memlab.errors import SettingError
from memlab.tasks.randomness import stream
from memlab.tasks.sampling import Tokens, fingerprints

POOL = 2**14  # examples whose targets are lent to that many noisy ones


def noisy_flags(size: int, share: float) -> NDArray[np.bool_]:
    """Evenly spaced, so that every size has the share to within half an example.

    The examples are in random order, so these are a random subset.
    """
    return np.diff(np.floor(np.arange(size + 1) * share + 0.5)) > 0


def wrong_targets(right: Tokens, seed: int, draw_pool: Callable[[int], Tokens]) -> Tokens:
    """For each right target, another of the distinct targets in `draw_pool(some seed)`.

    Borrowed targets are well formed, so their form does not give the noise away. Each row of the
    result depends only on its place, so a smaller training set has the same noise as a larger one.
    """
    wrong = np.empty_like(right)
    for block, start in enumerate(range(0, len(right), POOL)):
        rng = stream(seed, "noise", block)
        pool = draw_pool(int(rng.integers(2**32)))
        hashes, distinct = np.unique(fingerprints(pool), return_index=True)
        if len(distinct) < 2:
            raise SettingError("task.noise: the targets are all alike, so none can be wrong")
        own = fingerprints(right[start : start + POOL])
        in_pool = np.isin(own, hashes)
        choices = (rng.random(len(own)) * (len(hashes) - in_pool)).astype(np.int64)
        choices += in_pool & (choices >= np.searchsorted(hashes, own))  # step over its own target
        wrong[start : start + POOL] = pool[distinct[choices]]
    return wrong
