"""A measure against the swept settings: a cell for each combination, with its estimate.

The main table, the figure `by_settings` and the sentences are all made from the same cells.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from memlab.analysis.effects import mean_interval
from memlab.analysis.samples import MOST_CENSORED, Result, Sample
from memlab.answers.formatting import format_of, quantity, with_interval
from memlab.answers.labels import distinguishing, labels, setting_name
from memlab.answers.measured import Measured, Shown
from memlab.answers.pairs import RATE, shown, superseded, values_of
from memlab.answers.tables import Tables
from memlab.measure import Measure

SIZE = "N"


@dataclass(frozen=True, eq=False)
class Cell:
    """The result of one combination of settings at one size, in the units in which it is shown."""

    measured: Measured
    size: Any
    name: str  # such as "lr=0.1, N = 300"; empty if nothing is swept
    place: dict[str, Any]  # its value on each axis
    value: float
    low: float  # of the 95% confidence interval; NaN without one
    high: float
    bound: bool  # whether the true value is larger

    @property
    def result(self) -> Result:
        """The runs behind it."""
        return self.measured.by_size[self.size]

    @property
    def has_interval(self) -> bool:
        """Whether both of its confidence limits are known."""
        return not self.bound and math.isfinite(self.low + self.high)

    def in_a_sentence(self) -> str:
        """Writes it as in "98% (95% CI 96% to 99%)", or "at least 500"."""
        write = format_of(self.measured.measure)
        if self.bound:
            return f"at least {write(self.value)}"
        return with_interval(self.value, self.low, self.high, write)

    def in_a_table(self) -> str:
        """Writes it as in "98% (96% to 99%)", or "at least 500"."""
        if not self.has_interval:
            return self.in_a_sentence()
        write = format_of(self.measured.measure)
        return with_interval(self.value, self.low, self.high, write, label="")


@dataclass(frozen=True)
class Overview:
    """One measure, for all the configurations that have it."""

    results: Tables
    measured: list[Measured]  # one for each configuration
    without_results: Sequence[str] = ()  # the sweep's other configurations, which labels allow for

    @property
    def measure(self) -> Measure:
        """The measure's declaration."""
        return self.measured[0].measure

    @property
    def is_asked(self) -> bool:
        """Whether the answer compares this measure."""
        return any(measured.is_asked for measured in self.measured)

    @cached_property
    def settings(self) -> pd.DataFrame:
        """The settings of its configurations, a row for each."""
        return self.results.settings.loc[[measured.configuration for measured in self.measured]]

    @cached_property
    def _whole_sweep(self) -> pd.DataFrame:
        """The same, and those of the configurations that have no result yet."""
        return self.results.settings.loc[[*self.settings.index, *self.without_results]]

    @cached_property
    def swept(self) -> list[str]:
        """The settings that tell the sweep's configurations apart."""
        return distinguishing(self._whole_sweep)

    @cached_property
    def by_size(self) -> bool:
        """Whether it has results at more than one dataset size."""
        return len({size for measured in self.measured for size in measured.by_size}) > 1

    @property
    def is_tuned(self) -> bool:
        """Whether the learning rate is swept beside another setting."""
        return RATE in self.swept and len(self.swept) > 1

    @cached_property
    def axes(self) -> list[str]:
        """The display names of all that varies: settings, the version of the code, and the size."""
        return list(self.cells[0].place)

    @cached_property
    def cells(self) -> list[Cell]:
        """A cell for each configuration at each of its sizes."""
        names = labels(self._whole_sweep)
        cells = []
        for measured in self.measured:
            for size, result in measured.by_size.items():
                name, place = names[measured.configuration], self._places[measured.configuration]
                if self.by_size:
                    name = with_size(name, size)
                    place = place | {SIZE: size}
                *estimate, bound = measured.shown.get(size) or _estimate(measured.measure, result)
                value, low, high = (measured.scale * number for number in estimate)
                cells.append(Cell(measured, size, name, place, value, low, high, bound))
        return cells

    @cached_property
    def _places(self) -> dict[str, dict[str, Any]]:
        """Each configuration's value of each swept setting, by the setting's display name."""
        places: dict[str, dict[str, Any]] = {key: {} for key in self._whole_sweep.index}
        for column in self.swept:
            axis = setting_name(self._whole_sweep, column)
            for key, value in values_of(self._whole_sweep, column).items():
                is_number = isinstance(value, int | float) and not isinstance(value, bool)
                places[key][axis] = value if is_number else shown(self._whole_sweep, column, value)
        versions = labels(self._whole_sweep, self.swept)
        if versions.any():
            for key, version in versions.items():
                places[key]["code"] = version or "the only version"
        return places

    def best(self) -> list[Cell]:
        """Returns the cell with the best estimate, or several if they tie.

        It returns none if the measure has no direction, or if no cell is any worse.
        """
        known = [cell for cell in self.cells if not math.isnan(cell.value)]
        if not self.measure.better or not known:
            return []
        top = max(self.measure.merit(cell.value) for cell in known)
        best = [cell for cell in known if self.measure.merit(cell.value) == top]
        if self.measure.better == "lower":  # a lower bound may hide any value
            best = [cell for cell in best if not cell.bound]
        return best if len(best) < len(known) else []

    def at_ceiling(self) -> list[Cell]:
        """Returns the cells that are as high as they can be."""
        return [cell for cell in self.cells if cell.measured.is_at_ceiling(cell.size)]

    def frame(self) -> pd.DataFrame:
        """Returns a row for each cell: its place on each axis, its estimate, and if it is best."""
        best = self.best()
        rows = [
            cell.place
            | {"value": cell.value, "low": cell.low, "high": cell.high}
            | {"bound": cell.bound, "best": cell in best}
            for cell in self.cells
        ]
        numbers = dict.fromkeys(("value", "low", "high"), float)
        return pd.DataFrame(rows, dtype=object).astype(numbers)


def overviews(results: Tables, measures: Iterable[Measured]) -> list[Overview]:
    """Returns an overview of each measure of the main table, without runs that were replaced."""
    replaced = superseded(results)
    grouped = defaultdict(list)
    for measured in measures:
        if measured.in_table and measured.by_size and measured.configuration not in replaced:
            grouped[measured.key].append(measured)
    with_results = {measured.configuration for alike in grouped.values() for measured in alike}
    studies = {c.manifest.study for key, c in results.configurations.items() if key in with_results}
    without_results = [
        key
        for key, configuration in results.configurations.items()
        if configuration.manifest.study in studies and key not in with_results | replaced
    ]
    return [Overview(results, alike, without_results) for alike in grouped.values()]


def with_size(name: str, size: float) -> str:
    """Adds a dataset size to a configuration's name, as in "lr=0.1, N = 300"."""
    size_name = f"{SIZE} = {quantity(size)}"
    return f"{name}, {size_name}" if name else size_name


def _estimate(measure: Measure, result: Result) -> Shown:
    """Returns a result's value with its own confidence interval, or else a lower bound on it."""
    if isinstance(result, Sample):
        # A few slow runs hardly move a harmonic mean.
        tolerated = MOST_CENSORED if result.kind == "time" else 0
        is_bound = result.censored_share > tolerated + 1e-9
        if result.kind == "time" and result.is_zero:  # one 0 would take over a harmonic mean
            return Shown(float(np.median(result.values)), math.nan, math.nan, is_bound)
        low, high = mean_interval(result)
        return Shown(result.value, low if measure.kind == "number" else max(low, 0), high, is_bound)
    if math.isnan(result.value) and result.low > 0 and math.isinf(result.high):
        return Shown(result.low, math.nan, math.nan, bound=True)
    return Shown(result.value, result.low, result.high, bound=False)
