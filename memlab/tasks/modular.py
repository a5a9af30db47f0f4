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
    """Each residue is one token, so that nothing about its size shows."""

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
        return self.modulus

    @property
    def answer_shape(self) -> Shape:
        return Shape(2, 1, self.modulus)

    def solve(self, rows: Tokens) -> Tokens:
        a, b = np.hsplit(rows.astype(np.int64), 2)
        answers: Tokens = (OPERATIONS[self.operation](a, b) % self.modulus).astype(np.int16)
        return answers

    def describe(self, tokens: list[int], answer: list[int]) -> tuple[str, str]:
        return " ".join(map(str, tokens)), str(answer[0])
