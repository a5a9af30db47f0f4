"""Which half of its run's pool each model of a membership study trains on.

A trial is named by its recipe, size and seed. Here the size is the pool's, and the seed holds both
the run's seed and the model's number: model 17 of seed 3 is the trial with seed 30,017. Nothing in
that depends on how many models there are, so more can be added to those that are stored.
"""

import numpy as np
from numpy.typing import NDArray

from memlab.tasks.randomness import stream

MOST_MODELS = 4096  # higher numbers are left to the seeds of a search for the learning rate
SEED_BLOCK = 10_000


def trial_seed(seed: int, model: int) -> int:
    """Returns the seed of the trial that trains a run's model of this number."""
    return seed * SEED_BLOCK + model


def seed_and_model(trial_seed: int) -> tuple[int, int]:
    """Returns the seed of a trial's run, and the number of its model in that run."""
    return divmod(trial_seed, SEED_BLOCK)


def half_size(pool_size: int) -> int:
    """Returns the size of the larger half of a pool."""
    return (pool_size + 1) // 2


def members(trial_seed: int, pool_size: int) -> NDArray[np.bool_]:
    """Flags the examples of the pool that a trial trains on.

    Models 0 and 1 share out the pool at random between them, as do models 2 and 3, and so on.
    """
    seed, model = seed_and_model(trial_seed)
    pair, is_second = divmod(model, 2)
    in_first = stream(seed, "halves", pair).permutation(pool_size) < half_size(pool_size)
    return ~in_first if is_second else in_first
