"""The examples of data files as tokens, in an order that depends on their content alone."""

import functools
import hashlib
import json
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import chain, count, takewhile
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from memlab.errors import SettingError, counted
from memlab.tasks.base import MAX_VOCABULARY, NOISE_SUBSETS, Examples, Shape, peak_bytes
from memlab.tasks.columns import Choice, DataFile, read_examples
from memlab.tasks.encoder import Conversation
from memlab.tasks.randomness import Tokens, fingerprints, stream
from memlab.tasks.rows import in_words

JOINERS = {"words": " ", "chars": ""}
SPLIT_AT_ONCE = 512  # cells, so that a file's words are never all strings at once
MAX_GROUPS = 100
MAX_COUNT = 1e18
NUMBER = re.compile(r"(?=.*\d)[-+\d.,;eE()\[\]]+")  # or several, with brackets
FRACTION = re.compile(r"(?<![.\d])\d*\.\d+(?![.\d])|^-?0,\d+$")  # not 1.2.3, nor the pair 4,7
MOST_FLOATS = 50  # different ones in a column of numbers; so few may be labels or versions
RESERVED = (*NOISE_SUBSETS, "loss")  # a group's accuracy is called train_NAME and val_NAME


def pieces_of(text: str, unit: str) -> Sequence[str]:
    """A text's words or characters. An accented letter is the same however it was stored."""
    text = unicodedata.normalize("NFC", text)
    return text.split() if unit == "words" else text


def as_read(text: str, unit: str) -> str:
    """A text as it comes back from its tokens."""
    return JOINERS[unit].join(pieces_of(text, unit))


@dataclass(frozen=True)
class Tokenizer:
    """Token i stands for `pieces[i]`. The end of a target and an input's padding stand for ""."""

    unit: str  # words or chars
    pieces: tuple[str, ...]
    shape: Shape
    padding: int | None

    def encode(self, texts: Sequence[str], side: str) -> Tokens:
        """A row of tokens for each text. `side` is "input" or "target"."""
        if isinstance(texts, str):
            raise SettingError(f"{side}s: give a list of texts, as in [{texts!r}]")
        shape, is_input = self.shape, side == "input"
        width = shape.input_length if is_input else shape.target_length
        numbers, known = self._numbers, len(self.pieces) if is_input else shape.target_vocabulary
        filler = self.padding if is_input else shape.end_token
        longest = width - (not is_input and filler is not None)
        rows = np.full((len(texts), width), filler or 0, np.int16)
        for row, text in zip(rows, texts, strict=True):
            pieces = pieces_of(text, self.unit)
            if unknown := [piece for piece in pieces if numbers.get(piece, known) >= known]:
                raise SettingError(f"{side} {text!r}: {unknown[0]!r} is in no {side} of the data")
            if len(pieces) > longest or (filler is None and len(pieces) < longest):
                bound = "exactly" if filler is None else "at most"
                raise SettingError(f"{side} {text!r}: must have {bound} {longest} {self.unit}")
            start = width - len(pieces) if is_input else 0
            row[start : start + len(pieces)] = [numbers[piece] for piece in pieces]
        return rows

    @functools.cached_property
    def _numbers(self) -> dict[str, int]:
        return {piece: number for number, piece in enumerate(self.pieces)}

    def decode(self, tokens: Sequence[int]) -> str:
        """The text of an input, or of a target up to its end."""
        kept = takewhile(lambda token: token != self.shape.end_token, tokens)
        return JOINERS[self.unit].join(filter(None, (self.pieces[token] for token in kept)))


class Partition(NamedTuple):
    training: NDArray[np.int64]  # rows of the corpus
    validation: NDArray[np.int64]


@dataclass(frozen=True)
class Corpus:
    """The distinct examples of a task's files. Their `digest` is part of a trial's name."""

    tokenizer: Tokenizer
    inputs: Tokens
    targets: Tokens
    groups: NDArray[np.int8]  # places in `group_names`
    group_names: tuple[str, ...]  # "" is no group
    counts: NDArray[np.float64] | None  # None if all are drawn equally often
    validation: NDArray[np.bool_]  # which examples come from the validation file
    new: NDArray[np.bool_]  # and which from `task.new_path`
    places: NDArray[np.int64]  # among the rows of their file
    notes: tuple[str, ...]
    longest: str  # the setting, the file and the line of the longest example
    # Both of these are keyed by an input's text, as `tokenizer` decodes it.
    conversations: dict[str, Conversation]
    other_answers: dict[tuple[str, str], list[str]]  # and by its target's
    _splits: dict[int, Partition] = field(default_factory=dict)  # shared by a sweep's jobs

    @functools.cached_property
    def digest(self) -> str:
        words = [self.tokenizer.pieces, self.group_names, self.inputs.shape, self.targets.shape]
        turns = sorted(conversation.turns for conversation in self.conversations.values())
        more = [turns, sorted(self.other_answers.items()), not self.tokenizer.shape.scores_end]
        hashed = hashlib.sha256(json.dumps(words + more * any(more)).encode())
        for array in (self.inputs, self.targets, self.groups, self.validation):
            hashed.update(array.data)
        if self.counts is not None:
            hashed.update(self.counts.data)
        if self.new.any():
            hashed.update(self.new.data)
        return hashed.hexdigest()[:20]

    def split(self, held_out: int) -> Partition:
        """Validation is the second file, or else `held_out` rows that no seed changes."""
        if held_out not in self._splits:
            flags = self.validation.copy()
            flags[stream(0, "held out").permutation(np.flatnonzero(~self.new))[:held_out]] = True
            training = np.flatnonzero(~flags & ~self.new)
            self._splits[held_out] = Partition(training, np.flatnonzero(flags))
        return self._splits[held_out]

    def examples(self, rows: NDArray[np.int64], among: NDArray[np.int64]) -> Examples:
        """Those rows, with a subset for each group that occurs `among` others."""
        present = np.flatnonzero(np.bincount(self.groups[among]))
        groups = self.groups[rows]
        subsets = {self.group_names[n]: groups == n for n in present if self.group_names[n]}
        counts = None if self.counts is None else self.counts[rows]
        return Examples(
            self.inputs[rows], self.targets[rows], subsets, counts, places=self.places[rows]
        )


@functools.lru_cache(maxsize=4)  # the files' bytes are in the key, so an edit is never missed
def load(
    files: tuple[DataFile, ...],
    unit: str,
    choice: Choice,
    separator: str | None,
    drop: bool,
    template: str | None,
    prefix: str | None,
) -> Corpus:
    """Reads the training file, and then any validation file and any file of new examples.

    With `drop`, an input that has two targets is left out, and otherwise it is refused.
    """
    uncounted = tuple((role, () if role == "count" else columns) for role, columns in choice)
    read = [
        read_examples(file, uncounted if number else choice, separator, template, prefix)
        for number, file in enumerate(files)
    ]
    return assemble(files, read, functools.partial(_tokenize, unit=unit, ends=not prefix), drop)


def assemble(
    files: tuple[DataFile, ...], read: Sequence[tuple[pd.DataFrame, list[str]]],
    tokenize: Callable[["_Lines"], tuple[Tokenizer, Tokens, Tokens]], drop: bool,
) -> Corpus:  # fmt: skip
    """The corpus of what `read_examples` gave for each file, less repeats and clashes."""
    tables, remarks = zip(*read, strict=True)
    notes = [f"{f.path}: {note}" for f, some in zip(files, remarks, strict=True) for note in some]
    source = np.repeat(np.arange(len(files), dtype=np.int8), list(map(len, tables)))
    numbered = (table.assign(place=table.get("place", range(len(table)))) for table in tables)
    lines = _Lines(files, pd.concat(numbered), source)
    given = _counts(lines)
    counts = np.ones(len(source)) if given is None else given
    if not counts.all():
        drawn = counts > 0
        never = counted((~drawn).sum(), "example")
        notes.append(f"{files[0].path}: {never} with a count of 0 left out.")
        counts, lines = counts[drawn], lines.select(drawn)
    tokenizer, inputs, targets = tokenize(lines)
    if (known := _already_old(lines, inputs, targets)).any():
        many = counted(known.sum(), "example")
        notes.append(f"{files[-1].path}: {many} left out, which {files[0].path} has too.")
        counts, lines = counts[~known], lines.select(~known)
        inputs, targets = inputs[~known], targets[~known]
    if (clashing := _clashing(inputs, targets)).any():
        many = f"{counted(len(np.unique(inputs[clashing], axis=0)), 'input')} with several targets"
        if not drop or not (~clashing & (lines.source == 0)).any():
            same = np.flatnonzero((inputs == inputs[clashing.argmax()]).all(1))
            other = same[(targets[same] != targets[same[0]]).any(1).argmax()]
            fix = "no other is left" if drop else "task.drop_clashes=true leaves them out"
            what = f"two targets, so no model could fit both; the data has {many}, and {fix}"
            raise lines.clash(same[0], other, what)
        notes.append(f"{files[0].path}: {many} left out.")
        counts, lines = counts[~clashing], lines.select(~clashing)
        tokenizer, inputs, targets = tokenize(lines)  # their words leave the vocabulary
    groups, names = _groups(lines)
    unit, padding, end = tokenizer.unit, tokenizer.padding or -1, tokenizer.shape.end_token or -1
    file, line = lines.place(((inputs != padding).sum(1) + (targets != end).sum(1)).argmax())
    longest = f"{file.key}={file.path}: the longest example is on {line}"
    chats = {as_read(t, unit): t for t in lines.table["input"] if isinstance(t, Conversation)}

    order = np.argsort(fingerprints(inputs), kind="stable")
    inputs, targets, groups = inputs[order], targets[order], groups[order]
    source = lines.source[order]
    # Each of these compares an example with the one before it.
    same_input, same_file = (inputs[1:] == inputs[:-1]).all(1), source[1:] == source[:-1]
    repeat = same_input & same_file
    if len(places := np.flatnonzero(repeat & (groups[1:] != groups[:-1]))):
        first = places[order[places + 1].argmin()]
        raise lines.clash(order[first], order[first + 1], "two groups")
    fates = ["merged, with the counts added up", "dropped"]
    if given is None:
        fates[0] = "dropped; to keep repeats, add a column named count with a 1 on every line"
    for number, file in enumerate(files):
        if dropped := int((repeat & (source[1:] == number)).sum()):
            notes.append(f"{file.path}: {counted(dropped, 'exact repeat')} {fates[number > 0]}.")
    kept = np.concatenate([[True], ~repeat])
    inputs, targets, groups = inputs[kept], targets[kept], groups[kept]
    new = lines.is_new[order][kept]
    validation = (source[kept] > 0) & ~new
    counts = np.add.reduceat(counts[order], np.flatnonzero(kept))
    uneven = given is not None and np.ptp(counts[source[kept] == 0]) > 0
    if shared := int((same_input & ~same_file & (source[:-1] == 0)).sum()):
        notes.append(
            f"{files[1].path} shares {shared:,} of its {counted(validation.sum(), 'input')} with "
            f"{files[0].path}, so validation accuracy can rise by memorizing them."
        )
    return Corpus(
        tokenizer, inputs, targets, groups, names, counts if uneven else None, validation, new,
        lines.table["place"].to_numpy()[order][kept], tuple(notes), longest, chats,
        _other_answers(lines.table, unit),
    )  # fmt: skip


@dataclass(frozen=True)
class _Lines:
    """All the files' examples as text, each with the file and the line that it came from."""

    files: tuple[DataFile, ...]
    table: pd.DataFrame
    source: NDArray[np.int8]  # places in `files`

    @property
    def is_new(self) -> NDArray[np.bool_]:
        return np.array([file.key == "task.new_path" for file in self.files])[self.source]

    def select(self, rows: NDArray[np.bool_]) -> "_Lines":
        return _Lines(self.files, self.table[rows], self.source[rows])

    def place(self, row: int | np.integer) -> tuple[DataFile, str]:
        return self.files[self.source[row]], in_words(self.table.index[row])

    def refusal(self, row: int | np.integer, reason: str) -> SettingError:
        file, line = self.place(row)
        return file.refusal(f"{line} {reason}")

    def clash(self, earlier: int, later: int, what: str) -> SettingError:
        (file, line), (other_file, other) = self.place(earlier), self.place(later)
        elsewhere = "" if other_file is file else f" of {other_file.path}"
        text = self.table["input"].iloc[earlier][:40]
        return file.refusal(f"{line} and {other}{elsewhere} give {text!r} {what}")


def _already_old(lines: _Lines, inputs: Tokens, targets: Tokens) -> NDArray[np.bool_]:
    """Flags the new examples that the training file has too. Another target there is refused."""
    if not (new := lines.is_new).any():
        return new
    keys, wholes = fingerprints(inputs), fingerprints(np.hstack([inputs, targets]))
    shared, same = (new & np.isin(each, each[lines.source == 0]) for each in (keys, wholes))
    if (edited := shared & ~same).any():
        row, many = int(edited.argmax()), counted(len(np.unique(keys[edited])), "such input")
        what = f"two targets, which is an edit and not forgetting; the files share {many}"
        raise lines.clash(row, int((keys == keys[row]).argmax()), what)
    if same[new].all():
        raise lines.files[-1].refusal(f"{lines.files[0].path} has all of its examples already")
    return same


def _other_answers(table: pd.DataFrame, unit: str) -> dict[tuple[str, str], list[str]]:
    """The other right answers to each input and target that has any, on any of its lines."""
    found: dict[tuple[str, str], set[str]] = defaultdict(set)
    if "other_answers" in table:
        for text, target, others in table[["input", "target", "other_answers"]].dropna().to_numpy():
            key = as_read(text, unit), as_read(target, unit)
            found[key] |= {as_read(other, unit) for other in others if other.strip()} - {key[1]}
    return {key: sorted(others) for key, others in found.items() if others}


def _clashing(inputs: Tokens, targets: Tokens) -> NDArray[np.bool_]:
    """Flags the examples whose input also occurs with another target."""
    keys = fingerprints(inputs)
    order = np.argsort(keys)
    keys_in_order, targets = keys[order], targets[order]
    differ = (keys_in_order[1:] == keys_in_order[:-1]) & (targets[1:] != targets[:-1]).any(1)
    return np.isin(keys, keys_in_order[1:][differ])


def _tokenize(lines: _Lines, unit: str, ends: bool) -> tuple[Tokenizer, Tokens, Tokens]:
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
    shape = Shape(*widths, len(pieces), target_vocabulary, len(pieces), end, scores_end=ends)
    return Tokenizer(unit, tuple(pieces), shape, padding), inputs, targets


def _numbered(
    lines: _Lines, column: str, unit: str, numbers: dict[str, int]
) -> tuple[Tokens, NDArray[np.int64]]:
    """A column's pieces end to end, numbered as they first occur, and how many each cell has."""
    cells, flat, lengths = lines.table[column].tolist(), [], []
    if unit == "words":
        _refuse_floats(lines.files[0], column, cells[:: 1 + len(cells) // SPLIT_AT_ONCE])
    for start in range(0, len(cells), SPLIT_AT_ONCE):
        pieces = [pieces_of(cell, unit) for cell in cells[start : start + SPLIT_AT_ONCE]]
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


def _refuse_floats(file: DataFile, column: str, cells: list[str]) -> None:
    """Refuses cells that are mostly numbers, if many different ones have a fractional part."""
    words = " ".join(cells).split()
    numbers = list(filter(NUMBER.fullmatch, words))
    floats = list(dict.fromkeys(filter(FRACTION.search, numbers)))
    if len(floats) > MOST_FLOATS and len(numbers) > 0.75 * len(words):
        raise file.refusal(
            f"its {column}s are floats, such as {floats[0][:40]}, and each would be a word with "
            "weights of its own. Round them to a few levels, or read them as text with "
            "task.tokens=chars"
        )


def _check_width(lines: _Lines, lengths: NDArray[np.int64], width: int) -> None:
    file, line = lines.place(lengths.argmax())
    padded = f"examples are padded to {width:,} tokens (the longest is on {line})"
    file.check_memory(peak_bytes(len(lengths), width), f"{padded}, which needs")


def _counts(lines: _Lines) -> NDArray[np.float64] | None:
    """Each line's count, which is 1 in a validation file; None if the training file gives none."""
    cells = lines.table["count"][lines.source == 0].str.strip()
    if (cells == "").all():
        return None
    counts = np.ones(len(lines.table))
    counts[: len(cells)] = pd.to_numeric(cells, errors="coerce")
    if len(bad := np.flatnonzero(~((counts >= 0) & (counts <= MAX_COUNT)))):
        found = f"the count {text[:40]!r}" if (text := cells.iloc[bad[0]]) else "no count"
        raise lines.refusal(
            bad[0],
            f"has {found}; a count is a number from 0 to {MAX_COUNT:.0e}, and "
            "task.columns.count=null ignores the column",
        )
    if not counts[: len(cells)].any():
        raise lines.files[0].refusal("every count is 0, so no example would be drawn")
    return counts


def _groups(lines: _Lines) -> tuple[NDArray[np.int8], tuple[str, ...]]:
    found, spellings = pd.factorize(lines.table["group"])
    tidy = [" ".join(pieces_of(spelling, "words")) for spelling in spellings]
    names = sorted(set(tidy))
    for number, name in enumerate(tidy):
        if name in RESERVED:
            reason = f"has the group {name}, but memlab uses train_{name} itself; rename it"
            raise lines.refusal((found == number).argmax(), reason)
    if (many := len({*names} - {""})) > MAX_GROUPS:
        raise lines.files[0].refusal(f"there are {many:,} groups; the limit is {MAX_GROUPS}")
    return np.array([names.index(name) for name in tidy], np.int8)[found], tuple(names)
