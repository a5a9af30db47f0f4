"""Reads one cell of a log, as people and spreadsheets write it, or refuses it as ambiguous.

Each reader raises ValueError with the words that follow the cell in a message, such as
"is not a number".
"""

import math
import re
from decimal import Decimal

from memlab.config.settings import count
from memlab.errors import MemlabError

MAX_COUNT = 10**15  # whole numbers stay exact as floats
# Trainers log in float32, where 90 right out of 100 is 0.89999998 and would miss the level 0.9.
ROUNDING = 2e-7
UNSET = "unset"  # the group of a run that names none
BELOW_ONE_PERCENT = (
    "Accuracies are read as out of 100, and no {} value is above 1. "
    "If they are out of 1, drop the option percent."
)
MISSING = {"", "nan", "na", "n/a", "#n/a", "null", "none", "-"}
SHARE = re.compile(r"([-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][-+]?\d{1,3})?) ?(%?)")
# Digits in groups of three, with the mark between them, and any fraction that is only zeros.
GROUPED = re.compile(r"([1-9]\d{0,2}([.,_ '\u2019])\d{3}(?:\2\d{3})*)((?!\2)[.,]0+)?")


def read_share(text: str, percent: bool) -> float:
    """Reads an accuracy as 0 to 1, or NaN if it is missing. With `percent` it is out of 100."""
    if text.lower() in MISSING:
        return math.nan
    share = _number(text, percent)
    if math.isnan(share):
        raise ValueError("is not a number")
    if not 0 <= share <= 1 + ROUNDING:
        problem = "is not a share between 0 and 1"
        if 1 < share <= 100 and not (percent or text.endswith("%")):
            problem += "; for accuracies out of 100, add percent=true"
        raise ValueError(problem)
    return share


def read_count(text: str, least: int = 0, decimal: str | None = None) -> int:
    """Reads a whole number of at least `least`, such as 5000, 5e3, 5k or "5 000".

    `decimal` is the mark that the file's accuracies use, if they agree. Without it, 5,000 and 5.000
    are refused, since each could be five.
    """
    if match := GROUPED.fullmatch(read_name(text)):
        digits, mark, fraction = match.groups()
        text = digits.replace(mark, "")
        if mark in ".," and digits.count(mark) == 1 and not fraction and decimal in (None, mark):
            short = digits.replace(",", ".").rstrip("0").rstrip(".")
            raise ValueError(f"could be {text} or {short}; write it without a separator")
    elif re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}[kKM]", text):
        raise ValueError("has a mark that could be decimal or thousands; write it in full")
    try:
        number = count(text.replace(",", "."), "")
    except ValueError:
        raise ValueError("is not a whole number, such as 5000, 5e3 or 5k") from None
    if not least <= number <= MAX_COUNT:
        raise ValueError(f"must be from {least} to {MAX_COUNT:.0e}")
    return number


def read_size(text: str, total: int | None = None, decimal: str | None = None) -> float:
    """Reads a number of examples, or a fraction of them all, which `total` turns into a number."""
    fraction = _number(text)
    if total:
        if not 0.5 / total < fraction <= 1:
            raise ValueError(f"is not a fraction of total={total}, such as 0.25 or 25%")
        return round(fraction * total)
    if 0 < fraction < 1 or (fraction == 1 and text.endswith("%")):
        return round(fraction, 12)  # 0.1 + 0.2 is the size 0.3
    return read_count(text, 1, decimal)


def read_epochs(text: str, decimal: str | None = None) -> float:
    """Reads a number of epochs, which may have a fraction. `decimal` is as for `read_count`."""
    grouped = GROUPED.fullmatch(text)
    if (grouped and grouped[2] != decimal) or text.endswith("%") or not _number(text) >= 0:
        return read_count(text, 0, decimal)
    return _number(text)


def read_name(text: str) -> str:
    """Returns a cell's text, which may not be empty."""
    if not text:
        raise ValueError("is empty; every row with an accuracy needs one")
    return text


def read_seed(text: str) -> str:
    """Reads a seed as text. A column with gaps is often exported as floats, so 3.0 is seed 3."""
    return re.sub(r"^(\d+)[.,]0{1,2}$", r"\1", read_name(text))


def _number(text: str, percent: bool = False) -> float:
    """Reads a plain number, or else gives NaN. A comma is decimal, and a % sign divides by 100."""
    if not (match := SHARE.fullmatch(text)):
        return math.nan
    # In floats, 57.7 / 100 is not 0.577.
    return float(Decimal(match[1].replace(",", ".")) / (100 if percent or match[2] else 1))


class LogError(MemlabError, ValueError):
    """A log cannot be read with certainty; the message says where and why."""

    status = 2


class MissingColumn(LogError):
    """A log lacks columns. `blanks` are the options to add, with capitals for the user to fill."""

    def __init__(self, message: str, blanks: dict[str, str]) -> None:
        super().__init__(message)
        self.blanks = blanks
