"""Decimal addition and multiplication: the second paper's short-output controls."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from memlab.config.settings import Between
from memlab.tasks.base import Shape
from memlab.tasks.randomness import Tokens
from memlab.tasks.rule import RuleTask, blanks_last

BLANK = 10
Digits = NDArray[np.int32]  # [decimal place, example], most significant first


@dataclass(frozen=True, kw_only=True)
class Arithmetic(RuleTask):
    """Two decimal numbers, blank-padded on the left, and an answer blank-padded on the right."""

    digits: Annotated[int, Between(1, 100)]

    @abstractmethod
    def column_totals(self, a: Digits, b: Digits) -> Digits:
        """Returns each decimal place of the answer before carrying."""

    @property
    def base(self) -> int:
        """How many values a digit can have."""
        return 10

    @property
    def answer_shape(self) -> Shape:
        """Two operands in, and as many digits out as the longest answer has."""
        nothing = np.zeros((self.digits, 0), np.int32)
        return Shape(2 * self.digits, len(self.column_totals(nothing, nothing)), BLANK + 1)

    def tokenize(self, rows: Tokens) -> Tokens:
        """Returns the operands with blanks for their leading zeros."""
        return np.hstack([_without_leading_zeros(operand) for operand in np.hsplit(rows, 2)])

    def solve(self, rows: Tokens) -> Tokens:
        """Returns each answer's digits, carried and without leading zeros."""
        totals = self.column_totals(*np.split(np.ascontiguousarray(rows.T, np.int32), 2))
        for place in range(len(totals) - 1, 0, -1):
            carry, totals[place] = np.divmod(totals[place], 10)
            totals[place - 1] += carry
        return blanks_last(_without_leading_zeros(totals.T.astype(np.int16)), BLANK)

    def describe(self, tokens: list[int], answer: list[int]) -> tuple[str, str]:
        """Returns the two operands and the answer as decimal numbers."""
        a, b, result = (
            "".join(str(token) for token in number if token != BLANK)
            for number in (tokens[: self.digits], tokens[self.digits :], answer)
        )
        return f"{a} {b}", result


@dataclass(frozen=True, kw_only=True)
class Addition(Arithmetic):
    """The sum of two numbers of up to `digits` digits."""

    name = "addition"

    def column_totals(self, a: Digits, b: Digits) -> Digits:
        """Returns the digits' sums, under an empty place for the last carry."""
        return np.pad(a + b, ((1, 0), (0, 0)))


@dataclass(frozen=True, kw_only=True)
class Multiplication(Arithmetic):
    """The product of two numbers of up to `digits` digits."""

    name = "multiplication"

    def column_totals(self, a: Digits, b: Digits) -> Digits:
        """Returns the column sums of long multiplication."""
        totals = np.zeros((2 * self.digits, a.shape[1]), np.int32)
        for place, digit in enumerate(a, start=1):
            totals[place : place + self.digits] += digit * b
        return totals


def _without_leading_zeros(numbers: Tokens) -> Tokens:
    """Returns rows of digits with `BLANK` in place of their leading zeros."""
    leading = np.logical_and.accumulate(numbers == 0, axis=1)
    leading[:, -1] = False  # zero itself keeps a digit
    return np.where(leading, np.int16(BLANK), numbers)
