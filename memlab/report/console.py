"""The summary printed after a sweep."""

import shlex
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table

from memlab.answers.summary import Display, Summary


def plain_console(**options: Any) -> Console:
    """A console that prints text as it is, and never cuts a number to fit the window."""
    return Console(markup=False, emoji=False, highlight=False, width=10_000, **options)


def as_table(shown: Display, cell: Callable[[str], str] = str, **options: Any) -> Table:
    """A summary table for Rich, with `cell` applied to each heading and cell."""
    table = Table(*(Column(cell(text), justify="right") for text in shown.headings), **options)
    for row in shown.rows:
        table.add_row(*map(cell, row))
    return table


def print_display(shown: Display) -> None:
    console = plain_console()
    console.print(f"\n{shown.title}", style="bold")
    console.print(as_table(shown, box=box.SIMPLE_HEAD, padding=(0, 0, 0, 1), show_edge=False))


def print_summary(summary: Summary, folder: Path, placing: Sequence[str] = ()) -> None:
    """Prints the tables first, so that the findings are the last thing on the screen."""
    for shown in summary.displays:
        print_display(shown)
    print("", *summary.findings, *(f"Warning: {text}" for text in summary.warnings), sep="\n")
    for step in summary.next_steps:
        print(f"\n{step.text}")
        if step.command:  # on the same launcher and logger as this command, which no folder stores
            print(" ", step.command, *map(shlex.quote, placing))
    print(f"\nTables, figures and report.html: {folder}")
