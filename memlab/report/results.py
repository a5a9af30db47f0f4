"""`Results`, which `memlab.run`, `memlab.load` and `memlab.analyze` return."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import pandas as pd

from memlab.answers.asides import describe_base, describe_recall
from memlab.answers.pairs import find_pairs
from memlab.answers.statements import Measure, Need, Panel, Statement
from memlab.answers.tables import COMMON_TABLES, COMPARED, DETAILED, Tables
from memlab.errors import StoreError
from memlab.report.answer import Summary, summarize
from memlab.store.files import Store
from memlab.store.trial import Command
from memlab.study import Study
from memlab.training.components import built_in

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from torch import nn

    from memlab.answers.figures.style import Picture

_OF_STUDIES = (name for study in built_in("study").values() for name in study.table_names)
TABLES = tuple(dict.fromkeys([*COMMON_TABLES, *_OF_STUDIES, *COMPARED]))
KEEPS_EXAMPLES = (
    "only a bits study or a task with uneven frequencies keeps them, unless it diverges"
)


@dataclass(frozen=True, repr=False)
class Results(Tables):
    """A folder's tables, findings, figures and models.

    Each table is an attribute, such as `results.trials`: a DataFrame with its CSV's columns.
    """

    studies: dict[str, type[Study]] = field(default_factory=dict)  # by configuration
    compared: list[Statement] = field(default_factory=list)  # the comparisons' sentences

    def __getattr__(self, name: str) -> pd.DataFrame:
        known = self._table_names() if "measured" in vars(self) else ()  # not yet, in unpickling
        if name not in known:
            raise AttributeError(f"no table named {name}; choose from {', '.join(known)}")
        return self.table(name)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._table_names()]

    def __repr__(self) -> str:
        return f"Results({str(self.folder)!r}, tables: {', '.join(self.measured)})"

    def _repr_html_(self) -> str:
        """How a notebook shows it: the answer, the main figure and the main table."""
        from memlab.report.page import in_a_notebook

        return in_a_notebook(self, self.summary())

    def summary(self, command: Command | None = None) -> Summary:
        """The answer: its findings, warnings and next step, and the summary tables."""
        return summarize(self, self.statements(), command)

    def statements(self) -> list[Statement]:
        """All that the studies and the comparisons have to say."""
        described = (said for study, own in self.by_study() for said in study.describe(own))
        return [*described, *self.compared, *describe_base(self), *describe_recall(self)]

    def needs(self) -> list[Need]:
        """The questions that are still open."""
        return [need for need in self.statements() if isinstance(need, Need)]

    def measures(self) -> Iterator[Measure]:
        """What the studies offer for comparison."""
        return (measure for study, own in self.by_study() for measure in study.measures(own))

    def with_comparisons(
        self, baselines: Mapping[str, str | None], by: str | None = None, single_pairs: bool = True
    ) -> Results:
        """A copy with comparisons along the setting `by`, or else along every one that varies."""
        tables = {name: table for name, table in self.measured.items() if name not in COMPARED}
        plain = replace(self, measured=tables, compared=[])
        if not (pairs := find_pairs(self, baselines, by)):
            return plain
        from memlab.answers import comparison, effects  # SciPy takes a second to import

        if not (matches := effects.matched(pairs, self.measures())):
            return plain
        found = effects.find_effects(self, matches, baselines)
        tables["effects"] = effects.effects_table(found)
        if single_pairs:
            tables["comparisons"] = effects.pairs_table(self, matches, in_full=by is not None)
        said = comparison.describe(self, found, [pair for pair, _, _ in matches])
        return replace(plain, compared=list(said))

    def figures(self) -> dict[str, Figure]:
        """The report's figures by name, drawn anew as Matplotlib objects that you may change."""
        from memlab.answers.figures.style import styled

        with styled():
            return {name: figure for name, _, figure in self.pictures()}

    def model(self, trial: Any, updates: int | None = None) -> nn.Module:
        """The model of a trial, given by its name or its row of `trials`.

        It is a plain module in evaluation mode, called as `model(inputs, targets)`. Its weights
        are the final ones, or those kept after `updates` by `save_weights=crossings`.
        """
        from memlab.training.weights import stored_model

        return stored_model(Store(self.folder), *self.find_trial(trial), updates)

    def examples(self, trial: Any) -> pd.DataFrame:
        """A row for each training example of a trial, given by its name or its row of `trials`.

        The columns are the final `loss` in nats, summed over the target, `recalled` and
        `times_seen`. The rows are in the order in which the `examples` command prints them.
        """
        _, found = self.find_trial(trial)
        if not (columns := Store(self.folder).examples(found)):
            why = "its file in examples/ is missing or damaged" if found.final else KEEPS_EXAMPLES
            raise StoreError(f"trial {found.spec.name} has no result for each example: {why}")
        return pd.DataFrame(columns)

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
        from memlab.answers.figures import common

        taken: set[str] = set()
        for study, own in self.by_study():
            drawn = set()
            for name, caption, figure in study.figures(own):
                drawn.add(name := f"{study.name}_{name}" if name in taken else name)
                yield name, caption, figure
            taken |= drawn
        yield from common.effect_figures(self)
        yield from common.recall_figures(self)
        yield from common.subset_figures(self)
        yield from common.metric_figures(self)

    def panels(self) -> Iterator[Panel]:
        """The panels of its W&B workspace."""
        return (panel for study, own in self.by_study() for panel in study.panels(own))

    def summary_tables(self) -> dict[str, pd.DataFrame]:
        """The tables that are short enough to log and to keep."""
        return {name: self.table(name) for name in self.measured if name not in DETAILED}

    def _table_names(self) -> list[str]:
        return list(dict.fromkeys([*TABLES, *self.measured]))
