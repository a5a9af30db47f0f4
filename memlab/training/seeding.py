"""Seeds many of a trial's random streams at once, for the shuffles of a small training set.

Each epoch's order has a generator of its own. NumPy takes twenty times as long to seed one as to
shuffle forty examples, which would be most of a small trial's time. So this file does the
arithmetic of NumPy's `SeedSequence` on arrays. NumPy promises never to change that arithmetic, and
a test holds the two together.
"""

import zlib
from collections.abc import Iterator
from itertools import permutations

import numpy as np
from numpy.typing import NDArray

from memlab.tasks.randomness import stream

Words = NDArray[np.uint32]
WORD = 2**32
PCG_MULTIPLIER = 0x2360ED051FC65DA44385DF649FCCF645
PCG_MASK = 2**128 - 1


def streams(seed: int, purpose: str, indices: range) -> Iterator[np.random.Generator]:
    """Yields `stream(seed, purpose, index)` for each index. Each is valid only until the next."""
    if indices.stop > WORD or seed >= WORD**2:  # they do not fit into the four words below
        yield from (stream(seed, purpose, index) for index in indices)
        return
    entropy = np.empty((4, len(indices)), np.uint32)
    entropy[0] = zlib.crc32(purpose.encode())
    entropy[1] = np.arange(indices.start, indices.stop)
    entropy[2] = seed % WORD
    entropy[3] = seed // WORD
    bits = np.random.PCG64(0)
    generator = np.random.Generator(bits)
    for start_high, start_low, sequence_high, sequence_low in _seed_sequences(entropy).tolist():
        increment = ((sequence_high << 64 | sequence_low) << 1 | 1) & PCG_MASK
        state = (
            ((start_high << 64 | start_low) + increment) * PCG_MULTIPLIER + increment
        ) & PCG_MASK
        bits.state = {
            "bit_generator": "PCG64",
            "state": {"state": state, "inc": increment},
            "has_uint32": 0,
            "uinteger": 0,
        }
        yield generator


def _seed_sequences(entropy: Words) -> NDArray[np.uint64]:
    """Returns a row of `SeedSequence(column).generate_state(4, uint64)` for each of the columns."""
    mix_in = _Hash(0x43B0D7E5, 0x931E8875)
    pool = [mix_in(words) for words in entropy]
    for source, target in permutations(range(4), 2):
        mixed = np.uint32(0xCA01F9DD) * pool[target] - np.uint32(0x4973F715) * mix_in(pool[source])
        pool[target] = mixed ^ (mixed >> 16)
    draw_out = _Hash(0x8B51F9DD, 0x58F38DED)
    halves = np.stack([draw_out(pool[place % 4]) for place in range(8)], axis=1)
    return halves.astype("<u4").view("<u8")


class _Hash:
    """The hash of 32-bit words in `SeedSequence`, whose constant moves on at each use."""

    def __init__(self, constant: int, multiplier: int) -> None:
        self.constant = constant
        self.multiplier = multiplier

    def __call__(self, words: Words) -> Words:
        words = words ^ np.uint32(self.constant)
        self.constant = self.constant * self.multiplier % WORD
        words *= np.uint32(self.constant)
        words ^= words >> np.uint32(16)
        return words
