"""One column of a table: what its cells hold, and those cells as text or as numbers."""

import ast
import json
import re
import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from memlab.tasks.reading.delimited import NUMBER
from memlab.tasks.reading.frames import LISTS, as_written, cell_values
from memlab.tasks.reading.table import Unreadable, folded, printable, where

Kind = Literal["empty", "whole", "fractions", "vectors", "words"]

SAMPLE = 512  # cells from which a column of text is judged
MISSING = ("", "?", "-", "na", "n/a", "#n/a", "nan", "null")
MOST_FLOATS = 50  # different ones among words; so few may be labels or versions
NUMBER_LIKE = re.compile(r"(?=.*\d)[-+\u2212\d.,;eE()\[\]]+")  # or several, with brackets
FRACTION = re.compile(r"(?<![.\d])\d*\.\d+(?![.\d])|^-?0,\d+$")  # not 1.2.3, nor the pair 4,7
# A number with a currency, a unit or marks for thousands: $1,200 or 5 kg.
AMOUNT = re.compile(
    r"[-+\u2212(]?[$€£¥]? ?[-\u2212]?([1-9]\d{0,2}([,.'\u2019\s]\d{3}){1,3}|\d+)([.,]\d+)?"
    r"\s?[^\d\s]{0,3}"
)
MOST_CODES = 20  # different ones such as 1st and 2nd, beyond which they are amounts
STRING = r"""(?:"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*')"""
STRING_LIST = re.compile(rf"\[\s*(?:{STRING}[,\s]*)*\]")  # as JSON, Python or NumPy writes it


@dataclass(frozen=True, eq=False)
class Column:
    """A column of a table.

    Attributes:
        place: Its position among the table's columns, from 0.
        name: Its name in the file, or its position as text if the file names none.
        title: What lists of columns call it: its name in quotes, or "#3" if it has none.
        cells: Its cells, as `Table.cells` has them.
        item: What was asked of each list in it: "" if nothing was, a position, "any" or "all".
    """

    place: int
    name: str
    title: str
    cells: pd.Series
    item: str = ""

    @cached_property
    def key(self) -> str:
        """Its name as it is looked up. NumPy starts a header with "# "."""
        return folded(self.name).removeprefix("# ")

    @property
    def in_words(self) -> str:
        """What a refusal calls it, such as "column 'age'"."""
        if self.title.startswith("#"):
            return f"column {self.place} (counted from 0)"
        return f"column {self.title}"

    @cached_property
    def values(self) -> list[Any]:
        """Its cells as Python values, with None for a missing one."""
        return cell_values(self.cells)

    @cached_property
    def sample(self) -> list[Any]:
        """Some of its filled cells, evenly spaced, as Python values."""
        cells = cell_values(self.cells.iloc[:: 1 + len(self.cells) // SAMPLE])
        return [cell for cell in cells if cell not in (None, "")]

    @cached_property
    def strings(self) -> Any:
        """Its cells as an Arrow array of stripped strings, with "" for a missing one."""
        if isinstance(self.cells.dtype, pd.ArrowDtype):
            array = pa.array(self.cells)
            if pa.types.is_string(array.type) or pa.types.is_large_string(array.type):
                return pc.utf8_trim_whitespace(array.fill_null(""))
        return pa.array([_plain(value) for value in self.values], pa.large_string())

    @cached_property
    def numbers(self) -> NDArray[np.float64]:
        """Its cells as numbers, with NaN for any that is none. A comma is a decimal one."""
        is_arrow = isinstance(self.cells.dtype, pd.ArrowDtype)
        if is_arrow and is_numeric(self.cells.dtype.pyarrow_dtype):
            return to_numbers(pa.array(self.cells))
        return to_numbers(self.strings)

    @cached_property
    def distinct(self) -> int:
        """How many different cells it has."""
        if self.kind in ("whole", "fractions"):
            return len(pd.unique(self.numbers))
        return len(pc.unique(self.strings))

    @cached_property
    def kind(self) -> Kind:
        """What most of its filled cells are. A stray word does not make a column one of words."""
        if self._has_lists:
            return "vectors" if self._sample_is_numbers else "words"
        numbers = self.numbers[np.isfinite(self.numbers)]
        if 2 * len(numbers) <= len(self.cells):
            filled = int((~is_missing(self.strings)).sum())
            if not filled:
                return "empty" if pc.all(pc.equal(self.strings, "")).as_py() else "words"
            if self._sample_is_amounts:
                return "fractions"  # so that they are refused, and not taken for categories
            if 2 * len(numbers) <= filled:
                return "vectors" if self._sample_is_numbers else "words"
        return "whole" if (numbers == np.round(numbers)).all() else "fractions"

    @cached_property
    def holds_floats(self) -> bool:
        """Whether its cells are real numbers, or lists of them, in too many values to be words."""
        return first_of_many_floats([_plain(cell) for cell in self.sample]) is not None

    @cached_property
    def is_prose(self) -> bool:
        """Whether its cells are sentences that mostly differ, which no category would be."""
        texts = [_plain(cell) for cell in self.sample]
        words = sum(len(text.split()) for text in texts)
        return self.kind == "words" and words > 5 * len(texts) and 2 * len(set(texts)) > len(texts)

    def lists(self) -> list[list[Any]]:
        """Returns each cell as a list. Text that spells out a list of strings becomes that list."""
        return [as_list(value) for value in self.values]

    def texts(self, values: list[Any] | None = None) -> list[str]:
        """Returns its cells, or other `values` for its rows, as text. Lists are joined."""
        cells = self.values if values is None else values
        return [
            cell if isinstance(cell, str) and cell.isascii() else self.text(cell, row)
            for row, cell in enumerate(cells)
        ]

    def text(self, value: Any, row: int) -> str:
        """Returns a value from this row as text, or refuses one that is not text or numbers."""
        if value is None:
            return ""
        items = value if isinstance(value, list) else [value]
        # SQuAD gives each answer as an object, with its place in the passage.
        items = [item.get("text") if isinstance(item, dict) else item for item in items]
        if not all(isinstance(item, str | int | float) for item in items):
            raise self.fault("something other than text, a number or a list of those", row)
        text = " ".join(item if isinstance(item, str) else json.dumps(item) for item in items)
        if printable(text) != text:
            raise self.fault("half of a character, such as an emoji,", row)
        return text

    def fault(self, what: str, row: int, more: str = "") -> Unreadable:
        """Returns the error that says that this row has `what` in this column, and then `more`."""
        return Unreadable(f"has {what} in {self.in_words}{more}", where(self.cells.index, row))

    @property
    def _has_lists(self) -> bool:
        """Whether its cells are lists."""
        if isinstance(self.cells.dtype, pd.ArrowDtype):
            return isinstance(self.cells.dtype.pyarrow_dtype, LISTS)
        return any(isinstance(cell, list) for cell in self.sample)

    @property
    def _sample_is_numbers(self) -> bool:
        """Whether most of its first filled cells are lists of numbers, as lists or as text."""
        cells = [cell for cell in cell_values(self.cells.iloc[:32]) if cell not in (None, "")]
        lists = [items_of(_plain(cell)) for cell in cells]
        numeric = [items for items in lists if all(map(NUMBER.fullmatch, items[:8]))]
        return 2 * len(numeric) > len(lists)

    @property
    def _sample_is_amounts(self) -> bool:
        """Whether most cells are numbers with a unit or a mark for thousands, such as $1,200."""
        amounts = [cell for cell in self.sample if isinstance(cell, str) and AMOUNT.fullmatch(cell)]
        varied = len(set(amounts)) > MOST_CODES or any(map(FRACTION.search, amounts))
        return 2 * len(amounts) > len(self.sample) and varied


def is_numeric(kind: pa.DataType) -> bool:
    """Whether an Arrow type is one of numbers or of booleans."""
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)


def is_missing(strings: Any) -> NDArray[np.bool_]:
    """Flags the strings of an Arrow array that stand for no value, such as "?" and "NA"."""
    return np.asarray(pc.is_in(pc.utf8_lower(strings), pa.array(MISSING)))


def to_numbers(array: Any) -> NDArray[np.float64]:
    """Returns an Arrow array of numbers or strings as floats, with NaN for all that are neither.

    A comma is read as a decimal one, and true and false as 1 and 0.
    """
    if is_numeric(array.type):
        return np.asarray(as_written(array).cast(pa.float64(), safe=False))
    try:
        return np.asarray(array.cast(pa.float64()))
    except pa.ArrowInvalid:
        text = pc.utf8_lower(array)
    for pattern, plain in {"\u2212": "-", ",": ".", "^true$": "1", "^false$": "0"}.items():
        text = pc.replace_substring_regex(text, pattern, plain)
    is_number = pc.match_substring_regex(text, r"^[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?$")
    return np.asarray(pc.if_else(is_number, text, None).cast(pa.float64()))


def items_of(text: str) -> list[str]:
    """Splits the numbers in a cell. A comma is between them unless it could be a decimal one."""
    commas_separate = "." in text or text.startswith("[")
    bare = text.replace("[", " ").replace("]", " ")
    return bare.replace("," if commas_separate else ", ", " ").split() or [""]


def first_of_many_floats(cells: list[str]) -> str | None:
    """Returns a float from cells that are mostly numbers, with many different fractions.

    For any other cells, which could well be words, it returns None.
    """
    words = " ".join(cells).split()
    numbers = list(filter(NUMBER_LIKE.fullmatch, words))
    floats = list(dict.fromkeys(filter(FRACTION.search, numbers)))
    if len(floats) > MOST_FLOATS and len(numbers) > 0.75 * len(words):
        return floats[0]
    return None


def as_list(cell: Any) -> list[Any]:
    """Returns a list as it is, the list that a text such as `["a", "b"]` spells, or [cell]."""
    if isinstance(cell, list):
        return cell
    if not isinstance(cell, str) or not cell.startswith("["):
        return [cell]
    try:
        return list(json.loads(cell, parse_int=str, parse_float=str))
    except (ValueError, RecursionError):
        if not STRING_LIST.fullmatch(cell):
            return [cell]
    try:
        with warnings.catch_warnings(action="ignore"):  # about a backslash that escapes nothing
            return [ast.literal_eval(string) for string in re.findall(STRING, cell)]
    except SyntaxError:
        return [cell]


def _plain(value: Any) -> str:
    """Returns any cell as stripped text, for judging it or naming a category. None is ""."""
    if isinstance(value, list):
        return " ".join(map(_plain, value))
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace").strip()
    return "" if value is None else printable(str(value)).strip()
