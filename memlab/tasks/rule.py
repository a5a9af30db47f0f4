"""Tasks whose answer follows from the input, so that a held-out set means something."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Literal

import numpy as np
from numpy.typing import NDArray

from memlab.config.settings import Between
from memlab.errors import SettingError
from memlab.tasks.base import Examples, Task
from memlab.tasks.limits import COUNTABLE
from memlab.tasks.randomness import stream
from memlab.tasks.sampling import (
    CHUNK,
    Filter,
    Tokens,
    count_rows,
    distinct_rows,
    fingerprints,
    in_chunks,
)

SET_ASIDE = 10  # one in this many distinct targets, or inputs of varying length, may be held out
SOLVED_TOKENS = 2**23  # of the answers that are worked out at once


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

    @property
    def shortest(self) -> int | None:
        """Set where inputs vary in length. The token `base` then pads them on the left."""
        return None

    @property
    def validation_size(self) -> int:
        return self.held_out

    def supply(self, wanted: int) -> int:
        if self._can_hold_out < self.held_out:
            raise SettingError(
                f"task.held_out={self.held_out}: "
                f"this task can hold out at most {self._can_hold_out:,}"
            )
        if self.split == "input":
            return min(wanted, self._universe - self.held_out)
        return min(wanted, self._count(self._may_train_on, wanted))

    def total(self) -> int:
        if self.split == "target" and self._universe > COUNTABLE:
            raise SettingError(
                "size: with task.split=target this task has too many examples to count; "
                "give a number"
            )
        return self.supply(self._universe)

    def draw(self, seed: int, size: int) -> Examples:
        rows = self._sample(stream(seed, "inputs"), size, self._may_train_on)
        return Examples(self.tokenize(rows), self._answers(rows))

    def validation_set(self) -> Examples:
        rows = self._held_out_rows
        examples = Examples(self.tokenize(rows), self._answers(rows))
        return self._with_suffix(examples, stream(0, "held-out suffix"))

    @cached_property
    def _universe(self) -> int:
        longest = self.answer_shape.input_length
        return sum(self.base**length for length in range(self.shortest or longest, longest + 1))

    @cached_property
    def _can_hold_out(self) -> int:
        keep = self._may_hold_out
        return self._count(keep, self.held_out) if keep else self._universe - 1

    @property
    def _may_hold_out(self) -> Filter | None:
        if self.split == "target":
            return self._has_held_out_target
        # Short inputs are few. Unchecked, the held-out set would take them all from training.
        return _set_aside if self.shortest else None

    @cached_property
    def _held_out_rows(self) -> Tokens:
        self.supply(1)
        return self._sample(stream(0, "held out"), self.held_out, self._may_hold_out)

    def _sample(self, rng: np.random.Generator, count: int, keep: Filter | None) -> Tokens:
        length = self.answer_shape.input_length
        return distinct_rows(rng, self.base, length, count, keep, self.shortest)

    def _count(self, keep: Filter, enough: int) -> int:
        return count_rows(self.base, self.answer_shape.input_length, keep, enough, self.shortest)

    def _may_train_on(self, rows: Tokens) -> NDArray[np.bool_]:
        if self.split == "target":
            return ~self._has_held_out_target(rows)
        return ~np.isin(fingerprints(rows), fingerprints(self._held_out_rows))

    def _has_held_out_target(self, rows: Tokens) -> NDArray[np.bool_]:
        return in_chunks(lambda part: _set_aside(self._target_values(part)), rows, self._chunk)

    def _target_values(self, rows: Tokens) -> Tokens:
        """What makes two targets the same; it must not depend on the encoding."""
        return self._answers(rows)

    def _answers(self, rows: Tokens) -> Tokens:
        return in_chunks(self.solve, rows, self._chunk)

    @property
    def _chunk(self) -> int:
        return min(CHUNK, 1 + SOLVED_TOKENS // self.answer_shape.target_length)


def _set_aside(rows: Tokens) -> NDArray[np.bool_]:
    return np.equal(fingerprints(rows) % SET_ASIDE, 0)


def blanks_last(tokens: Tokens, blank: int) -> Tokens:
    """Closes the gaps in each row and moves its blanks to the end."""
    filled = tokens != blank
    packed = np.full_like(tokens, blank)
    packed[np.arange(tokens.shape[1]) < filled.sum(1, keepdims=True)] = tokens[filled]
    return packed
