"""The summary tables as Markdown and as LaTeX, with every cell kept as text."""

import re
import textwrap

import pandas as pd
from rich import box

from memlab.answers.summary import Summary
from memlab.report.console import as_table, plain_console

LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"[": "{[}", "]": "{]}", "*": "{*}"}  # after a line break these would be read as its options
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)


def markdown(summary: Summary) -> str:
    """The findings, warnings, next steps and summary tables."""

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
    """The summary tables, each with its warnings in its caption."""

    def text(cell: str) -> str:
        return " ".join(cell.split()).translate(LATEX)

    tables = [r"% Needs \usepackage{booktabs}." + "\n"]
    for shown in summary.displays:
        caption = " ".join([f"{shown.title}.", *summary.general_warnings, *shown.warnings])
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
