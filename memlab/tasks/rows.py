"""The one reader of data files and logs: delimited text, JSON or Parquet, into a table of rows."""

import csv
import io
import json
import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from memlab.errors import counted

Where = int | str  # a line's number, or words such as "row 5"
Record = dict[str, Any]

FORMS = "CSV, TSV, JSON and JSON Lines in UTF-8, and Parquet"
SEPARATORS = "\t,;|"
# These follow CSV's quoting. With others a quote is usually text, as in: "Hamlet" was written by
CSV_SEPARATORS = (",", ";", "|")
TOP_LINES = 100  # how far down the header may be
SHOWN = 40  # columns in a message
LONGEST_HEADER = 100_000  # characters
JSON_START = re.compile(r'\s*\[?\s*\{\s*"[^\t\n]*":')
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
TEXT = re.compile(r"\S")
QUOTED = re.compile(r'"((?:[^"]|"")*+)"')
# As a spreadsheet writes a cell with a line break into a tab-separated file.
BROKEN_CELL = re.compile(r'(?<![^\t\n])"(?:[^"\t\n]|"")*+\n(?:[^"\t]|"")*+"(?![^\t\n])')

csv.field_size_limit(2**31 - 1)  # the default refuses a cell of 128 kB, even in an unused column


class Unreadable(ValueError):
    """A file cannot be read with certainty. The caller adds the file's name."""

    def __init__(self, problem: str, where: Where = "") -> None:
        super().__init__(problem)
        self.where = in_words(where)


@dataclass(frozen=True)
class TextLayout:
    """How delimited text is laid out."""

    line: int  # of the header or, without one, of the first row
    separator: str
    names: list[str]
    has_header: bool = True
    ragged: bool = False  # whether a row may lack its last cells, or add empty ones


@dataclass(frozen=True)
class Rows:
    """A file's cells, indexed by `Where`. An empty cell is "".

    Cells of JSON and Parquet may also be None, numbers, booleans or lists.
    """

    cells: pd.DataFrame
    layout: TextLayout | None = None  # only for delimited text


class RowReader(ABC):
    """Reads rows. A subclass says which line may be a header, and what JSON counts as a row."""

    def __init__(self, wanted: Iterable[str], separator: str | None = None) -> None:
        self.wanted = {folded(name) for name in wanted}  # the names to look for in a header
        self.separator = separator

    @abstractmethod
    def layout(self, likeliest: TextLayout, top: list[str]) -> TextLayout:
        """The layout to read with, given the line among the `top` ones most like a header."""

    @abstractmethod
    def records(self, value: Any, where: Where) -> Iterator[tuple[Where, Record]]:
        """The rows in one JSON value, or in one row of Parquet."""

    def uses(self, name: str) -> bool:
        """Whether a column of Parquet is worth unpacking."""
        return True

    def check_size(self, rows: int, size: int) -> None:  # noqa: B027
        """May refuse Parquet of so many rows, which has unpacked to `size` bytes so far."""

    def read(self, content: bytes, name: str) -> Rows:
        if content[:4] == content[-4:] == b"PAR1":
            return Rows(self._tabulate(self._parquet_values(content)))
        text = _decoded(content)
        named_json = name.lower().endswith(JSON_SUFFIXES) and re.match(r"\s*[\[{]", text)
        if named_json or JSON_START.match(text):
            if not self.separator:
                return Rows(self._tabulate(_json_values(text)))
            if self.separator != "\t":  # JSON holds no bare tab, so that can stand after some
                raise Unreadable(
                    "is JSON, whose fields task.separator does not split; give the input and the "
                    "target a field each"
                )
        return self.read_text(text, name)

    def read_text(self, text: str, name: str) -> Rows:
        """The rows of a file that is neither JSON nor Parquet."""
        top = text.split("\n", TOP_LINES)[:TOP_LINES]
        likeliest = self._likeliest_header(top)
        line = top[likeliest.line - 1]
        if not self.separator and "\t" not in line and JSON_START.match(line):
            raise Unreadable("is JSON, but what stands above it is not", likeliest.line)
        layout = self.layout(likeliest, top)
        return Rows(self._delimited(text, layout), layout)

    def _likeliest_header(self, top: list[str]) -> TextLayout:
        """The first line with the most wanted names, and then with the most cells."""
        separators = [self.separator] if self.separator else SEPARATORS
        lines = product(enumerate(top, 1), separators)
        return max(
            (TextLayout(number, mark, cells_of(line, mark)) for (number, line), mark in lines),
            key=lambda header: (len(self.found_in(header.names)), sum(map(bool, header.names))),
        )

    def found_in(self, names: Iterable[str]) -> set[str]:
        """The wanted names that are among these."""
        return self.wanted.intersection(map(folded, names))

    def _delimited(self, text: str, layout: TextLayout) -> pd.DataFrame:
        width, known = len(layout.names), self.found_in(layout.names)
        lines, flat = [], []  # one list of all cells takes less memory than a list for each row
        for line, row in _split_rows(text, layout):
            if not any(row) or (line == layout.line and layout.has_header):
                continue
            if len(row) != width:
                if not layout.ragged or any(row[width:]):
                    raise Unreadable(
                        f"has {counted(len(row), 'cell')} where line {layout.line} has {width}; "
                        f"complete or remove the line, or look for {layout.separator!r} in a cell",
                        line,
                    )
                row = (row + [""] * width)[:width]
            if layout.has_header and _repeats_header(row, layout.names, known):
                raise Unreadable("is a header among the rows; were two files joined?", line)
            lines.append(line)
            flat += row
        cells = np.array(flat, object).reshape(len(lines), width)
        return pd.DataFrame(cells, lines, pd.Index(layout.names, object), dtype=object)

    def _parquet_values(self, content: bytes) -> Iterator[tuple[Where, Any]]:
        try:
            from memlab.tasks.parquet import records

            yield from records(content, self.uses, self.check_size)
        except ImportError as error:
            raise Unreadable("is Parquet, and reading it needs `pip install pyarrow`") from error
        except OSError as error:
            raise Unreadable(f"is damaged Parquet ({' '.join(str(error).split())})") from error

    def _tabulate(self, values: Iterable[tuple[Where, Any]]) -> pd.DataFrame:
        index: list[Where] = []
        columns: dict[str, list[Any]] = defaultdict(list)
        try:
            for place, value in values:
                for where, record in self.records(value, place):
                    for name, cell in record.items():
                        column = columns[name]
                        if len(column) < len(index):
                            column += [""] * (len(index) - len(column))
                        column.append(cell)
                    index.append(where)
        except RecursionError:
            raise Unreadable("is nested too deeply to be read") from None
        filled = {
            printable(name): pd.Series(column + [""] * (len(index) - len(column)), dtype=object)
            for name, column in columns.items()
        }
        return pd.DataFrame(filled, range(len(index))).set_axis(index)


def in_words(where: Where) -> str:
    return where if isinstance(where, str) else f"line {where}"


def folded(name: str) -> str:
    """A column's name, without the letter case and spacing that do not matter."""
    return " ".join(name.split()).casefold()


def with_samples(cells: pd.DataFrame) -> str:
    """The columns for a message, each with its first value. Of many, the fullest are shown."""
    filled = [(str(name), cell[cell.notna() & (cell != "")]) for name, cell in cells.items()]
    if len(filled) > SHOWN:
        filled.sort(key=lambda column: -len(column[1]))
    shown = [
        f"{name[:60]!r} ({printable(repr(cell.iloc[0])[:40]) if len(cell) else 'empty'})"
        for name, cell in filled[:SHOWN]
    ]
    return ", ".join(shown) + (", ..." if len(filled) > SHOWN else "") or "none"


def printable(text: str) -> str:
    """JSON can hold half of an emoji, which cannot be printed. This writes it as its escape."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def flattened(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """The fields of nested objects, under names joined with dots."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from flattened(item, f"{name}.{key}" if name else str(key))
    else:
        yield name, value


def cells_of(line: str, separator: str) -> list[str]:
    """One line's cells, read leniently, since the line may be a title."""
    cells = line[:LONGEST_HEADER].split(separator)
    if separator in CSV_SEPARATORS and '"' in line:
        (cells,) = csv.reader([line[:LONGEST_HEADER]], delimiter=separator, skipinitialspace=True)
    return list(map(_unquoted, cells))


def _decoded(content: bytes) -> str:
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise Unreadable(f"is not UTF-8 text; memlab reads {FORMS}", line) from error
    # Where files were joined, each has its own byte-order mark.
    text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\n\ufeff", "\n")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise Unreadable(f"has a NUL character; memlab reads {FORMS}", line)
    if not TEXT.search(text):
        raise Unreadable("is empty")
    return text


def _split_rows(text: str, layout: TextLayout) -> Iterator[tuple[int, list[str]]]:
    """Each row from the layout's line on, with its line and without the spaces around cells."""
    line, separator = layout.line, layout.separator
    text = text.split("\n", line - 1)[-1]
    if separator not in CSV_SEPARATORS:
        if separator == "\t" and '"' in text and (broken := BROKEN_CELL.search(text)):
            line += text.count("\n", 0, broken.start())
            raise Unreadable("has a line break inside a cell; use CSV or JSON Lines", line)
        clean = _unquoted if '"' in text else str.strip
        for number, row in enumerate(io.StringIO(text), line):
            yield number, list(map(clean, row.split(separator)))
        return

    if re.search(r'"[ \t]', text):  # a strict reader allows no space after a closing quote
        text = re.sub(rf"((?<![^{separator}\n]) *{QUOTED.pattern})[ \t]*", r"\1", text)
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            yield line, list(map(str.strip, cells))
            line = layout.line + reader.line_num
    except csv.Error as error:
        raise Unreadable(
            "opens a quote that does not close at the end of its cell; "
            "put the whole cell in quotes, and double the quotes inside it",
            line,
        ) from error


def _unquoted(cell: str) -> str:
    """Spreadsheets put quotes around a whole cell, and double those inside it."""
    whole = QUOTED.fullmatch(cell := cell.strip())
    return whole[1].replace('""', '"').strip() if whole else cell


def _repeats_header(row: list[str], names: list[str], known: set[str]) -> bool:
    return row == names or len(known.intersection(map(str.casefold, row))) > 1


def _json_values(text: str) -> Iterator[tuple[Where, Any]]:
    """Each value with its first line. A file's only value needs none."""
    # Numbers stay as written. pandas' reader would turn 1.10 into 1.1, and names no line.
    decode = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str).raw_decode
    line, last, end = 1, 0, 0
    while found := TEXT.search(text, end):
        line, last, is_first = line + text.count("\n", last, found.start()), found.start(), not end
        try:
            value, end = decode(text, last)
        except json.JSONDecodeError as error:
            # In JSON Lines, a line that is cut short shows only on the next one.
            raise Unreadable(
                f"is not JSON ({error.msg})", error.lineno if is_first else line
            ) from error
        yield ("" if is_first and not TEXT.search(text, end) else line), value
