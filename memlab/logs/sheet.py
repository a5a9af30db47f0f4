"""A CSV file as cells of text, each of which knows its line."""

import csv
import io
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from memlab.logs.errors import LogError
from memlab.logs.options import folded

SEPARATORS = ",;\t|"
NUMBER = re.compile(r'[ "]*\d[\d.,]*[kK%]?[ "]*')
TITLE_LINES = 100  # how far down the header may be


@dataclass(frozen=True)
class Sheet:
    path: Path
    header_line: int
    names: list[str]
    cells: pd.DataFrame  # indexed by line; columns are numbered as in `names`

    def error(self, line: int, problem: str) -> LogError:
        return LogError(f"{self.path}, line {line}: {problem}")

    def column(self, name: str) -> pd.Series | None:
        """Letter case and spacing are ignored."""
        found = [n for n, own in enumerate(self.names) if folded(own) == folded(name)]
        if len(found) > 1:
            raise self.error(self.header_line, f"{len(found)} columns are named {name!r}")
        return self.cells[found[0]].rename(name) if found else None

    def parse(self, column: pd.Series, parser: Callable[[str], Any]) -> pd.Series:
        """The parser raises ValueError with what is wrong with a cell."""
        values = {}
        for line, text in column.drop_duplicates().items():
            try:
                values[text] = parser(text)
            except ValueError as error:
                raise self.error(line, f"{column.name} {text[:40]!r} {error}") from None
        return column.map(values)


def read_sheet(path: Path, expected: Collection[str]) -> Sheet:
    """The header is the line that has most of the `expected` names; lines above it are titles."""
    lines = _text(path).split("\n")
    start, separator = _find_header(lines, {folded(name) for name in expected})
    titles, lines = lines[:start], lines[start:]
    for number, title in enumerate(titles, 1):  # as when a header is sorted in with the rows
        numbers = [cell for cell in title.split(separator) if NUMBER.fullmatch(cell)]
        if len(numbers) > 1 and title.count(separator) >= lines[0].count(separator):
            raise LogError(
                f"{path}, line {number}: looks like data, but the header is on line {start + 1}"
            )
    if not lines[0].strip():
        raise LogError(f"{path}: is empty")
    try:
        # The Python engine tells a cell that is absent from one that is empty.
        raw = pd.read_csv(
            io.StringIO("\n".join(lines)), sep=separator, engine="python", dtype=object,
            names=range(max(line.count(separator) for line in lines) + 1), na_filter=False,
            skip_blank_lines=False, skipinitialspace=True,
        )  # fmt: skip
    except (pd.errors.ParserError, csv.Error) as error:
        odd = (n for n, line in enumerate(lines, start + 1) if line.count('"') % 2)
        if line := next(odd, None):
            raise LogError(f"{path}, line {line}: a quotation mark is not closed") from error
        raise LogError(f"{path}: is not valid CSV ({error})") from error

    heights = 1 + raw.fillna("").map(lambda text: text.count("\n")).sum(axis=1)
    raw.index = start + 1 + heights.cumsum() - heights
    cells = raw.fillna("").map(lambda text: " ".join(text.split()))
    widths = raw.notna().sum(axis=1)
    header, body = cells.iloc[0], cells.iloc[1:]
    body = body[(body != "").any(axis=1)]
    sheet = Sheet(path, start + 1, list(header[: widths.iloc[0]]), body)

    # With a cell too many or too few, values would be read from their neighbours' columns.
    for line in body.index[widths[body.index] != len(sheet.names)]:
        raise sheet.error(
            line,
            f"has {widths[line]} cell(s) and the header has {len(sheet.names)}; "
            f"complete or remove the line, and quote any cell that holds {separator!r}",
        )
    for line in body.index[(body == header).all(axis=1)]:
        raise sheet.error(line, "the header appears again; give joined logs as separate files")
    return sheet


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise LogError(f"{path}: cannot be read: {error.strerror}") from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise LogError(f"{path}, line {line}: is not UTF-8 text; save it as CSV UTF-8") from error


def _find_header(lines: list[str], expected: set[str]) -> tuple[int, str]:
    def likeness(candidate: tuple[int, str]) -> tuple[int, int]:
        number, separator = candidate
        names = [folded(name).strip('"') for name in lines[number].split(separator)]
        return len(expected.intersection(names)), sum(map(bool, names))

    numbers = range(min(len(lines), TITLE_LINES))
    return max(((n, separator) for n in numbers for separator in SEPARATORS), key=likeness)
