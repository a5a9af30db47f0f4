"""Independent random streams derived from a seed. Nothing touches a global generator."""

import zlib

import numpy as np
from numpy.typing import NDArray


def stream(seed: int, purpose: str, index: int = 0) -> np.random.Generator:
    return np.random.default_rng([zlib.crc32(purpose.encode()), index, seed])


def scramble(z: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """A one-to-one mix of 64-bit words, with the constants of SplitMix64."""
    z = z + np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))
