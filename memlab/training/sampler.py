"""Decides which training examples each batch holds.

A trial draws its examples as one endless sequence, which is cut into batches. Any part of the
sequence follows from the seed alone, so a resumed trial meets the same batches.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from memlab.tasks.base import Examples
from memlab.tasks.randomness import evenly_spaced, stream
from memlab.training.protocol import Protocol

Indices = NDArray[np.int64]
GOLDEN_RATIO = (1 + math.sqrt(5)) / 2  # the fractions of its multiples spread evenly over 0 to 1
DRAWS_AT_ONCE = 2**16


class Order(ABC):
    """The endless sequence in which a trial draws its examples."""

    @abstractmethod
    def draws(self, start: int, stop: int) -> Indices:
        """The examples' indices, from draw number `start` up to `stop`."""


@dataclass(frozen=True)
class Unshuffled(Order):
    """For batches of the whole set, where the order does not change the gradient."""

    size: int

    def draws(self, start: int, stop: int) -> Indices:
        return np.arange(start, stop) % self.size


class Shuffled(Order):
    """Each of `size` examples once in each epoch, in a new order every time."""

    def __init__(self, seed: int, size: int, purpose: str = "order", epochs_at_once: int = 1):
        self.seed, self.size, self.purpose = seed, size, purpose
        self.epochs_at_once = epochs_at_once  # a block of them shares one generator
        self._latest = -1, np.empty(0, np.int32)  # a block's number and its draws

    def draws(self, start: int, stop: int) -> Indices:
        length = self.size * self.epochs_at_once
        pieces = [
            self._block(number)[max(start - number * length, 0) : stop - number * length]
            for number in range(start // length, max(start, stop - 1) // length + 1)
        ]
        return np.concatenate(pieces, dtype=np.int64)

    def members(self, block: int) -> Indices:
        """The `size` draws of an epoch, before they are shuffled."""
        return np.arange(self.size)

    def _block(self, number: int) -> NDArray[np.int32]:
        if self._latest[0] != number:
            epochs = np.tile(self.members(number), (self.epochs_at_once, 1))
            shuffled = stream(self.seed, self.purpose, number).permuted(epochs, axis=1)
            self._latest = number, shuffled.ravel().astype(np.int32)
        return self._latest[1]


class Weighted(Shuffled):
    """Draws examples in proportion to their counts, in epochs of the usual length.

    An example that is due 2.3 draws gets 2 or 3, and 2.3 on average (systematic sampling).
    """

    def __init__(self, seed: int, counts: NDArray[np.float64]) -> None:
        super().__init__(seed, len(counts))
        total = np.cumsum(counts)
        self.ends = total / total[-1] * self.size  # of each example's stretch of an epoch

    def members(self, block: int) -> Indices:
        offset = (block + 1) * GOLDEN_RATIO % 1
        reached = np.minimum((self.ends + offset).astype(np.int64), self.size)
        return np.repeat(np.arange(self.size), np.diff(reached, prepend=0))


class TwoSets(Order):
    """One set takes an evenly spaced `share` of the draws, and the other examples the rest."""

    def __init__(self, seed: int, repeated: NDArray[np.bool_], share: float) -> None:
        self.share = share
        self.sets = np.flatnonzero(repeated), np.flatnonzero(~repeated)
        # A generator for each epoch of a tiny set would cost more than the updates do.
        self.orders = [
            Shuffled(seed, len(members), purpose, max(1, DRAWS_AT_ONCE // len(members)))
            for members, purpose in zip(self.sets, ("repeated order", "order"), strict=True)
        ]

    def draws(self, start: int, stop: int) -> Indices:
        flags, earlier = evenly_spaced(self.share, start, stop)
        drawn = np.empty(stop - start, np.int64)
        parts = zip(
            self.sets, self.orders, (flags, ~flags), (earlier, start - earlier), strict=True
        )
        for members, order, places, first in parts:
            drawn[places] = members[order.draws(first, first + int(places.sum()))]
        return drawn


@dataclass(frozen=True)
class Sampler:
    """Cuts one trial's draws into batches. Every kind of stack trains on these."""

    order: Order
    size: int
    batch: int
    span: int  # the places in an epoch: `size` draws, then any padding of its last batch

    def batches(self, first: int, count: int) -> Indices:
        """The examples' indices for `count` updates from update `first`; -1 pads a short row."""
        drawn = self.order.draws(self._drawn_by(first), self._drawn_by(first + count))
        if self.span == self.size:
            return drawn.reshape(count, self.batch)
        places = np.arange(first * self.batch, (first + count) * self.batch)
        padded = np.full(len(places), -1)
        padded[places % self.span < self.size] = drawn
        return padded.reshape(count, self.batch)

    def times_seen(self, updates: int) -> Indices:
        """How many times each example was drawn in the first `updates` updates."""
        seen, total = np.zeros(self.size, np.int64), self._drawn_by(updates)
        for start in range(0, total, step := max(DRAWS_AT_ONCE, self.size)):
            drawn = self.order.draws(start, min(start + step, total))
            seen += np.bincount(drawn, minlength=self.size)
        return seen

    def _drawn_by(self, updates: int) -> int:
        epochs, places = divmod(updates * self.batch, self.span)
        return epochs * self.size + places


def choose_sampler(protocol: Protocol, seed: int, examples: Examples) -> Sampler:
    """The sampler for a trial with this seed and these training examples."""
    size, counts = len(examples.inputs), examples.counts
    order: Order
    if examples.repeated is not None:
        order = TwoSets(seed, examples.repeated, examples.repeated_share)
    elif counts is not None:
        order = Weighted(seed, counts)
    else:
        order = Shuffled(seed, size) if protocol.batch_size else Unshuffled(size)
    batch = protocol.batch(size)
    padded = protocol.batches_per_epoch(size) * batch
    return Sampler(order, size, batch, padded if protocol.last_batch == "short" else size)
