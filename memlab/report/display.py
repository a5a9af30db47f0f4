"""A summary table as text, ready for the terminal, the page, Markdown or LaTeX."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd


@dataclass(frozen=True)
class Display:
    title: str
    headings: list[str]
    rows: list[list[str]]
    warnings: list[str]


def display(
    title: str, headings: Iterable[str], rows: Iterable[Sequence[Any]], warnings: Iterable[str] = ()
) -> Display:
    """A summary table from rows of any values. `warnings` go wherever the table does."""
    cells = [["" if pd.isna(cell) else str(cell) for cell in row] for row in rows]
    return Display(title, list(headings), cells, list(warnings))


def quantity(value: Any) -> str:
    """A size, which is whole unless a log gives it as a fraction; a dash if it is missing."""
    return number(value) if pd.isna(value) or value == int(value) else f"{value:g}"


def number(value: Any, digits: int = 0) -> str:
    """A number with commas between its thousands; a dash if it is missing."""
    return "-" if pd.isna(value) else f"{value:,.{digits}f}"


def p_value(p: float) -> str:
    return "<0.001" if p < 0.001 else number(p, 3)


def interval(low: Any, high: Any, digits: int = 0) -> str:
    return "-" if pd.isna(low) else f"{number(low, digits)} to {number(high, digits)}"
