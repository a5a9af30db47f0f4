"""A corpus whose inputs are real numbers, standardized on its training set and held once."""

import functools
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from memlab.tasks.base import MAX_VOCABULARY, Shape, Vectors
from memlab.tasks.columns import Choice, DataFile
from memlab.tasks.corpus import Corpus, Tokenizer, assemble
from memlab.tasks.number_files import Numbers, read_numbers
from memlab.tasks.randomness import Tokens


@dataclass(frozen=True, kw_only=True)
class NumericCorpus(Corpus):
    """Its input tokens are rows of `vectors`, and each target is one token, its class."""

    vectors: Vectors
    mean: NDArray[np.float64]
    scale: NDArray[np.float64]
    content: str  # a hash of the numbers

    @functools.cached_property
    def digest(self) -> str:
        return hashlib.sha256(f"{super().digest} {self.content}".encode()).hexdigest()[:20]

    def standardize(self, values: ArrayLike) -> NDArray[np.float32]:
        return ((np.asarray(values) - self.mean) / self.scale).astype(np.float32)


def load_numbers(files: Sequence[DataFile], *settings: Any) -> NumericCorpus:
    """Reads the files. The cache knows them by a hash, as their bytes would be a second copy."""
    hashed = (replace(file, content=hashlib.sha256(file.content).digest()) for file in files)
    return _load(tuple(hashed), *settings)


@functools.lru_cache(maxsize=2)
def _load(
    files: tuple[DataFile, ...], choice: Choice, separator: str | None, drop: bool, held_out: int
) -> NumericCorpus:
    read = [read_numbers(DataFile.read(f.key, f.path), choice, separator) for f in files]
    return standardized(files, read, drop, held_out)


def from_arrays(name: str, arrays: Sequence[tuple[Any, Any]], held_out: int) -> NumericCorpus:
    """Inputs and labels, for training and then any for validation, as if they were files."""
    read = [Numbers(x, pd.DataFrame({"target": y.astype(str)})) for x, y in arrays]
    return standardized((DataFile("task", name, b""),) * len(read), read, False, held_out)


def standardized(
    files: tuple[DataFile, ...], read: list[Numbers], drop: bool, held_out: int
) -> NumericCorpus:
    """The files' distinct examples, in an order that depends on their content alone.

    Each column of a table gets a mean of 0 and a variance of 1 on the training set. An image gets
    them over all its pixels, so that a pattern stays the same wherever it lies.
    """
    values = [_aligned(file, numbers, read[0]) for file, numbers in zip(files, read, strict=True)]
    input_shape = values[0].shape[1:]
    rows = [row for part in values for row in part]
    hashes = [
        hashlib.sha256(np.add(row, 0.0, dtype=float, order="C").data).digest() for row in rows
    ]
    distinct, firsts, ranks = np.unique(hashes, return_index=True, return_inverse=True)
    tables = []
    for numbers, own in zip(read, np.split(ranks, np.cumsum([*map(len, values)])), strict=False):
        texts = [" ".join(map(str, row.flat[:3])) + " ..." for row in numbers.values]
        table = numbers.roles.reindex(columns=["target", "group", "count"], fill_value="")
        tables.append((table.assign(input=texts, rank=own), numbers.notes))

    def tokenize(table: pd.DataFrame) -> tuple[Tokenizer, Any, Tokens]:
        classes = sorted(set(table["target"]), key=lambda name: (len(name), name))  # 9 before 10
        if not 2 <= len(classes) <= MAX_VOCABULARY:
            raise files[0].refusal(
                f"it needs 2 to {MAX_VOCABULARY:,} classes, not {len(classes):,}"
            )
        targets = pd.Index(classes).get_indexer(table["target"]).astype(np.int16)[:, None]
        shape = Shape(1, 1, len(classes), input_shape=input_shape)
        inputs = table["rank"].to_numpy(np.int32)[:, None]
        return Tokenizer("words", tuple(classes), shape, None), inputs, targets

    corpus = assemble(files, tables, lambda lines: tokenize(lines.table), drop)
    training = [rows[n] for n in firsts[corpus.inputs[corpus.split(held_out).training, 0]]]
    mean, scale = _mean_and_scale(training or rows)  # without any, the task refuses `held_out`
    vectors = Vectors(np.empty((len(firsts), *input_shape), np.float32))
    for vector, row in zip(vectors.values, firsts, strict=True):
        vector[:] = (rows[row] - mean) / scale
    content = f"{input_shape} {hashlib.sha256(distinct.tobytes()).hexdigest()}"
    return NumericCorpus(**vars(corpus), vectors=vectors, mean=mean, scale=scale, content=content)


def _aligned(file: DataFile, numbers: Numbers, training: Numbers) -> NDArray[Any]:
    """A file's values, with its columns in the order of the training file's."""
    if numbers.names and training.names and numbers.names != training.names:
        for name in sorted({*numbers.names} ^ {*training.names}):
            raise file.refusal(f"only one of it and task.path has the column {name!r}")
        return numbers.values[:, [numbers.names.index(name) for name in training.names]]
    if (own := numbers.values.shape[1:]) != (wanted := training.values.shape[1:]):
        raise file.refusal(f"its inputs have the shape {own}, and those of task.path {wanted}")
    return numbers.values


def _mean_and_scale(rows: list[NDArray[Any]]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Summed row by row, so that no copy is made. A constant gets a scale of 1."""
    first = rows[0].astype(float)  # taken off first, so that a constant's mean is exact
    mean = first + sum(row - first for row in rows) / len(rows)
    mean = mean.mean(keepdims=True) if first.ndim > 1 else mean
    variance = np.asarray(sum((row - mean) ** 2 for row in rows)) / len(rows)
    variance = variance.mean(keepdims=True) if first.ndim > 1 else variance
    return mean, np.where(variance > 0, np.sqrt(variance), 1)
