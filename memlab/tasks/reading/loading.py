"""Reads a task's files from their bytes to a corpus, and says in one line what was read."""

import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from memlab.errors import SettingError, counted
from memlab.tasks.corpus import Corpus, Source, text_corpus
from memlab.tasks.reading import advice, frames, npz
from memlab.tasks.reading.column import Column
from memlab.tasks.reading.conversations import is_messages
from memlab.tasks.reading.examples import FileExamples, listed
from memlab.tasks.reading.number_examples import array_examples, number_examples
from memlab.tasks.reading.request import DataFile, Request, Selector
from memlab.tasks.reading.roles import NoSuchColumns, Roles, assign_roles, expected_header
from memlab.tasks.reading.table import Table, Unreadable, Where, folded, in_words
from memlab.tasks.reading.text_examples import text_examples
from memlab.tasks.standardized import numeric_corpus


@dataclass(frozen=True)
class _Precedent:
    """How the training file was read, which the task's other files follow.

    Attributes:
        examples: Its examples.
        roles: The roles of its columns, unless it is an .npz.
        names: The names of all its columns, or their positions as text.
        has_names: Whether it names its columns.
    """

    examples: FileExamples
    roles: Roles | None = None
    names: tuple[str, ...] = ()
    has_names: bool = False


@functools.lru_cache(maxsize=4)  # shared by a sweep's jobs; each file's hash is in the key
def load(files: tuple[DataFile, ...], request: Request) -> Corpus:
    """Returns the corpus of the training file, any validation file and any file of new examples.

    Raises:
        SettingError: If a file cannot be read with certainty. It names the file and the line.
    """
    first, *others = files
    is_validated = request.held_out or any(file.key == "task.validation_path" for file in others)
    training = _read(first, request)
    if training.examples.has_validation_split and not is_validated:
        others.insert(0, replace(first, key="task.validation_path"))
    sources = [Source(first, training.examples)]
    sources += [Source(file, _read(file, request, training).examples) for file in others]
    return _corpus(sources, request)


def load_arrays(name: str, arrays: Sequence[tuple[Any, Any]], request: Request) -> Corpus:
    """Returns the corpus of a named data set's inputs and labels: to train, then to validate."""
    file = DataFile("task", name)
    return _corpus([Source(file, array_examples(x, y)) for x, y in arrays], request)


def _read(file: DataFile, request: Request, training: _Precedent | None = None) -> _Precedent:
    """Reads one file's examples, or refuses the file with the cause and a way on.

    `training` is how the training file was read, unless this is it.
    """
    try:
        content = Path(file.path).expanduser().read_bytes()
    except OSError as error:
        raise file.refusal(str(error.strerror)) from error
    if other_format := advice.other_format(content):
        name, conversion = other_format
        raise file.refusal(f"it is {name}, which memlab does not read{conversion.advice(file)}")
    try:
        if content.startswith(npz.ZIP):
            return _Precedent(npz.npz_examples(content, request, file))
        table = _table(file, content, _with_tokens_of(training, request))
        request = _following(training, table, request) if training else request
        roles = assign_roles(table, request)
        if frames.is_parquet(content):  # only the columns in use are unpacked any further
            file.check_size(len(table.cells), sum(column.cells.nbytes for column in roles.used))
        if roles.kind == "numbers":
            categories = training.examples.categories if training else []
            examples = number_examples(table, roles, request, file, categories)
        else:
            examples = text_examples(table, roles, request)
    except Unreadable as error:
        raise _refusal(file, content, error) from error
    examples.columns_left_out = [
        f"{column.title} ({reason})" if reason else column.title
        for column, reason in roles.left_out.items()
    ]
    return _Precedent(examples, roles, tuple(table.cells.columns), table.has_names)


def _table(file: DataFile, content: bytes, request: Request) -> Table:
    """Returns the table in a file's bytes. Passages in plain text are a table of one column."""
    if not frames.is_parquet(content):
        file.check_size(content.count(b"\n") - 1, len(content))
        may_be_lines = request.prefix and not request.separator
        if may_be_lines and not file.path.lower().endswith((".csv", ".tsv")):
            text = frames.decoded(content)
            if not frames.is_json(text, file.path):
                lines = pd.Series(text.split("\n"), dtype=object).str.strip()
                lines.index += 1
                return Table(lines[lines != ""].to_frame("text"))

    def check_size(rows: int, unpacked: int) -> None:
        """Refuses Parquet that has too many rows, or has unpacked to too many bytes."""
        file.check_size(rows)
        file.check_memory(len(content) + unpacked)

    records = functools.partial(_records, request=request)
    expected = expected_header(request)
    return frames.read_table(content, file.path, expected, records, request.separator, check_size)


def _records(value: Any, line: Where, request: Request) -> Iterator[tuple[Where, frames.Record]]:
    """Yields the place and the fields of each example in one JSON value.

    A value is one example, unless it is a list of objects, or is the whole file and holds a list.
    """
    if is_messages(value) and not (request.input or request.target):
        value = {"messages": value}
    rows = None
    if isinstance(value, list):
        row_kinds = dict if line else dict | list
        rows = value if value and all(isinstance(item, row_kinds) for item in value) else None
    elif isinstance(value, dict) and not line:
        if advice.is_by_columns(value):
            raise NoSuchColumns("has whole columns as its fields")
        fields = dict(frames.flattened(value))
        lists = [items for items in fields.values() if isinstance(items, list) and items]
        tables = [items for items in lists if isinstance(items[0], dict | list)]
        is_example = expected_header(request).is_header([*fields]) or any(map(is_messages, tables))
        rows = tables[0] if len(tables) == 1 and not is_example else None
    if rows is None:
        yield _record(value, line or 1)
        return
    within = f"{in_words(line)}, " if line else ""
    for number, row in enumerate(rows, 1):
        yield _record(row, f"{within}record {number}")


def _record(value: Any, place: Where) -> tuple[Where, frames.Record]:
    """Returns the place with an object's fields by name, or with a list's items by position."""
    if isinstance(value, list):
        return place, {str(position): item for position, item in enumerate(value)}
    if not isinstance(value, dict):
        raise Unreadable("is not a JSON object", place)
    fields = dict(frames.flattened(value))
    # Records may differ in the letter case of a key, unless one record has it in two.
    lowered = {name.strip().lower(): item for name, item in fields.items()}
    return place, lowered if len(lowered) == len(fields) else fields


def _with_tokens_of(training: _Precedent | None, request: Request) -> Request:
    """Returns the settings with the training file's choice between text and numbers made fixed."""
    if training is None:
        return request
    has_numbers = training.examples.values is not None
    return replace(request, tokens="numbers") if has_numbers else replace(request, is_text=True)


def _following(training: _Precedent, table: Table, request: Request) -> Request:
    """Returns the settings under which a later file's columns get the training file's roles."""
    request = replace(_with_tokens_of(training, request), count=())
    roles = training.roles
    if roles is None or roles.kind != "numbers" or table.has_names != training.has_names:
        return request
    names = tuple(table.cells.columns)
    if names != training.names and not table.has_names:
        return request

    def selectors(columns: list[Column]) -> tuple[Selector, ...]:
        """Returns what finds these columns of the training file in the later one."""
        return tuple(c.place if names == training.names else c.name for c in columns)

    keys = {folded(name).removeprefix("# ") for name in names}
    if absent := [column.title for column in roles.inputs if column.key not in keys]:
        raise Unreadable(f"lacks the column {absent[0]}, which is an input in the training data")
    has_target = roles.targets[0].key in keys
    target = selectors(roles.targets) if has_target else request.target
    group = request.group if roles.group or request.group else ()
    return replace(request, input=selectors(roles.inputs), target=target, group=group)


def _refusal(file: DataFile, content: bytes, error: Unreadable) -> SettingError:
    """Returns the error for a file, with two lines of Python that convert it if those can help."""
    reason = f"{error.where or 'it'} {error}"
    conversion = None
    if isinstance(error, npz.HoldsObjects):
        conversion = advice.unpickling(*error.names)
    elif isinstance(error, npz.HoldsNoArrays):
        conversion = advice.UNZIPPING
    elif isinstance(error, frames.NotText):
        conversion = advice.ANY_ARRAYS if b"\0" in content else advice.WINDOWS_TEXT
    elif isinstance(error, NoSuchColumns) and not frames.is_parquet(content):
        text = frames.decoded(content)
        if frames.is_json(text, file.path):
            values = [value for _, value in islice(frames.json_values(text), 2)]
            conversion = advice.unnesting(values[0], is_lines=len(values) > 1)
            reason = "it has no input and target in its outermost records" if conversion else reason
    return file.refusal(reason + conversion.advice(file) if conversion else reason)


def _corpus(sources: list[Source], request: Request) -> Corpus:
    """Returns the corpus of these files' examples, with its line on what was read."""
    has_numbers = sources[0].examples.values is not None
    for file, examples in sources[1:]:
        if examples.values is not None and not has_numbers:
            raise file.refusal(f"its inputs are numbers, and those of {sources[0].file.label} text")
    corpus = numeric_corpus(sources, request) if has_numbers else text_corpus(sources, request)
    return replace(corpus, summary=_summary(sources, corpus, request))


def _summary(sources: list[Source], corpus: Corpus, request: Request) -> str:
    """Returns the line that says what was read: the rows, the target, the input, what is unused."""
    file, examples = sources[0]
    split = corpus.split(request.held_out)
    sets = f"{counted(len(split.training), 'example')} to train on"
    if len(split.validation):
        sets += f" and {len(split.validation):,} to validate on"
    target = examples.targets_read
    inputs = examples.inputs_read
    if examples.values is not None:
        names = [name[:20] if name.isprintable() else repr(name[:20]) for name in corpus.classes]
        classes = f"{len(names):,} classes ({listed(names)})"
        target = f"{target}, with {classes}" if target else classes
        if request.standardize:
            inputs = re.sub(r"^([\d, x]+) number", r"\1 standardized number", inputs)
    line = f"Read {counted(len(examples.index), 'row')} of {file.label}, giving {sets}. "
    line += f"Target: {target}. Input: {inputs}."
    left_out = [listed(examples.columns_left_out)] if examples.columns_left_out else []
    left_out += examples.rows_left_out
    for other in sources[1:]:
        left_out += [f"from {other.file.label}, {rows}" for rows in other.examples.rows_left_out]
    if left_out:
        line += f" Left out: {'; '.join(left_out)}."
    if re.search(r" #\d", line):
        line += " (#0 is the first column.)"
    return line
