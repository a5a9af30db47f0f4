"""Reads each kind of log file into a `Sheet`. Tables and JSON go through `tasks.reading`."""

import re
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

from memlab.logs.cells import UNSET, LogError
from memlab.logs.events import is_events, read_events
from memlab.logs.options import SETTINGS, Columns
from memlab.logs.sheet import Sheet, as_text
from memlab.logs.trainers import ACCURACIES, STEPS
from memlab.tasks.reading.delimited import Expected
from memlab.tasks.reading.frames import Record, flattened, is_parquet, read_table, regrouped
from memlab.tasks.reading.table import Table, Unreadable, Where, folded, in_words, printable

NUMBER = re.compile(r"\d[\d.,]*(e[-+]?\d+)? ?[kK%]?")


def read_sheets(paths: Sequence[Path], columns: Columns) -> list[Sheet]:
    """Reads one log, which is one file or a run's event files. A W&B chart gives a sheet a run."""
    path = paths[-1]
    try:
        if is_events(path):
            return [read_events(paths)]
        table = _LogReader(columns).read(path.read_bytes(), path.name)
    except OSError as error:
        raise LogError(f"{error.filename or path}: cannot be read: {error.strerror}") from error
    except Unreadable as error:
        place = f"{path}, {error.where}" if error.where else path
        raise LogError(f"{place}: {error}") from error
    sheet = Sheet(path, as_text(table.cells), header=in_words(table.line or ""))
    return _runs_of_chart(sheet) if _is_chart(sheet, columns) else [sheet]


class _LogReader:
    """Reads a log that is a table, JSON or Parquet, knowing which columns are wanted.

    Attributes:
        clocks: The names that the column of updates or epochs may have.
        settings: Those of the size, the seed and the group.
        wanted: Those of any column that may be read.
    """

    def __init__(self, columns: Columns) -> None:
        clock = folded(getattr(columns, columns.clock))
        self.clocks = {clock, *STEPS} if clock == Columns.updates else {clock}
        self.settings = {folded(name) for role in SETTINGS if (name := getattr(columns, role))}
        self.wanted = self.clocks | {folded(name) for name in vars(columns).values() if name}
        if columns.val == Columns.val:
            self.wanted.update(ACCURACIES)

    def read(self, content: bytes, name: str) -> Table:
        """Returns the table in a file of these bytes and this name, unless it may lose a row."""
        expected = Expected(headers=[{column} for column in self.wanted], always=True)
        table = read_table(content, name, expected, self.records)
        for line, cells in table.above.items():
            # As when a header is sorted in with the rows.
            numbers = sum(bool(NUMBER.fullmatch(cell)) for cell in cells)
            if numbers > 1 and len(cells) >= len(table.cells.columns):
                raise Unreadable(f"looks like data, but the header is on line {table.line}", line)
        if table.short_row:
            raise table.short_row
        return regrouped(table, self.records) if is_parquet(content) else table

    def records(
        self, value: Any, where: Where, inherited: Record | None = None
    ) -> Iterator[tuple[Where, Record]]:
        """Yields the place and the cells of each row in a JSON value.

        An object's single values are one row. Its lists are columns, or hold more objects.

        Args:
            value: What JSON gave.
            where: The value's place in its file.
            inherited: The size, seed and group of the objects around it. Its rows have those,
                unless they have their own.
        """
        where = in_words(where)
        row, columns, tables = {}, {}, {}
        for name, field in flattened(value):
            if not (isinstance(field, list) and field):
                row[name] = field
            elif isinstance(field[0], dict):
                tables[name] = field
            else:
                columns[name] = field
        lengths = {name: len(columns[name]) for name in columns if folded(name) in self.wanted}
        if len(set(lengths.values())) > 1:
            raise Unreadable(f"its lists cannot be lined up, as their lengths differ: {lengths}")

        settings = (inherited or {}) | self._settings_in(row)
        is_wanted = not self.wanted.isdisjoint(map(folded, row))
        yield where, row | settings if is_wanted else row
        for index, cells in enumerate(zip_longest(*columns.values())):
            listed = {"index": index} | dict(zip(columns, cells, strict=True))
            yield f"{where} index {index}".strip(), settings | listed if lengths else listed
        for name, records in tables.items():
            for index, record in enumerate(records):
                # Two lists may use one name for two metrics, so then each keeps its own prefix.
                inner = record if len(tables) == 1 else {name: record}
                place = f"{where} {printable(name)}[{index}]".strip()
                yield from self.records(inner, place, settings)

    def _settings_in(self, row: Record) -> Record:
        """Returns a row's size, seed and group.

        In a row without a step or a time, which only states settings, null becomes `UNSET`. In any
        other it stays a missing value.
        """
        settings = {name: value for name, value in row.items() if folded(name) in self.settings}
        if self.clocks.isdisjoint(map(folded, row)):
            return {name: UNSET if value is None else value for name, value in settings.items()}
        return settings


def _run_and_metric(heading: str) -> tuple[str, str]:
    """Splits a W&B chart's heading "RUN - METRIC". That of the x axis has "" as its run."""
    run, _, metric = heading.rpartition(" - ")
    return run, metric


def _is_chart(sheet: Sheet, columns: Columns) -> bool:
    """Says whether a sheet is a W&B chart's export, of which no one column has been asked for."""
    metrics = [metric for run, metric in map(_run_and_metric, sheet.cells) if run]
    asked = {columns.val, columns.train} - {None}
    is_export = any(metric in asked or metric.endswith("__MIN") for metric in metrics)
    return is_export and sheet.column(columns.val) is None


def _runs_of_chart(sheet: Sheet) -> list[Sheet]:
    """Splits a W&B chart into a sheet for each run, with the x axis and that run's metrics."""
    headings = [_run_and_metric(heading) for heading in sheet.cells]
    metrics = [metric for _, metric in headings]
    # Runs may share a name. The second column of one name then belongs to the second run.
    owners = [
        (heading[0], headings[:place].count(heading) + 1) for place, heading in enumerate(headings)
    ]
    cells = sheet.cells.set_axis(metrics, axis="columns")
    sheets = []
    for run, namesake in dict.fromkeys(owner for owner in owners if owner[0]):
        of_run = cells.loc[:, [owner == (run, namesake) or not owner[0] for owner in owners]]
        of_run = of_run.assign(**{metric: "" for metric in metrics if metric not in of_run})
        sheets.append(Sheet(sheet.path, of_run, sheet.header, run, namesake=namesake))
    return sheets
