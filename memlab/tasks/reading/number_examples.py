"""Makes examples whose inputs are real numbers and whose targets are classes.

They come from a table whose columns have their roles, or from two arrays.
"""

import unicodedata
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from memlab.errors import counted
from memlab.tasks.reading.column import (
    MISSING,
    Column,
    is_missing,
    is_numeric,
    items_of,
    to_numbers,
)
from memlab.tasks.reading.delimited import NUMBER
from memlab.tasks.reading.examples import FileExamples, listed
from memlab.tasks.reading.frames import LISTS
from memlab.tasks.reading.request import DataFile, Request
from memlab.tasks.reading.roles import ENOUGH_ROWS, Roles
from memlab.tasks.reading.table import Table, Unreadable, where

THOUSANDS = r"^[-+]?[1-9]\d{0,2}(,\d{3})+$"
MOST_FRACTIONS = 50  # different labels that are not whole, beyond which they are measurements


def number_examples(
    table: Table, roles: Roles, request: Request, file: DataFile, categories: list[list[str] | None]
) -> FileExamples:
    """Returns a table's examples, with its categories one-hot among the numbers.

    Args:
        table: The file's table.
        roles: The roles of its columns.
        request: The user's settings.
        file: The file, whose size is checked.
        categories: The training file's `FileExamples.categories`, or [] if this is that file.
    """
    if len(categories) != len(roles.inputs):
        categories = [_categories(column) for column in roles.inputs]
    width = sum(len(names) if names else 1 for names in categories)
    file.check_memory(20 * width * len(table.cells))

    target = roles.targets[0]
    labels = target.strings.to_pylist()
    gaps = {f"no label in {target.in_words}": _missing_labels(labels)}
    blocks = []
    for column, names in zip(roles.inputs, categories, strict=True):
        if names:
            blocks.append(_one_hot(column, names))
            continue
        block, missing = _numbers(column)
        blocks.append(block)
        if missing.any():
            gaps[f"no value in {column.in_words}"] = missing
    _check_commas([c for c, names in zip(roles.inputs, categories, strict=True) if not names])

    frame = pd.DataFrame(
        {"place": np.arange(len(labels)), "target": pd.Series(labels, dtype=object)}
    )
    for role, columns in (("group", roles.group), ("count", roles.count)):
        frame[role] = pd.Series(columns[0].strings.to_pylist(), dtype=object) if columns else ""
    examples = FileExamples(frame, table.cells.index, categories=categories)
    if len(blocks) == 1:
        examples.values = blocks[0]
    else:
        examples.values = np.hstack([block.reshape(len(block), -1) for block in blocks])
    examples.leave_out_false(roles.keep)
    examples.leave_out_missing(gaps, request.drop_missing)
    _name_classes(examples, target.in_words)
    _describe_inputs(examples, roles, blocks)
    examples.targets_read = target.title
    return examples


def _categories(column: Column) -> list[str] | None:
    """Returns the sorted categories of a column of words, and None for a column of numbers."""
    if column.kind != "words":
        return None
    return sorted(set(map(_category, column.strings.unique().to_pylist())))


def _category(cell: str) -> str:
    """Returns a category's name, which is the same however its accents were stored."""
    return unicodedata.normalize("NFC", cell)


def _one_hot(column: Column, categories: list[str]) -> NDArray[np.float64]:
    """Returns [row, category] with a 1 for each row's category, and none for an unknown one."""
    spellings = column.strings.unique()
    numbers = pd.Index(categories).get_indexer(list(map(_category, spellings.to_pylist())))
    chosen = numbers[np.asarray(pc.index_in(column.strings, spellings))]
    return (chosen[:, None] == np.arange(len(categories))).astype(float)


def _numbers(column: Column) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """Returns a column as [row, *shape of a cell], and flags for the rows that lack a value.

    Raises:
        Unreadable: If a cell is neither a finite number nor missing.
    """
    if column.kind == "vectors":
        flat, shape = _unpacked(column)
        numbers = to_numbers(flat)
    else:
        flat, shape = None, (1,)
        numbers = column.numbers
    rows = len(column.cells)
    faulty = np.flatnonzero(~np.isfinite(numbers))
    missing = np.zeros(rows, bool)
    if len(faulty):
        cells = (column.strings if flat is None else flat).take(faulty)
        cells = cells.cast(pa.large_string()).fill_null("")
        faulty_rows = faulty // (len(numbers) // rows)
        stray = ~is_missing(cells)
        if stray.any():
            first = int(stray.argmax())
            more = ", which is not a number"
            if stray.sum() > 1:
                more += (
                    f" (nor are {stray.sum() - 1:,} more); write plain numbers, or list the "
                    "other columns in task.columns.input"
                )
            raise column.fault(repr(cells[first].as_py()[:40]), int(faulty_rows[first]), more)
        missing[faulty_rows] = True
    return numbers.reshape(rows, *shape), missing


def _unpacked(column: Column) -> tuple[Any, tuple[int, ...]]:
    """Returns the numbers in a column of lists end to end, in Arrow, and the shape of one cell."""
    kind = getattr(column.cells.dtype, "pyarrow_dtype", None)
    if isinstance(kind, LISTS):
        array = pa.chunked_array([pa.array(column.cells)]).combine_chunks()
    else:
        cells = column.values
        lists = [cell if isinstance(cell, list) else items_of(str(cell or "")) for cell in cells]
        try:
            array = pa.array(lists)
        except pa.ArrowException as error:
            raise Unreadable(f"has lists of mixed things in {column.in_words}") from error
    shape: list[int] = []
    while isinstance(array.type, LISTS):
        lengths = np.asarray(pc.list_value_length(array).fill_null(0))
        usual = int(np.median(lengths))
        if not usual or (lengths != usual).any():
            odd = int(((lengths != usual) | (lengths == 0)).argmax())
            more = f", where most rows have {usual}"
            raise column.fault(
                counted(int(lengths[odd]), "number"), odd // int(np.prod(shape)), more
            )
        shape.append(usual)
        array = array.flatten()
    return array if is_numeric(array.type) else array.cast(pa.large_string()), tuple(shape)


def _check_commas(columns: list[Column]) -> None:
    """Refuses numbers with commas, unless those can only be decimal ones."""
    written = [
        column
        for column in columns
        if column.kind in ("whole", "fractions")
        and not is_numeric(getattr(column.cells.dtype, "pyarrow_dtype", pa.string()))
    ]
    with_commas = {c: np.asarray(pc.match_substring(c.strings, ",")) for c in written}
    with_commas = {column: flags for column, flags in with_commas.items() if flags.any()}
    if not with_commas:
        return
    has_points = any(pc.any(pc.match_substring(c.strings, ".")).as_py() for c in written)
    may_be_thousands = all(
        pc.all(pc.match_substring_regex(column.strings.filter(flags), THOUSANDS)).as_py()
        for column, flags in with_commas.items()
    )
    if has_points or may_be_thousands:
        column, flags = next(iter(with_commas.items()))
        row = int(flags.argmax())
        more = ", whose comma is unclear; use one decimal mark throughout, and none for thousands"
        raise column.fault(repr(column.strings[row].as_py()[:40]), row, more)


def _missing_labels(labels: list[str]) -> NDArray[np.bool_]:
    """Flags the labels that stand for no value. Beside "+", a "-" is a class."""
    names = set(labels)
    missing = {name for name in names if name.lower() in MISSING}
    if "+" in names:
        missing.discard("-")
    return pd.Series(labels, dtype=object).isin(missing).to_numpy()


def _name_classes(examples: FileExamples, source: str) -> None:
    """Makes each target the name of its class, so that 1 and 1.0 are one.

    It refuses measurements, and a label that looks like a slip of the keyboard. `source` says in
    such a refusal where the labels are.
    """
    labels = examples.table["target"]
    names = {label: unicodedata.normalize("NFC", label) for label in labels.unique()}
    labels = labels.map(names)
    counts: dict[str, int] = labels.value_counts().to_dict()
    if stray := _stray_labels(counts):
        place = examples.table["place"][labels == stray[0]].iloc[0]
        problem = f"has {stray[0][:40]!r}, which seems not to be a class, in {source}"
        raise Unreadable(problem, where(examples.index, place))
    numbers = {label: _float(label) for label in counts if NUMBER.fullmatch(label)}
    fractions = [label for label, number in numbers.items() if not number.is_integer()]
    if len(fractions) > min(MOST_FRACTIONS, len(labels) / 2):
        raise Unreadable(
            f"has measurements such as {fractions[0]} in {source}; targets must be classes, so "
            "bin them, or choose another column with task.columns.target=NAME"
        )
    classes = {label: label for label in counts}
    classes |= {label: str(int(number)) for label, number in numbers.items() if number.is_integer()}
    examples.table = examples.table.assign(target=labels.map(classes).astype(object))


def _stray_labels(counts: dict[str, int]) -> list[str]:
    """Returns the lone labels that look mistyped: `l` among digits, `Cat` among `cat`s."""

    def plain(label: str) -> str:
        """Returns a label without its letter case or a final full stop."""
        return unicodedata.normalize("NFKC", label).casefold().rstrip(".")

    words = [label for label in counts if not NUMBER.fullmatch(label)]
    if len(words) == 1 and len(counts) > 2 and counts[words[0]] == 1:
        return words
    common = {plain(label) for label, count in counts.items() if count > 1}
    return [label for label, count in counts.items() if count == 1 and plain(label) in common]


def _float(number: str) -> float:
    """Returns the value of a text that `NUMBER` matches."""
    return float(number.replace(",", ".").replace("\u2212", "-"))


def _describe_inputs(examples: FileExamples, roles: Roles, blocks: list[NDArray[Any]]) -> None:
    """Records the name of each number in an input, which are one-hot, and words for them all."""
    numeric, categorical = [], []
    for column, names, block in zip(roles.inputs, examples.categories, blocks, strict=True):
        start = len(examples.input_names)
        size = block[0].size
        examples.notes += _leak(column, roles.targets[0])
        if names:
            examples.input_names += [f"{column.name}={name}" for name in names]
            examples.one_hot += range(start, start + size)
            categorical.append(f"{column.title} with {len(names):,} values")
        else:
            items = [f"{column.name}.{item}" for item in range(size)]
            examples.input_names += items if size > 1 else [column.name]
            numeric.append(column.title)
    parts = []
    if numeric:
        amount = counted(len(examples.input_names) - len(examples.one_hot), "number")
        if len(blocks) == 1:
            amount = _in_shape(blocks[0].shape[1:])
        parts.append(f"{amount} from {listed(numeric)}")
    if categorical:
        parts.append(f"one-hot {listed(categorical)}")
    examples.inputs_read = ", and ".join(parts)


def _leak(column: Column, target: Column) -> list[str]:
    """Returns a note if an input is just the target under other names, and else nothing."""
    may_be_classes = column.kind in ("words", "whole") and len(column.cells) >= ENOUGH_ROWS
    if not may_be_classes or column.distinct != target.distinct:
        return []
    pairs = Counter(zip(column.strings.to_pylist(), target.strings.to_pylist(), strict=True))
    if len(pairs) > target.distinct:
        return []
    return [
        f"the input {column.title} gives the target away, value for value; if it should not be "
        "an input, list the others in task.columns.input."
    ]


def _in_shape(shape: tuple[int, ...]) -> str:
    """Returns words for an input of this shape, such as "64 numbers" or "1 x 8 x 8 numbers"."""
    if len(shape) == 1:
        return counted(shape[0], "number")
    return f"{' x '.join(map(str, shape))} numbers"


def array_examples(
    x: NDArray[Any],
    y: NDArray[Any],
    drop_missing: bool = False,
    names: tuple[str, str] = ("x", "y"),
) -> FileExamples:
    """Returns the examples in an array of inputs and one of labels.

    Args:
        x: Real numbers, [example, *input_shape].
        y: One label for each example.
        drop_missing: Whether examples with a NaN are left out, and not refused.
        names: What messages call the two arrays.
    """
    is_real = x.dtype.kind in "biuf" and x.ndim and x.size
    if not is_real or y.shape[:1] != x.shape[:1] or y.size != len(x):
        raise Unreadable(
            f"has {names[0]} of {x.dtype} {x.shape} and {names[1]} of {y.shape}; they must hold "
            "real numbers and one label for each example, along the first axis"
        )
    x = x[:, None] if x.ndim == 1 else x
    distinct, numbers = np.unique(y.ravel(), return_inverse=True)
    if distinct.dtype.kind == "S":
        distinct = np.char.decode(distinct, "utf-8", "backslashreplace")
    written = distinct.astype(str).astype(object)
    frame = pd.DataFrame({"place": np.arange(len(x)), "group": "", "count": ""})
    frame["target"] = pd.Series(written[numbers], dtype=object)
    index = pd.RangeIndex(len(x), name="row")
    examples = FileExamples(frame, index, _in_shape(x.shape[1:]), values=x)

    gaps = {f"no label in {names[1]}": _missing_labels(list(written))[numbers]}
    if x.dtype.kind == "f" and not (finite := np.isfinite(x)).all():
        infinite = np.isinf(x)
        faulty = infinite if infinite.any() else ~finite
        first = [int(place) for place in np.unravel_index(faulty.argmax(), x.shape)]
        what = f"{x[*first]} at {names[0]}{first}"
        if infinite.any():
            raise Unreadable(f"has {what}", where(index, first[0]))
        gaps[what] = faulty.reshape(len(x), -1).any(1)
    examples.leave_out_missing(gaps, drop_missing)
    _name_classes(examples, names[1])
    return examples
