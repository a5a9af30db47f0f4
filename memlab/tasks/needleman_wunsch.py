"""Two strings in, their whole global-alignment score matrix out, row by row."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Literal

import numpy as np
from numpy.typing import NDArray

from memlab.errors import SettingError
from memlab.settings import Between
from memlab.tasks.base import Shape
from memlab.tasks.rule import RuleTask, blanks_last
from memlab.tasks.sampling import Tokens

Score = Annotated[int, Between(-100, 100)]
CHARACTERS = "0123456789-,_"  # the comma ends a cell and the underscore pads


@dataclass(frozen=True, kw_only=True)
class NeedlemanWunsch(RuleTask):
    name = "needleman_wunsch"

    length: Annotated[int, Between(1, 48)]
    alphabet: str
    match: Score
    mismatch: Score
    gap: Score
    encoding: Literal["cell", "char"]

    def __post_init__(self) -> None:
        letters = self.alphabet
        if not (2 <= len(set(letters)) == len(letters) and letters.isalnum()):
            raise SettingError(
                f"task.alphabet={letters}: give two or more different letters, such as ACGT"
            )

    @property
    def base(self) -> int:
        return len(self.alphabet)

    @cached_property
    def answer_shape(self) -> Shape:
        low, high = self._bounds
        if self.encoding == "cell":
            return Shape(2 * self.length, len(low), self.base + len(self._scores))
        longest = sum(max(len(str(a)), len(str(b))) + 1 for a, b in zip(low, high, strict=True))
        return Shape(2 * self.length, longest, self.base + len(CHARACTERS))

    def solve(self, rows: Tokens) -> Tokens:
        cells = self._target_values(rows) - np.int16(self._scores.start)
        if self.encoding == "cell":
            return cells + np.int16(self.base)
        spelled = self._spellings[cells].reshape(len(rows), -1)
        return blanks_last(spelled, self._token("_"))[:, : self.answer_shape.target_length]

    def cells(self, answers: Tokens) -> NDArray[np.int64]:
        if self.encoding == "cell":
            return super().cells(answers)
        ends = answers == self._token(",")
        # Padding counts toward the last cell.
        return np.minimum(ends.cumsum(1) - ends, (self.length + 1) ** 2 - 1)

    def describe(self, tokens: list[int], answer: list[int]) -> tuple[str, str]:
        letters = "".join(self.alphabet[token] for token in tokens)
        if self.encoding == "cell":
            scores = [str(self._scores[token - self.base]) for token in answer]
        else:
            scores = "".join(CHARACTERS[token - self.base] for token in answer).split(",")[:-1]
        return f"{letters[: self.length]} {letters[self.length :]}", " ".join(scores)

    def _target_values(self, rows: Tokens) -> Tokens:
        first, second = np.split(np.ascontiguousarray(rows.T), 2)
        return self._matrices(first[:, None] == second[None, :])

    def _matrices(self, same_letter: NDArray[np.bool_]) -> Tokens:
        """From [i, j, example] to a flat matrix per example."""
        side = self.length + 1
        pair = np.where(same_letter, np.int16(self.match), np.int16(self.mismatch))
        table = np.empty((side, side, same_letter.shape[2]), np.int16)
        table[0, :] = table[:, 0] = self.gap * np.arange(side)[:, None]
        for i in range(1, side):
            for j in range(1, side):
                gapped = np.maximum(table[i - 1, j], table[i, j - 1]) + self.gap
                table[i, j] = np.maximum(table[i - 1, j - 1] + pair[i - 1, j - 1], gapped)
        return np.ascontiguousarray(table.reshape(side * side, -1).T)

    @cached_property
    def _bounds(self) -> tuple[list[int], list[int]]:
        """Each cell is monotone in the pair scores, so all or no letters matching bound it."""
        extremes = self._matrices(np.broadcast_to([False, True], (self.length, self.length, 2)))
        return extremes.min(0).tolist(), extremes.max(0).tolist()

    @cached_property
    def _scores(self) -> range:
        low, high = self._bounds
        return range(min(low), max(high) + 1)

    @cached_property
    def _spellings(self) -> Tokens:
        words = [f"{score}," for score in self._scores]
        width = max(map(len, words))
        return np.array([[self._token(c) for c in w.ljust(width, "_")] for w in words], np.int16)

    def _token(self, character: str) -> int:
        return self.base + CHARACTERS.index(character)
