"""A task from the user's own file of inputs and targets."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray

from memlab.config.settings import Between, suggestion
from memlab.errors import SettingError
from memlab.tasks.base import Examples, Shape, StatedEntropy, Vectors
from memlab.tasks.randomness import stream

if TYPE_CHECKING:
    from memlab.tasks.columns import Choice
    from memlab.tasks.corpus import Corpus, Partition

ROLES = ("input", "target", "group", "count")  # the keys of `task.columns`, and their defaults


@dataclass(frozen=True, kw_only=True)
class FileTask(StatedEntropy):
    """Examples from up to three files, which are read when the task is built.

    A trial's name depends on the examples, and not on the paths or on how they were read.
    """

    name = "file"

    path: str | None = field(metadata={"in_name": False})
    validation_path: str | None = field(default=None, metadata={"in_name": False})
    new_path: str | None = field(default=None, metadata={"in_name": False})
    tokens: Literal["words", "chars", "numbers"] = "words"
    held_out: Annotated[int, Between(0, 1_000_000)] = 0
    suffix_bits: Annotated[int, Between(0, 64)] = 0
    columns: dict[str, Any] = field(default_factory=dict, hash=False, metadata={"in_name": False})
    separator: str | None = field(default=None, metadata={"in_name": False})
    drop_clashes: bool = field(default=False, metadata={"in_name": False})

    def __post_init__(self) -> None:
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

    def notes(self) -> list[str]:
        return list(self._corpus.notes)

    def describe(self, tokens: list[int], answer: list[int]) -> tuple[str, str]:
        if self.vectors:
            return f"vector {tokens[0]}", self._corpus.tokenizer.decode(answer)
        return self._corpus.tokenizer.decode(tokens), self._corpus.tokenizer.decode(answer)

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
        from memlab.tasks.columns import DataFile  # these import pandas
        from memlab.tasks.corpus import load
        from memlab.tasks.number_files import holds_numbers
        from memlab.tasks.standardized import load_numbers

        files = tuple(DataFile.read(key, path) for key, path in paths.items() if path)
        separator = self.separator.replace(r"\t", "\t") if self.separator else None
        try:
            if self.tokens != "numbers":
                return load(files, self.tokens, choice, separator, self.drop_clashes)
        except SettingError:
            if not holds_numbers(files[0], self.tokens):
                raise
            object.__setattr__(self, "tokens", "numbers")
        return load_numbers(files, choice, separator, self.drop_clashes, self.held_out)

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
