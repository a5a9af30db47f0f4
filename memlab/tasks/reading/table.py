"""The table that every file is read into, and the error that says where a file is at fault."""

from dataclasses import dataclass, field

import pandas as pd

Where = int | str  # a line's number, or words such as "record 5"
SHOWN = 40  # columns in a message


class Unreadable(ValueError):
    """Data cannot be read with certainty. Whoever catches this adds the file's name.

    Args:
        problem: What follows the place in a sentence, such as "has no target".
        where: The line or row at fault, if there is one.
    """

    def __init__(self, problem: str, where: Where = "") -> None:
        super().__init__(problem)
        self.where = in_words(where)


@dataclass(frozen=True)
class Table:
    """A file's cells, before any column has a role.

    Attributes:
        cells: Delimited text gives strings, with "" for an empty cell. JSON also gives None,
            booleans and lists, with its numbers as they were written. Parquet keeps its types.
            The index says where each row is; `where` puts that into words.
        has_names: Whether the file names its columns. If not, they are named "0", "1" and so on.
        separator: What stands between the cells of delimited text, and else None.
        line: The line of delimited text that holds the header or, without one, the first row.
        above: The cells of each line above that one, by its number. These are usually titles.
        short_row: The error for the first row that lacks its last cells, which are read as empty.
            Whoever cannot be sure that it is the last ones that are missing raises it.
        index_columns: How many of the first columns were the index of a pandas DataFrame.
    """

    cells: pd.DataFrame
    has_names: bool = True
    separator: str | None = None
    line: int | None = None
    above: dict[int, list[str]] = field(default_factory=dict)
    short_row: Unreadable | None = None
    index_columns: int = 0


def where(index: pd.Index, row: int) -> str:
    """Returns the place in its file of the row at this position of a table, such as "line 7"."""
    return f"row {index[row]}" if index.name == "row" else in_words(index[row])


def in_words(place: Where) -> str:
    """Returns "line 7" for 7, and words as they are."""
    return place if isinstance(place, str) else f"line {place}"


def folded(name: str) -> str:
    """Returns a column's name without the letter case and spacing that do not matter."""
    return " ".join(name.split()).casefold()


def printable(text: str) -> str:
    """Returns text that can be printed. JSON can hold half of an emoji, which becomes an escape."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def with_samples(cells: pd.DataFrame) -> str:
    """Lists a table's columns for a message, each with its first value. Of many, the fullest."""
    columns = [(str(name), column.dropna()) for name, column in cells.items()]
    if len(columns) > SHOWN:
        columns.sort(key=lambda named: -int(named[1].map(_is_filled).sum()))
    shown = [f"{name[:60]!r} ({_first_value(column)})" for name, column in columns[:SHOWN]]
    if len(columns) > SHOWN:
        shown.append("...")
    return ", ".join(shown) or "none"


def _is_filled(cell: object) -> bool:
    """Whether a cell holds anything but an empty string."""
    return not isinstance(cell, str) or bool(cell)


def _first_value(column: pd.Series) -> str:
    """Returns the start of a column's first filled cell, as Python would write it."""
    cell = next(filter(_is_filled, column), None)
    return "empty" if cell is None else printable(repr(cell)[:40])
