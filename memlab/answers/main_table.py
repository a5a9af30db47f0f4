"""Makes any study's main table: its measures against the settings that were swept."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from memlab.analysis.samples import Sample
from memlab.answers.formatting import capitalized, listed, number, span
from memlab.answers.overview import Cell, Overview
from memlab.answers.statements import Display
from memlab.measure import Measure

MOST_ACROSS = 6  # values of a setting that may become the columns of a grid
RowName = tuple[Any, ...]  # a row's value on each axis that goes down


@dataclass(frozen=True)
class _Layout:
    """Where each cell goes, before it is turned into text."""

    down: list[str]  # the axes that name the rows
    columns: dict[str, dict[RowName, Cell]]  # by their headings
    details: dict[str, dict[RowName, str]]  # further columns, which are text already


def main_table(overviews: Sequence[Overview]) -> Display:
    """Returns a table with a row for each combination of settings, and a column for each measure.

    A single measure over two or more axes becomes a grid instead. Each measure's best cell is
    marked, and the note says what the numbers are.
    """
    layout = _as_grid(overviews[0]) if _suits_a_grid(overviews) else _by_measure(overviews)
    row_names = sorted(
        dict.fromkeys(name for column in layout.columns.values() for name in column),
        key=lambda name: [_sort_key(value) for value in name],
    )
    best_cells = {cell for overview in overviews for cell in overview.best()}
    rows: list[list[str]] = []
    marked = set()
    for name in row_names:
        row = [_text(value) for value in name]
        for column in layout.columns.values():
            cell = column.get(name)
            if cell in best_cells:
                marked.add((len(rows), len(row)))
            row.append(cell.in_a_table() if cell else "-")
        rows.append(row + [column.get(name, "-") for column in layout.details.values()])
    title = capitalized(listed([overview.measure.title for overview in overviews]))
    headings = [*layout.down, *layout.columns, *layout.details]
    return Display(title, headings, rows, _note(overviews), frozenset(marked))


def _suits_a_grid(overviews: Sequence[Overview]) -> bool:
    """Says whether there is one measure, with few enough values on its second axis to go across."""
    first = overviews[0]
    if len(overviews) > 1 or len(first.axes) < 2:
        return False
    if any(measured.details for measured in first.measured):
        return False
    return len({cell.place[first.axes[1]] for cell in first.cells}) <= MOST_ACROSS


def _as_grid(overview: Overview) -> _Layout:
    """Lays one measure out with its second axis across, as in its figure, and the others down."""
    across = overview.axes[1]
    down = [axis for axis in overview.axes if axis != across]
    columns: dict[str, dict[RowName, Cell]] = {}
    for cell in sorted(overview.cells, key=lambda cell: _sort_key(cell.place[across])):
        column = columns.setdefault(f"{across}={_text(cell.place[across])}", {})
        column[tuple(cell.place[axis] for axis in down)] = cell
    return _Layout(down, columns, {})


def _by_measure(overviews: Sequence[Overview]) -> _Layout:
    """Lays the measures out side by side. The one with most cells gives the rows their names."""
    fullest = max(overviews, key=lambda overview: len(overview.cells))
    places = {(cell.measured.configuration, cell.size): cell.place for cell in fullest.cells}
    down = list(dict.fromkeys(axis for overview in overviews for axis in overview.axes))
    layout = _Layout(down, {}, {})
    for overview in overviews:
        column = layout.columns.setdefault(overview.measure.title, {})
        for cell in overview.cells:
            place = cell.place | places.get((cell.measured.configuration, cell.size), {})
            name = tuple(place.get(axis) for axis in down)
            column[name] = cell
            for heading, text in cell.measured.details.get(cell.size, {}).items():
                layout.details.setdefault(heading, {})[name] = text
    return layout


def _note(overviews: Sequence[Overview]) -> str:
    """Says how many seeds a cell has, how they were averaged, and what the brackets hold."""
    cells = [cell for overview in overviews for cell in overview.cells]
    samples = [cell.result for cell in cells if isinstance(cell.result, Sample)]
    seeds = [s.values.size for s in samples if not s.is_jackknifed]
    brackets = ""
    if any(cell.has_interval for cell in cells):
        brackets = ", with 95% confidence intervals in brackets"
    if not seeds:
        return f"Estimates{brackets}."
    if max(seeds) == 1:
        return "One seed each."
    note = f"Means over {span(seeds, number)} seeds{brackets}."
    if brackets and any(_is_of_validation(overview.measure) for overview in overviews):
        note += " They cover the luck of the seeds, and not the choice of validation examples."
    if any(overview.measure.kind == "time" for overview in overviews):
        note += " Times are harmonic means."
    return note


def _is_of_validation(measure: Measure) -> bool:
    """Says whether a measure is an accuracy on the validation set, which all seeds share."""
    return measure.kind == "accuracy" and measure.split == "val"


def _sort_key(value: Any) -> tuple[bool, float]:
    """Sorts an axis: numbers rise, and text follows them in the order in which it comes."""
    if value is None or isinstance(value, str):
        return True, 0
    return False, value


def _text(value: Any) -> str:
    """Writes a value on an axis; a dash if the row has none."""
    if value is None:
        return "-"
    return value if isinstance(value, str) else f"{value:,.12g}"
