"""A task from the user's own rule: a function, or a callable class, from tokens to tokens."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np

from memlab.errors import SettingError
from memlab.randomness import stream
from memlab.settings import Between
from memlab.tasks.base import Shape
from memlab.tasks.rule import RuleTask
from memlab.tasks.sampling import Tokens
from memlab.user_code import UserCode

Vocabulary = Annotated[int, Between(2, 30_000)]
SAMPLE = 64  # inputs on which the rule is checked before any training


@dataclass(frozen=True, kw_only=True)
class UserTask(RuleTask):
    name = "custom"

    code: UserCode
    length: Annotated[int, Between(1, 4096)]
    vocabulary: Vocabulary
    answer_vocabulary: Vocabulary | None

    @property
    def base(self) -> int:
        return self.vocabulary

    @cached_property
    def answer_shape(self) -> Shape:
        rows = stream(0, "check").integers(self.base, size=(SAMPLE, self.length), dtype=np.int16)
        if not np.array_equal(self.solve(rows), self.solve(rows)):
            raise self._refusal("it must give the same answer whenever it gets the same input")
        vocabulary = max(self.vocabulary, self.answer_vocabulary or 0)
        return Shape(self.length, self._answer_length, vocabulary)

    def solve(self, rows: Tokens) -> Tokens:
        allowed = range(self.answer_vocabulary or self.vocabulary)
        answers = [self._answer(row) for row in rows.tolist()]
        for row, answer in zip(rows.tolist(), answers, strict=True):
            if not answer or len(answer) != self._answer_length:
                raise self._refusal(f"{row} gave {answer}; answers must all have one length")
            if not all(token in allowed for token in answer):
                raise self._refusal(
                    f"{row} gave {answer}; tokens must be whole numbers below "
                    f"task.answer_vocabulary={len(allowed)}"
                )
        return np.array(answers, np.int16)

    def describe(self, tokens: list[int], answer: list[int]) -> tuple[str, str]:
        return " ".join(map(str, tokens)), " ".join(map(str, answer))

    @cached_property
    def _answer_length(self) -> int:
        return len(self._answer([0] * self.length))

    @cached_property
    def _rule(self) -> Callable[[list[int]], Sequence[int] | int]:
        found, arguments = self.code.found, self.code.arguments
        if isinstance(found, type):
            return found(**arguments)
        return functools.partial(found, **arguments)

    def _answer(self, row: list[int]) -> list[int]:
        with self.code.blamed("calling it"):
            return np.ravel(self._rule(row)).tolist()

    def _refusal(self, reason: str) -> SettingError:
        return SettingError(f"{self.code.key}={self.code.target}: {reason}")
