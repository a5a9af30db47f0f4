"""What every task provides, and the random-suffix probe that any of them can carry."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from memlab.errors import SettingError
from memlab.randomness import stream
from memlab.settings import Between, Component
from memlab.tasks.sampling import Tokens

COUNTABLE = 2**24  # examples that may be listed one by one to count them


@dataclass(frozen=True)
class Shape:
    """All that a model needs to know about a task.

    Every token is below `vocabulary`. Inputs and targets may each use only the first part of it.
    Where targets vary in length, each ends with `end_token`, which is repeated to pad it.
    """

    input_length: int
    target_length: int
    vocabulary: int
    target_vocabulary: int = 0  # left out: the whole vocabulary
    input_vocabulary: int = 0
    end_token: int | None = None

    def __post_init__(self) -> None:
        for name in ("target_vocabulary", "input_vocabulary"):
            object.__setattr__(self, name, getattr(self, name) or self.vocabulary)

    def scored(self, targets: Any) -> Any:
        """Which target tokens count: all but the padding. It takes an array or a tensor."""
        ends = targets == (-1 if self.end_token is None else self.end_token)
        return ends.cumsum(-1) <= ends


@dataclass(frozen=True)
class Examples:
    inputs: Tokens
    targets: Tokens  # the answer, then the suffix if there is one
    # Named parts whose accuracy is reported apart, each as a flag for every example.
    subsets: dict[str, NDArray[np.bool_]] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Task(Component, ABC):
    suffix_bits: Annotated[int, Between(0, 64)]

    @property
    @abstractmethod
    def answer_shape(self) -> Shape:
        """The shape without the suffix."""

    @abstractmethod
    def supply(self, wanted: int) -> int:
        """The largest training set, up to `wanted`, that exists."""

    @abstractmethod
    def draw(self, seed: int, size: int) -> Examples:
        """Distinct examples without a suffix; a smaller size gives a prefix of a larger one."""

    @abstractmethod
    def describe(self, tokens: list[int], answer: list[int]) -> tuple[str, str]:
        """An input and its answer as text."""

    def validation_set(self) -> Examples | None:
        return None

    def total(self) -> int:
        """All the training examples that the task can supply, of which `size=30%` is a share."""
        if (found := self.supply(COUNTABLE)) == COUNTABLE:
            raise SettingError("size: this task has too many examples to count; give a number")
        return found

    def notes(self) -> list[str]:
        """Sentences about the data that a reader of the results should see."""
        return []

    def cells(self, answers: Tokens) -> NDArray[np.int64]:
        """For each answer token, the position under which its accuracy is reported."""
        return np.broadcast_to(np.arange(answers.shape[1]), answers.shape)

    def bits_per_example(self) -> float | None:
        """The information in one target, where targets are random."""
        return None

    @property
    def shape(self) -> Shape:
        plain = self.answer_shape
        bit_tokens = 2 if self.suffix_bits else 0
        return Shape(
            plain.input_length,
            plain.target_length + self.suffix_bits,
            plain.vocabulary + bit_tokens,
        )

    def check_size(self, size: int, key: str) -> None:
        if (largest := self.supply(size)) < size:
            raise SettingError(f"{key}={size}: this task has at most {largest:,} training examples")

    def training_set(self, seed: int, size: int) -> Examples:
        self.check_size(size, "size")
        return self._with_suffix(self.draw(seed, size), stream(seed, "suffix"))

    def _with_suffix(self, examples: Examples, rng: np.random.Generator) -> Examples:
        if not self.suffix_bits:
            return examples
        bits = rng.random((len(examples.inputs), self.suffix_bits), np.float32) < 0.5
        suffix = bits.astype(np.int16) + np.int16(self.answer_shape.vocabulary)
        return Examples(examples.inputs, np.hstack([examples.targets, suffix]))

    def as_text(self, examples: Examples) -> list[tuple[str, str]]:
        plain = self.answer_shape
        rows = []
        for tokens, target in zip(examples.inputs.tolist(), examples.targets.tolist(), strict=True):
            question, answer = self.describe(tokens, target[: plain.target_length])
            bits = [str(token - plain.vocabulary) for token in target[plain.target_length :]]
            rows.append((question, " ".join([answer, *bits])))
        return rows
