"""A measure against the swept settings: a cell for each combination, and the table of those.

Every study's `Measure`s come here. The figure and the sentences about them use the same cells.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from memlab.analysis.effects import Result, Sample, mean_interval
from memlab.answers.labels import distinguishing, labels, setting_name
from memlab.answers.pairs import RATE, shown, superseded, values_of
from memlab.answers.statements import (
    Display,
    Measure,
    display,
    limits,
    percent,
    quantity,
    significant,
)
from memlab.answers.tables import Tables

SIZE = "N"
AT_CEILING = 0.995  # of the most that a measure can be


@dataclass(frozen=True)
class Cell:
    """One combination's result, in the units in which it is shown."""

    measure: Measure
    size: Any
    name: str  # such as "lr=0.1, N = 300"
    place: dict[str, Any]  # its value on each axis
    value: float
    low: float  # NaN without an interval
    high: float
    bound: bool  # whether the true value is larger

    @property
    def result(self) -> Result:
        return self.measure.by_size[self.size]


@dataclass(frozen=True)
class Overview:
    """One measure, for all the configurations that have it."""

    results: Tables
    measures: list[Measure]

    @classmethod
    def each(cls, results: Tables, measures: Iterable[Measure]) -> Iterator["Overview"]:
        """One for each measure that was asked about, without the runs that later ones replace."""
        grouped, outdone = defaultdict(list), superseded(results)
        for measure in measures:
            if measure.is_asked and measure.by_size and measure.configuration not in outdone:
                grouped[measure.name, measure.split, measure.level].append(measure)
        return (cls(results, own) for own in grouped.values())

    @property
    def measure(self) -> Measure:
        """Any one of them, for its name and wording."""
        return self.measures[0]

    @cached_property
    def settings(self) -> pd.DataFrame:
        return self.results.settings.loc[[measure.configuration for measure in self.measures]]

    @cached_property
    def swept(self) -> list[str]:
        return distinguishing(self.settings)

    @cached_property
    def by_size(self) -> bool:
        return len({size for measure in self.measures for size in measure.by_size}) > 1

    @property
    def is_tuned(self) -> bool:
        """Whether the learning rate is swept beside another setting."""
        return RATE in self.swept and len(self.swept) > 1

    @property
    def leads(self) -> bool:
        """Whether its table and figure say more than those of the study itself."""
        beyond = len(self.swept) > 1 and not all(cell.bound for cell in self.cells)
        return (
            self.measure.stands_alone
            and bool(self.axes)
            and (beyond or self.measure.compares_sizes)
        )

    @property
    def is_share(self) -> bool:
        result = self.cells[0].result
        return isinstance(result, Sample) and result.shares

    @cached_property
    def axes(self) -> list[str]:
        """The display names of what varies. Only the version of the code may set some apart."""
        return list(self.cells[0].place)

    @cached_property
    def cells(self) -> list[Cell]:
        settings, names, cells = self.settings, labels(self.settings), []
        values = {column: values_of(settings, column) for column in self.swept}
        versions = labels(settings, self.swept)
        for measure in self.measures:
            key = measure.configuration
            own = self.results.configurations.get(key)
            place = {
                setting_name(settings, column): _on_axis(settings, column, values[column][key])
                for column in self.swept
            }
            place |= {"code": versions[key] or "the only version"} if versions.any() else {}
            for size, result in measure.by_size.items():
                where = [names[key], f"{SIZE} = {quantity(size)}" if self.by_size else ""]
                *numbers, bound = _estimate(result, bool(own and own.is_sequential))
                value, low, high = (measure.scale * number for number in numbers)
                name, at = ", ".join(filter(None, where)), {SIZE: size} if self.by_size else {}
                cells.append(Cell(measure, size, name, place | at, value, low, high, bound))
        return cells

    def ranked(self) -> list[Cell]:
        """The cells that have a value, the best first."""
        known = [cell for cell in self.cells if not math.isnan(cell.value)]
        sign = 1 if self.measure.wording.lower_is_better else -1
        return sorted(known, key=lambda cell: sign * cell.value)

    def at_ceiling(self) -> list[Cell]:
        return [cell for cell in self.cells if is_at_ceiling(cell.measure, cell.size)]

    def written(self, value: float) -> str:
        return percent(value) if self.is_share else significant(value)

    def with_interval(self, cell: Cell, opening: str = "95% interval ") -> str:
        """Such as "98% (95% interval 96% to 99%)"."""
        text = "at least " * cell.bound + self.written(cell.value)
        if cell.bound or not math.isfinite(cell.low + cell.high):
            return text
        return f"{text} ({opening}{limits(cell.low, cell.high, self.written)})"

    def frame(self) -> pd.DataFrame:
        """A row for each cell, with a column for each axis."""
        rows = (
            cell.place | {name: getattr(cell, name) for name in ("value", "low", "high", "bound")}
            for cell in self.cells
        )
        return pd.DataFrame(rows, dtype=object).astype(
            {"value": float, "low": float, "high": float}
        )

    def table(self) -> Display:
        """The second axis goes across, as in the figure, and all the others go down."""
        name = self.measure.wording.title
        title = f"{name[0].upper()}{name[1:]}"
        title += " (95% interval)" * any(math.isfinite(cell.low + cell.high) for cell in self.cells)
        across = self.axes[1] if len(self.axes) > 1 else None
        down = [axis for axis in self.axes if axis != across]
        grid: dict[tuple[Any, ...], dict[Any, str]] = defaultdict(dict)
        for cell in self.cells:
            row = tuple(cell.place[axis] for axis in down)
            grid[row][cell.place.get(across or "")] = self.with_interval(cell, "")
        columns = sorted({value for row in grid.values() for value in row}, key=_in_order)
        headings = [f"{across}={_text(value)}" if across else name for value in columns]
        rows = (
            [*map(_text, row), *(grid[row].get(value, "-") for value in columns)]
            for row in sorted(grid, key=lambda row: [*map(_in_order, row)])
        )
        return display(title, [*down, *headings], rows)


def is_at_ceiling(measure: Measure, size: Any) -> bool:
    """Whether a result is as high as it could be, so that it cannot show any further gain."""
    return bool(measure.by_size[size].value >= AT_CEILING * measure.ceilings.get(size, math.inf))


def _estimate(result: Result, anytime: bool) -> tuple[float, float, float, bool]:
    """A result's value, its two limits, and whether it is only a lower bound."""
    if isinstance(result, Sample):
        return result.value, *mean_interval(result, 1, anytime), bool(result.censored.any())
    if math.isnan(result.value) and result.low > 0 and math.isinf(result.high):
        return result.low, math.nan, math.nan, True
    return result.value, result.low, result.high, False


def _on_axis(settings: pd.DataFrame, column: str, value: Any) -> Any:
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    return value if is_number else shown(settings, column, value)


def _in_order(value: Any) -> tuple[bool, float]:
    """Numbers rise, and text stays as it comes."""
    return (True, 0) if value is None or isinstance(value, str) else (False, value)


def _text(value: Any) -> str:
    return value if isinstance(value, str) else f"{value:,.12g}"
