"""Writes the answer for the terminal, and as Markdown and LaTeX. Users' text stays text in each."""

import re
import shlex
import textwrap
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Column, Table

from memlab.answers.statements import Display
from memlab.report.answer import Summary

LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"[": "{[}", "]": "{]}", "*": "{*}"}  # after a line break these would be read as its options
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)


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
    """Prints one table and then the answer, so that the answer is the last thing on the screen.

    `placing` are the words that say where to run and to log, which the next command repeats.
    """
    for shown in summary.displays[:1]:
        print_display(shown)
    print(f"\nTables, figures and report.html: {folder}\n")
    print(*summary.findings, *(f"Warning: {text}" for text in summary.warnings), sep="\n")
    for step in summary.next_steps:
        print(step.text)
        if step.command:
            print(" ", step.command, *map(shlex.quote, placing))
    print(end="", flush=True)  # drawing comes next, and takes seconds


def markdown(summary: Summary) -> str:
    """The answer, and then the summary tables."""

    def text(cell: str) -> str:
        return re.sub(r"([\\`*\[\]<>|&$~]|\b_|_\b)", r"\\\1", " ".join(cell.split()))

    blocks = [*map(text, summary.findings), *(f"Warning: {text(w)}" for w in summary.warnings)]
    for step in summary.next_steps:
        blocks.append(text(step.text))
        blocks += [textwrap.indent(step.command, "    ")] if step.command else []
    console = plain_console(color_system=None)
    for shown in summary.displays:
        with console.capture() as table:
            console.print(as_table(shown, text, box=box.MARKDOWN))
        blocks += [f"### {text(shown.title)}", table.get().strip()]
    return "\n\n".join(blocks) + "\n"


def latex(summary: Summary) -> str:
    """The summary tables, each with the warnings in its caption."""

    def text(cell: str) -> str:
        return " ".join(cell.split()).translate(LATEX)

    tables = [r"% Needs \usepackage{booktabs}." + "\n"]
    for shown in summary.displays:
        caption = " ".join([f"{shown.title}.", *summary.warnings])
        cells = pd.DataFrame(shown.rows, columns=shown.headings).style.hide()
        tables.append(
            cells.format(text)
            .format_index(text, axis="columns")
            .to_latex(
                caption=text(caption),
                column_format="r" * len(shown.headings),
                position_float="centering",
                hrules=True,
            )
        )
    return "\n".join(tables)
