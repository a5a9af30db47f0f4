"""A task from the user's own rule: a function, or a callable class, from tokens to tokens."""

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import Annotated

import numpy as np

from memlab.config.settings import Between, added_later
from memlab.config.user_code import UserCode
from memlab.errors import SettingError
from memlab.tasks.base import Shape, StatedEntropy
from memlab.tasks.limits import MAX_LENGTH, Vocabulary
from memlab.tasks.randomness import stream
from memlab.tasks.rule import RuleTask
from memlab.tasks.sampling import Tokens, distinct_rows

Length = Annotated[int, Between(1, MAX_LENGTH)]
SAMPLE = 64  # inputs on which the rule is checked before any training
OPTIONAL = ("min_length", "target_length", "target_vocabulary", "noise", "entropy")


@dataclass(frozen=True, kw_only=True)
class UserTask(RuleTask, StatedEntropy):
    name = "custom"

    code: UserCode
    length: Length
    vocabulary: Vocabulary
    answer_vocabulary: Vocabulary | None
    min_length: Length | None = added_later(None)
    target_length: Length | None = added_later(None)  # the longest answer, if they vary
    target_vocabulary: Vocabulary | None = added_later(None)

    def __post_init__(self) -> None:
        if (self.min_length or 0) > self.length:
            raise SettingError(
                f"task.min_length={self.min_length}: must be at most task.length={self.length}"
            )
        if self.target_vocabulary and self.answer_vocabulary:
            raise SettingError(
                "task.target_vocabulary: give it or task.answer_vocabulary, not both"
            )
        for key in (key for key in OPTIONAL if getattr(self, key)):
            with self.code.blamed("reading its arguments"):
                taken = key in inspect.signature(self.code.found).parameters
            if taken:
                raise self._refusal(f"task.{key} is memlab's own setting; rename that argument")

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
                key = "target_vocabulary" if self.target_vocabulary else "answer_vocabulary"
                raise self._refusal(
                    f"{row} gave {answer}; tokens must be whole numbers below "
                    f"task.{key}={len(allowed)}"
                )
            target[: len(answer)] = answer
        return targets

    def describe(self, tokens: list[int], answer: list[int]) -> tuple[str, str]:
        written = takewhile(lambda token: token != self.answer_shape.end_token, answer)
        return " ".join(map(str, self._unpadded(tokens))), " ".join(map(str, written))

    @property
    def _answer_tokens(self) -> int:
        return self.target_vocabulary or self.answer_vocabulary or self.vocabulary

    @cached_property
    def _width(self) -> int:
        """The tokens in a target, its end included."""
        if self.target_length:
            return self.target_length + 1
        return len(self._answer([0] * self.length))

    @cached_property
    def _rule(self) -> Callable[[list[int]], Sequence[int] | int]:
        found, arguments = self.code.found, self.code.arguments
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
