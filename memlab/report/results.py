"""`Results`, which `memlab.run`, `memlab.load` and `memlab.analyze` return."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

from memlab.answers.tables import COMMON_TABLES, COMPARED, DETAILED
from memlab.errors import SettingError, StoreError
from memlab.models.pretrained import PretrainedSpec
from memlab.report.folder import ReportedFolder
from memlab.store.files import Store
from memlab.training.components import built_in

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from torch import nn

_OF_STUDIES = (name for study in built_in("study").values() for name in study.table_names)
TABLES = tuple(dict.fromkeys([*COMMON_TABLES, *_OF_STUDIES, *COMPARED]))


@dataclass(frozen=True, repr=False)
class Results(ReportedFolder):
    """A results folder's tables, answer, figures and models.

    Each table is an attribute, such as `results.trials`: a DataFrame with the columns of the CSV
    file of that name. In a notebook, it shows its answer with the main figure and table.
    """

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
        """Returns what a notebook shows: the answer, the main figure and the main table."""
        from memlab.report.page import in_a_notebook  # it imports Matplotlib

        return in_a_notebook(self, self.summary())

    def figures(self) -> dict[str, Figure]:
        """Draws the report's figures anew, and returns them by name, for you to change or save."""
        from memlab.report.drawing import pictures, styled  # it imports Matplotlib

        with styled():
            return {name: figure for name, _, figure in pictures(self)}

    def model(self, trial: Any, updates: int | None = None) -> nn.Module:
        """Loads a trial's trained model. The sweep must have had `save_weights`.

        Args:
            trial: The trial's name, or its row of `trials`.
            updates: Loads the weights that `save_weights=crossings` kept after so many updates,
                and not the final ones.

        Returns:
            A plain module in evaluation mode.
        """
        from memlab.training.weights import stored_model

        return stored_model(Store(self.folder), *self.find_trial(trial), updates)

    def ask(self, question: str, trial: Any = None, max_tokens: int = 50) -> str:
        """Asks a fine-tuned pretrained model a question, and returns its greedy answer.

        Args:
            question: The prompt. A chat model gets it as a user's turn.
            trial: The trial's name, or its row of `trials`. A folder's only trial needs neither.
            max_tokens: The most tokens that it may write.
        """
        from memlab.training.weights import stored_spec

        if trial is None and len(self.trials) == 1:
            trial = self.trials["trial"].item()
        job, _ = self.find_trial(trial)
        spec = stored_spec(job)
        if not isinstance(spec, PretrainedSpec):
            raise SettingError("ask: needs model=pretrained; results.model(trial) gives any other")
        return spec.ask(self.model(trial), question, max_tokens)

    def examples(self, trial: Any) -> pd.DataFrame:
        """Returns a trial's result on each of its training examples.

        Args:
            trial: The trial's name, or its row of `trials`.

        Returns:
            A row for each example, in the order in which the `examples` command prints them. The
            columns are its `input`, `target` and `group`, its `place` among the rows of its file,
            the final `loss` in nats, summed over the target, `recalled` and `times_seen`.
        """
        _, stored = self.find_trial(trial)
        if columns := Store(self.folder).examples(stored):
            flat = {name: c for name, c in columns.items() if getattr(c, "ndim", 1) == 1}
            return pd.DataFrame(flat)  # without any images
        why = "a threshold, capacity or crossing study keeps them only for pretrained models or "
        why += "uneven frequencies"
        if "examples" in stored.final:
            why = "its file in examples/ is missing or damaged"
        raise StoreError(f"trial {stored.spec.name} has no result for each example: {why}")

    def summary_tables(self) -> dict[str, pd.DataFrame]:
        """Returns the tables that are short enough to log and to keep, by name."""
        return {name: self.table(name) for name in self.measured if name not in DETAILED}

    def _table_names(self) -> list[str]:
        """Returns the names of every built-in table, and of any others that this folder has."""
        return list(dict.fromkeys([*TABLES, *self.measured]))
