"""`Results`, which `memlab.run`, `memlab.load` and `memlab.analyze` return."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import pandas as pd

from memlab.answers.summary import Statement, Summary, summarize
from memlab.answers.tables import COMMON_TABLES, DETAILED, Tables
from memlab.study import Study
from memlab.training.components import built_in

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from torch import nn

    from memlab.answers.measures import Measure
    from memlab.answers.plotting import Picture
    from memlab.answers.summary import Panel

_OF_STUDIES = (name for study in built_in("study").values() for name in study.table_names)
TABLES = tuple(dict.fromkeys([*COMMON_TABLES, *_OF_STUDIES, "comparisons"]))


@dataclass(frozen=True, repr=False)
class Results(Tables):
    """A folder's tables, findings, figures and models.

    Each table is an attribute, such as `results.trials`: a DataFrame with its CSV's columns.
    """

    studies: dict[str, type[Study]] = field(default_factory=dict)  # by configuration

    def __getattr__(self, name: str) -> pd.DataFrame:
        known = self._table_names() if "measured" in vars(self) else ()  # not yet, in unpickling
        if name not in known:
            raise AttributeError(f"no table named {name}; choose from {', '.join(known)}")
        return self.table(name)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._table_names()]

    def __repr__(self) -> str:
        return f"Results({str(self.folder)!r}, tables: {', '.join(self.measured)})"

    def summary(self) -> Summary:
        """The findings, warnings and summary tables that the report opens with."""
        described = (said for study, own in self.by_study() for said in study.describe(own))
        return summarize(self, described, self.compared())

    def compared(self) -> Iterator[Statement]:
        """What the comparisons come to."""
        if "comparisons" in self.measured:
            from memlab.comparisons.findings import describe

            yield from describe(self, self.measures())

    def measures(self) -> Iterator[Measure]:
        """What the studies offer for comparison."""
        return (measure for study, own in self.by_study() for measure in study.measures(own))

    def only(self, keys: Collection[str]) -> Self:
        """The same, for some of the configurations. A comparison stays if both of its sides do."""
        chosen = super().only(keys)
        if chosen is self or (table := chosen.measured.pop("comparisons", None)) is None:
            return chosen
        table = table[table["baseline_configuration"].isin(keys)]
        return (
            replace(chosen, measured=chosen.measured | {"comparisons": table})
            if len(table)
            else chosen
        )

    def figures(self) -> dict[str, Figure]:
        """The report's figures by name, drawn anew as Matplotlib objects that you may change."""
        import matplotlib as mpl

        from memlab.answers.plotting import STYLE

        with mpl.rc_context(STYLE):
            return {name: figure for name, _, figure in self.pictures()}

    def model(self, trial: Any, updates: int | None = None) -> nn.Module:
        """The model of a trial, given by its name or its row of `trials`.

        It is a plain module in evaluation mode, called as `model(inputs, targets)`. Its weights
        are the final ones, or those kept after `updates` by `save_weights=crossings`.
        """
        from memlab.report.models import stored_model

        return stored_model(self, trial, updates)

    def by_study(self) -> Iterator[tuple[type[Study], Results]]:
        """Each study that the folder has, with its own configurations."""
        keys: dict[type[Study], set[str]] = {}
        for key in self.settings.index.intersection(list(self.studies), sort=False):
            keys.setdefault(self.studies[key], set()).add(key)
        order = [*built_in("study").values()][::-1]
        for study in sorted(keys, key=lambda cls: order.index(cls) if cls in order else len(order)):
            yield study, self.only(keys[study])

    def pictures(self) -> Iterator[Picture]:
        """Draws the figures one by one, each with its name and caption."""
        from memlab.report.metric_figures import metric_figures
        from memlab.report.subset_figures import subset_figures

        taken: set[str] = set()
        for study, own in self.by_study():
            drawn = set()
            for name, caption, figure in study.figures(own):
                drawn.add(name := f"{study.name}_{name}" if name in taken else name)
                yield name, caption, figure
            taken |= drawn
        if "comparisons" in self.measured:
            from memlab.comparisons.figure import forest_plot

            yield from forest_plot(self)
        yield from subset_figures(self)
        yield from metric_figures(self)

    def panels(self) -> Iterator[Panel]:
        """The panels of its W&B workspace."""
        return (panel for study, own in self.by_study() for panel in study.panels(own))

    def summary_tables(self) -> dict[str, pd.DataFrame]:
        """The tables that are short enough to log and to keep."""
        return {name: self.table(name) for name in self.measured if name not in DETAILED}

    def _table_names(self) -> list[str]:
        return list(dict.fromkeys([*TABLES, *self.measured]))
