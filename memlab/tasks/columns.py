"""A data file's examples as text: which columns hold the input, target, group and count."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd

from memlab.config.settings import MAX_SIZE
from memlab.errors import SettingError
from memlab.tasks import conversations
from memlab.tasks.base import shortage, spare_bytes
from memlab.tasks.rows import (
    CSV_SEPARATORS,
    SEPARATORS,
    SHOWN,
    Record,
    RowReader,
    Rows,
    TextLayout,
    Unreadable,
    Where,
    cells_of,
    flattened,
    folded,
    in_words,
    printable,
    with_samples,
)

Column = str | int  # a name, or a position from 0
Choice = tuple[tuple[str, tuple[Column, ...]], ...]  # each role, with the columns joined for it

REQUIRED = ("input", "target")  # any other role may be absent, unless the user names its column
# The input's columns and the target's in well-known layouts. The first that a file has is read.
LAYOUTS = (
    ("input", "target"),
    ("instruction", "input", "output"),  # Alpaca
    ("instruction", "context", "response"),  # Dolly
    ("instruction", "output"),
    ("instruction", "response"),
    ("input", "output"),
    ("prompt", "completion"),
    ("prompt", "response"),
    ("question", "answer"),
    ("question", "answers"),
    ("source", "target"),
    ("src", "tgt"),
    ("text", "label"),
    tuple(f"requested_rewrite.{name}" for name in ("prompt", "subject", "target_new.str")),
)
FIELD = re.compile(r"\{([\w.][\w. -]*)\}")  # of `task.template`
PASSAGE_HINT = "; for passages, add task.prefix=50%"
ALTERNATIVES = {"answer", "answers", "aliases"}  # where data sets list every accepted answer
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
        if not content.startswith(b"PAR1"):
            file.check_size(content.count(b"\n"), len(content))
        return cls(key, path, content)

    def check_size(self, lines: int, size: int) -> None:
        if lines > MAX_SIZE + 1:
            raise self.refusal(f"it has {lines:,} lines; the limit is {MAX_SIZE:,} and a header")
        self.check_memory(BYTES_PER_BYTE * size + BYTES_PER_LINE * lines)

    def check_memory(self, needed: int, cause: str = "reading it needs") -> None:
        if needed > spare_bytes():
            raise self.refusal(f"{cause} {shortage(needed)}")

    def refusal(self, reason: str) -> SettingError:
        return SettingError(f"{self.key}={self.path}: {reason}")


def read_examples(
    file: DataFile,
    choice: Choice,
    separator: str | None,
    template: str | None = None,
    prefix: str | None = None,
) -> tuple[pd.DataFrame, list[str]]:
    """A column of text for each role, indexed by `Where`, and notes on how the file was read.

    There may also be each example's `other_answers`, or its `place` among the file's rows.
    """
    roles = dict(choice)
    if template:
        roles["input"] = tuple(dict.fromkeys(FIELD.findall(template)))
        if not roles["input"]:
            raise SettingError(f"task.template={template}: name a column in braces, as in {{name}}")
    if prefix:
        roles |= {"target": ()} | ({"input": ("text",)} if roles["input"] == ("input",) else {})
    reader = _ExampleReader(file, roles, separator, template, prefix)
    try:
        return reader.examples(), reader.notes
    except Unreadable as error:
        raise file.refusal(f"{error.where or 'it'} {error}") from error


class _ExampleReader(RowReader):
    def __init__(
        self,
        file: DataFile,
        roles: dict[str, tuple[Column, ...]],
        separator: str | None,
        template: str | None = None,
        prefix: str | None = None,
    ) -> None:
        super().__init__((c for cs in roles.values() for c in cs if isinstance(c, str)), separator)
        self.file, self.roles, self.notes = file, roles, list[str]()
        self.template, self.prefix = template, prefix
        self.defaults = {role for role in roles if roles[role] == (role,)}
        self.chosen = [c for role in roles.keys() - self.defaults for c in roles[role]]
        self.optional = self.defaults - {*REQUIRED}
        needed = [c for role in roles.keys() - self.optional for c in roles[role]]
        names = tuple(folded(column) for column in needed if isinstance(column, str))
        # The names that make a line the header. Positions also count under a well-known one.
        self.headers = LAYOUTS if self.defaults >= {*REQUIRED} or not names else (names,)
        self.wanted |= {name for header in self.headers for name in header}

    def uses(self, name: str) -> bool:
        by_position = any(isinstance(column, int) for column in self.chosen)
        wanted = {*self.wanted, *conversations.COLUMNS, "system"}
        return by_position or any(f"{w}.".startswith(f"{folded(name)}.") for w in wanted)

    def check_size(self, rows: int, size: int) -> None:
        self.file.check_size(rows, size)

    def examples(self) -> pd.DataFrame:
        rows = self.read(self.file.content, self.file.path)
        cells, names = rows.cells, list(rows.cells)
        if cells.empty:
            raise Unreadable("has no examples")
        if self.defaults >= {*REQUIRED} and (header := self._header(names)):
            self.roles |= {"input": header[:-1], "target": header[-1:]}
        is_chat = self._choose_conversations(cells)
        places = {role: self._places(role, cells) for role in self.roles}
        if "count" in self.optional and places["count"]:  # unless it is, say, the target
            others = [place for role in places.keys() - {"count"} for place in places[role]]
            places["count"] = [place for place in places["count"] if place not in others]
        used = {place for some in places.values() for place, _ in some}
        if unused := [repr(name[:60]) for n, name in enumerate(names) if name and n not in used]:
            self.notes.append(f"these columns are not used: {', '.join(unused[:SHOWN])}.")
        if rows.layout and rows.layout.separator in CSV_SEPARATORS and b'"' in self.file.content:
            spanning = cells.index[cells.map(lambda cell: "\n" in cell).any(axis=1)]
            if len(spanning):  # a stray quote could have swallowed the lines between
                self.notes.append(
                    f"a quoted cell runs over several lines, first on line {spanning[0]}."
                )

        table = pd.DataFrame("", cells.index, list(self.roles), dtype=object)
        for role, some in places.items():
            if some and is_chat and role in (*REQUIRED, "system"):
                table[role] = cells.iloc[:, some[0][0]]
            elif some:
                picked = [self._items(role, cells.iloc[:, place], item) for place, item in some]
                texts = [part.tolist() if rows.layout else _as_text(part) for part, _ in picked]
                table[role] = pd.Series(self._joined(role, texts), cells.index, object)
                if role == "target" and [has_others for _, has_others in picked] == [True]:
                    table["other_answers"] = _later_items(cells.iloc[:, some[0][0]])
        if is_chat:
            return conversations.by_answer(table)
        return _cut(table, self.prefix) if self.prefix else table

    def read_text(self, text: str, name: str) -> Rows:
        """Passages are a file's lines, unless it is said to be a table."""
        if not self.prefix or self.separator or name.lower().endswith((".csv", ".tsv")):
            return super().read_text(text, name)
        lines = pd.Series(text.split("\n"), dtype=object).str.strip()
        lines.index += 1
        return Rows(lines[lines != ""].to_frame("text"))

    def layout(self, likeliest: TextLayout, top: list[str]) -> TextLayout:
        if not self._header(likeliest.names):
            return self._without_header(likeliest, top)
        for number, line in enumerate(top[: likeliest.line - 1], 1):
            if sum(map(bool, cells_of(line, likeliest.separator))) > 1:  # a title has one cell
                raise Unreadable(f"has data above the header on line {likeliest.line}", number)
        return replace(likeliest, names=_trimmed(likeliest.names), ragged=True)

    def records(self, value: Any, where: Where) -> Iterator[tuple[Where, Record]]:
        """A value is one example, unless it is a list of them or an object that holds one."""
        if conversations.is_messages(value) and self.defaults >= {*REQUIRED}:
            value = {"messages": value}
        if where and not isinstance(value, list):
            yield _record(value, where)
            return
        fields = dict(flattened(value))
        tables = [
            items
            for items in fields.values()
            if isinstance(items, list) and items and isinstance(items[0], dict | list)
        ]
        is_chat = isinstance(value, dict) and any(map(conversations.is_messages, tables))
        if len(tables) == 1 and not (self._header(fields) or is_chat):
            prefix = f"{in_words(where)}, " if where else ""
            for number, item in enumerate(tables[0], 1):
                yield _record(item, f"{prefix}record {number}")
        else:
            yield _record(value, where or 1)

    def _choose_conversations(self, cells: pd.DataFrame) -> bool:
        """Whether the examples are lists of messages. If so, it settles their columns."""
        names = list(cells)

        def has_messages(column: Column) -> bool:
            found = (cells.iloc[:, place] for place, _ in _find(column, names))
            return any(any(map(conversations.is_messages, each.tolist())) for each in found)

        given, wanted = self.roles["input"], self.roles["target"]
        if given == ("input",) and not _find("input", names):
            given = tuple(filter(has_messages, conversations.COLUMNS))[:1]
        if wanted == ("target",) and not _find("target", names):
            wanted = () if any(map(has_messages, given)) else wanted
        if self.prefix or len(given) != 1 or len(wanted) > 1:
            return False
        if is_chat := any(map(has_messages, given + wanted)):
            self.roles |= {"input": given, "target": wanted, "system": ("system",)}
            self.optional.add("system")
        return is_chat

    def _joined(self, role: str, texts: list[list[str]]) -> list[str]:
        """One text for each row, from those of a role's columns."""
        columns, rows = self.roles[role], zip(*texts, strict=True)
        if role == "input" and self.template:
            pieces = FIELD.split(self.template)  # with a column's name in every other place
            return [
                "".join(row[columns.index(p)] if n % 2 else p for n, p in enumerate(pieces))
                for row in rows
            ]
        if len(texts) == 1:
            return texts[0]
        has_slot = len(texts) == 2 and str(columns[1]).rpartition(".")[2] == "subject"
        return [
            row[0].replace("{}", row[1])  # as in CounterFact
            if has_slot and "{}" in row[0]
            else " ".join(filter(None, row))
            for row in rows
        ]

    def _header(self, names: Iterable[str]) -> tuple[str, ...]:
        """The names that make these a header, or none."""
        found = self.found_in(names)
        return next((header for header in self.headers if found >= {*header}), ())

    def _without_header(self, likeliest: TextLayout, top: list[str]) -> TextLayout:
        """Columns are then found by position. By default there are two, with a tab between."""
        lines = [(number, line) for number, line in enumerate(top, 1) if line.strip()]
        number, line = next(iter(lines), (1, ""))
        marks = [mark for mark in SEPARATORS if mark in line]
        separator = self.separator or next(iter(marks), "\t")
        first, certain = cells_of(line, separator), self.separator or separator == "\t"
        by_position = all(isinstance(c, int) for role in REQUIRED for c in self.roles[role])
        if len(first) < 2 or (by_position and not certain and len(marks) > 1):
            raise Unreadable(
                f"is {line[:40]!r}, and it is unclear where its input ends; remove it if it is a "
                "title, or say what stands between the columns, as in task.separator=\"'='\""
                + PASSAGE_HINT,
                number,
            )
        if by_position:
            names = list(map(str, range(len(first))))
        elif certain and len(_trimmed(first)) == 2 and not (self.chosen or self.found_in(first)):
            names = list(REQUIRED)
        else:
            if self.found_in(likeliest.names) or len(marks) > 1:
                number, separator, first = likeliest.line, likeliest.separator, likeliest.names
            below = next((cells_of(text, separator) for n, text in lines if n > number), [])
            sample = pd.DataFrame([(below + [""] * len(first))[: len(first)]], columns=first)
            raise self._no_column(sample, number)
        if first == ["0", "1"] or all(any(map(str.isalpha, cell)) for cell in _trimmed(first)):
            # These could be the names of columns; pandas numbers those that have none.
            self.notes.append(f"no header was found, so line {number} is read as an example.")
        return TextLayout(number, separator, names, has_header=False, ragged=not by_position)

    def _places(self, role: str, cells: pd.DataFrame) -> list[tuple[int, str]]:
        places = []
        for column in self.roles[role]:
            found = _find(column, list(cells))
            if len(found) > 1:
                raise Unreadable(f"has {len(found)} columns named {column}")
            if not found and role not in self.optional:
                raise self._no_column(cells)
            places += found
        return places

    def _no_column(self, cells: pd.DataFrame, line: Where = "") -> Unreadable:
        missing = {
            role: column
            for role, columns in self.roles.items()
            for column in columns
            if role not in self.optional and not _find(column, list(cells))
        }
        blanks = " ".join(f"task.columns.{role}=NAME" for role in missing)
        unless = " (or a position from 0, if that line is an example)" if line else ""
        hint = PASSAGE_HINT if not self.prefix and (line or _find("text", list(cells))) else ""
        return Unreadable(
            f"has no column {' or '.join(map(repr, missing.values()))} among "
            f"{with_samples(cells)}; add {blanks}, with one of them for each NAME{unless}{hint}",
            line,
        )

    def _items(self, role: str, column: pd.Series, item: str) -> tuple[pd.Series, bool]:
        """One item of each list in a column, or "all"; and whether "any" other would do as well."""
        if not item and role == "target":
            lists = (cell for cell in column.tolist() if isinstance(cell, list) and len(cell) > 1)
            words = {str(word) for cell in lists for word in cell}
            phrases = any(len(word.split()) > 1 for word in words)
            named = ALTERNATIVES.intersection(str(column.name).split("."))
            if named and not all(map(str.isdigit, words)):
                item = "any"
                self.notes.append(f"of the answers in {column.name!r}, the first is trained on.")
            elif phrases:
                raise Unreadable(
                    f"has lists in {with_samples(column.to_frame())}; add .any to that name in "
                    "task.columns.target if they are alternatives, or .all to join their items"
                )
        if item in ("", "all"):
            return column, False
        place = 0 if item == "any" else int(item)
        picked = [_listed(cell)[place : place + 1] for cell in column.tolist()]
        return pd.Series(picked, column.index, object, column.name), item == "any"


def _listed(cell: Any) -> list[Any]:
    return cell if isinstance(cell, list) else [cell]


def _later_items(column: pd.Series) -> list[list[str]]:
    """All but the first item of each list in a column, as text."""
    lists = [_listed(cell)[1:] for cell in column.tolist()]
    index = column.index.repeat(list(map(len, lists)))
    texts = iter(_as_text(pd.Series(list(chain(*lists)), index, object, column.name)))
    return [[next(texts) for _ in items] for items in lists]


def _cut(table: pd.DataFrame, prefix: str) -> pd.DataFrame:
    """Cuts each input after a share or a number of its words. The rest is its target."""
    pairs = []
    for where, text in table["input"].items():
        words = list(re.finditer(r"\S+", text))
        if len(words) < 2:  # a key, say, or a language that is written without spaces
            words = list(re.finditer(r"\S", text))
        if prefix.endswith("%"):
            shown = max(1, int(len(words) * float(prefix[:-1]) / 100))
        else:
            shown = int(prefix)
        if shown >= len(words):
            raise Unreadable(f"has nothing left to continue after task.prefix={prefix}", where)
        pairs.append((text[: (end := words[shown - 1].end())], text[end:]))
    return conversations.with_pairs(table, pairs)


def _find(column: Column, names: list[str]) -> list[tuple[int, str]]:
    """The places of a column, each with the item of its lists that `answer.0` would ask for."""
    if isinstance(column, int):
        return [(column, "")] if column < len(names) else []
    parent, _, item = folded(column).rpartition(".")
    own = [(place, "") for place, name in enumerate(names) if folded(name) == folded(column)]
    if own or not (parent and (item.isdecimal() or item in ("all", "any"))):
        return own
    return [(place, item) for place, name in enumerate(names) if folded(name) == parent]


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


def _trimmed(cells: list[str]) -> list[str]:
    """The cells up to the last that is filled."""
    return cells[: max((place for place, cell in enumerate(cells, 1) if cell), default=0)]
