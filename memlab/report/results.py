"""`Results`, which `memlab.run`, `memlab.load` and `memlab.analyze` return."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import pandas as pd

from memlab.answers import comparison, effects
from memlab.answers.asides import describe_base, describe_recall
from memlab.answers.labels import subject
from memlab.answers.overview import Overview
from memlab.answers.pairs import find_pairs
from memlab.answers.statements import Measure, Need, Panel, Statement, introduced
from memlab.answers.tables import COMMON_TABLES, COMPARED, DETAILED, Tables
from memlab.errors import SettingError, StoreError
from memlab.models.pretrained import PretrainedSpec
from memlab.report.answer import Summary, summarize
from memlab.report.reporting import Reporter
from memlab.store.files import Store
from memlab.store.trial import Command
from memlab.training.components import built_in

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from torch import nn

_OF_STUDIES = (name for study in built_in("study").values() for name in study.table_names)
TABLES = tuple(dict.fromkeys([*COMMON_TABLES, *_OF_STUDIES, *COMPARED]))
KEEPS_EXAMPLES = (
    "only the bits and final studies, pretrained models and uneven frequencies keep them"
)


@dataclass(frozen=True, repr=False)
class Results(Tables):
    """A folder's tables, findings, figures and models.

    Each table is an attribute, such as `results.trials`: a DataFrame with its CSV's columns.
    """

    studies: dict[str, Reporter] = field(default_factory=dict)  # by configuration
    compared: dict[Reporter, list[Statement]] = field(default_factory=dict)  # as sentences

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
        """All that the studies and the comparisons have to say, study by study."""
        parts, said = [*self.by_study()], list[Statement]()
        for study, own in parts:
            found = [*study["describe"](own), *self.compared.get(study, ())]
            if study["gets_asides"]:
                found += [*describe_base(own), *describe_recall(own)]
            for overview in Overview.each(own, study["measures"](own)):
                if overview.axes:
                    found.insert(0 if overview.leads else len(found), overview.table())
            said += introduced(found, subject(own.settings) if len(parts) > 1 else "")
        return said

    def needs(self) -> list[Need]:
        """The questions that are still open."""
        return [need for need in self.statements() if isinstance(need, Need)]

    def measures(self) -> Iterator[Measure]:
        """What the studies offer for comparison."""
        return (measure for study, own in self.by_study() for measure in study["measures"](own))

    def with_comparisons(
        self, baselines: Mapping[str, str | None], by: str | None = None, single_pairs: bool = True
    ) -> Results:
        """A copy with comparisons along the setting `by`, or else along every one that varies."""
        tables = {name: table for name, table in self.measured.items() if name not in COMPARED}
        plain, pairs = replace(self, measured=tables, compared={}), find_pairs(self, baselines, by)
        measures = [*self.measures()]
        if not (matches := effects.matched(pairs, measures, with_sizes=by is None)):
            return plain
        found = effects.find_effects(self, matches, baselines)
        tables["effects"] = effects.effects_table(found)
        if single_pairs:
            tables["comparisons"] = effects.pairs_table(self, matches, in_full=by is not None)
        for study in dict.fromkeys(self.studies.values()):
            keys = {key for key, own in self.studies.items() if own == study}
            own = [each for each in found if each.measure.configuration in keys]
            sides = [pair for pair, _, _ in matches if pair.first in keys]
            overviews = [*Overview.each(self, (m for m in measures if m.configuration in keys))]
            if own:
                plain.compared[study] = [*comparison.describe(self, own, sides, overviews)]
        return plain

    def figures(self) -> dict[str, Figure]:
        """The report's figures by name, drawn anew as Matplotlib objects that you may change."""
        from memlab.report.drawing import pictures, styled  # it imports Matplotlib

        with styled():
            return {name: figure for name, _, figure in pictures(self)}

    def model(self, trial: Any, updates: int | None = None) -> nn.Module:
        """The model of a trial, given by its name or its row of `trials`.

        It is a plain module in evaluation mode, called as `model(inputs, targets)`. Its weights
        are the final ones, or those kept after `updates` by `save_weights=crossings`.
        """
        from memlab.training.weights import stored_model

        return stored_model(Store(self.folder), *self.find_trial(trial), updates)

    def ask(self, question: str, trial: Any = None, max_tokens: int = 50) -> str:
        """What a trial's pretrained model answers, greedily. An only trial needs no name."""
        from memlab.training.weights import stored_spec

        if trial is None and len(self.trials) == 1:
            trial = self.trials["trial"].item()
        if not isinstance(spec := stored_spec(self.find_trial(trial)[0]), PretrainedSpec):
            raise SettingError("ask: needs model=pretrained; results.model(trial) gives any other")
        return spec.ask(self.model(trial), question, max_tokens)

    def examples(self, trial: Any) -> pd.DataFrame:
        """A row for each training example of a trial, given by its name or its row of `trials`.

        The columns are its `input`, `target` and `group`, its `place` among the rows of its file,
        the final `loss` in nats, summed over the target, `recalled` and `times_seen`.
        The rows are in the order in which the `examples` command prints them.
        """
        _, found = self.find_trial(trial)
        if not (columns := Store(self.folder).examples(found)):
            why = (
                "its file in examples/ is missing or damaged"
                if "examples" in found.final
                else KEEPS_EXAMPLES
            )
            raise StoreError(f"trial {found.spec.name} has no result for each example: {why}")
        return pd.DataFrame(columns)

    def by_study(self) -> Iterator[tuple[Reporter, Results]]:
        """Each study that the folder has, with its own configurations."""
        keys: dict[Reporter, set[str]] = {}
        for key in self.settings.index.intersection(list(self.studies), sort=False):
            keys.setdefault(self.studies[key], set()).add(key)
        for study in sorted(keys, key=lambda own: (not own.target, own.home), reverse=True):
            yield study, self.only(keys[study])

    def panels(self) -> Iterator[Panel]:
        """The panels of its W&B workspace."""
        return (panel for study, own in self.by_study() for panel in study["panels"](own))

    def summary_tables(self) -> dict[str, pd.DataFrame]:
        """The tables that are short enough to log and to keep."""
        return {name: self.table(name) for name in self.measured if name not in DETAILED}

    def _table_names(self) -> list[str]:
        return list(dict.fromkeys([*TABLES, *self.measured]))
