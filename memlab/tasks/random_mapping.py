"""Distinct random inputs mapped to distinct random labels: nothing to learn but the list."""

import math
from dataclasses import dataclass
from typing import Annotated

from memlab.randomness import stream
from memlab.settings import Between
from memlab.tasks.base import Examples, Shape, Task
from memlab.tasks.sampling import distinct_rows


@dataclass(frozen=True, kw_only=True)
class RandomMapping(Task):
    name = "random_mapping"

    length: Annotated[int, Between(1, 1024)]
    vocabulary: Annotated[int, Between(2, 30_000)]

    @property
    def answer_shape(self) -> Shape:
        return Shape(self.length, self.length, self.vocabulary)

    def supply(self, wanted: int) -> int:
        return min(wanted, self.total())

    def total(self) -> int:
        return int(self.vocabulary**self.length)

    def draw(self, seed: int, size: int) -> Examples:
        inputs, labels = (
            distinct_rows(stream(seed, purpose), self.vocabulary, self.length, size)
            for purpose in ("inputs", "labels")
        )
        return Examples(inputs, labels)

    def describe(self, tokens: list[int], answer: list[int]) -> tuple[str, str]:
        return " ".join(map(str, tokens)), " ".join(map(str, answer))

    def bits_per_example(self) -> float:
        return self.length * math.log2(self.vocabulary) + self.suffix_bits
