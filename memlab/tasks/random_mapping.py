"""Distinct random inputs mapped to random labels: nothing to learn but the list."""

import math
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from memlab.config.settings import MAX_SIZE, Between, added_later
from memlab.errors import SettingError
from memlab.tasks.base import Examples, Shape, Task, Vocabulary
from memlab.tasks.randomness import distinct_rows, stream

Length = Annotated[int, Between(1, 1024)]


@dataclass(frozen=True, kw_only=True)
class RandomMapping(Task):
    """Distinct rows of random tokens, each with a random target."""

    name = "random_mapping"

    length: Length
    vocabulary: Vocabulary
    target_length: Length | None = added_later(None)  # None: as for the inputs
    target_vocabulary: Vocabulary | None = added_later(None)
    distinct_targets: bool = added_later(True)

    def __post_init__(self) -> None:
        if self.noise:
            raise SettingError(f"task.noise={self.noise}: a random mapping is all noise already")

    def identity(self) -> dict[str, Any]:
        """Returns the values that enter a trial's name, without those that are implied."""
        implied = ("target_length", self.length), ("target_vocabulary", self.vocabulary)
        return dict(item for item in super().identity().items() if item not in implied)

    @property
    def answer_shape(self) -> Shape:
        """The inputs' length and vocabulary, which the targets share by default."""
        labels = self.target_vocabulary or self.vocabulary
        length = self.target_length or self.length
        return Shape(self.length, length, max(self.vocabulary, labels), labels, self.vocabulary)

    def supply(self, wanted: int) -> int:
        """Returns `wanted`, or `total()` if that is smaller."""
        return min(wanted, self.total())

    def total(self) -> int:
        """Returns how many distinct inputs there are, or targets if those run out first."""
        return self._labels if self._short_of_labels else int(self.vocabulary**self.length)

    def draw(self, seed: int, size: int) -> Examples:
        """Returns `size` distinct inputs with random targets."""
        inputs = distinct_rows(stream(seed, "inputs"), self.vocabulary, self.length, size)
        rng = stream(seed, "labels")
        base = self.answer_shape.target_vocabulary
        length = self.answer_shape.target_length
        if self.distinct_targets:
            return Examples(inputs, distinct_rows(rng, base, length, size))
        return Examples(inputs, rng.integers(base, size=(size, length), dtype=np.int16))

    def describe(self, tokens: list[int], answer: list[int]) -> tuple[str, str]:
        """Returns an input and its target as numbers with spaces between."""
        return " ".join(map(str, tokens)), " ".join(map(str, answer))

    def bits_per_example(self) -> float:
        """Returns the bits in one uniform target and its suffix."""
        shape = self.answer_shape
        return shape.target_length * math.log2(shape.target_vocabulary) + self.suffix_bits

    def notes(self) -> list[str]:
        """Returns a note if the targets run out at a size that a study could reach."""
        if not self._short_of_labels or self._labels > MAX_SIZE:
            return []
        return [f"Sizes end at {self._labels:,}, the number of targets{self._how_to_get_more()}."]

    @property
    def _labels(self) -> int:
        """How many different targets there are."""
        return int(self.answer_shape.target_vocabulary**self.answer_shape.target_length)

    @property
    def _short_of_labels(self) -> bool:
        """Whether targets must differ, and there are fewer of them than of inputs."""
        return self.distinct_targets and self._labels < self.vocabulary**self.length

    def _how_to_get_more(self) -> str:
        """Names the setting that gives more examples, if one does."""
        return "; task.distinct_targets=false lets targets repeat" if self._short_of_labels else ""
