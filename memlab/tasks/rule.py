"""Tasks whose answer follows from the input by a rule, which may be the user's own function."""

import functools
import inspect
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray

from memlab.config.settings import Between, added_later
from memlab.config.user_code import UserCode
from memlab.errors import SettingError
from memlab.tasks.base import (
    COUNTABLE,
    MAX_LENGTH,
    Examples,
    Shape,
    StatedEntropy,
    Task,
    Vocabulary,
)
from memlab.tasks.randomness import (
    CHUNK,
    Filter,
    Tokens,
    count_rows,
    distinct_rows,
    fingerprints,
    in_chunks,
    stream,
)

SET_ASIDE = 10  # one in this many distinct targets, or inputs of varying length, may be held out
SOLVED_TOKENS = 2**23  # of the answers that are worked out at once
Length = Annotated[int, Between(1, MAX_LENGTH)]
SAMPLE = 64  # inputs on which the rule is checked before any training
OPTIONAL: tuple[str, ...] = ("min_length", "target_length", "target_vocabulary", "noise", "entropy")
OPTIONAL += ("random_labels", "zipf", "repeated_size", "repeated_share")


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
        """The answers in a form that does not depend on their encoding, for `split=target`."""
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


@dataclass(frozen=True, kw_only=True)
class UserTask(RuleTask, StatedEntropy):
    """The user's own rule: a function, or a callable class, from tokens to tokens."""

    name = "custom"

    code: UserCode
    length: Length
    vocabulary: Vocabulary
    min_length: Length | None = added_later(None)
    target_length: Length | None = added_later(None)  # the longest answer, if they vary
    target_vocabulary: Vocabulary | None = added_later(None)

    def __post_init__(self) -> None:
        if (self.min_length or 0) > self.length:
            raise SettingError(
                f"task.min_length={self.min_length}: must be at most task.length={self.length}"
            )
        for key in (key for key in OPTIONAL if getattr(self, key)):
            with self.code.blamed("reading its arguments"):
                taken = key in inspect.signature(self.code.definition).parameters
            if taken:
                raise self._refusal(f"task.{key} is memlab's own setting; rename that argument")

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"answer_vocabulary": None}  # part of stored trials' names

    @property
    def base(self) -> int:
        return self.vocabulary

    @property
    def shortest(self) -> int | None:
        return None if self.min_length == self.length else self.min_length

    @cached_property
    def answer_shape(self) -> Shape:
        count = min(SAMPLE, self.base**self.length)
        rng = stream(0, "check")
        rows = distinct_rows(rng, self.base, self.length, count, shortest=self.shortest)
        if not np.array_equal(self.solve(rows), self.solve(rows)):
            raise self._refusal("it must give the same answer whenever it gets the same input")
        if not (self.shortest or self.target_length or self.target_vocabulary):
            return Shape(self.length, self._width, max(self.vocabulary, self._answer_tokens))
        read = self.vocabulary + bool(self.shortest)
        written = self._answer_tokens + bool(self.target_length)
        end = self._answer_tokens if self.target_length else None
        return Shape(self.length, self._width, max(read, written), written, read, end)

    def solve(self, rows: Tokens) -> Tokens:
        allowed = range(self._answer_tokens)
        targets = np.full((len(rows), self._width), self._answer_tokens, np.int16)  # end tokens
        for row, target in zip(map(self._unpadded, rows.tolist()), targets, strict=True):
            answer = self._answer(row)
            if self.target_length and len(answer) > self.target_length:
                raise self._refusal(
                    f"{row} gave {answer}, which is longer than "
                    f"task.target_length={self.target_length}"
                )
            if not self.target_length and (not answer or len(answer) != self._width):
                raise self._refusal(
                    f"{row} gave {answer}; answers must all have one length, "
                    "unless task.target_length gives the longest"
                )
            if not all(token in allowed for token in answer):
                raise self._refusal(
                    f"{row} gave {answer}; tokens must be whole numbers below "
                    f"task.target_vocabulary={len(allowed)}"
                )
            target[: len(answer)] = answer
        return targets

    def describe(self, tokens: list[int], answer: list[int]) -> tuple[str, str]:
        written = takewhile(lambda token: token != self.answer_shape.end_token, answer)
        return " ".join(map(str, self._unpadded(tokens))), " ".join(map(str, written))

    @property
    def _answer_tokens(self) -> int:
        return self.target_vocabulary or self.vocabulary

    @cached_property
    def _width(self) -> int:
        """The tokens in a target, its end included."""
        if self.target_length:
            return self.target_length + 1
        return len(self._answer([0] * self.length))

    @cached_property
    def _rule(self) -> Callable[[list[int]], Sequence[int] | int]:
        found, arguments = self.code.definition, self.code.arguments
        if isinstance(found, type):
            return found(**arguments)
        return functools.partial(found, **arguments)

    def _unpadded(self, row: list[int]) -> list[int]:
        return row[row.count(self.base) :]

    def _answer(self, row: list[int]) -> list[int]:
        with self.code.blamed("calling it"):
            return np.ravel(self._rule(list(row))).tolist()

    def _refusal(self, reason: str) -> SettingError:
        return SettingError(f"{self.code.key}={self.code.target}: {reason}")
