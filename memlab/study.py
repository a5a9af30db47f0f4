"""The base of every study: a question about a model, and the trials that answer it.

By default a study trains each seed at each size to the end of its budget. The methods that choose,
end and score trials are those of `TrialRules`, in `memlab/training/rules.py`.

To report, a study defines any of these. Each gets the tables of that study's configurations alone,
and the types are in `memlab.answers`. A built-in study has them as functions in its own folder.

    tables(self, configuration)    yields (name, DataFrame), with one configuration's rows
    tracked(self, configuration)   returns the values that the logger keeps as a job's summary
    joint_tables(cls, results)     yields (name, DataFrame), over several configurations
    measures(cls, results)         yields each `Measure`, which is then compared, drawn and tabled
    describe(cls, results)         yields the answer: sentences, or any other `Statement`
    figures(cls, results)          yields (name, caption, Matplotlib figure)
    panels(cls, results)           yields each `Panel` of a W&B workspace
"""

import importlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from memlab.errors import SettingError
from memlab.store.trial import Manifest, Trace, TrialSpec
from memlab.tasks.base import Task
from memlab.training.protocol import Protocol
from memlab.training.rules import TrialRules


@dataclass(frozen=True)
class Forecast:
    """A trial that a run will probably need, for an estimate of the time left."""

    spec: TrialSpec
    evaluated: int  # training examples scored at each evaluation
    share: float = 1  # of its budget that it will use
    validated: bool = False  # whether the held-out set is scored too


class _InItsHome:
    """A method that reports: the function of that name in the study's folder, if there is one."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name, self.file = name, "figures" if name == "figures" else "answer"

    def __get__(self, _: object, study: type[TrialRules]) -> Callable[[Any], Any]:
        if study.home == TrialRules.home:
            return lambda _: ()
        module = importlib.import_module(f"memlab.studies.{study.home}.{self.file}")
        return getattr(module, self.name, lambda _: ())


@dataclass(frozen=True, kw_only=True)
class Study(TrialRules):
    """A subclass is a frozen dataclass whose fields are its `study.*` settings."""

    table_names: ClassVar[tuple[str, ...]] = ()  # of the tables that it may write
    may_only_measure: ClassVar[bool] = False  # whether it takes a budget of 0
    gets_asides: ClassVar[bool] = True  # whether those of `answers/asides.py` follow its answer
    forecast_basis: ClassVar[str] = "if no trial ends before its budget does"

    tables, tracked, joint_tables, measures = (_InItsHome() for _ in range(4))
    describe, figures, panels = (_InItsHome() for _ in range(3))

    def resolve(self, task: Task) -> Self:
        """The same study, with the defaults that depend on the task filled in."""
        return self

    def wanted_columns(self) -> tuple[str, ...]:
        """The columns of the curves that its answer needs, which are checked before training."""
        return ()

    def default_sizes(self, task: Task, parameters: int) -> tuple[int, ...] | None:
        """The sizes to train a model with so many parameters at, if the user gives none."""
        return None

    def check(
        self, task: Task, protocol: Protocol, seeds: Sequence[int], sizes: Sequence[int] | None
    ) -> list[str]:
        """Raises SettingError at settings that the study cannot use, and returns any warnings."""
        if not sizes:
            raise SettingError(
                f"size: a {self.name} study needs one, as in size=5k or size=[1k,5k]"
            )
        if protocol.double_budget:
            raise SettingError(f"protocol.double_budget: must be false in a {self.name} study")
        return []

    def forecast(self, manifest: Manifest, trace: Trace, parameters: int) -> Iterator[Forecast]:
        """The trials that an unfinished run will probably still train."""
        assert trace.missing
        trials = 1.0
        if rates := manifest.settings["protocol.lr_search"]:  # the seeds at a size share its search
            usual = min(len(rates), 4) * self.tuning_seeds
            trials += max(usual - len(trace.tuning), 0) / len(manifest.seeds)
        yield Forecast(trace.missing, trace.missing.size, trials)
