"""What a study can say about its results.

`Study.describe` yields statements. Plain text is one sentence of the answer, and the classes here
are everything else. The answer has at most three sentences: first the study's plain text, then the
comparisons of the swept settings, and then any `Aside`. What does not fit goes on the page.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

Changes = dict[str, Any]  # new values of settings
# Where seeds can be added: a configuration, and one of its sizes or None for a search among sizes.
Place = tuple[str, Any]


@dataclass(frozen=True)
class Aside:
    """One sentence that matters less than the comparisons, and so comes after them."""

    text: str


@dataclass(frozen=True)
class Caution:
    """A warning. With a `label`, `text` is a clause about the configuration of that name."""

    text: str
    label: str | None = None


@dataclass(frozen=True)
class Display:
    """A table as text, ready for the terminal, the page, Markdown or LaTeX.

    Attributes:
        title: A few words on what it shows.
        headings: Those of its columns.
        rows: The text of each cell.
        note: Sentences on how to read it, which go into its caption.
        best: The row and the column of each cell that is to be set in bold.
    """

    title: str
    headings: list[str]
    rows: list[list[str]]
    note: str = ""
    best: frozenset[tuple[int, int]] = frozenset()


@dataclass(frozen=True)
class Need:
    """An open question, and what would help it. The report turns the most pressing into a command.

    `until=decided` takes up those whose reason is `seeds`, and adds seeds at their `places`.
    """

    reason: str  # one of `report.next_step.PURPOSES`
    places: tuple[Place, ...]
    changes: Changes = field(default_factory=dict)  # the settings to change, unless it is seeds
    paired: bool = True  # whether its interval comes from the differences between seeds


@dataclass(frozen=True)
class Panel:
    """A plot of logged keys in a W&B workspace: the keys `y` against the key `x`."""

    section: str
    title: str
    x: str
    y: tuple[str, ...]
    log_y: bool = False
    of_summaries: bool = False  # a point for each job, not a line of each job's history


Statement = str | Aside | Caution | Display | Need


def display(title: str, headings: Iterable[str], rows: Iterable[Sequence[Any]]) -> Display:
    """Makes a table from rows of any values. A missing value is an empty cell."""
    cells = [["" if pd.isna(cell) else str(cell) for cell in row] for row in rows]
    return Display(title, list(headings), cells)


def display_columns(title: str, columns: Mapping[str, Iterable[Any]]) -> Display:
    """Makes a table from its columns, by their headings. One that holds only dashes is left out."""
    cells = {name: list(column) for name, column in columns.items()}
    kept = {name: column for name, column in cells.items() if set(map(str, column)) != {"-"}}
    return display(title, kept, zip(*kept.values(), strict=True))
