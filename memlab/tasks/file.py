"""A task from the user's own file of inputs and targets."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from memlab.config.settings import Between, added_later, not_in_name, suggestion
from memlab.errors import SettingError
from memlab.tasks.base import MAX_LENGTH, Examples, Shape, StatedEntropy, Vectors
from memlab.tasks.randomness import Tokens, stream
from memlab.tasks.reading.request import FIELD, DataFile, Request, Selector

if TYPE_CHECKING:
    from memlab.tasks.corpus import Corpus, Partition

# The keys of `task.columns`, each with the value that leaves the choice to memlab.
UNCHOSEN = {"input": "input", "target": "target", "group": "auto", "count": "auto", "keep": "auto"}
PATHS = ("path", "validation_path", "new_path")
PREFIX = re.compile(r"[1-9]\d*|\d\d?(\.\d+)?%")


@dataclass(frozen=True, kw_only=True)
class FileTask(StatedEntropy):
    """Examples from up to three files, which are read when the task is built.

    A trial's name depends on the examples, and not on the paths or on how they were read.
    conf/task/file.yaml says what each setting means.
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
    drop_missing: bool = field(default=False, metadata={"in_name": False, "omitted_at": False})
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
        if self.vectors:  # however that came to be known, it names the same trials
            object.__setattr__(self, "tokens", "numbers")
        else:
            object.__setattr__(self, "standardize", True)  # it changes nothing, so no name either
        if self.held_out >= (examples := int((~self._corpus.new).sum())):
            raise SettingError(
                f"task.held_out={self.held_out}: must be fewer than the {examples:,} examples "
                "of the data"
            )
        if self.validation_size < self.held_out:
            raise SettingError(
                f"task.held_out={self.held_out}: only {self.validation_size:,} examples can be "
                "held out, since the others share their prompt with another"
            )

    def identity(self) -> dict[str, Any]:
        """Returns the values that enter a trial's name, with a hash of the examples."""
        return super().identity() | {"content": self._corpus.digest}

    def settings(self) -> dict[str, Any]:
        """Returns every setting as tables show it, with the start of the examples' hash.

        A column that was left to memlab is shown as it was chosen. Data in memory has no path of
        the user's, so its argument stands for it.
        """
        values = super().settings() | {"content": self._corpus.digest[:8]}
        measured = {name.lower() for name in self.input_names}
        for role in ("group", "count"):
            if values.get(f"columns.{role}") == "auto":
                values[f"columns.{role}"] = None if role in measured else role
        if values.get("columns.keep") == "auto":
            del values["columns.keep"]
        for key in PATHS:
            if argument := DataFile(key, values[key] or "").argument:
                values[key] = f"{argument} in memory"
        return values

    @property
    def answer_shape(self) -> Shape:
        """The shape without the suffix."""
        return self._corpus.tokenizer.shape

    @property
    def vectors(self) -> Vectors | None:
        """The inputs, if they are real numbers."""
        return getattr(self._corpus, "vectors", None)

    @property
    def classes(self) -> tuple[str, ...]:
        """What each of the model's outputs stands for: the classes, or the targets' tokens."""
        return self._corpus.classes

    @property
    def input_names(self) -> tuple[str, ...]:
        """The name of each number in an input from a table, with `kind=a` for a one-hot one."""
        return getattr(self._corpus, "input_names", ())

    @property
    def validation_size(self) -> int:
        """How many examples there are to validate on."""
        return len(self._split.validation)

    def check_length(self) -> None:
        """Refuses examples that are too long, naming the line of the longest."""
        if (length := self._example_length) > MAX_LENGTH:
            raise SettingError(
                f"{self._corpus.longest}, and all are padded to {length:,} tokens; "
                f"the limit is {MAX_LENGTH:,}"
            )

    def other_answers(self) -> dict[tuple[str, str], list[str]]:
        """Returns the other answers that count as right, for each input and target with any."""
        return self._corpus.other_answers

    def encode_answers(self, text: str, answers: list[str]) -> Tokens:
        """Returns a row of input and answer tokens for each answer that a model could write."""
        tokenizer = self._corpus.tokenizer
        read = tokenizer.encode([text], "input")
        rows = []
        for answer in answers:
            with suppress(SettingError):  # it is longer than any target, or has other words
                rows.append(np.hstack([read, tokenizer.encode([answer], "target")]))
        return np.concatenate(rows)

    def supply(self, wanted: int) -> int:
        """Returns the size of the largest training set, up to `wanted`."""
        return min(wanted, self.total())

    def total(self) -> int:
        """Returns how many examples there are to train on."""
        return len(self._split.training)

    def draw(self, seed: int, size: int) -> Examples:
        """Returns the first `size` training examples, in the seed's order."""
        rows = stream(seed, "inputs").permutation(self._split.training)
        return self._corpus.examples(rows[:size], among=self._split.training)

    def validation_set(self) -> Examples | None:
        """Returns the examples of the validation file or those held out, if there are any."""
        return self._fixed_set(self._split.validation, "held-out suffix")

    def new_set(self) -> Examples | None:
        """Returns the examples of `task.new_path`, if it is given."""
        return self._fixed_set(np.flatnonzero(self._corpus.new), "new suffix")

    def without_validation(self) -> Self:
        """Returns the task as it would be without its validation file."""
        return replace(self, validation_path=None) if self.validation_path else self

    def what_was_read(self) -> str | None:
        """Returns one line on the data: its rows, target and inputs, and what was left out."""
        return self._corpus.summary

    def notes(self) -> list[str]:
        """Returns sentences on the data's repeats, clashes and doubtful lines."""
        return list(self._corpus.notes)

    def describe(self, tokens: list[int], answer: list[int]) -> tuple[str, str]:
        """Returns an input and its answer as text. A real input is named by its row of vectors."""
        decode = self._corpus.tokenizer.decode
        if self.vectors:
            return f"vector {tokens[0]}", decode(answer)
        text = decode(tokens)
        return self._corpus.conversations.get(text, text), decode(answer)

    def encode(self, texts: Sequence[str], side: str = "input") -> NDArray[Any]:
        """Returns a row of tokens for each text, padded as in training.

        Args:
            texts: The texts. Real inputs are given as an array instead, with a number for each of
                `input_names`, and come back standardized as in training.
            side: "input" or "target".
        """
        if side == "input" and (standardize := getattr(self._corpus, "standardize", None)):
            return standardize(texts)
        return self._corpus.tokenizer.encode(texts, side).astype(np.int64)

    def decode(self, rows: Any) -> list[str]:
        """Returns the text of each row of an array or tensor of inputs or targets."""
        return [self._corpus.tokenizer.decode(row) for row in rows.tolist()]

    def _fixed_set(self, rows: NDArray[np.int64], suffix_stream: str) -> Examples | None:
        """Returns these rows as a set that no seed changes, or None if there are none."""
        if not len(rows):
            return None
        examples = replace(self._corpus.examples(rows, among=rows), counts=None)
        return self._with_suffix(examples, stream(0, suffix_stream))

    @cached_property
    def _corpus(self) -> "Corpus":
        """The examples of the files, which all tasks of one process share."""
        if not self.path:
            raise SettingError("task.path: give a data file, as in task.path=facts.tsv")
        request = self._request()
        paths = {f"task.{key}": getattr(self, key) for key in PATHS}
        files = tuple(DataFile.open(key, path) for key, path in paths.items() if path)
        from memlab.tasks.reading.loading import load  # it imports pandas

        return load(files, request)

    def _request(self) -> Request:
        """Returns the settings that say how the files are read."""
        if unknown := sorted(self.columns.keys() - UNCHOSEN.keys()):
            advice = suggestion(unknown[0], list(UNCHOSEN))
            raise SettingError(f"task.columns.{unknown[0]}: no such setting{advice}")
        roles: dict[str, Any] = {role: self._chosen_columns(role) for role in UNCHOSEN}
        if self.template:
            roles["input"] = tuple(dict.fromkeys(FIELD.findall(self.template)))
            if not roles["input"]:
                raise SettingError(
                    f"task.template={self.template}: name a column in braces, as in {{name}}"
                )
        if self.prefix:
            roles["target"] = None
        return Request(
            **roles,
            tokens=self.tokens,
            separator=self.separator.replace(r"\t", "\t") if self.separator else None,
            template=self.template,
            prefix=self.prefix,
            drop_clashes=self.drop_clashes,
            drop_missing=self.drop_missing,
            standardize=self.standardize,
            held_out=self.held_out,
        )

    def _chosen_columns(self, role: str) -> tuple[Selector, ...] | None:
        """Returns the columns that the user gave a role: () for none, and None for no choice."""
        value = self.columns.get(role, UNCHOSEN[role])
        if value == UNCHOSEN[role]:
            return None
        if value is None and role not in ("input", "target"):
            return ()
        selectors = tuple(value) if isinstance(value, list | tuple) else (value,)
        if not selectors or not all(map(_is_selector, selectors)):
            raise SettingError(
                f"task.columns.{role}={value}: give a name, a position from 0, or a list"
            )
        return selectors

    @cached_property
    def _split(self) -> "Partition":
        """Which of the corpus's rows are trained on, and which are validated on."""
        return self._corpus.split(self.held_out)


def _is_selector(value: Any) -> bool:
    """Whether a value can pick a column: a position from 0, or a name."""
    return value >= 0 if type(value) is int else isinstance(value, str) and bool(value.strip())
