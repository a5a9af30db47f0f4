"""Tables on the terminal."""

from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table


def make_console() -> Console:
    # Wide, because a number cut to fit the window is worse than a wrapped line.
    return Console(markup=False, emoji=False, highlight=False, width=1000)


def print_table(title: str, headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, padding=(0, 0, 0, 1), show_edge=False)
    for heading in headings:
        table.add_column(heading, justify="right")
    for row in rows:
        table.add_row(*("" if pd.isna(cell) else str(cell) for cell in row))
    console = make_console()
    console.print(f"\n{title}", style="bold")
    console.print(table)


def number(value: Any, digits: int = 0) -> str:
    return "-" if pd.isna(value) else f"{value:,.{digits}f}"


def interval(low: Any, high: Any, digits: int = 0) -> str:
    return "-" if pd.isna(low) else f"{number(low, digits)} to {number(high, digits)}"
