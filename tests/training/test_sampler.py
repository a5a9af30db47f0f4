"""The order of batches, which every stored trial depends on."""

import numpy as np
import pytest

from memlab.tasks.randomness import stream
from memlab.training.sampler import Shuffled
from memlab.training.seeding import streams


@pytest.mark.parametrize("seed", [0, 7, 2**32 - 1, 2**32, 2**45 + 11, 2**64 + 1])
@pytest.mark.parametrize(
    "indices", [range(3), range(2**32 - 2, 2**32), range(2**32 - 1, 2**32 + 1)]
)
def test_streams_seeded_in_bulk_are_numpys_own(seed, indices):
    states = [generator.bit_generator.state for generator in streams(seed, "order", indices)]
    assert states == [stream(seed, "order", index).bit_generator.state for index in indices]


@pytest.mark.parametrize(("size", "epochs"), [(1, 600), (40, 600), (600, 120), (40_000, 3)])
def test_each_epoch_is_the_permutation_of_its_own_stream(size, epochs):
    expected = np.concatenate([stream(5, "order", e).permutation(size) for e in range(epochs)])
    order, middle = Shuffled(5, size), len(expected) // 2 + 1
    later = order.draws(middle, len(expected))
    assert (np.concatenate([order.draws(0, middle), later]) == expected).all()
