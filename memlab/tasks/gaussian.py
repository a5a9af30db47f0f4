"""Gaussian vectors with random labels: points in general position, as in Cover's theorem."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated

import numpy as np

from memlab.config.settings import Between, Size
from memlab.errors import SettingError
from memlab.tasks.base import Examples, Shape, Task, Vectors, Vocabulary, shortage, spare_bytes
from memlab.tasks.randomness import stream


@dataclass(frozen=True, kw_only=True)
class Gaussian(Task):
    """Each seed takes its own stretch of one pool of independent vectors, and draws its labels."""

    name = "gaussian"

    dimension: Annotated[int, Between(1, 100_000)]
    classes: Vocabulary
    pool: Size

    def __post_init__(self) -> None:
        if self.noise:
            raise SettingError(f"task.noise={self.noise}: the labels are random already")
        if (needed := 4 * self.dimension * self.pool) > spare_bytes():
            raise SettingError(f"task.pool={self.pool}: so many vectors need {shortage(needed)}")

    @property
    def answer_shape(self) -> Shape:
        """One vector of `dimension` numbers in, and one class out."""
        return Shape(1, 1, self.classes, input_shape=(self.dimension,))

    @property
    def vectors(self) -> Vectors:
        """The pool of vectors, which all seeds share."""
        return _pool(self.pool, self.dimension)

    def supply(self, wanted: int) -> int:
        """Returns `wanted`, or the size of the pool if that is smaller."""
        return min(wanted, self.pool)

    def total(self) -> int:
        """Returns the size of the pool."""
        return self.pool

    def draw(self, seed: int, size: int) -> Examples:
        """Returns `size` consecutive rows of the pool from a random start, with random labels."""
        rows = (stream(seed, "inputs").integers(self.pool) + np.arange(size)) % self.pool
        labels = stream(seed, "labels").integers(self.classes, size=(size, 1), dtype=np.int16)
        return Examples(rows.astype(np.int32)[:, None], labels)

    def describe(self, tokens: list[int], answer: list[int]) -> tuple[str, str]:
        """Returns the vector's row in the pool, and its class."""
        return f"vector {tokens[0]}", str(answer[0])

    def bits_per_example(self) -> float:
        """Returns the bits in one uniform label and its suffix."""
        return math.log2(self.classes) + self.suffix_bits

    def _how_to_get_more(self) -> str:
        """Names the setting that gives more examples."""
        return "; task.pool gives it more"


@lru_cache(maxsize=1)  # shared by a sweep's jobs
def _pool(rows: int, dimension: int) -> Vectors:
    """Returns `rows` standard normal vectors, the same in every process."""
    return Vectors(stream(0, "vectors").standard_normal((rows, dimension), np.float32))
