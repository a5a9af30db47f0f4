"""Made-up names with random numbers: facts that no model can have known, of known entropy."""

import math
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from memlab.config.settings import Between
from memlab.errors import SettingError
from memlab.tasks.base import Examples, Shape, Task
from memlab.tasks.randomness import distinct_rows, stream

DIGITS = 10  # they are the first tokens, and the syllables follow
SYLLABLES = [consonant + vowel for consonant in "bdfghklmnprstvwz" for vowel in "aeiou"]


@dataclass(frozen=True, kw_only=True)
class PhoneBook(Task):
    """No name occurs twice, and each digit is drawn on its own, as in `Bako Timu: 5 5 0 1`."""

    name = "phone_book"

    syllables: Annotated[int, Between(1, 16)]
    digits: Annotated[int, Between(1, 1024)]

    def __post_init__(self) -> None:
        if self.noise:
            raise SettingError(f"task.noise={self.noise}: the numbers are random already")

    @property
    def answer_shape(self) -> Shape:
        """A name's syllables in, and a number's digits out."""
        return Shape(self.syllables, self.digits, DIGITS + len(SYLLABLES), DIGITS)

    def supply(self, wanted: int) -> int:
        """Returns `wanted`, or the number of names if that is smaller."""
        return min(wanted, self.total())

    def total(self) -> int:
        """Returns how many different names there are."""
        return int(len(SYLLABLES) ** self.syllables)

    def draw(self, seed: int, size: int) -> Examples:
        """Returns `size` distinct names, each with a random number."""
        names = distinct_rows(stream(seed, "inputs"), len(SYLLABLES), self.syllables, size)
        numbers = stream(seed, "labels").integers(DIGITS, size=(size, self.digits), dtype=np.int16)
        return Examples(names + np.int16(DIGITS), numbers)

    def describe(self, tokens: list[int], answer: list[int]) -> tuple[str, str]:
        """Returns a name, in words of two syllables, and its digits."""
        parts = [SYLLABLES[token - DIGITS] for token in tokens]
        words = ["".join(parts[start : start + 2]) for start in range(0, len(parts), 2)]
        # The digits stand apart, so that no tokenizer joins them into thousands of tokens.
        return f"{' '.join(words).title()}:", " ".join(map(str, answer))

    def bits_per_example(self) -> float:
        """Returns the bits in one number and its suffix."""
        return self.digits * math.log2(DIGITS) + self.suffix_bits

    def _how_to_get_more(self) -> str:
        """Names the setting that gives more examples."""
        return "; task.syllables gives more names"
