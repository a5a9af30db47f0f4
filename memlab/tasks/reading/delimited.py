"""Reads delimited text into a table of strings: its separator, its header and its rows.

pyarrow splits the lines. Where a CSV file has quotes, Python's strict `csv` reader does, since the
readers of pandas and pyarrow silently drop the quotes in `"Hamlet" is by`.
"""

import csv
import io
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice
from statistics import median_high

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from memlab.errors import counted
from memlab.tasks.reading.table import Table, Unreadable, folded

SEPARATORS = "\t;|,"  # the comma comes last, since beside another mark it is a decimal one
# These follow CSV's quoting. With others a quote is usually text, as in: "Hamlet" was written by
CSV_SEPARATORS = (",", ";", "|")
TOP_LINES = 100  # how far down the header may be
LONGEST_HEADER = 1_000_000  # characters
ROWS_AT_ONCE = 1024  # that are Python lists before they go to Arrow
NUMBER = re.compile(r"[-+\u2212]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")
NUMBERS = re.compile(r"(?=.*\d)[-+\u2212\d.,eE \[\]]+")  # one, or a list
QUOTED = re.compile(r'"((?:[^"]|"")*+)"')
# As a spreadsheet writes a cell with a line break into a tab-separated file.
BROKEN_CELL = re.compile(r'(?<![^\t\n])"(?:[^"\t\n]|"")*+\n(?:[^"\t]|"")*+"(?![^\t\n])')
ROW_TYPE = pa.large_list(pa.large_string())

csv.field_size_limit(2**31 - 1)  # the default refuses a cell of 128 kB, even in an unused column


@dataclass(frozen=True)
class Expected:
    """What the caller knows about a file's header. Names are as `folded` gives them.

    Attributes:
        headers: A line with all the names of one of these is the header, wherever it stands.
        names: The first row is the header if it has any of these.
        numbers: Whether the rows are known to be numbers, so that any words above them are names.
        always: Whether the first row is the header if no other is.
    """

    headers: Collection[Collection[str]] = ()
    names: Collection[str] = ()
    numbers: bool = False
    always: bool = False

    def known(self, cells: list[str]) -> set[str]:
        """Returns the expected names that are among these cells."""
        return set(map(folded, cells)) & set(self.names).union(*self.headers)

    def is_header(self, cells: list[str]) -> bool:
        """Whether these cells have all the names of one of the `headers`."""
        names = set(map(folded, cells))
        return any(names.issuperset(header) for header in self.headers)


def read_delimited(text: str, expected: Expected, separator: str | None = None) -> Table:
    """Returns the table in a text whose lines end in a bare newline.

    Titles and empty rows are skipped, and the spaces around a cell are dropped.

    Args:
        text: The whole file.
        expected: How to know the header.
        separator: What stands between the cells; by default, the likeliest of `SEPARATORS`.
    """
    top = text.split("\n", TOP_LINES)[:TOP_LINES]
    separator = separator or _separator(top, expected)
    rows = {line: _cells(written, separator) for line, written in enumerate(top, 1)}
    rows = {line: cells for line, cells in rows.items() if any(cells)}
    if not rows:
        raise Unreadable(f"has no cell in its first {TOP_LINES} lines")
    first, has_names = _first_row(rows, expected)
    names = rows[first] if has_names else [str(place) for place in range(len(rows[first]))]

    skipped = first - 1 + has_names
    body = text.split("\n", skipped)[skipped:]
    lines, split = _split(body[0] if body else "", skipped + 1, separator)
    cells, short_row = _rectangle(split, lines, names, first, separator)
    if has_names:
        _refuse_second_header(cells, expected)
    above = {line: row for line, row in rows.items() if line < first}
    return Table(cells, has_names, separator, first, above, short_row)


def _separator(top: list[str], expected: Expected) -> str:
    """Returns the mark that gives the best expected header, or else the first in most lines.

    Lines of numbers that have none of the usual marks are split at spaces.
    """
    headers = [
        (len(expected.known(cells)), sum(map(bool, cells)), mark)
        for mark in SEPARATORS
        for cells in (_cells(line, mark) for line in top)
        if expected.is_header(cells)
    ]
    if headers:
        return max(headers, key=lambda header: header[:2])[2]
    lines = [line for line in top if line.strip()]
    for mark in SEPARATORS:
        bare = lines if mark == "\t" else [QUOTED.sub("", line) for line in lines]
        if 2 * sum(mark in line for line in bare) > len(lines):
            return mark
    words = " ".join(lines).split()
    are_numbers = 2 * sum(bool(NUMBER.fullmatch(word)) for word in words) > len(words)
    return " " if are_numbers and not any("\t" in line for line in lines) else "\t"


def _first_row(rows: dict[int, list[str]], expected: Expected) -> tuple[int, bool]:
    """Returns the line on which the table starts, and whether that line names the columns.

    Args:
        rows: The cells of the file's first filled lines, by their numbers.
        expected: How to know the header.
    """
    headers = [line for line, cells in rows.items() if expected.is_header(cells)]
    if headers:
        return max(headers, key=lambda line: len(expected.known(rows[line]))), True
    width = median_high(sum(map(bool, cells)) for cells in rows.values())
    first = next(line for line, cells in rows.items() if not _is_title(cells, width))
    below = [cells for line, cells in rows.items() if line > first]
    is_named = expected.always or any(folded(cell) in expected.names for cell in rows[first])
    return first, is_named or _names_numbers(rows[first], below, expected.numbers)


def _is_title(cells: list[str], width: float) -> bool:
    """Whether a line above a table of this width is too empty to be one of its rows."""
    return sum(map(bool, cells)) <= width / 2 and not NUMBER.fullmatch(cells[0])


def _names_numbers(first: list[str], below: list[list[str]], are_numbers: bool) -> bool:
    """Whether the first row holds the names of columns of numbers, and is not one more example.

    Args:
        first: The cells of the first row.
        below: Those of the next rows.
        are_numbers: Whether the user has said that the inputs are numbers.
    """
    numeric = {}
    for place in range(len(first)):
        column = [row[place] for row in below if place < len(row)]
        numbers = list(filter(NUMBERS.fullmatch, column))
        if 2 * len(numbers) > len(column):
            numeric[place] = numbers
    has_fractions = any("." in cell or "," in cell for cells in numeric.values() for cell in cells)
    is_measured = are_numbers or (has_fractions and len(first) > 2)
    places = [str(place) for place in range(len(first))]
    if is_measured and first in (places, ["", *places[:-1]]):  # as pandas names an array's columns
        return True
    words = sum(not NUMBERS.fullmatch(first[place]) for place in numeric)
    # One column of whole numbers proves nothing: `0/0 undefined` may stand above `1/1 1`.
    return 2 * words > len(numeric) and (are_numbers or has_fractions or len(numeric) > 1)


def _cells(line: str, separator: str) -> list[str]:
    """Returns one line's cells. It is read leniently, since the line may be a title."""
    line = line[:LONGEST_HEADER]
    if separator == " ":  # NumPy writes a header as a comment
        cells = line.removeprefix("# ").split()
    elif separator in CSV_SEPARATORS and '"' in line:
        (cells,) = csv.reader([line], delimiter=separator, skipinitialspace=True)
    else:
        cells = line.split(separator)
    return list(map(_unquoted, cells))


def _unquoted(cell: str) -> str:
    """Returns a cell without its outer spaces, and without quotes that enclose all of it."""
    cell = cell.strip()
    enclosed = QUOTED.fullmatch(cell)
    return enclosed[1].replace('""', '"').strip() if enclosed else cell


def _split(text: str, first_line: int, separator: str) -> tuple[NDArray[np.int64], pa.Array]:
    """Returns the line on which each row starts, and an Arrow list of each row's cells."""
    if '"' not in text:
        lines = pc.split_pattern(pa.array([text], pa.large_string()), "\n").values
        if separator == " ":  # columns may be aligned with several
            rows = pc.utf8_split_whitespace(pc.utf8_trim_whitespace(lines))
        else:
            rows = pc.split_pattern(lines, separator)
        return first_line + np.arange(len(rows)), rows
    numbers: list[int] = []
    batches = [pa.array([], ROW_TYPE)]
    quoted_rows = _quoted_rows(text, first_line, separator)
    while batch := list(islice(quoted_rows, ROWS_AT_ONCE)):
        numbers += [line for line, _ in batch]
        batches.append(pa.array([cells for _, cells in batch], ROW_TYPE))
    return np.array(numbers, np.int64), pa.concat_arrays(batches)


def _quoted_rows(text: str, first_line: int, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Yields the first line and the cells of each row of a text that has quotes in it."""
    if separator not in CSV_SEPARATORS:
        if separator == "\t" and (broken := BROKEN_CELL.search(text)):
            line = first_line + text.count("\n", 0, broken.start())
            raise Unreadable("has a line break inside a cell; use CSV or JSON Lines", line)
        for line, row in enumerate(text.split("\n"), first_line):
            yield line, list(map(_unquoted, row.split(None if separator == " " else separator)))
        return

    if re.search(r'"[ \t]', text):  # a strict reader allows no space after a closing quote
        text = re.sub(rf"((?<![^{separator}\n]) *{QUOTED.pattern})[ \t]*", r"\1", text)
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    line = first_line
    try:
        for cells in reader:
            yield line, cells
            line = first_line + reader.line_num
    except csv.Error as error:
        raise Unreadable(
            "opens a quote that does not close at the end of its cell; "
            "put the whole cell in quotes, and double the quotes inside it",
            line,
        ) from error


def _rectangle(
    rows: pa.Array, lines: NDArray[np.int64], names: list[str], first: int, separator: str
) -> tuple[pd.DataFrame, Unreadable | None]:
    """Lays rows of cells out under `names`, without the empty rows. A row too long is refused.

    Args:
        rows: An Arrow list of each row's cells.
        lines: Each row's line.
        names: The columns' names.
        first: The line from which the names or their number come, for messages.
        separator: What stands between the cells, for messages.

    Returns:
        The table, and the error for its first row that is too short, if it has one.
    """
    flat = pc.utf8_trim_whitespace(rows.flatten())
    ends = rows.offsets.to_numpy()
    filled_before = np.zeros(len(flat) + 1, np.int32)
    np.cumsum(pc.not_equal(flat, "").to_numpy(zero_copy_only=False), out=filled_before[1:])
    kept = np.diff(filled_before[ends]) > 0
    starts, ends, lines = ends[:-1][kept], ends[1:][kept], lines[kept]

    def first_uneven(flags: NDArray[np.bool_]) -> Unreadable | None:
        """Returns the error for the first flagged row, whose number of cells is wrong."""
        if not flags.any():
            return None
        row = flags.argmax()
        return Unreadable(
            f"has {counted(int(ends[row] - starts[row]), 'cell')} where line {first} has "
            f"{len(names)}; complete or remove the line, or look for {separator!r} in a cell",
            int(lines[row]),
        )

    last = np.minimum(starts + len(names), ends)
    if too_long := first_uneven(filled_before[ends] > filled_before[last]):
        raise too_long
    columns = {}
    for place in range(len(names)):
        cells = flat.take(pa.array(starts + place, mask=starts + place >= ends)).fill_null("")
        columns[place] = pd.arrays.ArrowExtensionArray(cells)
    frame = pd.DataFrame(columns, pd.Index(lines), copy=False)
    frame.columns = pd.Index(names, object)
    named = max((place for place, name in enumerate(names, 1) if name), default=0)
    return frame, first_uneven(ends - starts < named)


def _refuse_second_header(cells: pd.DataFrame, expected: Expected) -> None:
    """Refuses a table in which the header comes again, as where two files were joined."""
    names = list(cells.columns)
    known = expected.known(names)
    places = [place for place, name in enumerate(names) if folded(name) in known]
    if len(known) > 1:  # in any order, since the second file's columns may be
        lowered = (pc.utf8_lower(pa.array(cells.iloc[:, place])) for place in places)
        hits = sum(np.asarray(pc.is_in(column, pa.array(known))) for column in lowered)
        suspects = np.flatnonzero(np.asarray(hits) > 1)
    else:
        suspects = np.flatnonzero(cells.iloc[:, -1] == names[-1])[:TOP_LINES]
    for row in suspects:
        written = cells.iloc[row].tolist()
        if written == names or len(known.intersection(map(folded, written))) > 1:
            raise Unreadable("is a header among the rows; were two files joined?", cells.index[row])
