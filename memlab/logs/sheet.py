"""The one table that every log is read into: cells of text, each of which knows where it stood."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from memlab.logs.errors import LogError
from memlab.logs.options import folded


@dataclass(frozen=True)
class Sheet:
    path: Path
    cells: pd.DataFrame  # indexed by where each row is, such as "line 5"; an empty cell is ""
    header: str = ""  # where the columns are named
    run: str | None = None  # the run's name, in a file with a column per run
    warnings: tuple[str, ...] = ()

    @property
    def address(self) -> str:
        """What `place` is matched against. A file of several runs is like a folder of them."""
        path = self.path.absolute()
        return f"{path.with_suffix('').as_posix()}/{self.run}" if self.run else path.as_posix()

    def where(self, row: str) -> str:
        run = f"run {self.run!r}" if self.run else ""
        return ", ".join(filter(None, [str(self.path), run, row]))

    def error(self, problem: str, row: str | None = None) -> LogError:
        return LogError(f"{self.where(row or self.header)}: {problem}")

    def column(self, name: str | None) -> pd.Series | None:
        """Letter case and spacing are ignored."""
        found = [n for n, own in enumerate(self.cells) if name and folded(own) == folded(name)]
        if len(found) > 1:
            raise self.error(f"{len(found)} columns are named {name!r}")
        return self.cells.iloc[:, found[0]].rename(name) if found else None

    def parse(self, column: pd.Series, parser: Callable[[str], Any]) -> pd.Series:
        """The parser raises ValueError with what is wrong with a cell."""
        values = {}
        for row, text in column.drop_duplicates().items():
            try:
                values[text] = parser(text)
            except ValueError as error:
                raise self.error(f"{column.name} {text[:40]!r} {error}", row) from None
        return column.map(values)
