"""Seeded random streams, and what tasks draw from them: distinct rows and wrong targets."""

import zlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from memlab.errors import SettingError

Tokens = NDArray[np.int16]
Filter = Callable[[Tokens], NDArray[np.bool_]]
CHUNK = 2**15  # rows whose working arrays stay in the cache
POOL = 2**14  # examples whose targets are lent to that many noisy ones


def stream(seed: int, purpose: str, index: int = 0) -> np.random.Generator:
    """Returns a random generator for one seed and purpose, independent of all others.

    `index` tells apart several generators of one purpose.
    """
    return np.random.default_rng([zlib.crc32(purpose.encode()), index, seed])


def scramble(z: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Returns a one-to-one mix of 64-bit words, with the constants of SplitMix64."""
    z = z + np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


def in_chunks(function: Callable[[Tokens], Any], rows: Tokens, chunk: int = CHUNK) -> NDArray[Any]:
    """Returns `function(rows)`, with working arrays for only `chunk` rows at a time."""
    return np.concatenate([function(rows[i : i + chunk]) for i in range(0, len(rows) or 1, chunk)])


def fingerprints(rows: Tokens) -> NDArray[np.uint64]:
    """Returns a 64-bit hash of each row of tokens."""
    return in_chunks(_fingerprints, rows)


def _fingerprints(rows: Tokens) -> NDArray[np.uint64]:
    """Returns the hashes of rows that are few enough to be copied, four tokens to a word."""
    padded = np.zeros((len(rows), -(-rows.shape[1] // 4) * 4), dtype="<i2")
    padded[:, : rows.shape[1]] = rows
    hashes = np.zeros(len(rows), np.uint64)
    for word in padded.view("<u8").T:
        hashes = scramble(hashes ^ word)
    if rows.itemsize > 2 and (wide := (rows >= 2**16).any(1)).any():  # a pretrained model's tokens
        hashes[wide] ^= _fingerprints(rows[wide] >> 16)
    return hashes


def distinct_rows(
    rng: np.random.Generator,
    base: int,
    length: int,
    count: int,
    keep: Filter | None = None,
    shortest: int | None = None,
) -> Tokens:
    """Returns the first `count` distinct rows of a uniform stream. They must exist.

    The stream does not depend on `count`, so a smaller sample is a prefix of a larger one.
    With `shortest`, each length from it to `length` is as likely, and `base` pads on the left.
    """
    kept = [np.empty((0, length), np.int16)]
    seen = np.empty(0, np.uint64)
    block = 1024
    while len(seen) < count:
        drawn = rng.integers(base, size=(block, length), dtype=np.int16)
        if shortest is not None:
            drawn[np.arange(length) < rng.integers(length - shortest + 1, size=(block, 1))] = base
        drawn = drawn[keep(drawn)] if keep else drawn
        hashes = np.concatenate([seen, fingerprints(drawn)])
        first_seen = np.sort(np.unique(hashes, return_index=True)[1])[:count]
        kept.append(drawn[first_seen[len(seen) :] - len(seen)])
        seen = hashes[first_seen]
        block = min(2 * block, 2**21)
    return np.concatenate(kept)


def count_rows(
    base: int, length: int, keep: Filter, enough: int, shortest: int | None = None
) -> int:
    """Returns how many rows of digits pass `keep`, counted only until there are `enough`."""
    total = 0
    # A filter that passes almost nothing must not send this through 10^20 rows.
    budget = 100 * enough + 2**21
    for rows in _listed(base, length, shortest or length):
        total += int(keep(rows).sum())
        budget -= len(rows)
        if total >= enough or budget <= 0:
            break
    return total


def _listed(base: int, length: int, shortest: int) -> Iterator[Tokens]:
    """Yields every row of `shortest` to `length` digits in chunks, padded with `base`."""
    for padding in range(length - shortest + 1):
        count = base ** (length - padding)
        for start in range(0, count, CHUNK):
            numbers = np.arange(start, min(start + CHUNK, count))
            rows = np.full((len(numbers), length), base, np.int16)
            for position in range(padding, length):
                numbers, rows[:, position] = np.divmod(numbers, base)
            yield rows


def evenly_spaced(share: float, start: int, stop: int) -> tuple[NDArray[np.bool_], int]:
    """Flags a share of the places from `start` up to `stop`, and counts the flags before them.

    Any stretch of places has that share, to within one.
    """
    reached = np.floor(np.arange(start, stop + 1) * share + 0.5)
    return np.diff(reached) > 0, int(reached[0])


def wrong_targets(right: Tokens, seed: int, draw_pool: Callable[[int], Tokens]) -> Tokens:
    """Returns for each right target another of the distinct ones in `draw_pool(some seed)`.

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
        right_hashes = fingerprints(right[start : start + POOL])
        in_pool = np.isin(right_hashes, hashes)
        choices = (rng.random(len(right_hashes)) * (len(hashes) - in_pool)).astype(np.int64)
        # Step over the right target.
        choices += in_pool & (choices >= np.searchsorted(hashes, right_hashes))
        wrong[start : start + POOL] = pool[distinct[choices]]
    return wrong
