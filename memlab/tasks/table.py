"""Tasks whose input is two strings, and whose target is their dynamic-programming table."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Literal

import numpy as np
from numpy.typing import NDArray

from memlab.config.settings import Between, added_later
from memlab.errors import SettingError
from memlab.tasks.base import Shape
from memlab.tasks.randomness import Tokens
from memlab.tasks.rule import RuleTask, blanks_last

Cells = NDArray[np.int16]
CHARACTERS = "0123456789-,_"  # the comma ends a cell and the underscore pads


@dataclass(frozen=True, kw_only=True)
class TableTask(RuleTask):
    """Cell (i, j) is about the first i letters of one string and the first j of the other."""

    length: Annotated[int, Between(1, 48)]
    alphabet: str
    encoding: Literal["cell", "char"]
    order: Literal["row", "column", "antidiagonal"] = added_later("row")

    def __post_init__(self) -> None:
        letters = self.alphabet
        if not (2 <= len(set(letters)) == len(letters) and letters.isalnum()):
            raise SettingError(
                f"task.alphabet={letters}: give two or more different letters, such as ACGT"
            )

    @abstractmethod
    def border(self, letters: int) -> int:
        """Returns a cell of the first row or column: the value for so many letters against none."""

    @abstractmethod
    def recur(self, diagonal: Cells, up: Cells, left: Cells, same: NDArray[np.bool_]) -> Cells:
        """Returns one cell of every example's table, from its three neighbours.

        `same` says whether the cell's two letters match. The result must be monotone in the
        neighbours, for `_bounds`.
        """

    @property
    def base(self) -> int:
        """How many letters there are."""
        return len(self.alphabet)

    @cached_property
    def answer_shape(self) -> Shape:
        """Two strings in, and their table out, in as many tokens as the longest takes."""
        low, high = self._bounds
        if self.encoding == "cell":
            return Shape(2 * self.length, len(low), self.base + len(self._scores))
        longest = sum(max(len(str(a)), len(str(b))) + 1 for a, b in zip(low, high, strict=True))
        return Shape(2 * self.length, longest, self.base + len(CHARACTERS))

    def solve(self, rows: Tokens) -> Tokens:
        """Returns the tokens of each pair's table, in the chosen order and encoding."""
        cells = self._target_values(rows).take(self._written, 1) - np.int16(self._scores.start)
        if self.encoding == "cell":
            return cells + np.int16(self.base)
        spelled = self._spellings[cells].reshape(len(rows), -1)
        return blanks_last(spelled, self._token("_"))[:, : self.answer_shape.target_length]

    def cells(self, answers: Tokens) -> NDArray[np.int64]:
        """Returns, for each answer token, the row-major position of the cell that it belongs to."""
        if self.encoding == "cell":
            return np.broadcast_to(self._written, answers.shape)
        ends = answers == self._token(",")
        # Padding counts toward the last cell, which is the same in every order.
        return self._written[np.minimum(ends.cumsum(1) - ends, len(self._written) - 1)]

    def describe(self, tokens: list[int], answer: list[int]) -> tuple[str, str]:
        """Returns the two strings, and the table's cells in the order in which they are written."""
        letters = "".join(self.alphabet[token] for token in tokens)
        if self.encoding == "cell":
            scores = [str(self._scores[token - self.base]) for token in answer]
        else:
            scores = "".join(CHARACTERS[token - self.base] for token in answer).split(",")[:-1]
        return f"{letters[: self.length]} {letters[self.length :]}", " ".join(scores)

    def _target_values(self, rows: Tokens) -> Tokens:
        """Returns the cells row by row, so that `split=target` does not depend on `order`."""
        first, second = np.split(np.ascontiguousarray(rows.T), 2)
        return self._tables(first[:, None] == second[None, :])

    def _tables(self, same_letter: NDArray[np.bool_]) -> Cells:
        """Returns each example's row-major table, from which letters match: [i, j, example]."""
        side = self.length + 1
        table = np.empty((side, side, same_letter.shape[2]), np.int16)
        table[0, :] = table[:, 0] = [[self.border(letters)] for letters in range(side)]
        for i, j in np.ndindex(self.length, self.length):
            neighbours = table[i, j], table[i, j + 1], table[i + 1, j]
            table[i + 1, j + 1] = self.recur(*neighbours, same_letter[i, j])
        return np.ascontiguousarray(table.reshape(side * side, -1).T)

    @cached_property
    def _written(self) -> NDArray[np.int64]:
        """The cells' row-major positions, in the order in which the model writes them."""
        i, j = np.indices((self.length + 1, self.length + 1)).reshape(2, -1)
        line = {"row": i, "column": j, "antidiagonal": i + j}[self.order]
        return np.argsort(line, kind="stable")

    @cached_property
    def _bounds(self) -> tuple[list[int], list[int]]:
        """Each cell's lowest and highest value, which occur when all or no letters match."""
        extremes = self._tables(np.broadcast_to([False, True], (self.length, self.length, 2)))
        return extremes.min(0).tolist(), extremes.max(0).tolist()

    @cached_property
    def _scores(self) -> range:
        """Every value that a cell can have."""
        low, high = self._bounds
        return range(min(low), max(high) + 1)

    @cached_property
    def _spellings(self) -> Tokens:
        """For each of `_scores`, the tokens of its characters and a comma, padded to one width."""
        words = [f"{score}," for score in self._scores]
        width = max(map(len, words))
        return np.array([[self._token(c) for c in w.ljust(width, "_")] for w in words], np.int16)

    def _token(self, character: str) -> int:
        """Returns the token of a character of a written table."""
        return self.base + CHARACTERS.index(character)
