"""The examples of data files as tokens, in an order that depends on their content alone."""

import functools
import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, count
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from memlab.errors import SettingError, counted
from memlab.tasks.base import MAX_VOCABULARY, NOISE_SUBSETS, Examples, Shape, peak_bytes
from memlab.tasks.encoder import Conversation
from memlab.tasks.randomness import Tokens, fingerprints, stream
from memlab.tasks.reading.column import first_of_many_floats
from memlab.tasks.reading.examples import FileExamples
from memlab.tasks.reading.request import DataFile, Request
from memlab.tasks.reading.table import where
from memlab.tasks.tokenizer import Tokenizer, as_read, pieces_of

SPLIT_AT_ONCE = 512  # cells, so that a file's words are never all strings at once
MAX_GROUPS = 100
MAX_COUNT = 1e18
RESERVED = (*NOISE_SUBSETS, "loss")  # a group's accuracy is called train_NAME and val_NAME


class Partition(NamedTuple):
    """The rows of a corpus that are trained on, and those that are validated on."""

    training: NDArray[np.int64]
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
    summary: str = ""  # the line on what was read
    _splits: dict[int, Partition] = field(default_factory=dict)  # shared by a sweep's jobs

    @property
    def classes(self) -> tuple[str, ...]:
        """What each token that a target can have stands for."""
        return self.tokenizer.pieces[: self.tokenizer.shape.target_vocabulary]

    @functools.cached_property
    def digest(self) -> str:
        """A hash of the examples, whatever the form and the order of their files."""
        words = [self.tokenizer.pieces, self.group_names, self.inputs.shape, self.targets.shape]
        turns = sorted(conversation.turns for conversation in self.conversations.values())
        extras = [turns, sorted(self.other_answers.items()), not self.tokenizer.shape.scores_end]
        hashed = hashlib.sha256(json.dumps([*words, *extras] if any(extras) else words).encode())
        for array in (self.inputs, self.targets, self.groups, self.validation):
            hashed.update(array.data)
        if self.counts is not None:
            hashed.update(self.counts.data)
        if self.new.any():
            hashed.update(self.new.data)
        return hashed.hexdigest()[:20]

    def split(self, held_out: int) -> Partition:
        """Returns the two sets: the second file validates, or else `held_out` fixed rows do.

        A prompt with several replies is never held out, since another reply would be trained on.
        """
        if held_out not in self._splits:
            flags = self.validation.copy()
            rows = stream(0, "held out").permutation(np.flatnonzero(~self.new))
            if held_out and self.other_answers:
                keys = pd.Series(fingerprints(self.inputs[rows]))
                rows = rows[~keys.duplicated(keep=False)]
            flags[rows[:held_out]] = True
            training = np.flatnonzero(~flags & ~self.new)
            self._splits[held_out] = Partition(training, np.flatnonzero(flags))
        return self._splits[held_out]

    def examples(self, rows: NDArray[np.int64], among: NDArray[np.int64]) -> Examples:
        """Returns those rows, with a subset for each group that occurs `among` others."""
        present = np.flatnonzero(np.bincount(self.groups[among]))
        groups = self.groups[rows]
        subsets = {self.group_names[n]: groups == n for n in present if self.group_names[n]}
        counts = None if self.counts is None else self.counts[rows]
        return Examples(
            self.inputs[rows], self.targets[rows], subsets, counts, places=self.places[rows]
        )


class Source(NamedTuple):
    """A file with the examples that were read from it."""

    file: DataFile
    examples: FileExamples


@dataclass(frozen=True)
class Rows:
    """The examples of all of a task's files in one table, in which each knows its file.

    Attributes:
        sources: The training file, then any validation file, then any file of new examples.
        table: The files' `FileExamples.table`, one below the other.
        source: For each example, the place of its file in `sources`.
    """

    sources: Sequence[Source]
    table: pd.DataFrame
    source: NDArray[np.int8]

    @classmethod
    def of(cls, sources: Sequence[Source]) -> "Rows":
        """Returns the examples of these files, one file after the other."""
        tables = [examples.table for _, examples in sources]
        source = np.repeat(np.arange(len(tables), dtype=np.int8), list(map(len, tables)))
        return cls(sources, pd.concat(tables, ignore_index=True), source)

    @property
    def training_file(self) -> DataFile:
        """The file of `task.path`."""
        return self.sources[0].file

    @property
    def is_new(self) -> NDArray[np.bool_]:
        """Flags the examples of `task.new_path`."""
        return np.array([file.key == "task.new_path" for file, _ in self.sources])[self.source]

    @property
    def is_reply(self) -> NDArray[np.bool_]:
        """Flags the examples that come from a chat."""
        return np.array([examples.is_chat for _, examples in self.sources])[self.source]

    def select(self, which: NDArray[Any]) -> "Rows":
        """Returns the examples that these flags or positions pick."""
        return Rows(self.sources, self.table.iloc[which], self.source[which])

    def origin(self, row: int | np.integer) -> tuple[DataFile, str]:
        """Returns an example's file, and words for its place there, such as "line 7"."""
        file, examples = self.sources[self.source[row]]
        return file, where(examples.index, self.table["place"].iloc[row])

    def refusal(self, row: int | np.integer, reason: str) -> SettingError:
        """Returns the error that names an example's file and line, and then gives the reason."""
        file, line = self.origin(row)
        return file.refusal(f"{line} {reason}")

    def clash(self, first: int, second: int, what: str) -> SettingError:
        """Returns the error that says that two examples give one input `what`, as "two groups"."""
        file, line = self.origin(first)
        other_file, other_line = self.origin(second)
        if other_file is not file:
            other_line += f" of {other_file.label}"
        text = repr(self.table["input"].iloc[first][:40]) if "input" in self.table else "one input"
        return file.refusal(f"{line} and {other_line} give {text} {what}")


Tokenize = Callable[[Rows], tuple[Tokenizer, Tokens, Tokens]]  # also gives inputs and targets


def text_corpus(sources: Sequence[Source], request: Request) -> Corpus:
    """Returns the corpus of files of text, in words or in characters."""
    tokenize = functools.partial(_tokenize, unit=request.tokens, ends=not request.prefix)
    return assemble(Rows.of(sources), tokenize, request.drop_clashes)


def assemble(rows: Rows, tokenize: Tokenize, drop_clashes: bool) -> Corpus:
    """Returns the corpus of these examples, without their repeats.

    Args:
        rows: The examples of all the files.
        tokenize: Gives the tokenizer for some examples, with their inputs and targets as tokens.
        drop_clashes: Whether an input that has two targets is left out. If not, it is refused,
            unless it is the prompt of a chat: then each reply is learned, and any counts.
    """
    label = rows.training_file.label
    notes = [f"{file.label}: {note}" for file, examples in rows.sources for note in examples.notes]
    counts = _counts(rows)
    has_counts = counts is not None
    rows = replace(rows, table=rows.table.assign(count=counts if has_counts else 1.0))
    if (never_drawn := rows.table["count"].to_numpy() == 0).any():
        notes.append(
            f"{label}: {counted(never_drawn.sum(), 'example')} with a count of 0 left out."
        )
        rows = rows.select(~never_drawn)

    tokenizer, inputs, targets = tokenize(rows)
    if (known := _already_old(rows, inputs, targets)).any():
        many = counted(known.sum(), "example")
        notes.append(f"{rows.sources[-1].file.label}: {many} left out, which {label} has too.")
        rows = rows.select(~known)
        inputs, targets = inputs[~known], targets[~known]
    clashing = _clashing(inputs, targets)
    if clashing.any():
        many = counted(len(np.unique(fingerprints(inputs[clashing]))), "input")
        if drop_clashes and (~clashing & (rows.source == 0)).any():
            notes.append(f"{label}: {many} with several targets left out.")
            rows = rows.select(~clashing)
            tokenizer, inputs, targets = tokenize(rows)  # their words leave the vocabulary
        elif drop_clashes or not rows.is_reply[clashing].all():
            raise _clash_refusal(rows, inputs, targets, clashing, many, drop_clashes)
        else:
            notes.append(f"{label}: {many} with several replies; each is learned, and any counts.")
            rows = _with_other_replies(rows, inputs, clashing)
    return _without_repeats(rows, tokenizer, inputs, targets, notes, has_counts)


def _without_repeats(
    rows: Rows,
    tokenizer: Tokenizer,
    inputs: Tokens,
    targets: Tokens,
    notes: list[str],
    has_counts: bool,
) -> Corpus:
    """Sorts examples by their content, merges each file's exact repeats, and returns the corpus.

    Args:
        rows: The examples, with their counts as numbers.
        tokenizer: What made `inputs` and `targets`.
        inputs: The examples' inputs.
        targets: Their targets.
        notes: The sentences on the data so far.
        has_counts: Whether the training file says how often each example is drawn.
    """
    groups, group_names = _groups(rows)
    longest = _longest_example(rows, tokenizer, inputs, targets)
    order = np.lexsort((fingerprints(targets), rows.source, fingerprints(inputs)))
    inputs, targets = inputs[order], targets[order]
    groups, source = groups[order], rows.source[order]

    # Each of these compares an example with the one before it.
    same_input = (inputs[1:] == inputs[:-1]).all(1)
    same_file = source[1:] == source[:-1]
    repeat = same_input & same_file & (targets[1:] == targets[:-1]).all(1)
    if len(regrouped := np.flatnonzero(repeat & (groups[1:] != groups[:-1]))):
        first = regrouped[order[regrouped + 1].argmin()]
        raise rows.clash(order[first], order[first + 1], "two groups")
    notes = notes + _notes_on_repeats(rows, source[1:][repeat], has_counts)

    kept = np.concatenate([[True], ~repeat])
    new = rows.is_new[order][kept]
    validation = (source[kept] > 0) & ~new
    if shared := int((same_input & ~same_file & (source[:-1] == 0)).sum()):
        notes.append(
            f"{rows.sources[1].file.label} shares {shared:,} of its "
            f"{counted(validation.sum(), 'input')} with {rows.training_file.label}, so validation "
            "accuracy can rise by memorizing them."
        )
    counts = np.add.reduceat(rows.table["count"].to_numpy()[order], np.flatnonzero(kept))
    is_uneven = has_counts and np.ptp(counts[source[kept] == 0]) > 0
    texts = rows.table["input"][rows.is_reply] if rows.is_reply.any() else ()
    chats = {as_read(t, tokenizer.unit): t for t in texts if isinstance(t, Conversation)}
    return Corpus(
        tokenizer=tokenizer,
        inputs=inputs[kept],
        targets=targets[kept],
        groups=groups[kept],
        group_names=group_names,
        counts=counts if is_uneven else None,
        validation=validation,
        new=new,
        places=rows.table["place"].to_numpy()[order][kept],
        notes=tuple(notes),
        longest=longest,
        conversations=chats,
        other_answers=_other_answers(rows, tokenizer.unit),
    )


def _longest_example(rows: Rows, tokenizer: Tokenizer, inputs: Tokens, targets: Tokens) -> str:
    """Returns words that name the setting, the file and the line of the longest example."""
    lengths = (inputs != (tokenizer.padding or -1)).sum(1)
    lengths += (targets != (tokenizer.shape.end_token or -1)).sum(1)
    file, line = rows.origin(lengths.argmax())
    return str(file.refusal(f"the longest example is on {line}"))


def _notes_on_repeats(rows: Rows, sources: NDArray[np.int8], has_counts: bool) -> list[str]:
    """Returns a sentence for each file that has exact repeats. `sources` has each repeat's file."""
    notes = []
    for number, (file, examples) in enumerate(rows.sources):
        if not (repeats := int((sources == number).sum())):
            continue
        has_columns = examples.values is None or bool(examples.input_names)
        if number > 0 or not has_columns:
            fate = "dropped"
        elif has_counts:
            fate = "merged, with the counts added up"
        else:
            fate = "dropped; to keep repeats, add a column named count with a 1 on every line"
        notes.append(f"{file.label}: {counted(repeats, 'exact repeat')} {fate}.")
    return notes


def _already_old(rows: Rows, inputs: Tokens, targets: Tokens) -> NDArray[np.bool_]:
    """Flags the new examples that the training file has too. Another target there is refused."""
    new = rows.is_new
    if not new.any():
        return new
    keys = fingerprints(inputs)
    wholes = fingerprints(np.hstack([inputs, targets]))
    same_input = new & np.isin(keys, keys[rows.source == 0])
    same_example = new & np.isin(wholes, wholes[rows.source == 0])
    if (edited := same_input & ~same_example).any():
        row = int(edited.argmax())
        many = counted(len(np.unique(keys[edited])), "such input")
        what = f"two targets, which is an edit and not forgetting; the files share {many}"
        raise rows.clash(row, int((keys == keys[row]).argmax()), what)
    if same_example[new].all():
        new_file = rows.sources[-1].file
        raise new_file.refusal(f"{rows.training_file.label} has all of its examples already")
    return same_example


def _clashing(inputs: Tokens, targets: Tokens) -> NDArray[np.bool_]:
    """Flags the examples whose input also occurs with another target."""
    keys = fingerprints(inputs)
    order = np.argsort(keys)
    keys_in_order, targets = keys[order], targets[order]
    differ = (keys_in_order[1:] == keys_in_order[:-1]) & (targets[1:] != targets[:-1]).any(1)
    return np.isin(keys, keys_in_order[1:][differ])


def _clash_refusal(
    rows: Rows,
    inputs: Tokens,
    targets: Tokens,
    clashing: NDArray[np.bool_],
    many: str,
    drop_clashes: bool,
) -> SettingError:
    """Returns the error for the first of the `clashing` examples. `many` counts their inputs."""
    same = np.flatnonzero((inputs == inputs[clashing.argmax()]).all(1))
    other = same[(targets[same] != targets[same[0]]).any(1).argmax()]
    way_on = "no other is left" if drop_clashes else "task.drop_clashes=true leaves them out"
    what = f"two targets, so no model could fit both; the data has {many} with several targets"
    return rows.clash(same[0], other, f"{what}, and {way_on}")


def _with_other_replies(rows: Rows, inputs: Tokens, clashing: NDArray[np.bool_]) -> Rows:
    """Returns the examples with the replies that their own file gives to the same prompt."""
    keys = list(zip(rows.source.tolist(), fingerprints(inputs).tolist(), strict=True))
    replies = defaultdict(list)
    for row in np.flatnonzero(clashing):
        replies[keys[row]].append(rows.table["target"].iloc[row])
    listed = rows.table.get("other_answers", [None] * len(keys))
    others = [replies.get(key, answers) for key, answers in zip(keys, listed, strict=True)]
    column = pd.Series(others, rows.table.index, dtype=object)
    return replace(rows, table=rows.table.assign(other_answers=column))


def _other_answers(rows: Rows, unit: str) -> dict[tuple[str, str], list[str]]:
    """Returns the other right answers to each input and target that has any, on any of its rows.

    An example that is trained on gets none from the validation file, since they could end its
    training sooner.
    """
    if "other_answers" not in rows.table:
        return {}
    trained: dict[tuple[str, str], set[str]] = defaultdict(set)
    only_measured: dict[tuple[str, str], set[str]] = defaultdict(set)
    is_trained = (rows.source == 0) | rows.is_new
    examples = rows.table[["input", "target", "other_answers"]].to_numpy()
    for (text, target, others), trains in zip(examples, is_trained, strict=True):
        key = as_read(text, unit), as_read(target, unit)
        listed = others if pd.api.types.is_list_like(others) else []
        answers = trained if trains else only_measured
        answers[key] |= {as_read(other, unit) for other in listed if other.strip()} - {key[1]}
    return {key: sorted(others) for key, others in (only_measured | trained).items() if others}


def _tokenize(rows: Rows, unit: str, ends: bool) -> tuple[Tokenizer, Tokens, Tokens]:
    """Returns a tokenizer for just these examples of text, and their inputs and targets as tokens.

    `unit` is "words" or "chars", and `ends` says whether the end of a target is scored.
    """
    numbers: dict[str, int] = defaultdict(count().__next__)
    written, target_lengths = _numbered(rows, "target", unit, numbers)
    in_targets = set(numbers)
    read, input_lengths = _numbered(rows, "input", unit, numbers)
    has_end = bool(np.ptp(target_lengths))
    has_padding = bool(np.ptp(input_lengths))

    # The targets' tokens come first, so that a model's head need be no wider than they are.
    pieces = sorted(in_targets) + ([""] if has_end else [])
    target_vocabulary = len(pieces)
    pieces += sorted(numbers.keys() - in_targets) + ([""] if has_padding else [])
    end = target_vocabulary - 1 if has_end else None
    padding = len(pieces) - 1 if has_padding else None
    input_width = int(input_lengths.max())
    target_width = int(target_lengths.max()) + has_end
    _check_width(rows, input_lengths + target_lengths, input_width + target_width)

    final = {piece: number for number, piece in enumerate(pieces)}
    renumbered = np.array([final[piece] for piece in numbers], np.int16)
    inputs = np.full((len(rows.table), input_width), padding or 0, np.int16)
    inputs[np.arange(input_width, 0, -1) <= input_lengths[:, None]] = renumbered[read]
    targets = np.full((len(rows.table), target_width), end or 0, np.int16)
    targets[np.arange(target_width) < target_lengths[:, None]] = renumbered[written]
    shape = Shape(
        input_length=input_width,
        target_length=target_width,
        vocabulary=len(pieces),
        target_vocabulary=target_vocabulary,
        end_token=end,
        scores_end=ends,
    )
    return Tokenizer(unit, tuple(pieces), shape, padding), inputs, targets


def _numbered(
    rows: Rows, column: str, unit: str, numbers: dict[str, int]
) -> tuple[Tokens, NDArray[np.int64]]:
    """Returns a column's words or characters end to end as numbers, and how many each cell has.

    `numbers` gives each new piece the next number, and so collects the vocabulary.
    """
    cells = rows.table[column].tolist()
    sample = cells[:: 1 + len(cells) // SPLIT_AT_ONCE]
    if unit == "words" and (example := first_of_many_floats(sample)):
        raise rows.training_file.refusal(
            f"its {column}s are floats, such as {example[:40]}, and each would be a word with "
            "weights of its own. Round them to a few levels, or read them as text with "
            "task.tokens=chars"
        )
    blocks, lengths = [], []
    for start in range(0, len(cells), SPLIT_AT_ONCE):
        pieces = [pieces_of(cell, unit) for cell in cells[start : start + SPLIT_AT_ONCE]]
        block = np.fromiter(map(numbers.__getitem__, chain.from_iterable(pieces)), np.int64)
        if len(numbers) > MAX_VOCABULARY:
            way_on = "; use task.tokens=chars" if unit == "words" else ""
            raise SettingError(
                f"task.tokens={unit}: the data has more than {MAX_VOCABULARY:,} different "
                f"{unit}{way_on}"
            )
        blocks.append(block.astype(np.int16))
        lengths.append(np.fromiter(map(len, pieces), np.int64))
    all_lengths = np.concatenate(lengths)
    if not all_lengths.all():
        raise rows.refusal(all_lengths.argmin(), f"has no {column}")
    return np.concatenate(blocks), all_lengths


def _check_width(rows: Rows, lengths: NDArray[np.int64], width: int) -> None:
    """Refuses examples of these lengths if memory cannot hold them, padded to `width` tokens."""
    file, line = rows.origin(lengths.argmax())
    padded = f"examples are padded to {width:,} tokens (the longest is on {line})"
    file.check_memory(peak_bytes(len(lengths), width), f"{padded}, which needs")


def _counts(rows: Rows) -> NDArray[np.float64] | None:
    """Returns each example's count, which is 1 outside the training file; None if that has none."""
    cells = rows.table["count"][rows.source == 0].str.strip()
    if (cells == "").all():
        return None
    counts = np.ones(len(rows.table))
    counts[: len(cells)] = pd.to_numeric(cells, errors="coerce")
    if len(bad := np.flatnonzero(~((counts >= 0) & (counts <= MAX_COUNT)))):
        text = cells.iloc[bad[0]]
        what = f"the count {text[:40]!r}" if text else "no count"
        raise rows.refusal(
            bad[0],
            f"has {what}; a count is a number from 0 to {MAX_COUNT:.0e}, and "
            "task.columns.count=null ignores the column",
        )
    if not counts[: len(cells)].any():
        raise rows.training_file.refusal("every count is 0, so no example would be drawn")
    return counts


def _groups(rows: Rows) -> tuple[NDArray[np.int8], tuple[str, ...]]:
    """Returns the place of each example's group among the groups' sorted names, and those names."""
    spelling_of_row, spellings = pd.factorize(rows.table["group"])
    tidy = [" ".join(pieces_of(spelling, "words")) for spelling in spellings]
    names = sorted(set(tidy))
    for number, name in enumerate(tidy):
        if name in RESERVED:
            reason = f"has the group {name}, but memlab uses train_{name} itself; rename it"
            raise rows.refusal((spelling_of_row == number).argmax(), reason)
    if (many := len({*names} - {""})) > MAX_GROUPS:
        raise rows.training_file.refusal(
            f"there are {many:,} groups; the limit is {MAX_GROUPS}, and task.columns.group=null "
            "ignores the column"
        )
    return np.array([names.index(name) for name in tidy], np.int8)[spelling_of_row], tuple(names)
