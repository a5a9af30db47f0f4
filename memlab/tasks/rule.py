"""Tasks whose answer follows from the input, so that a held-out set means something."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Literal

import numpy as np
from numpy.typing import NDArray

from memlab.errors import SettingError
from memlab.randomness import stream
from memlab.settings import Between
from memlab.tasks.base import COUNTABLE, Examples, Task
from memlab.tasks.sampling import CHUNK, Tokens, count_rows, distinct_rows, fingerprints

HELD_OUT_TARGETS = 10  # `split=target` holds out one distinct target in this many


@dataclass(frozen=True, kw_only=True)
class RuleTask(Task):
    """An input is a row of `input_length` digits in some base; every row is a valid input."""

    held_out: Annotated[int, Between(1, 1_000_000)]
    split: Literal["input", "target"]

    @property
    @abstractmethod
    def base(self) -> int: ...

    @abstractmethod
    def solve(self, rows: Tokens) -> Tokens:
        """The answers' tokens."""

    def tokenize(self, rows: Tokens) -> Tokens:
        return rows

    def supply(self, wanted: int) -> int:
        length = self.answer_shape.input_length
        universe = int(self.base**length)
        if self.split == "input":
            available, left = universe - 1, universe - self.held_out
        else:
            available = count_rows(self.base, length, self._has_held_out_target, self.held_out)
            left = count_rows(self.base, length, self._may_train_on, wanted)
        if available < self.held_out:
            raise SettingError(
                f"task.held_out={self.held_out}: this task can hold out at most {available:,}"
            )
        return min(wanted, left)

    def total(self) -> int:
        universe = int(self.base**self.answer_shape.input_length)
        if self.split == "target" and universe > COUNTABLE:
            raise SettingError(
                "size: with task.split=target this task has too many examples to count; "
                "give a number"
            )
        return self.supply(universe)

    def draw(self, seed: int, size: int) -> Examples:
        length = self.answer_shape.input_length
        rows = distinct_rows(stream(seed, "inputs"), self.base, length, size, self._may_train_on)
        return Examples(self.tokenize(rows), self._answers(rows))

    def validation_set(self) -> Examples:
        rows = self._held_out_rows
        examples = Examples(self.tokenize(rows), self._answers(rows))
        return self._with_suffix(examples, stream(0, "held-out suffix"))

    @cached_property
    def _held_out_rows(self) -> Tokens:
        self.supply(1)
        keep = self._has_held_out_target if self.split == "target" else None
        length = self.answer_shape.input_length
        return distinct_rows(stream(0, "held out"), self.base, length, self.held_out, keep)

    def _may_train_on(self, rows: Tokens) -> NDArray[np.bool_]:
        if self.split == "target":
            return ~self._has_held_out_target(rows)
        return ~np.isin(fingerprints(rows), fingerprints(self._held_out_rows))

    def _has_held_out_target(self, rows: Tokens) -> NDArray[np.bool_]:
        return np.equal(fingerprints(self._target_values(rows)) % HELD_OUT_TARGETS, 0)

    def _target_values(self, rows: Tokens) -> Tokens:
        """What makes two targets the same; it must not depend on the encoding."""
        return self._answers(rows)

    def _answers(self, rows: Tokens) -> Tokens:
        return np.vstack([self.solve(rows[i : i + CHUNK]) for i in range(0, len(rows), CHUNK)])


def blanks_last(tokens: Tokens, blank: int) -> Tokens:
    """Closes the gaps in each row and moves its blanks to the end."""
    filled = tokens != blank
    packed = np.full_like(tokens, blank)
    packed[np.arange(tokens.shape[1]) < filled.sum(1, keepdims=True)] = tokens[filled]
    return packed
