"""A data file's examples as text, each with the number of its line."""

import csv
import io
import json
import re
from itertools import product
from typing import Any

import pandas as pd

from memlab.errors import SettingError
from memlab.tasks.text import DataFile

COLUMNS = ("input", "target", "group")
SEPARATORS = "\t,;"
# In tab-separated text a quote is usually part of the text, as in: "Hamlet" was written by
QUOTING: dict[str, Any] = {"\t": csv.QUOTE_NONE, ",": csv.QUOTE_MINIMAL, ";": csv.QUOTE_MINIMAL}
HEADER_LINES = 20  # a title may stand above the header
LONGEST_HEADER = 100_000  # characters
JSON_START = re.compile(r'\s*\[?\s*\{\s*"[^\t\n]*":')
QUOTED = re.compile(r'"((?:[^"]|"")*)"')
# As a spreadsheet writes a cell with a line break into a tab-separated file.
BROKEN_CELL = re.compile(r'(?<![^\t\n])"(?:[^"\t\n]|"")*+\n(?:[^"\t]|"")*+"(?![^\t\n])')
FORMS = (
    "a file needs a header that names input and target, or else two columns with a tab between them"
)


def read_examples(file: DataFile) -> tuple[pd.DataFrame, list[str]]:
    """A table of `COLUMNS` that is indexed by line, and notes on how the file was read."""
    try:
        text = file.content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise file.refusal(f"line {line} is not UTF-8 text; save the file as UTF-8") from error
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if "\0" in text:  # pandas would end the cell there
        line = text.count("\n", 0, text.index("\0")) + 1
        raise file.refusal(f"line {line} has a NUL character; save the file as UTF-8 text")
    if not text.strip():
        raise file.refusal("the file is empty")
    notes: list[str] = []
    table = _json_lines(file, text) if JSON_START.match(text) else _delimited(file, text, notes)
    if table.empty:
        raise file.refusal("it has a header and no examples")
    return table.reindex(columns=COLUMNS, fill_value=""), notes


def _json_lines(file: DataFile, text: str) -> pd.DataFrame:
    # pandas' JSON reader would rewrite numbers such as 1.10, and cannot say which line is wrong.
    decode = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str).decode
    numbers, cells = [], []
    for number, line in enumerate(text.split("\n"), start=1):
        if not line.strip():
            continue
        try:
            record = {key.strip().lower(): value for key, value in decode(line).items()}
        except (ValueError, AttributeError) as error:
            raise file.refusal(f"line {number} is not one whole JSON object") from error
        numbers.append(number)
        for name in COLUMNS:
            if (cell := _json_text(record.get(name, ""))) is None:
                raise file.refusal(
                    f"line {number}: {name} must be text, a number or a list of those"
                )
            cells.append(cell)
    columns = {name: cells[place :: len(COLUMNS)] for place, name in enumerate(COLUMNS)}
    return pd.DataFrame(columns, numbers, dtype=object)


def _json_text(value: Any) -> str | None:
    if isinstance(value, str):
        return value
    if isinstance(value, list):
        return " ".join(value) if all(isinstance(item, str) for item in value) else None
    return "" if value is None else json.dumps(value) if isinstance(value, bool) else None


def _delimited(file: DataFile, text: str, notes: list[str]) -> pd.DataFrame:
    top = [line.strip(" ") for line in text.split("\n", HEADER_LINES)[:HEADER_LINES]]
    if header := _find_header(file, top):
        start, separator, names = header
        if any(line.strip(f"{SEPARATORS} ") for line in top[: start - 1]):
            notes.append(f"the header is on line {start}, and what is above it was skipped.")
    else:
        start = next((number for number, line in enumerate(top, start=1) if line.strip()), 1)
        separator, names = "\t", ["input", "target"]
        first = _names(top[start - 1], separator)
        if len(first) != 2 or {*first} & {*names}:
            raise file.refusal(f"line {start} is {top[start - 1][:40]!r}, but {FORMS}")
        if first == ["0", "1"] or all(any(map(str.isalpha, cell)) for cell in first):
            # These could be the names of columns; pandas numbers those that have none.
            notes.append(
                f"no header names input and target, so line {start} is read as an example."
            )

    if separator == "\t" and '"' in text and (broken := BROKEN_CELL.search(text)):
        line = text.count("\n", 0, broken.start()) + 1
        raise file.refusal(f"line {line} has a line break inside a cell; use CSV or JSON Lines")
    cells = _cells(file, text, start, separator, len(names), notes)
    cells = cells.iloc[1:] if header else cells
    if (beyond := (cells.iloc[:, len(names) :] != "").any(axis=1)).any():
        raise _too_many_cells(file, beyond.idxmax(), len(names))
    table = cells.iloc[:, : len(names)].set_axis(names, axis=1)
    if unused := [name for name in names if name and name not in COLUMNS]:
        notes.append(f"these columns are not used: {', '.join(unused)}.")
    table = table.loc[(table != "").any(axis=1), [name for name in COLUMNS if name in names]]
    suspects = table[table["input"].isin(["input", "Input", "INPUT"])]
    if (again := suspects["target"].isin(["target", "Target", "TARGET"])).any():
        raise file.refusal(f"line {again.idxmax()} is a header among the examples; remove it")
    return table


def _find_header(file: DataFile, top: list[str]) -> tuple[int, str, list[str]] | None:
    """The header's line, its separator and its names."""
    for (number, line), separator in product(enumerate(top, start=1), SEPARATORS):
        names = _names(line, separator)
        if "input" not in names or "target" not in names:
            continue
        if twice := [name for name in COLUMNS if names.count(name) > 1]:
            raise file.refusal(f"line {number}: two columns are named {twice[0]}")
        for above, other in enumerate(top[: number - 1], start=1):
            if sum(map(bool, _names(other, separator))) > 1:  # a title has one cell
                raise file.refusal(f"line {above} has data above the header on line {number}")
        return number, separator, names
    return None


def _names(line: str, separator: str) -> list[str]:
    """The line's cells, as column names, up to the last that is filled."""
    quoting = QUOTING[separator]
    cells = csv.reader(
        [line[:LONGEST_HEADER]], delimiter=separator, quoting=quoting, skipinitialspace=True
    )
    names = [_unquoted(cell).lower() for cell in next(cells)]
    while names and not names[-1]:
        names.pop()
    return names


def _cells(
    file: DataFile, text: str, start: int, separator: str, named: int, notes: list[str]
) -> pd.DataFrame:
    """The cells from line `start` on, less the spaces around them."""
    first, _, rest = text.split("\n", start - 1)[-1].partition("\n")
    # pandas takes the width from the first row. One more cell lets rows end with a separator.
    content = f"{first}{separator}\n{rest}".encode()
    quoting = QUOTING[separator]

    def parse(rows: int | None = None) -> tuple[pd.DataFrame, pd.Series]:
        cells = pd.read_csv(
            io.BytesIO(content), sep=separator, quoting=quoting, skipinitialspace=True, nrows=rows,
            header=None, dtype=object, na_filter=False, skip_blank_lines=False, low_memory=False,
        )  # fmt: skip
        lines = pd.Series(1, cells.index)
        if quoting != csv.QUOTE_NONE and '"' in text:
            lines += cells.map(lambda cell: cell.count("\n")).sum(axis=1)
        return cells, lines

    try:
        cells, lines = parse()
    except pd.errors.ParserError as error:
        if not (found := re.search(r"(line|row) (\d+)", str(error))):
            raise file.refusal(str(error).strip()) from error
        rows_before = int(found[2]) - (found[1] == "line")
        line = start + (int(parse(rows_before)[1].sum()) if rows_before else 0)
        if found[1] == "line":
            raise _too_many_cells(file, line, named) from error
        raise file.refusal(f"line {line} opens a quote that is never closed") from error
    cells.index = pd.Index(start + lines.cumsum() - lines)
    if len(spanning := cells.index[lines.to_numpy() > 1]):
        notes.append(f"a quoted cell runs over several lines, first on line {spanning[0]}.")
    clean = _unquoted if quoting == csv.QUOTE_NONE and '"' in text else str.strip
    cleaned = {column: list(map(clean, cells[column].tolist())) for column in cells}
    return pd.DataFrame(cleaned, cells.index, dtype=object)


def _unquoted(cell: str) -> str:
    """Spreadsheets put quotes around a whole cell, and double those inside it."""
    whole = QUOTED.fullmatch(cell := cell.strip())
    return whole[1].replace('""', '"').strip() if whole else cell


def _too_many_cells(file: DataFile, line: Any, named: int) -> SettingError:
    return file.refusal(
        f"line {line} has more than {named} cells; is there a separator inside one of them?"
    )
