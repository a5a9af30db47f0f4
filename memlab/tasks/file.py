"""A task from the user's own file of inputs and targets."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray

from memlab.config.settings import Between, added_later, not_in_name, suggestion
from memlab.errors import SettingError
from memlab.tasks.base import MAX_LENGTH, Examples, Shape, StatedEntropy, Vectors
from memlab.tasks.randomness import Tokens, stream

if TYPE_CHECKING:
    from memlab.tasks.columns import Choice
    from memlab.tasks.corpus import Corpus, Partition

ROLES = ("input", "target", "group", "count")  # the keys of `task.columns`, and their defaults
PREFIX = re.compile(r"[1-9]\d*|\d\d?(\.\d+)?%")


@dataclass(frozen=True, kw_only=True)
class FileTask(StatedEntropy):
    """Examples from up to three files, which are read when the task is built.

    A trial's name depends on the examples, and not on the paths or on how they were read.
    """

    name = "file"

    path: str | None = not_in_name()
    validation_path: str | None = not_in_name(default=None)
    new_path: str | None = not_in_name(default=None)
    tokens: Literal["words", "chars", "numbers"] = "words"
    held_out: Annotated[int, Between(0, 1_000_000)] = 0
    suffix_bits: Annotated[int, Between(0, 64)] = 0
    columns: dict[str, Any] = not_in_name(default_factory=dict, hash=False)
    separator: str | None = not_in_name(default=None)
    drop_clashes: bool = not_in_name(default=False)
    template: str | None = not_in_name(default=None)
    prefix: str | None = not_in_name(default=None)
    standardize: bool = added_later(True)

    def __post_init__(self) -> None:
        if self.prefix and not PREFIX.fullmatch(self.prefix):
            raise SettingError(f"task.prefix={self.prefix}: give a share, as in 50%, or a count")
        if self.tokens == "numbers" and (self.template or self.prefix):
            raise SettingError("task.tokens=numbers: task.template and task.prefix are for text")
        if self.validation_path and self.held_out:
            raise SettingError(
                f"task.held_out={self.held_out}: give it or task.validation_path, not both"
            )
        if self.held_out >= (examples := int((~self._corpus.new).sum())):
            raise SettingError(
                f"task.held_out={self.held_out}: must be fewer than the {examples:,} examples "
                f"of {self.path}"
            )

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"content": self._corpus.digest}

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"content": self._corpus.digest[:8]}

    @property
    def answer_shape(self) -> Shape:
        return self._corpus.tokenizer.shape

    @property
    def vectors(self) -> Vectors | None:
        return getattr(self._corpus, "vectors", None)

    @property
    def validation_size(self) -> int:
        return len(self._split.validation)

    def check_length(self) -> None:
        if (length := self._example_length) > MAX_LENGTH:
            raise SettingError(
                f"{self._corpus.longest}, and all are padded to {length:,} tokens; "
                f"the limit is {MAX_LENGTH:,}"
            )

    def other_answers(self) -> dict[tuple[str, str], list[str]]:
        return self._corpus.other_answers

    def encode_answers(self, text: str, answers: list[str]) -> Tokens:
        tokenizer, rows = self._corpus.tokenizer, []
        read = tokenizer.encode([text], "input")
        for answer in answers:
            with suppress(SettingError):  # it is longer than any target, or has other words
                rows.append(np.hstack([read, tokenizer.encode([answer], "target")]))
        return np.concatenate(rows)

    def supply(self, wanted: int) -> int:
        return min(wanted, self.total())

    def total(self) -> int:
        return len(self._split.training)

    def draw(self, seed: int, size: int) -> Examples:
        rows = stream(seed, "inputs").permutation(self._split.training)
        return self._corpus.examples(rows[:size], among=self._split.training)

    def validation_set(self) -> Examples | None:
        if not len(rows := self._split.validation):
            return None
        examples = replace(self._corpus.examples(rows, among=rows), counts=None)
        return self._with_suffix(examples, stream(0, "held-out suffix"))

    def new_set(self) -> Examples | None:
        if not len(rows := np.flatnonzero(self._corpus.new)):
            return None
        examples = replace(self._corpus.examples(rows, among=rows), counts=None)
        return self._with_suffix(examples, stream(0, "new suffix"))

    @property
    def classes(self) -> tuple[str, ...]:
        """What each of the model's outputs stands for: the classes, or the targets' tokens."""
        return self._corpus.tokenizer.pieces[: self.answer_shape.target_vocabulary]

    def what_was_read(self) -> str | None:
        return f"Read {self.total():,} examples."

    def notes(self) -> list[str]:
        return list(self._corpus.notes)

    def describe(self, tokens: list[int], answer: list[int]) -> tuple[str, str]:
        if self.vectors:
            return f"vector {tokens[0]}", self._corpus.tokenizer.decode(answer)
        text, target = map(self._corpus.tokenizer.decode, (tokens, answer))
        return self._corpus.conversations.get(text, text), target

    def encode(self, texts: Sequence[str], side: str = "input") -> NDArray[Any]:
        """A row of tokens for each text, padded as in training. `side` is "input" or "target".

        Real inputs are given as an array instead, and are standardized as in training.
        """
        if side == "input" and (standardize := getattr(self._corpus, "standardize", None)):
            return standardize(texts)
        return self._corpus.tokenizer.encode(texts, side).astype(np.int64)

    def decode(self, rows: Any) -> list[str]:
        """The text of each row of an array or tensor of inputs or targets."""
        return [self._corpus.tokenizer.decode(row) for row in rows.tolist()]

    @cached_property
    def _corpus(self) -> "Corpus":
        if not self.path:
            raise SettingError("task.path: give a data file, as in task.path=facts.tsv")
        paths = {"task.path": self.path, "task.validation_path": self.validation_path}
        paths["task.new_path"] = self.new_path
        choice = self._chosen_columns()
        from memlab.tasks import columns, corpus, number_files, standardized  # these need pandas

        files = tuple(columns.DataFile.read(key, path) for key, path in paths.items() if path)
        separator = self.separator.replace(r"\t", "\t") if self.separator else None
        reading, for_text = (choice, separator, self.drop_clashes), (self.template, self.prefix)
        try:
            if self.tokens != "numbers":
                return corpus.load(files, self.tokens, *reading, *for_text)
        except SettingError:
            if any(for_text) or not number_files.holds_numbers(files[0], self.tokens):
                raise
            object.__setattr__(self, "tokens", "numbers")
        return standardized.load_numbers(files, *reading, self.held_out)

    def _chosen_columns(self) -> "Choice":
        for role in self.columns.keys() - ROLES:
            raise SettingError(f"task.columns.{role}: no such setting{suggestion(role, [*ROLES])}")
        choice = []
        for role in ROLES:
            value = self.columns.get(role, role)
            parts = tuple(value) if isinstance(value, list | tuple) else (value,)
            if value is None and role not in ("input", "target"):
                parts = ()
            elif not parts or not all(map(_is_column, parts)):
                raise SettingError(
                    f"task.columns.{role}={value}: give a name, a position from 0, or a list"
                )
            choice.append((role, parts))
        return tuple(choice)

    @cached_property
    def _split(self) -> "Partition":
        return self._corpus.split(self.held_out)


def _is_column(value: Any) -> bool:
    return value >= 0 if type(value) is int else isinstance(value, str) and bool(value.strip())
