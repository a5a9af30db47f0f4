"""A data file's examples as text: which columns hold the input, target, group and count."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from memlab.config.settings import MAX_SIZE
from memlab.errors import SettingError
from memlab.tasks.base import shortage, spare_bytes
from memlab.tasks.rows import (
    CSV_SEPARATORS,
    SEPARATORS,
    Record,
    RowReader,
    TextLayout,
    Unreadable,
    Where,
    cells_of,
    flattened,
    folded,
    in_words,
    printable,
    quoted_names,
)

Column = str | int  # a name, or a position from 0
Choice = tuple[tuple[str, tuple[Column, ...]], ...]  # each role, with the columns joined for it

REQUIRED = ("input", "target")  # any other role may be absent, unless the user names its column
# What datasets often call them, the likeliest first. These are only ever suggested.
USUAL = {
    "input": ("input", "prompt", "question", "source", "src", "text", "sentence"),
    "target": ("target", "completion", "output", "answer", "response", "tgt", "label"),
}
# The peak while a file is read, when each cell is a Python string.
BYTES_PER_BYTE = 7
BYTES_PER_LINE = 200


@dataclass(frozen=True)
class DataFile:
    key: str  # the setting that named it
    path: str
    content: bytes

    @classmethod
    def read(cls, key: str, path: str) -> "DataFile":
        file, place = cls(key, path, b""), Path(path).expanduser()
        try:
            file.check_memory(BYTES_PER_BYTE * place.stat().st_size)
            if not place.is_file():  # a pipe could be read by only one of the workers
                raise file.refusal("must be an ordinary file")
            content = place.read_bytes()
        except OSError as error:
            looked = "" if place.is_absolute() else f" (from {Path.cwd()})"
            raise file.refusal(f"{error.strerror}{looked}") from error
        if (lines := content.count(b"\n")) > MAX_SIZE + 1:
            raise file.refusal(f"it has {lines:,} lines; the limit is {MAX_SIZE:,} and a header")
        file.check_memory(BYTES_PER_BYTE * len(content) + BYTES_PER_LINE * lines)
        return cls(key, path, content)

    def check_memory(self, needed: int, cause: str = "reading it needs") -> None:
        if needed > spare_bytes():
            raise self.refusal(f"{cause} {shortage(needed)}")

    def refusal(self, reason: str) -> SettingError:
        return SettingError(f"{self.key}={self.path}: {reason}")


def read_examples(
    file: DataFile, choice: Choice, separator: str | None
) -> tuple[pd.DataFrame, list[str]]:
    """A column of text for each role, indexed by `Where`, and notes on how the file was read."""
    reader = _ExampleReader(dict(choice), separator)
    try:
        return reader.examples(file), reader.notes
    except Unreadable as error:
        raise file.refusal(f"{error.where or 'it'} {error}") from error


class _ExampleReader(RowReader):
    def __init__(self, roles: dict[str, tuple[Column, ...]], separator: str | None) -> None:
        super().__init__((c for cs in roles.values() for c in cs if isinstance(c, str)), separator)
        self.roles, self.notes = roles, list[str]()
        self.optional = {role for role in roles.keys() - REQUIRED if roles[role] == (role,)}
        needed = [c for role in roles.keys() - self.optional for c in roles[role]]
        self.needed_names = {folded(column) for column in needed if isinstance(column, str)}
        if not self.needed_names:  # positions also count under a header with the default names
            self.wanted |= {*REQUIRED}

    def examples(self, file: DataFile) -> pd.DataFrame:
        rows = self.read(file.content, file.path)
        cells, names = rows.cells, list(rows.cells)
        if cells.empty:
            raise Unreadable("has no examples")
        places = {role: self._places(role, names) for role in self.roles}
        if "count" in self.optional and places["count"]:  # unless it is, say, the target
            others = [place for role in places.keys() - {"count"} for place in places[role]]
            places["count"] = [place for place in places["count"] if place not in others]
        used = {place for some in places.values() for place in some}
        if unused := [name for place, name in enumerate(names) if name and place not in used]:
            self.notes.append(f"these columns are not used: {quoted_names(unused)}.")
        if rows.layout and rows.layout.separator in CSV_SEPARATORS and b'"' in file.content:
            spanning = cells.index[cells.map(lambda cell: "\n" in cell).any(axis=1)]
            if len(spanning):  # a stray quote could have swallowed the lines between
                self.notes.append(
                    f"a quoted cell runs over several lines, first on line {spanning[0]}."
                )

        table = pd.DataFrame("", cells.index, list(self.roles), dtype=object)
        for role, some in places.items():
            parts = [cells.iloc[:, place] for place in some]
            texts = [part.tolist() if rows.layout else _as_text(part) for part in parts]
            if len(texts) > 1:
                texts = [[" ".join(filter(None, row)) for row in zip(*texts, strict=True)]]
            if texts:
                table[role] = pd.Series(texts[0], cells.index, object)
        return table

    def layout(self, likeliest: TextLayout, top: list[str]) -> TextLayout:
        if not (self.needed_names or {*REQUIRED}) <= self.found_in(likeliest.names):
            return self._without_header(likeliest, top)
        for number, line in enumerate(top[: likeliest.line - 1], 1):
            if sum(map(bool, cells_of(line, likeliest.separator))) > 1:  # a title has one cell
                raise Unreadable(f"has data above the header on line {likeliest.line}", number)
        if any(line.strip(f"{SEPARATORS} ") for line in top[: likeliest.line - 1]):
            self.notes.append(
                f"the header is on line {likeliest.line}, and what is above it was skipped."
            )
        return replace(likeliest, names=_trimmed(likeliest.names), ragged=True)

    def records(self, value: Any, where: Where) -> Iterator[tuple[Where, Record]]:
        """A value is one example, unless it is a list of them or an object that holds one."""
        if where and not isinstance(value, list):
            yield _record(value, where)
            return
        fields = dict(flattened(value))
        tables = [
            items
            for items in fields.values()
            if isinstance(items, list) and items and isinstance(items[0], dict | list)
        ]
        if len(tables) == 1 and not self.found_in(fields) & self.needed_names:
            prefix = f"{in_words(where)}, " if where else ""
            for number, item in enumerate(tables[0], 1):
                yield _record(item, f"{prefix}record {number}")
        else:
            yield _record(value, where or 1)

    def _without_header(self, likeliest: TextLayout, top: list[str]) -> TextLayout:
        """Columns are then found by position. By default there are two, with a tab between."""
        number, line = next(((n, line) for n, line in enumerate(top, 1) if line.strip()), (1, ""))
        marks = [mark for mark in SEPARATORS if mark in line]
        separator = self.separator or next(iter(marks), "\t")
        first = cells_of(line, separator)
        if not self.needed_names:
            if len(first) < 2 or (separator != "\t" and not self.separator and len(marks) > 1):
                raise _no_separator(line, number)
            layout = TextLayout(
                number, separator, list(map(str, range(len(first)))), has_header=False
            )
        elif (
            all(self.roles[role] == (role,) for role in self.roles if self.roles[role])
            and (self.separator or separator == "\t")
            and len(_trimmed(first)) == 2
            and not self.found_in(first) & self.needed_names
        ):
            layout = TextLayout(number, separator, list(REQUIRED), has_header=False, ragged=True)
        else:
            if not self.found_in(likeliest.names) and len(_trimmed(first)) > 1:
                likeliest = TextLayout(number, separator, first)
            if len(names := _trimmed(likeliest.names)) < 2:
                raise _no_separator(line, number)
            if likeliest.line > number and not self.found_in(names):
                raise Unreadable("looks like a title; remove it, or add a header below it", number)
            raise self._no_column(names, likeliest.line)
        if first == ["0", "1"] or all(any(map(str.isalpha, cell)) for cell in _trimmed(first)):
            # These could be the names of columns; pandas numbers those that have none.
            self.notes.append(f"no header was found, so line {number} is read as an example.")
        return layout

    def _places(self, role: str, names: list[str]) -> list[int]:
        places = []
        for column in self.roles[role]:
            found = _find(column, names)
            if len(found) > 1:
                raise Unreadable(f"has {len(found)} columns named {column}")
            if not found and role not in self.optional:
                raise self._no_column(names)
            places += found
        return places

    def _no_column(self, names: list[str], line: int | None = None) -> Unreadable:
        """Lists the columns that exist, and the settings that would probably read them."""
        missing = {
            role: column
            for role, columns in self.roles.items()
            for column in columns
            if role not in self.optional and not _find(column, names)
        }
        taken = {
            p for r in self.roles.keys() - missing for c in self.roles[r] for p in _find(c, names)
        }
        guesses = {}
        for role in missing:
            usual = (place for name in USUAL.get(role, ()) for place in _find(name, names))
            if (place := next((p for p in usual if p not in taken), None)) is not None:
                guesses[role] = place
                taken.add(place)
        # Without one familiar name, a line of delimited text may well be an example.
        unsure = line and not taken
        free = (place for place, name in enumerate(names) if name and place not in taken)
        guesses |= dict(zip([role for role in missing if role not in guesses], free, strict=False))
        named = " ".join(_setting(role, names[place]) for role, place in guesses.items())
        advice = f"try {named}" if len(guesses) == len(missing) else "set task.columns"
        if unsure:
            advice = (
                "if that line is an example, try task.columns.input=0 task.columns.target=1, "
                f"and if it is a header, {advice}"
            )
        absent = " or ".join(map(repr, missing.values()))
        return Unreadable(
            f"has no column {absent} among {quoted_names(names)}; {advice}", line or ""
        )


def _find(column: Column, names: list[str]) -> list[int]:
    if isinstance(column, int):
        return [column] if column < len(names) else []
    return [place for place, name in enumerate(names) if folded(name) == folded(column)]


def _record(value: Any, where: Where) -> tuple[Where, Record]:
    """An object's fields by name, or a list's items by position."""
    if isinstance(value, list):
        return where, {str(place): item for place, item in enumerate(value)}
    if not isinstance(value, dict):
        raise Unreadable("is not a JSON object", where)
    return where, {name.strip().lower(): item for name, item in flattened(value)}


def _as_text(column: pd.Series) -> list[str]:
    """A column of JSON or Parquet as text. A list is joined with spaces."""
    texts = []
    for where, value in zip(column.index.tolist(), column.tolist(), strict=True):
        if isinstance(value, str) and value.isascii():  # nearly every cell
            texts.append(value)
            continue
        words = value if isinstance(value, list) else [] if value is None else [value]
        if not all(isinstance(word, str | int | float) for word in words):
            raise Unreadable(
                f"has something other than text, a number or a list of those in {column.name}",
                where,
            )
        text = " ".join(word if isinstance(word, str) else json.dumps(word) for word in words)
        if printable(text) != text:
            raise Unreadable(f"has half of a character, such as an emoji, in {column.name}", where)
        texts.append(text)
    return texts


def _no_separator(line: str, number: int) -> Unreadable:
    return Unreadable(
        f"is {line[:40]!r}, and it is unclear where its input ends; say what stands between the "
        "columns, as in task.separator=\"'='\"",
        number,
    )


def _setting(role: str, name: str) -> str:
    """As it is typed in a shell. Hydra needs quotes of its own around all but plain names."""
    plain = name.replace(".", "_").isidentifier() and name.isascii()
    value = name if plain else "'" + name[:60].replace("'", r"\'") + "'"
    setting = f"task.columns.{role}={value}"
    return setting if plain else json.dumps(setting, ensure_ascii=False)


def _trimmed(cells: list[str]) -> list[str]:
    """The cells up to the last that is filled."""
    return cells[: max((place for place, cell in enumerate(cells, 1) if cell), default=0)]
