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
    cells = [["" if pd.isna(cell) else str(cell) for cell in row] for row in rows]
    return Display(title, list(headings), cells, list(warnings))


def number(value: Any, digits: int = 0) -> str:
    return "-" if pd.isna(value) else f"{value:,.{digits}f}"


def interval(low: Any, high: Any, digits: int = 0) -> str:
    return "-" if pd.isna(low) else f"{number(low, digits)} to {number(high, digits)}"
