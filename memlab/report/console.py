"""The summary printed after a sweep."""

from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table

from memlab.report.display import Display
from memlab.report.summary import summarize
from memlab.results.folder import Results


def print_display(shown: Display) -> None:
    table = Table(box=box.SIMPLE_HEAD, padding=(0, 0, 0, 1), show_edge=False)
    for heading in shown.headings:
        table.add_column(heading, justify="right")
    for row in shown.rows:
        table.add_row(*row)
    # Wide, because a number cut to fit the window is worse than a wrapped line.
    console = Console(markup=False, emoji=False, highlight=False, width=1000)
    console.print(f"\n{shown.title}", style="bold")
    console.print(table)


def print_results(results: Results, configurations: Sequence[str] | None = None) -> None:
    summary = summarize(results, configurations)
    for shown in summary.displays:
        print_display(shown)
    print("", *summary.findings, *(f"Warning: {text}" for text in summary.warnings), sep="\n")
    print(f"\nTables, figures and report.html: {results.folder}")
