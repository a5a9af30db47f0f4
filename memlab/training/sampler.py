"""Decides which training examples each batch holds."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from memlab.tasks.randomness import stream
from memlab.training.protocol import Protocol


class Sampler(ABC):
    """The order in which one trial meets its examples. Every kind of stack trains on its batches.

    A batch must follow from the update's number alone, so that a resumed trial meets the same ones.
    """

    @abstractmethod
    def batches(self, first: int, count: int) -> NDArray[np.int64]:
        """The examples' indices for `count` updates from update `first`, one row each.

        A row is at most as long as the protocol's batch, and -1 pads the end of a short one.
        """


@dataclass(frozen=True)
class WholeSet(Sampler):
    """Every example in every batch, unshuffled, since their order does not change the gradient."""

    size: int

    def batches(self, first: int, count: int) -> NDArray[np.int64]:
        return np.tile(np.arange(self.size), (count, 1))


@dataclass(frozen=True)
class ShuffledEpochs(Sampler):
    """Each example once in each epoch, in a new order every time."""

    seed: int
    size: int
    batch: int
    span: int  # the places in an epoch: its examples, then any padding of its last batch

    def batches(self, first: int, count: int) -> NDArray[np.int64]:
        start, stop, span = first * self.batch, (first + count) * self.batch, self.span
        pieces = [
            _epoch_order(self, epoch)[max(start - epoch * span, 0) : stop - epoch * span]
            for epoch in range(start // span, (stop - 1) // span + 1)
        ]
        return np.concatenate(pieces).reshape(count, self.batch)


def choose_sampler(protocol: Protocol, seed: int, size: int) -> Sampler:
    """The sampler for a trial with this seed and `size` training examples."""
    if (batch := protocol.batch_size) is None:
        return WholeSet(size)
    padded = protocol.batches_per_epoch(size) * batch
    return ShuffledEpochs(seed, size, batch, padded if protocol.last_batch == "short" else size)


@lru_cache(maxsize=16)
def _epoch_order(sampler: ShuffledEpochs, epoch: int) -> NDArray[np.int64]:
    order = np.full(sampler.span, -1)
    order[: sampler.size] = stream(sampler.seed, "order", epoch).permutation(sampler.size)
    return order
