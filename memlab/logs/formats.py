"""Reads each kind of log file into a `Sheet`: a table of text that knows each row's place."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any
from unicodedata import normalize

import pandas as pd

from memlab.logs.cells import UNSET, LogError
from memlab.logs.options import SETTINGS, SPLIT_NAMES, Columns
from memlab.tasks.reading.delimited import Expected
from memlab.tasks.reading.frames import Record, flattened, is_parquet, read_table, regrouped
from memlab.tasks.reading.table import Table, Unreadable, Where, folded, in_words, printable

NUMBER = re.compile(r"\d[\d.,]*(e[-+]?\d+)? ?[kK%]?")
# The held-out accuracy, as the guides of Lightning, Keras and Hugging Face name it.
ACCURACIES = (
    "val_acc", "val_accuracy", "val/acc", "val/accuracy", "eval_accuracy", "eval/accuracy",
    "evaluation_accuracy_vs_iterations",
)  # fmt: skip
# Lightning's step and Hugging Face's in W&B, and then everyone's in a log of their own.
STEPS = ("trainer/global_step", "train/global_step", "global_step", "step")
EVENTS = "*.tfevents.*"


@dataclass(frozen=True)
class Sheet:
    """The rows of one log, or of one run of a W&B chart."""

    path: Path
    cells: pd.DataFrame  # indexed by where each row is, such as "line 5"; an empty cell is ""
    header: str = ""  # where the columns are named
    run: str | None = None  # the run's name, in a file with a column per run
    warnings: tuple[str, ...] = ()
    namesake: int = 1  # 2 for the file's second run of that name, and so on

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

    def has(self, *names: str) -> bool:
        return not {*map(folded, names)}.isdisjoint(map(folded, self.cells))

    def column(self, name: str | None) -> pd.Series | None:
        """The column of that name, whatever its letter case and spacing."""
        found = [n for n, own in enumerate(self.cells) if name and folded(own) == folded(name)]
        if len(found) > 1:
            raise self.error(f"{len(found)} columns are named {name!r}")
        return self.cells.iloc[:, found[0]].rename(name) if found else None

    def parse(self, column: pd.Series, parser: Callable[[str], Any]) -> pd.Series:
        """A column's values. `parser` reads one cell, or raises ValueError with the fault."""
        values = {}
        for row, text in column.drop_duplicates().items():
            try:
                values[text] = parser(text)
            except ValueError as error:
                raise self.error(f"{column.name} {text[:40]!r} {error}", row) from None
        return column.map(values)


def is_events(path: Path) -> bool:
    """Whether this is a TensorBoard event file, or a folder, which may hold some."""
    converted = path.suffix.lower() in (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet")
    return path.is_dir() or (path.match(EVENTS) and not converted)


def read_sheets(paths: Sequence[Path], columns: Columns) -> list[Sheet]:
    """Reads one log, which is one file or a run's event files. A W&B chart gives a sheet a run."""
    path = paths[-1]
    try:
        if is_events(path):
            return [_events(paths)]
        table = _LogReader(columns).read(path.read_bytes(), path.name)
    except OSError as error:
        raise LogError(f"{error.filename or path}: cannot be read: {error.strerror}") from error
    except Unreadable as error:
        raise LogError(f"{', '.join(filter(None, [str(path), error.where]))}: {error}") from error
    header = in_words(table.line or "")
    return _runs_of_chart(Sheet(path, _as_text(table.cells.astype(object)), header), columns)


class _LogReader:
    """Reads a log that is a table, JSON or Parquet, knowing which columns are wanted."""

    def __init__(self, columns: Columns) -> None:
        clock = folded(getattr(columns, columns.clock))
        self.clocks = {clock, *(STEPS if clock == Columns.updates else ())}
        known = [*self.clocks, *(ACCURACIES if columns.val == Columns.val else ())]
        self.wanted = {folded(name) for name in [*vars(columns).values(), *known] if name}
        self.settings = {folded(name) for role in SETTINGS if (name := getattr(columns, role))}

    def read(self, content: bytes, name: str) -> Table:
        """Returns the table in a log's bytes. Its header is the line with most wanted names."""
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
        """An object's single values are one row. Its lists are columns, or hold more objects.

        The rows inside an object have its size, seed and group, unless they have their own.
        """
        where, fields = in_words(where), dict(flattened(value))
        lists = {key: items for key, items in fields.items() if isinstance(items, list) and items}
        tables = {key: items for key, items in lists.items() if isinstance(items[0], dict)}
        columns = {key: items for key, items in lists.items() if key not in tables}
        lengths = {key: len(items) for key, items in columns.items() if folded(key) in self.wanted}
        if len(set(lengths.values())) > 1:
            raise Unreadable(f"its lists cannot be lined up, as their lengths differ: {lengths}")

        row = {key: item for key, item in fields.items() if key not in lists}
        settings = {key: item for key, item in row.items() if folded(key) in self.settings}
        if self.clocks.isdisjoint(map(folded, row)):  # among settings, null is a value and no gap
            settings |= {key: UNSET for key, item in settings.items() if item is None}
        settings = (inherited or {}) | settings
        yield where, row | ({} if self.wanted.isdisjoint(map(folded, row)) else settings)
        for n, cells in enumerate(zip_longest(*columns.values())):
            own = dict(zip(columns, cells, strict=True))
            yield f"{where} index {n}".strip(), {**(settings if lengths else {}), "index": n, **own}
        for key, items in tables.items():
            for n, item in enumerate(items):
                # Two lists may use one name for two metrics, so then each keeps its own prefix.
                record = item if len(tables) == 1 else {key: item}
                yield from self.records(record, f"{where} {printable(key)}[{n}]".strip(), settings)


def _runs_of_chart(sheet: Sheet, columns: Columns) -> list[Sheet]:
    """W&B exports a chart as its x axis and columns named RUN - METRIC, with __MIN and __MAX."""
    parts = [name.rpartition(" - ")[::2] for name in sheet.cells]
    named = [name for name in (columns.val, columns.train) if name]
    marked = any(run and (metric in named or metric.endswith("__MIN")) for run, metric in parts)
    if not marked or sheet.column(columns.val) is not None:
        return [sheet]
    # Runs may share a name. The second column of one name then belongs to the second run.
    runs = [(run, parts[:n].count((run, metric)) + 1) for n, (run, metric) in enumerate(parts)]
    metrics = dict.fromkeys(metric for _, metric in parts)
    cells = sheet.cells.set_axis([metric for _, metric in parts], axis=1)
    sheets = []
    for run, namesake in dict.fromkeys(key for key in runs if key[0]):
        own = cells.loc[:, [key == (run, namesake) or not key[0] for key in runs]]
        own = own.assign(**{metric: "" for metric in metrics if metric not in own})
        sheets.append(Sheet(sheet.path, own, sheet.header, run, namesake=namesake))
    return sheets


def _events(paths: Sequence[Path]) -> Sheet:
    """Every scalar of a run's event files, or of those in its folder, as a row per step.

    Keras and `add_scalars` write to a folder for each split. Its tags are named SPLIT/TAG, and
    those of validation keep their names.
    """
    path = paths[-1]
    files = sorted([*path.glob(EVENTS), *path.glob(f"*/{EVENTS}")] if path.is_dir() else paths)
    if not files:
        raise LogError(f"{path}: is a folder with no TensorBoard event file; name the files in it")
    try:
        from memlab.logs.events import scalars
    except ImportError as error:
        raise LogError("reading event files needs `pip install tensorboard`") from error
    folders = dict.fromkeys([path if path.is_dir() else path.parent, *(f.parent for f in files)])
    series: dict[str, list[tuple[int, float]]] = {}
    warnings: list[str] = []
    for number, folder in enumerate(folders):
        for tag, points in scalars([f for f in files if f.parent == folder], warnings).items():
            split = folder.name.removeprefix(tag.replace("/", "_") + "_")
            is_val = SPLIT_NAMES.get(split) == "val" and split != "test" and tag not in series
            series[tag if is_val or not number else f"{split}/{tag}"] = points

    rows: dict[str, Record] = defaultdict(dict)
    for tag, points in series.items():
        times: Counter[int] = Counter()
        for step, value in points:
            # A step that is logged again gets another row, so that a disagreement is seen.
            times[step] += 1
            again = f" (value {times[step]})" if times[step] > 1 else ""
            rows[f"step {step}{again}"] |= {"step": step, tag: value}
    ordered = dict(sorted(rows.items(), key=lambda row: row[1]["step"]))
    cells = pd.DataFrame(list(ordered.values()), list(ordered), dtype=object)
    return Sheet(path, _as_text(cells), warnings=tuple(warnings))


def _as_text(cells: pd.DataFrame) -> pd.DataFrame:
    text = cells.map(lambda value: printable(normalize("NFC", " ".join(str(value).split()))))
    text = text.where(cells.notna(), "").astype(object)
    return text.rename(index=in_words, columns=lambda name: " ".join(name.split()))
