"""Reads a table or an .npz whose inputs are real numbers, and whose targets are classes."""

import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from memlab.tasks.columns import Choice, Column, DataFile
from memlab.tasks.rows import (
    SHOWN,
    Record,
    RowReader,
    TextLayout,
    Unreadable,
    Where,
    cells_of,
    flattened,
    folded,
    with_samples,
)

NPZ = b"PK\x03\x04"
NUMBER = re.compile(r"[-+\u2212]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")
THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+")
TARGETS = ("target", "label", "class")
ROW_NAMES = ("", "id", "index", "unnamed: 0")  # of columns that only number the rows
MISSING = ("", "?", "-", "na", "n/a", "#n/a", "nan", "null")


@dataclass(frozen=True)
class Numbers:
    """A file's examples, with their numbers as they were written."""

    values: NDArray[Any]  # [row, *input_shape]
    roles: pd.DataFrame  # the `target`, and any `group` and `count`, as text and indexed by `Where`
    names: list[str] = field(default_factory=list)  # of the input's columns, if it has a header
    notes: list[str] = field(default_factory=list)


def holds_numbers(file: DataFile, unit: str) -> bool:
    """Whether a file is an .npz or, unless read as `chars`, starts with lines of floats."""
    if file.content.startswith(NPZ) or unit == "chars":
        return file.content.startswith(NPZ)
    text = file.content[:100_000].decode(errors="replace")
    if text.startswith("PAR1"):
        with suppress(Unreadable):
            cells = _TableReader(file, {}, None).read(file.content, file.path).cells
            text = "\n".join(map(str, cells.head(100).to_numpy().tolist()))
    text = re.sub(r'"[^"\n]*":', "", text)  # the keys of JSON
    lines = [re.findall(r'[^\s,;|"\[\]{}]+', line) for line in text.splitlines()]
    counts = [(sum(map(_is_number, words)), len(words)) for words in lines if words]
    numeric = sum(0 < numbers >= words - 2 for numbers, words in counts)
    return 2 * numeric > len(counts) and bool(re.search(r"\d\.\d|\d,\d+[;\t\"]", text))


def read_numbers(file: DataFile, choice: Choice, separator: str | None) -> Numbers:
    try:
        if file.content.startswith(NPZ):
            return _arrays(file, dict(choice))
        return _TableReader(file, dict(choice), separator).numbers()
    except Unreadable as error:
        raise file.refusal(f"{error.where or 'it'} {error}") from error


def _arrays(file: DataFile, roles: dict[str, tuple[Column, ...]]) -> Numbers:
    usual = {"input": "x", "target": "y"}
    names = [usual[role] if roles[role] == (role,) else str(roles[role][0]) for role in usual]
    try:
        with np.load(io.BytesIO(file.content), allow_pickle=False) as archive:
            if missing := [name for name in names if name not in archive]:
                raise Unreadable(
                    f"has no array {missing[0]!r} among {archive.files[:SHOWN]}; name two with "
                    "task.columns.input and task.columns.target, or save a spreadsheet as CSV"
                )
            file.check_memory(3 * archive.zip.getinfo(f"{names[0]}.npy").file_size)
            x, y = (archive[name] for name in names)
    except Unreadable:
        raise
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise Unreadable(f"is not an .npz of plain arrays ({error})") from error
    if (
        x.dtype.kind not in "biuf"
        or not (x.ndim and x.size)
        or y.shape[:1] != (len(x),)
        or y.size != len(x)
    ):
        raise Unreadable(
            f"has {names[0]} of {x.dtype} {x.shape} and {names[1]} of {y.shape}; they must hold "
            "real numbers and one label for each example, along the first axis"
        )
    x, rows = x[:, None] if x.ndim == 1 else x, [f"row {n}" for n in range(len(x))]
    for row, *place in np.argwhere(~np.isfinite(x))[:1].tolist():
        raise Unreadable(f"has {x[row, *place]} at {names[0]}{[row, *place]}", rows[row])
    labels = pd.Series(y.ravel().astype(str), rows, object, repr(names[1]))
    return Numbers(x, pd.DataFrame({"target": _classes(labels)}))


class _TableReader(RowReader):
    def __init__(
        self, file: DataFile, roles: dict[str, tuple[Column, ...]], separator: str | None
    ) -> None:
        self.file, self.roles, self.notes = file, roles, list[str]()
        self.chosen = {role: columns for role, columns in roles.items() if columns != (role,)}
        names = [c for columns in self.chosen.values() for c in columns if isinstance(c, str)]
        super().__init__([*TARGETS, *names], separator)

    def check_size(self, rows: int, size: int) -> None:
        self.file.check_size(rows, size)

    def records(self, value: Any, where: Where) -> Iterator[tuple[Where, Record]]:
        if isinstance(value, list) and not where:
            for number, item in enumerate(value, 1):
                yield from self.records(item, f"record {number}")
        else:
            yield (
                where or 1,
                dict(flattened(dict(enumerate(value)) if isinstance(value, list) else value)),
            )

    def layout(self, likeliest: TextLayout, top: list[str]) -> TextLayout:
        """The first line that is no title. It is a header if it has words above numbers."""
        filled = [line for line in top if line.strip()]
        # The comma comes late, since beside another mark it is a decimal one.
        marks = (mark for mark in "\t;|," if 2 * sum(mark in n for n in filled) > len(filled))
        mark = self.separator or next(marks, " ")
        rows = [(n, cells) for n, line in enumerate(top, 1) if any(cells := cells_of(line, mark))]
        width = np.median([sum(map(bool, cells)) for _, cells in rows] or [0])
        if width < 2:
            raise Unreadable("has only one column; give what stands between them as task.separator")
        while sum(map(bool, rows[0][1])) <= width / 2 and not _is_number(rows[0][1][0]):
            del rows[0]
        (number, first), below = rows[0], rows[:2][-1][1]
        above = [not _is_number(a) for a, b in zip(first, below, strict=False) if _is_number(b)]
        places = list(map(str, range(len(first))))
        numbered = first == places or first == ["", *places[:-1]]  # as pandas writes an array
        is_header = bool(self.found_in(first)) or numbered or 2 * sum(above) > len(above)
        if not is_header:
            self.notes.append(f"no header was found, so line {number} is read as an example.")
        ragged = "input" not in self.chosen  # then a short row is refused for its empty column
        return TextLayout(number, mark, first if is_header else places, is_header, ragged)

    def numbers(self) -> Numbers:
        rows = self.read(self.file.content, self.file.path)
        cells, names = rows.cells, list(rows.cells)
        if cells.empty:
            raise Unreadable("has no examples")
        has_header = not rows.layout or rows.layout.has_header
        titles = [repr(name) if has_header else f"{name} (counted from 0)" for name in names]
        columns = [cells.iloc[:, n].rename(title) for n, title in enumerate(titles)]
        places = self._places_of_roles(cells)
        if unused := [t for n, t in enumerate(titles) if not any(n in p for p in places.values())]:
            self.notes.append(f"these columns are not used: {', '.join(unused[:SHOWN])}.")
        inputs = places.pop("input")
        roles = {role: columns[some[0]].map(_text) for role, some in places.items() if some}
        table = pd.DataFrame(roles | {"target": _classes(roles["target"])})
        values = _values([columns[n] for n in inputs])
        return Numbers(values, table, [folded(names[n]) for n in inputs] * has_header, self.notes)

    def _places_of_roles(self, cells: pd.DataFrame) -> dict[str, list[int]]:
        for column in (c for some in self.chosen.values() for c in some if not _find(cells, c)):
            raise Unreadable(f"has no column {column!r} among {with_samples(cells)}")
        places = {role: _find(cells, *columns) for role, columns in self.roles.items()}
        free = [n for n, name in enumerate(cells) if folded(name) not in ROW_NAMES]
        free = [n for n in free if (cells.iloc[:, n] != "").any()]  # a spreadsheet adds empty ones
        places["target"] = (
            places["target"] or _find(cells, *TARGETS)[:1] or [self._target(cells, free)]
        )
        if len(places["target"]) > 1:
            raise Unreadable("must have one column of targets, where inputs are numbers")
        if not places["input"]:
            for role in {
                "group",
                "count",
            } - self.chosen.keys():  # among measurements, `count` is one more
                places[role] = [n for n in places[role] if not _is_number(cells.iat[0, n])]
            places["input"] = [n for n in free if not any(n in some for some in places.values())]
        if not places["input"] or places["target"][0] in places["input"]:
            raise Unreadable("must have columns of inputs, and the target in another")
        return places

    def _target(self, cells: pd.DataFrame, free: list[int]) -> int:
        """The only column of words, or else the only one of whole numbers."""
        top = {n: [_text(cell) for cell in cells.iloc[:100, n]] for n in free}
        words = [n for n in free if not any(NUMBER.match(c.lstrip("[")) for c in top[n])]
        whole = [n for n in free if all(map(_is_whole, top[n]))]
        if len(likely := words or whole) != 1:
            raise Unreadable(
                f"has no column 'target' or 'label' among {with_samples(cells)}; "
                "add task.columns.target=NAME, with one of them or a position from 0"
            )
        self.notes.append(f"column {cells.columns[likely[0]]!r} is taken for the target.")
        return likely[0]


def _find(cells: pd.DataFrame, *columns: Column) -> list[int]:
    """The places of the columns that have these names or positions."""
    return [
        n
        for c in columns
        for n, name in enumerate(cells)
        if c == n or (isinstance(c, str) and folded(c) == folded(name))
    ]


def _values(columns: list[pd.Series]) -> NDArray[np.float64]:
    """The input columns as numbers. A single one may hold several in each cell."""
    if len(columns) == 1:
        lists = [_items(cell) for cell in columns[0]]
        for where, items in zip(columns[0].index, lists, strict=True):
            if len(items) != len(lists[0]):
                found = f"{len(items)} numbers in column {columns[0].name}"
                raise Unreadable(f"has {found}, where the first row has {len(lists[0])}", where)
        parts = pd.DataFrame(lists, columns[0].index, dtype=object).items()
        columns = [part.rename(columns[0].name) for _, part in parts]
    values = np.empty((len(columns[0]), len(columns)))
    if unread := [n for n, column in enumerate(columns) if not _convert(column, values[:, n])]:
        texts = {n: columns[n].map(_text).str.replace("\u2212", "-") for n in unread}
        commas = pd.concat(texts.values())
        commas = commas[commas.str.contains(",") & commas.map(_is_number)]
        decimal = not commas.str.fullmatch(THOUSANDS).all() and not any(
            "." in str(cell) for column in columns for cell in column.tolist()
        )
        for n, text in texts.items():
            if not _convert(text.str.replace(",", ".") if decimal else text, values[:, n]):
                raise _not_a_number(text, decimal)
    return values


def _items(cell: Any) -> list[Any]:
    """The numbers in a cell. Commas are between them if there are also points."""
    if isinstance(cell, list):
        return cell
    text = _text(cell).strip("[]")
    return text.replace("," if "." in text else ", ", " ").split() or [""]


def _convert(column: pd.Series, out: NDArray[np.float64]) -> bool:
    """Writes the cells to `out`, and says whether all are finite numbers."""
    try:
        out[:] = column.to_numpy(object)
    except (ValueError, TypeError):
        return False
    return bool(np.isfinite(out).all())


def _not_a_number(column: pd.Series, decimal_commas: bool) -> Unreadable:
    numbers = pd.to_numeric(column.str.replace(",", ".") if decimal_commas else column, "coerce")
    row = int(np.isfinite(numbers).argmin())
    cell, reason = column.iloc[row], "which is not a number"
    if cell.lower() in MISSING:
        cell, reason = "", "which every example needs; fill it in, or remove the row"
    elif _is_number(cell) and "," in cell:
        reason = "whose comma is unclear; use one decimal mark throughout, and none for thousands"
    elif numbers.isna().all():
        reason += "; list the columns to read, as in task.columns.input=[a,b]"
    found = repr(cell[:40]) if cell else "no value"
    return Unreadable(f"has {found} in column {column.name}, {reason}", column.index[row])


def _classes(labels: pd.Series) -> pd.Series:
    """Each label as the name of its class, so that 1 and 1.0 are one."""
    labels = labels.str.normalize("NFC")
    counts = labels.value_counts()
    words = [label for label in counts.index if not _is_number(label)]
    stray = words if len(words) == 1 < len(counts) - 1 and counts[words[0]] == 1 else []
    plain = counts.index.str.normalize("NFKC").str.casefold().str.rstrip(".")
    stray += [*counts.index[(counts == 1) & plain.isin(plain[counts > 1])]]  # `Cat` among `cat`s
    for label in [word for word in words if word.lower() in MISSING] + stray:
        found = f"{label[:40]!r}, which seems not to be a class," if label else "no label"
        raise Unreadable(f"has {found} in column {labels.name}", labels.eq(label).idxmax())
    fractions = [label for label in counts.index if _is_number(label) and not _is_whole(label)]
    if len(fractions) > min(50, len(labels) / 2):
        raise Unreadable(
            f"has measurements such as {fractions[0]} in column {labels.name}; "
            "targets must be classes, so bin them, or choose another with task.columns.target"
        )
    return labels.map({n: str(int(_float(n))) if _is_whole(n) else n for n in counts.index})


def _text(cell: Any) -> str:
    return "" if cell is None else str(cell).strip()


def _is_number(cell: Any) -> bool:
    return bool(NUMBER.fullmatch(str(cell)))


def _is_whole(cell: str) -> bool:
    return _is_number(cell) and _float(cell).is_integer()


def _float(cell: str) -> float:
    return float(cell.replace(",", ".").replace("\u2212", "-"))
