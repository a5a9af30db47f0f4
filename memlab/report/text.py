"""Writes the answer for the terminal, and as Markdown and LaTeX. Users' text stays text in each."""

import re
import shlex
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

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
BEST_IN_BOLD = "The best is in bold."


def plain_console(**options: Any) -> Console:
    """Returns a console that prints text as it is, and never cuts a number to fit the window."""
    return Console(markup=False, emoji=False, highlight=False, width=10_000, **options)


def as_table(shown: Display, **options: Any) -> Table:
    """Returns a summary table for Rich. `options` are those of `rich.table.Table`."""
    table = Table(*(Column(heading, justify="right") for heading in shown.headings), **options)
    for row in shown.rows:
        table.add_row(*row)
    return table


def print_display(shown: Display) -> None:
    """Prints a table under its title, with its note below."""
    console = plain_console()
    console.print(f"\n{shown.title}", style="bold")
    console.print(as_table(shown, box=box.SIMPLE_HEAD, padding=(0, 0, 0, 2), show_edge=False))
    if shown.note:
        console.print(shown.note)


def print_summary(summary: Summary, folder: Path, placing: Sequence[str] = ()) -> None:
    """Prints one table and then the answer, so that the answer is the last thing on the screen.

    `placing` are the words that say where to run and to log, which the next command repeats.
    """
    if summary.displays:
        print_display(summary.displays[0])
    print(f"\nTables, figures and report.html: {folder}\n")
    print(*summary.findings, *(f"Warning: {text}" for text in summary.warnings), sep="\n")
    for step in summary.next_steps:
        print(step.text)
        if step.command:
            print(" ", step.command, *map(shlex.quote, placing))
    print(end="", flush=True)  # drawing comes next, and takes seconds


def markdown(summary: Summary) -> str:
    """Returns summary.md: the answer, the summary tables, and any further notes."""

    def escape(text: str) -> str:
        return re.sub(r"([\\`*\[\]<>|&$~]|\b_|_\b)", r"\\\1", " ".join(text.split()))

    blocks = [escape(finding) for finding in summary.findings]
    blocks += [f"Warning: {escape(warning)}" for warning in summary.warnings]
    for step in summary.next_steps:
        blocks.append(escape(step.text))
        if step.command:
            blocks.append(textwrap.indent(step.command, "    "))
    console = plain_console(color_system=None, force_jupyter=False)
    for shown in summary.displays:
        with console.capture() as table:
            console.print(as_table(_marked_up(shown, escape, "**{}**"), box=box.MARKDOWN))
        blocks += [f"### {escape(shown.title)}", table.get().strip()]
        if caption := _how_to_read(shown):
            blocks.append(escape(caption))
    if summary.notes:
        blocks += ["### Notes", "\n".join(f"- {escape(note)}" for note in summary.notes)]
    return "\n\n".join(blocks) + "\n"


def latex(summary: Summary) -> str:
    """Returns summary.tex: each summary table with a label, and a caption that has the warnings."""

    def escape(text: str) -> str:
        return " ".join(text.split()).translate(LATEX)

    lines = [r"% Needs \usepackage{booktabs}."]
    labels: list[str] = []
    for shown in summary.displays:
        caption = " ".join([f"{shown.title}.", _how_to_read(shown), *summary.warnings])
        label = "-".join(re.findall(r"[a-z0-9]+", shown.title.lower())[:6])
        labels.append(f"{label}-{len(labels) + 1}" if label in labels else label)
        cells = _marked_up(shown, escape, r"\textbf{{{}}}")
        lines += [
            "",
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{escape(caption)}}}",
            rf"\label{{tab:{labels[-1]}}}",
            rf"\begin{{tabular}}{{{'r' * len(cells.headings)}}}",
            r"\toprule",
            " & ".join(cells.headings) + r" \\",
            r"\midrule",
            *(" & ".join(row) + r" \\" for row in cells.rows),
            r"\bottomrule",
            r"\end{tabular}",
            r"\end{table}",
        ]
    return "\n".join(lines) + "\n"


def _how_to_read(shown: Display) -> str:
    """Returns a table's note, and says what bold means if any cell is bold."""
    return f"{shown.note} {BEST_IN_BOLD}".strip() if shown.best else shown.note


def _marked_up(shown: Display, escape: Callable[[str], str], bold: str) -> Display:
    """Returns a table with all of its text escaped, and its best cells in the format `bold`."""
    rows = [[escape(cell) for cell in row] for row in shown.rows]
    for row, column in shown.best:
        rows[row][column] = bold.format(rows[row][column])
    return replace(shown, headings=[escape(heading) for heading in shown.headings], rows=rows)
