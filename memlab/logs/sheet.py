"""The table of text that every log is read into, which can name the place of any fault."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unicodedata import normalize

import pandas as pd

from memlab.logs.cells import LogError
from memlab.tasks.reading.table import folded, in_words, printable


@dataclass(frozen=True)
class Sheet:
    """The rows of one log, or of one run of a W&B chart.

    Attributes:
        path: The file, or the folder of event files.
        cells: Text, with "" for an empty cell. The index says where each row is, as in "line 5".
        header: Where the columns are named, if that is on a line.
        run: The run's name, in a file with a column for each run.
        warnings: Sentences on damage that did not stop the reading.
        namesake: 2 for the file's second run of that name, and so on.
    """

    path: Path
    cells: pd.DataFrame
    header: str = ""
    run: str | None = None
    warnings: tuple[str, ...] = ()
    namesake: int = 1

    @property
    def address(self) -> str:
        """What `place` is matched against. A file of several runs is like a folder of them."""
        path = self.path.absolute()
        return f"{path.with_suffix('').as_posix()}/{self.run}" if self.run else path.as_posix()

    def where(self, row: str) -> str:
        """Returns a row's whole place, as in "log.csv, line 5"."""
        run = f"run {self.run!r}" if self.run else ""
        return ", ".join(filter(None, [str(self.path), run, row]))

    def error(self, problem: str, row: str | None = None) -> LogError:
        """Returns an error that names the file and a row, or else the header."""
        return LogError(f"{self.where(row or self.header)}: {problem}")

    def has(self, *names: str) -> bool:
        """Says whether any of these columns is there, whatever its letter case and spacing."""
        return not set(map(folded, names)).isdisjoint(map(folded, self.cells))

    def column(self, name: str | None) -> pd.Series | None:
        """Returns the column of a name, whatever its letter case and spacing; None without one."""
        if not name:
            return None
        places = [place for place, other in enumerate(self.cells) if folded(other) == folded(name)]
        if len(places) > 1:
            raise self.error(f"{len(places)} columns are named {name!r}")
        return self.cells.iloc[:, places[0]].rename(name) if places else None

    def parse(self, column: pd.Series, parser: Callable[[str], Any]) -> pd.Series:
        """Returns a column's values. `parser` reads a cell, or raises ValueError with its fault."""
        values = {}
        for row, text in column.drop_duplicates().items():
            try:
                values[text] = parser(text)
            except ValueError as error:
                raise self.error(f"{column.name} {text[:40]!r} {error}", row) from None
        return column.map(values)


def as_text(cells: pd.DataFrame) -> pd.DataFrame:
    """Returns any table as the cells of a `Sheet`: normalized text, with single spaces."""
    cells = cells.astype(object)
    text = cells.map(lambda value: printable(normalize("NFC", " ".join(str(value).split()))))
    text = text.where(cells.notna(), "").astype(object)
    return text.rename(index=in_words, columns=lambda name: " ".join(name.split()))
