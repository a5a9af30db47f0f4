"""Each kind of log file as a sheet: a table of text whose rows know where they stood."""

import csv
import io
import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import product, zip_longest
from pathlib import Path
from typing import Any

import pandas as pd

from memlab.logs.cells import LogError
from memlab.logs.options import Columns, folded

SEPARATORS = ",;\t|"
NUMBER = re.compile(r'[ "]*\d[\d.,]*[kK%]?[ "]*')
TITLE_LINES = 100  # how far down the header may be
EVENTS = "*.tfevents.*"
EVENT_FRAME = 16  # bytes of length and checksums around each event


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


def read_sheets(path: Path, columns: Columns) -> list[Sheet]:
    """One sheet, or one for each run of a W&B chart."""
    wanted = {folded(name) for name in vars(columns).values() if name}
    suffix = path.suffix.lower()
    try:
        if suffix in (".json", ".jsonl", ".ndjson"):
            return [_json(path, wanted, by_line=suffix != ".json")]
        if path.is_dir() or (path.match(EVENTS) and suffix not in (".csv", ".tsv")):
            return [_events(path)]
        return _runs_of_chart(_csv(path, wanted), columns)
    except OSError as error:
        raise LogError(f"{path}: cannot be read: {error.strerror}") from error


def _text(path: Path) -> str:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise LogError(f"{path}, line {line}: is not UTF-8 text; save it as UTF-8") from error
    if not text.strip():
        raise LogError(f"{path}: is empty")
    return text


def _csv(path: Path, wanted: set[str]) -> Sheet:
    """The header is the line that has most of the `wanted` names; lines above it are titles."""
    lines = io.StringIO(_text(path)).readlines()

    def likeness(candidate: tuple[int, str]) -> tuple[int, int]:
        names = [folded(name).strip('"') for name in lines[candidate[0]].split(candidate[1])]
        return len(wanted.intersection(names)), sum(map(bool, names))

    start, separator = max(product(range(len(lines))[:TITLE_LINES], SEPARATORS), key=likeness)
    header = f"line {start + 1}"
    for number, title in enumerate(lines[:start], 1):  # as when a header is sorted in with the rows
        numbers = [cell for cell in title.rstrip("\n").split(separator) if NUMBER.fullmatch(cell)]
        if len(numbers) > 1 and title.count(separator) >= lines[start].count(separator):
            raise LogError(f"{path}, line {number}: looks like data, but the header is on {header}")

    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True, strict=True)
    rows, where = {}, header
    try:
        for row in reader:
            rows[where] = [" ".join(cell.split()) for cell in row]
            where = f"line {start + reader.line_num + 1}"
    except csv.Error as error:
        raise LogError(
            f"{path}, {where}: a quotation mark is not closed at its cell's end"
        ) from error

    names = rows.pop(header)
    rows = {where: row for where, row in rows.items() if any(row)}
    for where, row in rows.items():
        if len(row) != len(names):  # values would be read from their neighbours' columns
            raise LogError(
                f"{path}, {where}: has {len(row)} cell(s) and the header has {len(names)}; "
                f"complete or remove the line, and quote any cell that holds {separator!r}"
            )
        if row == names:
            raise LogError(
                f"{path}, {where}: the header appears again; give joined logs as separate files"
            )
    return Sheet(path, pd.DataFrame(list(rows.values()), list(rows), names, dtype=object), header)


def _runs_of_chart(sheet: Sheet, columns: Columns) -> list[Sheet]:
    """W&B exports a chart as its x axis and columns named RUN - METRIC, with __MIN and __MAX."""
    cells = sheet.cells
    parts = [name.rpartition(" - ") for name in cells]
    named = [name for name in (columns.val, columns.train) if name]
    marked = any(run and (metric in named or metric.endswith("__MIN")) for run, _, metric in parts)
    if not marked or sheet.column(columns.val) is not None:
        return [sheet]
    sheets = []
    for run in dict.fromkeys(run for run, _, _ in parts if run):
        own = cells.loc[:, [name in ("", run) for name, _, _ in parts]]
        own = own.rename(columns=lambda name: name.rpartition(" - ")[2])
        averaged = any(
            not own.get(f"{n}__MIN", own).equals(own.get(f"{n}__MAX", own)) for n in named
        )
        warning = (
            f"{sheet.path}: its points are averages over several runs or steps, which cross at "
            "other times than the runs do. Export the runs ungrouped, or use scan_history()."
        )
        own = own.loc[:, ~own.columns.str.endswith(("__MIN", "__MAX"))]
        sheets.append(Sheet(sheet.path, own, sheet.header, run, (warning,) if averaged else ()))
    return sheets


def _json(path: Path, wanted: set[str], by_line: bool) -> Sheet:
    text = _text(path)
    rows: dict[str, dict[str, Any]] = {}
    for number, document in enumerate(text.split("\n") if by_line else [text], 1):
        try:
            value = json.loads(document) if document.strip() else {}
            rows |= dict(_records(value, f"line {number}" if by_line else "", wanted))
        except json.JSONDecodeError as error:
            hint = "; for a record per line, name it .jsonl" if error.msg == "Extra data" else ""
            line = number + error.lineno - 1
            raise LogError(f"{path}, line {line}: is not JSON ({error.msg}){hint}") from error
        except ValueError as error:
            raise LogError(f"{path}: {error}") from error
    return Sheet(path, _as_text(rows))


def _records(value: Any, where: str, wanted: set[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    """An object's single values are one row. Its lists are columns, or hold more objects."""
    fields = dict(_flattened(value))
    lists = {key: items for key, items in fields.items() if isinstance(items, list) and items}
    tables = {key: items for key, items in lists.items() if isinstance(items[0], dict)}
    columns = {key: items for key, items in lists.items() if key not in tables}
    lengths = {key: len(items) for key, items in columns.items() if folded(key) in wanted}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"its lists cannot be lined up, as their lengths differ: {lengths}")

    yield where, {key: item for key, item in fields.items() if key not in lists}
    for n, row in enumerate(zip_longest(*columns.values())):
        yield f"{where} index {n}".strip(), {"index": n, **dict(zip(columns, row, strict=True))}
    for key, items in tables.items():
        for n, item in enumerate(items):
            # Two lists may use one name for two metrics, so then each keeps its own prefix.
            record = item if len(tables) == 1 else {key: item}
            yield from _records(record, f"{where} {key}[{n}]".strip(), wanted)


def _flattened(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _flattened(item, f"{name}.{key}" if name else key)
    else:
        yield name, value


def _events(path: Path) -> Sheet:
    """Every scalar of an event file, or of all those in a folder, as a row per step."""
    files = sorted(path.glob(EVENTS)) if path.is_dir() else [path]
    if not files:
        raise LogError(f"{path}: is a folder with no TensorBoard event file; name the files in it")
    try:
        from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
        from tensorboard.util.tensor_util import make_ndarray
    except ImportError as error:
        raise LogError(f"{path}: reading it needs `pip install tensorboard`") from error

    rows: dict[str, dict[str, Any]] = defaultdict(dict)
    times: Counter[tuple[int, str]] = Counter()
    warnings = []
    for file in files:
        unread = len(file.read_bytes())
        for event in LegacyEventFileLoader(str(file)).Load():
            unread -= event.ByteSize() + EVENT_FRAME
            for value in event.summary.value:
                if value.HasField("simple_value"):
                    number = value.simple_value
                elif value.HasField("tensor") and not value.tensor.tensor_shape.dim:
                    number = make_ndarray(value.tensor).item()
                else:
                    continue
                # A step that is logged again gets another row, so that a disagreement is seen.
                times[event.step, value.tag] += 1
                again = f" (value {n})" if (n := times[event.step, value.tag]) > 1 else ""
                rows[f"step {event.step}{again}"] |= {"step": event.step, value.tag: number}
        if unread > 0:  # the library stops at a bad checksum without a word
            warnings.append(f"{file}: its last {unread:,} bytes are cut short or damaged.")
    return Sheet(path, _as_text(rows), warnings=tuple(warnings))


def _as_text(rows: Mapping[str, Mapping[str, Any]]) -> pd.DataFrame:
    cells = pd.DataFrame(list(rows.values()), list(rows), dtype=object)
    return cells.map(lambda value: " ".join(str(value).split())).where(cells.notna(), "")
