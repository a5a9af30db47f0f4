"""The examples of data files as tokens, in an order that depends on their content alone."""

import functools
import hashlib
import json
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import chain, count
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from memlab.errors import SettingError, counted
from memlab.tasks.base import MAX_LENGTH, MAX_VOCABULARY, NOISE_SUBSETS, Examples, Shape, peak_bytes
from memlab.tasks.randomness import Tokens, fingerprints, stream
from memlab.tasks.reader import read_examples
from memlab.tasks.text import DataFile, Tokenizer, split

SPLIT_AT_ONCE = 512  # cells, so that a file's words are never all strings at once
MAX_GROUPS = 100
RESERVED = (*NOISE_SUBSETS, "loss")  # a group's accuracy is called train_NAME and val_NAME


class Split(NamedTuple):
    training: NDArray[np.int64]  # rows of the corpus
    validation: NDArray[np.int64]


@dataclass(frozen=True)
class Corpus:
    tokenizer: Tokenizer
    inputs: Tokens
    targets: Tokens
    groups: NDArray[np.int8]  # places in `group_names`
    group_names: tuple[str, ...]  # "" is no group
    validation: NDArray[np.bool_]  # which examples come from the second file
    notes: tuple[str, ...]
    _splits: dict[int, Split] = field(default_factory=dict)  # shared by a sweep's jobs

    @functools.cached_property
    def digest(self) -> str:
        words = [self.tokenizer.pieces, self.group_names, self.inputs.shape, self.targets.shape]
        hashed = hashlib.sha256(json.dumps(words).encode())
        for array in (self.inputs, self.targets, self.groups, self.validation):
            hashed.update(array.data)
        return hashed.hexdigest()[:20]

    def split(self, held_out: int) -> Split:
        """Validation is the second file, or else `held_out` rows that no seed changes."""
        if held_out not in self._splits:
            flags = self.validation.copy()
            flags[stream(0, "held out").permutation(len(flags))[:held_out]] = True
            self._splits[held_out] = Split(np.flatnonzero(~flags), np.flatnonzero(flags))
        return self._splits[held_out]

    def examples(self, rows: NDArray[np.int64], among: NDArray[np.int64]) -> Examples:
        """Those rows, with a subset for each group that occurs `among` others."""
        present = np.flatnonzero(np.bincount(self.groups[among]))
        groups = self.groups[rows]
        subsets = {self.group_names[n]: groups == n for n in present if self.group_names[n]}
        return Examples(self.inputs[rows], self.targets[rows], subsets)


@functools.lru_cache(maxsize=4)  # the files' bytes are in the key, so an edit is never missed
def load(files: tuple[DataFile, ...], unit: str) -> Corpus:
    """The training file, and then the validation file if there is one."""
    tables, remarks = zip(*map(read_examples, files), strict=True)
    notes = [f"{f.path}: {note}" for f, some in zip(files, remarks, strict=True) for note in some]
    lines = _Lines(files, pd.concat(tables, keys=range(len(files))))
    tokenizer, inputs, targets = _tokenize(lines, unit)
    groups, names = _groups(lines)

    order = np.argsort(fingerprints(inputs), kind="stable")
    inputs, targets, groups = inputs[order], targets[order], groups[order]
    source = lines.table.index.codes[0][order]
    # Each of these compares an example with the one before it.
    same_input, same_file = (inputs[1:] == inputs[:-1]).all(1), source[1:] == source[:-1]
    repeat = same_input & same_file
    clashes = {
        "two targets, so no model could fit both": same_input
        & (targets[1:] != targets[:-1]).any(1),
        "two groups": repeat & (groups[1:] != groups[:-1]),
    }
    for what, clash in clashes.items():
        if len(places := np.flatnonzero(clash)):
            first = places[order[places + 1].argmin()]
            raise lines.clash(order[first], order[first + 1], what)
    for number, file in enumerate(files):
        if dropped := int((repeat & (source[1:] == number)).sum()):
            notes.append(f"{file.path}: {counted(dropped, 'exact repeat')} dropped.")
    kept = np.concatenate([[True], ~repeat])
    inputs, targets, groups, validation = (
        inputs[kept],
        targets[kept],
        groups[kept],
        source[kept] > 0,
    )
    if shared := int((same_input & ~same_file).sum()):
        notes.append(
            f"{files[1].path} shares {shared:,} of its {counted(validation.sum(), 'input')} with "
            f"{files[0].path}, so validation accuracy can rise by memorizing them."
        )
    return Corpus(tokenizer, inputs, targets, groups, names, validation, tuple(notes))


@dataclass(frozen=True)
class _Lines:
    """All the files' examples as text, indexed by file and line."""

    files: tuple[DataFile, ...]
    table: pd.DataFrame

    def place(self, row: int | np.integer) -> tuple[DataFile, int]:
        file, line = self.table.index[row]
        return self.files[file], line

    def refusal(self, row: int | np.integer, reason: str) -> SettingError:
        file, line = self.place(row)
        return file.refusal(f"line {line} {reason}")

    def clash(self, earlier: int, later: int, what: str) -> SettingError:
        (file, line), (other_file, other) = self.place(earlier), self.place(later)
        elsewhere = "" if other_file is file else f" of {other_file.path}"
        text = self.table["input"].iloc[earlier][:40]
        return file.refusal(f"line {line} and line {other}{elsewhere} give {text!r} {what}")


def _tokenize(lines: _Lines, unit: str) -> tuple[Tokenizer, Tokens, Tokens]:
    numbers: dict[str, int] = defaultdict(count().__next__)
    written, target_lengths = _numbered(lines, "target", unit, numbers)
    in_targets = set(numbers)
    read, input_lengths = _numbered(lines, "input", unit, numbers)
    has_end, has_padding = np.ptp(target_lengths) > 0, np.ptp(input_lengths) > 0

    # The targets' tokens come first, so that a model's head need be no wider than they are.
    pieces = sorted(in_targets) + ([""] if has_end else [])
    target_vocabulary = len(pieces)
    pieces += sorted(numbers.keys() - in_targets) + ([""] if has_padding else [])
    end = target_vocabulary - 1 if has_end else None
    padding = len(pieces) - 1 if has_padding else None
    widths = int(input_lengths.max()), int(target_lengths.max() + has_end)
    _check_width(lines, input_lengths + target_lengths, sum(widths))

    final = {piece: number for number, piece in enumerate(pieces)}
    renumbered = np.array([final[piece] for piece in numbers], np.int16)
    inputs = np.full((len(lines.table), widths[0]), padding or 0, np.int16)
    inputs[np.arange(widths[0], 0, -1) <= input_lengths[:, None]] = renumbered[read]
    targets = np.full((len(lines.table), widths[1]), end or 0, np.int16)
    targets[np.arange(widths[1]) < target_lengths[:, None]] = renumbered[written]
    shape = Shape(*widths, len(pieces), target_vocabulary, len(pieces), end)
    return Tokenizer(unit, tuple(pieces), shape, padding), inputs, targets


def _numbered(
    lines: _Lines, column: str, unit: str, numbers: dict[str, int]
) -> tuple[Tokens, NDArray[np.int64]]:
    """A column's pieces end to end, numbered as they first occur, and how many each cell has."""
    cells, flat, lengths = lines.table[column].tolist(), [], []
    for start in range(0, len(cells), SPLIT_AT_ONCE):
        pieces = [split(cell, unit) for cell in cells[start : start + SPLIT_AT_ONCE]]
        found = np.fromiter(map(numbers.__getitem__, chain.from_iterable(pieces)), np.int64)
        if len(numbers) > MAX_VOCABULARY:
            raise SettingError(
                f"task.tokens={unit}: the data has more than {MAX_VOCABULARY:,} different "
                f"{unit}" + ("; use task.tokens=chars" if unit == "words" else "")
            )
        flat.append(found.astype(np.int16))
        lengths.append(np.fromiter(map(len, pieces), np.int64))
    joined = np.concatenate(lengths)
    if not joined.all():
        raise lines.refusal(joined.argmin(), f"has no {column}")
    return np.concatenate(flat), joined


def _check_width(lines: _Lines, lengths: NDArray[np.int64], width: int) -> None:
    file, line = lines.place(lengths.argmax())
    padded = f"examples are padded to {width:,} tokens (the longest is on line {line})"
    if width > MAX_LENGTH:
        raise file.refusal(f"{padded}; the limit is {MAX_LENGTH:,}")
    file.check_memory(peak_bytes(len(lengths), width), f"{padded}, which needs")


def _groups(lines: _Lines) -> tuple[NDArray[np.int8], tuple[str, ...]]:
    found, spellings = pd.factorize(lines.table["group"])
    tidy = [" ".join(split(spelling, "words")) for spelling in spellings]
    names = sorted(set(tidy))
    for number, name in enumerate(tidy):
        if name in RESERVED:
            reason = f"has the group {name}, but memlab uses train_{name} itself; rename it"
            raise lines.refusal((found == number).argmax(), reason)
    if (many := len({*names} - {""})) > MAX_GROUPS:
        raise lines.files[0].refusal(f"there are {many:,} groups; the limit is {MAX_GROUPS}")
    return np.array([names.index(name) for name in tidy], np.int8)[found], tuple(names)
