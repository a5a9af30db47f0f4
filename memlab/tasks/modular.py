"""Modular arithmetic on two numbers: the task on which grokking was first seen."""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np

from memlab.config.settings import Between
from memlab.errors import SettingError
from memlab.tasks.base import Shape
from memlab.tasks.randomness import Tokens
from memlab.tasks.rule import RuleTask

OPERATIONS = {"add": np.add, "subtract": np.subtract, "multiply": np.multiply}


@dataclass(frozen=True, kw_only=True)
class Modular(RuleTask):
    """The sum, difference or product of two residues.

    Each residue is one token, so that nothing about its size shows.
    """

    name = "modular"

    modulus: Annotated[int, Between(2, 30_000)]
    operation: Literal["add", "subtract", "multiply"]

    def __post_init__(self) -> None:
        if self.split == "target":
            raise SettingError(
                "task.split=target: a modular answer is one token, and a model cannot learn "
                "to write one that is never a training target; use task.split=input"
            )

    @property
    def base(self) -> int:
        """How many residues there are."""
        return self.modulus

    @property
    def answer_shape(self) -> Shape:
        """Two residues in, and one out."""
        return Shape(2, 1, self.modulus)

    def solve(self, rows: Tokens) -> Tokens:
        """Returns the operation's result for each pair, modulo `modulus`."""
        a, b = np.hsplit(rows.astype(np.int64), 2)
        answers: Tokens = (OPERATIONS[self.operation](a, b) % self.modulus).astype(np.int16)
        return answers

    def describe(self, tokens: list[int], answer: list[int]) -> tuple[str, str]:
        """Returns the two residues and the answer as numbers."""
        return " ".join(map(str, tokens)), str(answer[0])
