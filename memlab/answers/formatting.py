"""How numbers, intervals and lists are written in sentences and tables."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import pandas as pd

from memlab.measure import Measure

MAX_NAMED = 4  # items in one list within a sentence
NumberFormat = Callable[[float], str]


def capitalized(text: str) -> str:
    """Returns the text with a capital first letter, and all else as it was."""
    return text[:1].upper() + text[1:]


def about(label: str, clause: str) -> str:
    """Returns a clause as a sentence. A `label` names the configuration that it is about."""
    if label:
        return f"For {label}, {clause}."
    return f"{capitalized(clause)}."


def listed(items: Sequence[str], joint: str = "and") -> str:
    """Joins items as in "a, b and c". A long list ends in "and 5 more"."""
    if len(items) > MAX_NAMED + 1:
        items = [*items[:MAX_NAMED], f"{len(items) - MAX_NAMED} more"]
    if len(items) < 2:
        return "".join(items)
    comma = "; " if any(", " in item for item in items) else ", "
    return f"{comma.join(items[:-1])} {joint} {items[-1]}"


def number(value: Any, digits: int = 0) -> str:
    """Writes a number with commas between its thousands, or a dash if it is missing."""
    return "-" if pd.isna(value) else f"{value:,.{digits}f}"


def quantity(value: Any) -> str:
    """Writes a dataset size, which is whole unless a log gives it as a fraction."""
    if pd.isna(value) or value == int(value):
        return number(value)
    return f"{value:g}"


def factor(value: float) -> str:
    """Writes a ratio: with two decimals near 1, two digits below 0.1, and whole from 10 on."""
    if pd.isna(value) or value >= 10:
        return number(value)
    if 0 < value < 0.1:
        return f"{value:#.2g}"
    return number(value, 2)


def significant(value: float) -> str:
    """Writes any number to three digits, or whole if it has more."""
    if not math.isfinite(value) or abs(value) >= 100:
        return number(value)
    return f"{value:#.3g}" if value else "0"


def percent(share: float) -> str:
    """Writes a share in percent, with a decimal only where it would pass for none or for all."""
    if pd.isna(share):
        return "-"
    if 0 < share < 0.0095 or 0.9905 < share < 1:
        return f"{min(max(share, 0.001), 0.999):.1%}"
    return f"{share:.0%}"


def format_of(measure: Measure) -> NumberFormat:
    """Returns the function that writes a measure's values. Counts and times are whole numbers."""
    if measure.kind == "accuracy":
        return percent
    if measure.kind in ("count", "time"):
        return number
    if measure.kind == "ratio":
        return factor
    return significant


def limits(low: float, high: float, write: NumberFormat) -> str:
    """Writes an interval as "2 to 5", with more digits if its ends would read alike.

    An interval whose `low` is missing is a dash.
    """
    if pd.isna(low):
        return "-"
    write = _fine_enough(write, low, high)
    return f"{write(low)} to {write(high)}"


def _fine_enough(write: NumberFormat, low: float, high: float) -> NumberFormat:
    """Returns `write`, or else a format with just enough decimals to tell two limits apart."""
    if write is percent and low >= 0.001 and high < 0.1 and high - low < 0.03:
        write = "{:.1%}".format
    if write(low) != write(high) or low == high:
        return write
    if write(low).endswith("%"):
        decimals = max(-math.floor(math.log10(100 * (high - low))), 1)
        return lambda share: f"{share:.{decimals}%}"
    decimals = max(-math.floor(math.log10(high - low)), 1)
    return lambda value: f"{value:.{decimals}f}"


def interval(low: Any, high: Any, digits: int = 0) -> str:
    """Writes an interval of plain numbers, with so many decimals."""
    return limits(low, high, lambda value: number(value, digits))


def ratio_limits(low: float, high: float) -> str:
    """Writes the interval of a ratio. A `low` of 0 or an infinite `high` is an unknown end."""
    if math.isinf(high):
        return f"{factor(low)} or more" if low else "unbounded"
    return limits(low, high, factor) if low else f"up to {factor(high)}"


def with_interval(
    value: float, low: float, high: float, write: NumberFormat, label: str = "95% CI "
) -> str:
    """Writes an estimate as in "22% (95% CI 20% to 25%)", or alone if a limit is not finite."""
    if not math.isfinite(low + high):
        return write(value)
    write = _fine_enough(write, low, high)
    return f"{write(value)} ({label}{write(low)} to {write(high)})"


def span(values: Iterable[float], write: NumberFormat) -> str:
    """Writes the least and the greatest of some values, as in "2 to 5"; once if they read alike."""
    series = pd.Series(list(values), dtype=float)
    least, greatest = write(series.min()), write(series.max())
    return least if least == greatest else f"{least} to {greatest}"
