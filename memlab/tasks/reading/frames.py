"""Reads the bytes of a data file or a log into a table: Parquet, JSON or delimited text."""

import io
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow.parquet import ParquetFile

from memlab.tasks.reading.delimited import Expected, read_delimited
from memlab.tasks.reading.table import Table, Unreadable, Where, printable

Record = dict[str, Any]
Records = Callable[[Any, Where], Iterable[tuple[Where, Record]]]  # the rows in one JSON value

FORMS = "CSV, TSV, JSON and JSON Lines in UTF-8, and Parquet"
JSON_START = re.compile(r'\s*\[?\s*\{\s*"[^\t\n]*":')
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
TEXT = re.compile(r"\S")
BATCH = 4096  # rows of Parquet that are unpacked between checks of the memory
LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)


class NotText(Unreadable):
    """A file is neither Parquet nor UTF-8 text."""


def read_table(
    content: bytes,
    name: str,
    expected: Expected,
    records: Records,
    separator: str | None = None,
    check_size: Callable[[int, int], None] | None = None,
) -> Table:
    """Returns the table in a file, whichever of the `FORMS` it has.

    Args:
        content: The file's bytes.
        name: The file's name, whose suffix may say that it is JSON.
        expected: How to know the header of delimited text.
        records: Yields the place and the fields of each row in one JSON value. It is given the
            value and its line, or "" for a file's only value.
        separator: What stands between the cells of delimited text, if the user has said.
        check_size: Is called with the number of rows of Parquet and the bytes unpacked so far,
            and may raise.

    Raises:
        Unreadable: If the file has none of the forms, or is damaged.
    """
    if is_parquet(content):
        return _read_parquet(content, check_size)
    text = decoded(content)
    if is_json(text, name):
        if not separator:
            return _tabulate(json_values(text), records)
        if separator != "\t":  # JSON holds no bare tab, so that can stand after some
            raise Unreadable(
                "is JSON, whose fields task.separator does not split; give the input and the "
                "target a field each"
            )
    for number, line in enumerate(text[:100_000].split("\n", 3)[:3], 1):
        if not separator and "\t" not in line and JSON_START.match(line):
            raise Unreadable("is JSON, but what stands above it is not", number)
    return read_delimited(text, expected, separator)


def is_parquet(content: bytes) -> bool:
    """Whether these bytes are a Parquet file."""
    return content[:4] == content[-4:] == b"PAR1"


def is_json(text: str, name: str) -> bool:
    """Whether a file of this name and text is JSON or JSON Lines."""
    if name.lower().endswith(JSON_SUFFIXES) and re.match(r"\s*[\[{]", text):
        return True
    return bool(JSON_START.match(text))


def decoded(content: bytes) -> str:
    """Returns UTF-8 bytes as text whose lines end in a bare newline."""
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise NotText(f"is not UTF-8 text; memlab reads {FORMS}", line) from error
    # Where files were joined, each has its own byte-order mark.
    text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\n\ufeff", "\n")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise NotText(f"has a NUL character; memlab reads {FORMS}", line)
    if not TEXT.search(text):
        raise Unreadable("is empty")
    return text


def flattened(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Yields the fields of nested objects, under names that are joined with dots."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from flattened(item, f"{name}.{key}" if name else str(key))
    else:
        yield name, value


def json_values(text: str) -> Iterator[tuple[Where, Any]]:
    """Yields each value of JSON or JSON Lines with its first line, or with "" if it is alone."""
    # Numbers stay as written. pandas' reader would turn 1.10 into 1.1, and names no line.
    decode = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str).raw_decode
    line = 1
    start = end = 0
    while next_value := TEXT.search(text, end):
        is_first = end == 0
        line += text.count("\n", start, next_value.start())
        start = next_value.start()
        try:
            value, end = decode(text, start)
        except json.JSONDecodeError as error:
            # In JSON Lines, a line that is cut short shows only on the next one.
            faulty = error.lineno if is_first else line
            raise Unreadable(f"is not JSON ({error.msg})", faulty) from error
        is_alone = is_first and not TEXT.search(text, end)
        yield ("" if is_alone else line), value


def regrouped(table: Table, records: Records) -> Table:
    """Returns a table of Parquet anew, with each row passed through `records` as JSON would be."""
    names = list(table.cells.columns)
    rows = zip(*(cell_values(column) for _, column in table.cells.items()), strict=True)
    values = (dict(zip(names, row, strict=True)) for row in rows)
    return _tabulate(((f"row {row}", value) for row, value in enumerate(values)), records)


def _tabulate(values: Iterable[tuple[Where, Any]], records: Records) -> Table:
    """Returns the table of the rows that `records` finds in these values. A gap becomes ""."""
    places: list[Where] = []
    columns: dict[str, list[Any]] = defaultdict(list)
    try:
        for line, value in values:
            for place, record in records(value, line):
                for name, cell in record.items():
                    column = columns[name]
                    if len(column) < len(places):
                        column += [""] * (len(places) - len(column))
                    column.append(cell)
                places.append(place)
    except RecursionError:
        raise Unreadable("is nested too deeply to be read") from None
    filled = {
        printable(name): pd.Series(column + [""] * (len(places) - len(column)), dtype=object)
        for name, column in columns.items()
    }
    return Table(pd.DataFrame(filled, range(len(places))).set_axis(places))


def _read_parquet(content: bytes, check_size: Callable[[int, int], None] | None) -> Table:
    """Returns the table in Parquet, with nested fields as columns and any named index first."""
    pa.array(pd.PeriodIndex([], freq="D"))  # makes pandas tell Arrow about periods and intervals
    try:
        file = ParquetFile(io.BytesIO(content))
        batches = []
        size = 0
        for batch in file.iter_batches(BATCH):
            size += batch.nbytes
            if check_size:
                check_size(file.metadata.num_rows, size)
            batches.append(batch)
        stored = pa.Table.from_batches(batches, file.schema_arrow)
        index, stored = _take_index(stored)
        while any(pa.types.is_struct(kind) for kind in stored.schema.types):
            stored = stored.flatten()
        named = [*index.items(), *zip(stored.column_names, stored.columns, strict=True)]
        arrays = [pd.arrays.ArrowExtensionArray(_with_dates_as_text(array)) for _, array in named]
    except (pa.ArrowException, OSError) as error:
        raise Unreadable(f"is damaged Parquet ({' '.join(str(error).split())})") from error
    rows = pd.RangeIndex(file.metadata.num_rows, name="row")
    cells = pd.DataFrame(dict(enumerate(arrays)), rows, copy=False)
    cells.columns = pd.Index([name for name, _ in named], object)
    return Table(cells, index_columns=len(index))


def _take_index(stored: pa.Table) -> tuple[dict[str, Any], pa.Table]:
    """Returns the named levels of the index that pandas saved, and the table without any index."""
    levels = {}
    for level in (stored.schema.pandas_metadata or {}).get("index_columns", []):
        if isinstance(level, dict):  # a range, of which only the bounds are stored
            numbers = np.arange(level["start"], level["stop"], level["step"])
            if level["name"] is not None and len(numbers) == len(stored):
                levels[str(level["name"])] = pa.chunked_array([numbers])
        elif level in stored.column_names:
            if not level.startswith("__index_level_"):
                levels[level] = stored[level]
            stored = stored.drop_columns(level)
    return levels, stored


def _with_dates_as_text(array: pa.ChunkedArray) -> pa.ChunkedArray:
    """Returns a column with categories as their values, and times and decimals as text.

    Timestamps, periods and durations are written as pandas writes them.
    """
    kind = array.type
    if pa.types.is_dictionary(kind):
        return _with_dates_as_text(array.cast(kind.value_type))
    is_pandas_own = getattr(kind, "extension_name", "").startswith("pandas.")
    if is_pandas_own or pa.types.is_timestamp(kind) or pa.types.is_duration(kind):
        times = pd.Series(array.to_pandas())
        return pa.chunked_array([pa.array(times.astype(str).where(times.notna()), pa.string())])
    if isinstance(kind, pa.BaseExtensionType):  # such as a Hugging Face Array2D
        return pa.chunked_array([chunk.storage for chunk in array.chunks], kind.storage_type)
    return array.cast(retyped(kind, _text_for_dates))


def _text_for_dates(kind: pa.DataType) -> pa.DataType:
    """Returns the string type for a date, a time or a decimal, and any other type as it is."""
    return pa.string() if pa.types.is_temporal(kind) or pa.types.is_decimal(kind) else kind


def retyped(kind: pa.DataType, change: Callable[[pa.DataType], pa.DataType]) -> pa.DataType:
    """Returns an Arrow type in which `change` has replaced the type of the innermost values."""
    if isinstance(kind, LISTS):
        return pa.large_list(retyped(kind.value_type, change))
    return change(kind)


def as_written(array: Any) -> Any:
    """Returns an Arrow array in which float32's 0.1 has become float64's 0.1, also within lists."""

    def through(wanted: pa.DataType) -> pa.DataType:
        """Returns the array's type with `wanted` in the place of float32."""
        return retyped(array.type, lambda kind: wanted if kind == pa.float32() else kind)

    # As text, a float has the fewest digits that give it back.
    return array.cast(through(pa.large_string())).cast(through(pa.float64()))


def cell_values(column: pd.Series) -> list[Any]:
    """Returns a column's cells as plain Python values, with None for a missing one."""
    if not isinstance(column.dtype, pd.ArrowDtype):
        return list(column)
    values = as_written(pa.array(column)).to_pylist()
    return [None if value != value else value for value in values]  # NaN differs from itself
