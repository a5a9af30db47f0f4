"""A corpus whose inputs are real numbers, standardized on its training set and held once."""

import functools
import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from memlab.tasks.base import MAX_VOCABULARY, Shape, Vectors
from memlab.tasks.corpus import Corpus, Rows, Source, assemble
from memlab.tasks.randomness import Tokens
from memlab.tasks.reading.examples import listed
from memlab.tasks.reading.request import Request
from memlab.tasks.tokenizer import Tokenizer

BLOCK = 2**20  # numbers that are held as float64 at once


@dataclass(frozen=True, kw_only=True)
class NumericCorpus(Corpus):
    """Examples whose one input token is a row of `vectors`, and whose one target is a class.

    Attributes:
        vectors: The distinct inputs, standardized.
        mean: What was taken off each number of an input.
        scale: What each was then divided by.
        content: A hash of the numbers.
        input_names: The name of each number in an input, if they come from columns.
    """

    vectors: Vectors
    mean: NDArray[np.float64]
    scale: NDArray[np.float64]
    content: str
    input_names: tuple[str, ...]

    @functools.cached_property
    def digest(self) -> str:
        """A hash of the examples and their numbers."""
        return hashlib.sha256(f"{super().digest} {self.content}".encode()).hexdigest()[:20]

    def standardize(self, values: ArrayLike) -> NDArray[np.float32]:
        """Returns new inputs as a model that was trained on these expects them."""
        return ((np.asarray(values) - self.mean) / self.scale).astype(np.float32)


def numeric_corpus(sources: Sequence[Source], request: Request) -> NumericCorpus:
    """Returns the files' distinct examples, in an order that depends on their content alone.

    Each column of a table gets a mean of 0 and a variance of 1 on the training set, unless it is
    one-hot. An image gets them over all its pixels, so that a pattern is the same wherever it lies.
    """
    file, training = sources[0]
    values = _all_values(sources)
    input_shape = values.shape[1:]
    hashes, firsts, vector_of_row = np.unique(
        _row_hashes(values), return_index=True, return_inverse=True
    )
    rows = Rows.of(sources)
    rows = replace(rows, table=rows.table.assign(vector=vector_of_row))
    tokenize = functools.partial(_tokenize, input_shape=input_shape)
    corpus = assemble(rows, tokenize, request.drop_clashes)

    mean, scale = np.zeros(1), np.ones(1)
    trained_on = firsts[corpus.inputs[corpus.split(request.held_out).training, 0]]
    vectors = np.empty((len(firsts), *input_shape), np.float32)
    try:
        with np.errstate(over="raise"):
            if request.standardize and len(trained_on):  # with none, the task refuses `held_out`
                mean, scale = _mean_and_scale(values, trained_on)
                mean[training.one_hot], scale[training.one_hot] = 0, 1
            for places, block in _blocks(values, firsts):
                vectors[places] = (block - mean) / scale
    except FloatingPointError as error:
        raise file.refusal("its numbers are too large to compute with") from error

    content = f"{input_shape} {hashlib.sha256(hashes.tobytes()).hexdigest()}"
    if training.one_hot:
        content += f" {training.one_hot}"
    corpus = replace(corpus, notes=corpus.notes + _unseen_classes(sources))
    return NumericCorpus(
        **vars(corpus),
        vectors=Vectors(vectors),
        mean=mean,
        scale=scale,
        content=content,
        input_names=tuple(training.input_names),
    )


def _all_values(sources: Sequence[Source]) -> NDArray[Any]:
    """Returns the inputs of all the files in one array, or refuses a file of another shape."""
    arrays = [np.asarray(examples.values) for _, examples in sources]
    for (file, _), array in zip(sources, arrays, strict=True):
        if array.shape[1:] != arrays[0].shape[1:]:
            training = sources[0].file
            raise file.refusal(
                f"its inputs have the shape {array.shape[1:]}, and those of "
                f"{training.argument or training.key} {arrays[0].shape[1:]}"
            )
    return np.concatenate(arrays) if len(arrays) > 1 else arrays[0]


def _blocks(
    values: NDArray[Any], rows: NDArray[np.int64]
) -> Iterator[tuple[slice, NDArray[np.float64]]]:
    """Yields these rows of `values` as float64, a few at a time, with their slice of `rows`."""
    step = 1 + BLOCK // values[0].size
    for start in range(0, len(rows), step):
        places = slice(start, start + step)
        yield places, np.ascontiguousarray(values[rows[places]], float)


def _row_hashes(values: NDArray[Any]) -> NDArray[np.bytes_]:
    """Returns the SHA-256 of each input, which is the same whatever type its numbers have."""
    hashes = np.empty(len(values), "S32")
    for places, block in _blocks(values, np.arange(len(values))):
        block += 0.0  # so that -0.0 is 0.0
        hashes[places] = [hashlib.sha256(row.data).digest() for row in block]
    return hashes


def _tokenize(rows: Rows, input_shape: tuple[int, ...]) -> tuple[Tokenizer, Any, Tokens]:
    """Returns a tokenizer of the examples' classes, each one's row of vectors, and its class."""
    labels = rows.table["target"]
    classes = _in_order(list(labels.unique()), from_memory=bool(rows.training_file.argument))
    if not 2 <= len(classes) <= MAX_VOCABULARY:
        raise rows.training_file.refusal(
            f"it needs 2 to {MAX_VOCABULARY:,} classes, not {len(classes):,}"
        )
    targets = pd.Index(classes).get_indexer(labels).astype(np.int16)[:, None]
    inputs = rows.table["vector"].to_numpy(np.int32)[:, None]
    shape = Shape(1, 1, len(classes), input_shape=input_shape)
    return Tokenizer("words", tuple(classes), shape, None), inputs, targets


def _in_order(classes: list[str], from_memory: bool) -> list[str]:
    """Returns the classes in the order in which they are numbered.

    Data from Python is numbered as `numpy.unique` would, which is what its owner's model expects. A
    file's classes go shortest first, so that 9 comes before 10.
    """
    if not from_memory:
        return sorted(classes, key=lambda name: (len(name), name))
    are_numbers = pd.to_numeric(pd.Series(classes), errors="coerce").notna().all()
    return sorted(classes, key=float if are_numbers else str)


def _mean_and_scale(
    values: NDArray[Any], rows: NDArray[np.int64]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Returns the mean and the standard deviation over these rows, or a scale of 1 for a constant.

    A table has them for each column, and an image one of each.
    """
    first = values[rows[0]].astype(float)  # taken off first, so that a constant's mean is exact
    is_image = first.ndim > 1
    mean = first + sum((block - first).sum(0) for _, block in _blocks(values, rows)) / len(rows)
    mean = mean.mean(keepdims=True) if is_image else mean
    squares = sum(((block - mean) ** 2).sum(0) for _, block in _blocks(values, rows))
    variance = np.asarray(squares) / len(rows)
    variance = variance.mean(keepdims=True) if is_image else variance
    return mean, np.where(variance > 0, np.sqrt(variance), 1)


def _unseen_classes(sources: Sequence[Source]) -> tuple[str, ...]:
    """Returns a note for a validation file with classes that no other file has."""
    learned = set[str]()
    for file, examples in sources:
        if file.key != "task.validation_path":
            learned.update(examples.table["target"].unique())
    notes = []
    for file, examples in sources:
        if unseen := sorted(set(examples.table["target"].unique()) - learned):
            notes.append(
                f"{file.label} has classes that are never trained on, so their examples will be "
                f"wrong: {listed([repr(name[:20]) for name in unseen])}."
            )
    return tuple(notes)
