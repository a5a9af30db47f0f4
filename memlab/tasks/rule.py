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
from memlab.store import migrations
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
# memlab's settings for a user's rule, which the rule's own arguments must not be named after.
OPTIONAL = (
    "min_length",
    "target_length",
    "target_vocabulary",
    "noise",
    "entropy",
    "random_labels",
    "zipf",
    "repeated_size",
    "repeated_share",
)


@dataclass(frozen=True, kw_only=True)
class RuleTask(Task):
    """An input is a row of `input_length` digits in some base; every row is a valid input."""

    held_out: Annotated[int, Between(1, 1_000_000)]
    split: Literal["input", "target"]

    @property
    @abstractmethod
    def base(self) -> int:
        """How many values each digit of an input can have."""

    @abstractmethod
    def solve(self, rows: Tokens) -> Tokens:
        """Returns the tokens of the answer to each row of digits."""

    def tokenize(self, rows: Tokens) -> Tokens:
        """Returns rows of digits as the tokens that a model reads; by default, as they are."""
        return rows

    @property
    def shortest(self) -> int | None:
        """The least length of an input, if they vary. The token `base` pads them on the left."""
        return None

    @property
    def validation_size(self) -> int:
        """How many examples are held out."""
        return self.held_out

    def supply(self, wanted: int) -> int:
        """Returns the size of the largest training set, up to `wanted`, beside the held-out set."""
        if self._can_hold_out < self.held_out:
            raise SettingError(
                f"task.held_out={self.held_out}: "
                f"this task can hold out at most {self._can_hold_out:,}"
            )
        if self.split == "input":
            return min(wanted, self._universe - self.held_out)
        return min(wanted, self._count(self._may_train_on, wanted))

    def total(self) -> int:
        """Returns how many inputs may be trained on, or refuses if they cannot be counted."""
        if self.split == "target" and self._universe > COUNTABLE:
            raise SettingError(
                "size: with task.split=target this task has too many examples to count; "
                "give a number"
            )
        return self.supply(self._universe)

    def draw(self, seed: int, size: int) -> Examples:
        """Returns `size` distinct inputs that are not held out, with their answers."""
        rows = self._sample(stream(seed, "inputs"), size, self._may_train_on)
        return Examples(self.tokenize(rows), self._answers(rows))

    def validation_set(self) -> Examples:
        """Returns the held-out examples, which are the same for every seed and size."""
        rows = self._held_out_rows
        examples = Examples(self.tokenize(rows), self._answers(rows))
        return self._with_suffix(examples, stream(0, "held-out suffix"))

    @cached_property
    def _universe(self) -> int:
        """How many different inputs there are."""
        longest = self.answer_shape.input_length
        return sum(self.base**length for length in range(self.shortest or longest, longest + 1))

    @cached_property
    def _can_hold_out(self) -> int:
        """How many inputs may be held out, counted only as far as `held_out`."""
        keep = self._may_hold_out
        return self._count(keep, self.held_out) if keep else self._universe - 1

    @property
    def _may_hold_out(self) -> Filter | None:
        """The test that a held-out input must pass, or None if any may be held out."""
        if self.split == "target":
            return self._has_held_out_target
        # Short inputs are few. Unchecked, the held-out set would take them all from training.
        return _set_aside if self.shortest else None

    @cached_property
    def _held_out_rows(self) -> Tokens:
        """The digits of the held-out inputs."""
        self.supply(1)
        return self._sample(stream(0, "held out"), self.held_out, self._may_hold_out)

    def _sample(self, rng: np.random.Generator, count: int, keep: Filter | None) -> Tokens:
        """Returns `count` distinct random inputs that pass `keep`."""
        length = self.answer_shape.input_length
        return distinct_rows(rng, self.base, length, count, keep, self.shortest)

    def _count(self, keep: Filter, enough: int) -> int:
        """Returns how many inputs pass `keep`, counted only until there are `enough`."""
        return count_rows(self.base, self.answer_shape.input_length, keep, enough, self.shortest)

    def _may_train_on(self, rows: Tokens) -> NDArray[np.bool_]:
        """Flags the inputs that are neither held out nor have a held-out target."""
        if self.split == "target":
            return ~self._has_held_out_target(rows)
        return ~np.isin(fingerprints(rows), fingerprints(self._held_out_rows))

    def _has_held_out_target(self, rows: Tokens) -> NDArray[np.bool_]:
        """Flags the inputs whose answer is set aside for validation, under `split=target`."""
        return in_chunks(lambda part: _set_aside(self._target_values(part)), rows, self._chunk)

    def _target_values(self, rows: Tokens) -> Tokens:
        """Returns the answers in a form that does not depend on their encoding."""
        return self._answers(rows)

    def _answers(self, rows: Tokens) -> Tokens:
        """Returns the answers to any number of inputs, solved a chunk at a time to save memory."""
        return in_chunks(self.solve, rows, self._chunk)

    @property
    def _chunk(self) -> int:
        """How many inputs are solved at once."""
        return min(CHUNK, 1 + SOLVED_TOKENS // self.answer_shape.target_length)


def _set_aside(rows: Tokens) -> NDArray[np.bool_]:
    """Flags one row in `SET_ASIDE`, by a hash of its content."""
    return np.equal(fingerprints(rows) % SET_ASIDE, 0)


def blanks_last(tokens: Tokens, blank: int) -> Tokens:
    """Returns the rows with their gaps closed, and their `blank` tokens moved to the end."""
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
        for key in OPTIONAL:
            if not getattr(self, key):
                continue
            with self.code.blamed("reading its arguments"):
                taken = key in inspect.signature(self.code.definition).parameters
            if taken:
                raise self._refusal(f"task.{key} is memlab's own setting; rename that argument")

    def identity(self) -> dict[str, Any]:
        """Returns the values that enter a trial's name."""
        return migrations.users_task_identity(super().identity())

    @property
    def base(self) -> int:
        """How many values each token of an input can have."""
        return self.vocabulary

    @property
    def shortest(self) -> int | None:
        """The least length of an input, if they vary."""
        return None if self.min_length == self.length else self.min_length

    @cached_property
    def answer_shape(self) -> Shape:
        """The shape of an example, found by trying the rule on a few inputs."""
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
        """Calls the rule on each input, and refuses an answer of a wrong length or vocabulary."""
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
        """Returns an input and its answer as numbers with spaces between, without padding."""
        written = takewhile(lambda token: token != self.answer_shape.end_token, answer)
        return " ".join(map(str, self._unpadded(tokens))), " ".join(map(str, written))

    @property
    def _answer_tokens(self) -> int:
        """How many different tokens an answer can have, not counting the end token."""
        return self.target_vocabulary or self.vocabulary

    @cached_property
    def _width(self) -> int:
        """The tokens in a target, its end included."""
        if self.target_length:
            return self.target_length + 1
        return len(self._answer([0] * self.length))

    @cached_property
    def _rule(self) -> Callable[[list[int]], Sequence[int] | int]:
        """The user's function, or an instance of their class, with its arguments filled in."""
        definition = self.code.definition
        if isinstance(definition, type):
            return definition(**self.code.arguments)
        return functools.partial(definition, **self.code.arguments)

    def _unpadded(self, row: list[int]) -> list[int]:
        """Returns an input without the padding on its left."""
        return row[row.count(self.base) :]

    def _answer(self, row: list[int]) -> list[int]:
        """Returns the rule's answer to one input as a list. An error names the user's code."""
        with self.code.blamed("calling it"):
            return np.ravel(self._rule(list(row))).tolist()

    def _refusal(self, reason: str) -> SettingError:
        """Returns the error that names the user's rule, and gives the reason."""
        return SettingError(f"{self.code.key}={self.code.target}: {reason}")
