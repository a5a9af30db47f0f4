"""Distinct rows of tokens from a universe that is too large to list."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from memlab.randomness import scramble

Tokens = NDArray[np.int16]
Filter = Callable[[Tokens], NDArray[np.bool_]]

CHUNK = 2**15  # rows whose working arrays stay in the cache


def fingerprints(rows: Tokens) -> NDArray[np.uint64]:
    """A 64-bit hash of each row."""
    padded = np.zeros((len(rows), -(-rows.shape[1] // 4) * 4), dtype="<i2")
    padded[:, : rows.shape[1]] = rows
    hashes = np.zeros(len(rows), np.uint64)
    for start in range(0, len(rows), CHUNK):
        part = hashes[start : start + CHUNK]
        for word in padded[start : start + CHUNK].view("<u8").T:
            part[:] = scramble(part ^ word)
    return hashes


def distinct_rows(
    rng: np.random.Generator, base: int, length: int, count: int, keep: Filter | None = None
) -> Tokens:
    """The first `count` distinct rows of a uniform stream. The caller checks that they exist.

    The stream does not depend on `count`, so a smaller sample is a prefix of a larger one.
    """
    found = np.empty((0, length), np.int16)
    block = 1024
    while len(found) < count:
        drawn = rng.integers(base, size=(block, length), dtype=np.int16)
        found = np.concatenate([found, drawn[keep(drawn)] if keep else drawn])
        _, first_seen = np.unique(fingerprints(found), return_index=True)
        found = found[np.sort(first_seen)]
        block = min(2 * block, 2**21)
    return found[:count]


def count_rows(base: int, length: int, keep: Filter, enough: int) -> int:
    """How many rows pass `keep`, counted only until there are `enough`."""
    total = 0
    # A filter that passes almost nothing must not send this through 10^20 rows.
    for rows in _listed(base, length, min(base**length, 100 * enough + 2**21)):
        total += int(keep(rows).sum())
        if total >= enough:
            break
    return total


def _listed(base: int, length: int, count: int) -> Iterator[Tokens]:
    for start in range(0, count, CHUNK):
        numbers = np.arange(start, min(start + CHUNK, count))
        rows = np.empty((len(numbers), length), np.int16)
        for position in range(length):
            numbers, rows[:, position] = np.divmod(numbers, base)
        yield rows
