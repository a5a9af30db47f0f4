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
from memlab.tasks.randomness import evenly_spaced
from memlab.training.protocol import Protocol
from memlab.training.seeding import streams

Indices = NDArray[np.int64]
GOLDEN_RATIO = (1 + math.sqrt(5)) / 2  # the fractions of its multiples spread evenly over 0 to 1
DRAWS_AT_ONCE = 2**16
# Epochs are shuffled ahead of their use, in chunks of at most so many draws and generators.
CHUNK_DRAWS = 2**15
CHUNK_GENERATORS = 256


class Order(ABC):
    """The endless sequence in which a trial draws its examples."""

    @abstractmethod
    def draws(self, start: int, stop: int) -> Indices:
        """Returns the examples' indices, from draw number `start` up to `stop`."""


@dataclass(frozen=True)
class Unshuffled(Order):
    """The examples in turn: for batches of the whole set, where order does not matter."""

    size: int

    def draws(self, start: int, stop: int) -> Indices:
        """Returns the examples' indices, from draw number `start` up to `stop`."""
        return np.arange(start, stop) % self.size


class Shuffled(Order):
    """Each example once in each epoch, in a new order every time.

    Args:
        seed: The trial's seed.
        size: The number of examples.
        purpose: The name of the random stream.
        epochs_at_once: How many epochs make a block, which one generator shuffles.
    """

    def __init__(self, seed: int, size: int, purpose: str = "order", epochs_at_once: int = 1):
        self.seed = seed
        self.size = size
        self.purpose = purpose
        self.epochs_at_once = epochs_at_once
        block_draws = size * epochs_at_once
        self._blocks_in_chunk = min(max(1, CHUNK_DRAWS // block_draws), CHUNK_GENERATORS)
        self._chunk_draws = self._blocks_in_chunk * block_draws
        self._latest_number = -1
        self._latest_chunk = np.empty(0, np.int32)

    def draws(self, start: int, stop: int) -> Indices:
        """Returns the examples' indices, from draw number `start` up to `stop`."""
        length = self._chunk_draws
        pieces = [
            self._chunk(number)[max(start - number * length, 0) : stop - number * length]
            for number in range(start // length, max(start, stop - 1) // length + 1)
        ]
        return np.concatenate(pieces, dtype=np.int64)

    def members(self, blocks: range) -> Indices:
        """Returns the draws of an epoch before they are shuffled, as a row for each block."""
        return np.tile(np.arange(self.size), (len(blocks), 1))

    def _chunk(self, number: int) -> NDArray[np.int32]:
        """Returns the draws of one chunk of consecutive blocks. The latest chunk is kept."""
        if number != self._latest_number:
            blocks = range(number * self._blocks_in_chunk, (number + 1) * self._blocks_in_chunk)
            draws = self.members(blocks).repeat(self.epochs_at_once, axis=0)
            generators = streams(self.seed, self.purpose, blocks)
            by_block = draws.reshape(len(blocks), self.epochs_at_once, self.size)
            for generator, epochs in zip(generators, by_block, strict=True):
                generator.permuted(epochs, axis=1, out=epochs)
            self._latest_number = number
            self._latest_chunk = draws.ravel().astype(np.int32)
        return self._latest_chunk


class Weighted(Shuffled):
    """Draws examples in proportion to their counts, in epochs of the usual length.

    An example that is due 2.3 draws gets 2 or 3, and 2.3 on average (systematic sampling).
    """

    def __init__(self, seed: int, counts: NDArray[np.float64]) -> None:
        super().__init__(seed, len(counts))
        total = np.cumsum(counts)
        self.ends = total / total[-1] * self.size  # of each example's stretch of an epoch

    def members(self, blocks: range) -> Indices:
        """Returns the draws of an epoch before they are shuffled, as a row for each block."""
        offsets = (np.arange(blocks.start, blocks.stop) + 1) * GOLDEN_RATIO % 1
        reached = np.minimum((self.ends + offsets[:, None]).astype(np.int64), self.size)
        times_drawn = np.diff(reached, prepend=0, axis=1)
        return super().members(blocks).repeat(times_drawn.ravel()).reshape(-1, self.size)


class TwoSets(Order):
    """The `repeated` examples take an evenly spaced `share` of the draws; the others the rest."""

    def __init__(self, seed: int, repeated: NDArray[np.bool_], share: float) -> None:
        self.share = share
        self._repeated = _Subset(seed, np.flatnonzero(repeated), "repeated order")
        self._others = _Subset(seed, np.flatnonzero(~repeated), "order")

    def draws(self, start: int, stop: int) -> Indices:
        """Returns the examples' indices, from draw number `start` up to `stop`."""
        is_repeated, repeated_before = evenly_spaced(self.share, start, stop)
        repeated_now = int(is_repeated.sum())
        drawn = np.empty(stop - start, np.int64)
        drawn[is_repeated] = self._repeated.draws(repeated_before, repeated_before + repeated_now)
        drawn[~is_repeated] = self._others.draws(
            start - repeated_before, stop - repeated_before - repeated_now
        )
        return drawn


class _Subset(Order):
    """Some of the examples, each once in each of the subset's own epochs."""

    def __init__(self, seed: int, indices: Indices, purpose: str) -> None:
        self.indices = indices
        self.order = Shuffled(seed, len(indices), purpose, max(1, DRAWS_AT_ONCE // len(indices)))

    def draws(self, start: int, stop: int) -> Indices:
        """Returns the examples' indices, from draw number `start` up to `stop`."""
        return self.indices[self.order.draws(start, stop)]


@dataclass(frozen=True)
class Sampler:
    """Cuts one trial's draws into batches. Every kind of stack trains on these.

    Attributes:
        order: The sequence of draws.
        size: The number of examples, which is also that of the draws in an epoch.
        batch: The examples in a full batch.
        span: The places in an epoch: `size` draws, and then any padding of its last batch.
    """

    order: Order
    size: int
    batch: int
    span: int

    def batches(self, first: int, count: int) -> Indices:
        """Returns a row of indices for each of `count` updates from `first`; -1 is padding."""
        drawn = self.order.draws(self._drawn_by(first), self._drawn_by(first + count))
        if self.span == self.size:
            return drawn.reshape(count, self.batch)
        places = np.arange(first * self.batch, (first + count) * self.batch)
        padded = np.full(len(places), -1)
        padded[places % self.span < self.size] = drawn
        return padded.reshape(count, self.batch)

    def times_seen(self, updates: int) -> Indices:
        """Returns how many times each example was drawn in the first `updates` updates."""
        seen = np.zeros(self.size, np.int64)
        total = self._drawn_by(updates)
        step = max(DRAWS_AT_ONCE, self.size)
        for start in range(0, total, step):
            drawn = self.order.draws(start, min(start + step, total))
            seen += np.bincount(drawn, minlength=self.size)
        return seen

    def _drawn_by(self, updates: int) -> int:
        """Returns the number of draws that so many updates take."""
        epochs, places = divmod(updates * self.batch, self.span)
        return epochs * self.size + places


def choose_sampler(protocol: Protocol, seed: int, examples: Examples) -> Sampler:
    """Returns the sampler for a trial with this seed and these training examples."""
    size = len(examples.inputs)
    order: Order
    if examples.repeated is not None:
        order = TwoSets(seed, examples.repeated, examples.repeated_share)
    elif examples.counts is not None:
        order = Weighted(seed, examples.counts)
    elif protocol.batch_size:
        order = Shuffled(seed, size)
    else:
        order = Unshuffled(size)
    batch = protocol.batch(size)
    padded = protocol.batches_per_epoch(size) * batch
    return Sampler(order, size, batch, padded if protocol.last_batch == "short" else size)
