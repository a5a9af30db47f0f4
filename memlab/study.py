"""The base of every study: a question about a model, and the trials that answer it.

A study does two things. It decides its trials, with the methods of `TrialRules` in
`memlab/training/rules.py`; by default it trains each seed at each size to the end of its budget.
And it reports on them, with the methods here. Most studies need only two of those: `score`, which
declares what is measured, and `describe`, which gives the headline. The table, the comparisons and
the curves then follow from the declarations.

Built-in studies and users' studies are written in the same way.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

from memlab.errors import SettingError
from memlab.measure import Scores
from memlab.store.trial import Manifest, Trace, Trial, TrialSpec
from memlab.tasks.base import Task
from memlab.training.protocol import Protocol
from memlab.training.rules import TrialRules

if TYPE_CHECKING:  # these import pandas and Matplotlib, which a bad setting should not wait for
    from pandas import DataFrame

    from memlab.answers.figures.style import Picture
    from memlab.answers.measured import Measured
    from memlab.answers.statements import Panel, Statement
    from memlab.answers.tables import Configuration, Tables


@dataclass(frozen=True)
class Forecast:
    """A trial that a run will probably need, for an estimate of the time left."""

    spec: TrialSpec
    evaluated: int  # training examples scored at each evaluation
    share: float = 1  # of its budget that it will use
    validated: bool = False  # whether the held-out set is scored too


@dataclass(frozen=True, kw_only=True)
class Study(TrialRules):
    """A question about a model. A subclass's dataclass fields are its `study.*` settings.

    The methods that report are class methods, because a stored folder is read without its studies'
    settings being built again. Each gets the configurations of its own study alone.
    """

    table_names: ClassVar[tuple[str, ...]] = ()  # of the tables that it may write
    curves_figure: ClassVar[str] = "curves"  # the name of the figure of its measures in training
    may_only_measure: ClassVar[bool] = False  # whether it takes a budget of 0
    reads_new_path: ClassVar[bool] = False  # whether it uses `task.new_path`
    forecast_basis: ClassVar[str] = "if no trial ends before its budget does"

    # Before training

    def resolve(self, task: Task) -> Self:
        """Returns the same study, with the defaults that depend on the task filled in."""
        return self

    def wanted_columns(self) -> tuple[str, ...]:
        """Returns the columns of the curves that its answer needs, to check before training."""
        return ()

    def default_sizes(self, task: Task, parameters: int) -> tuple[int, ...] | None:
        """Returns the sizes for a model with so many parameters, for a user who gives none."""
        return None

    def check(
        self, task: Task, protocol: Protocol, seeds: Sequence[int], sizes: Sequence[int] | None
    ) -> list[str]:
        """Raises SettingError at settings that the study cannot use, and returns any warnings."""
        if not sizes:
            raise SettingError(
                f"size: a {self.name} study needs one, as in size=500 or size=50%. It is the "
                "number of training examples, and may be a list"
            )
        if protocol.double_budget:
            raise SettingError(f"protocol.double_budget: must be false in a {self.name} study")
        return []

    def forecast(self, manifest: Manifest, trace: Trace, parameters: int) -> Iterator[Forecast]:
        """Yields the trials that an unfinished run will probably still train."""
        assert trace.missing
        trials = 1.0
        if rates := manifest.settings["protocol.lr_search"]:  # the seeds at a size share its search
            usual = min(len(rates), 4) * self.tuning_seeds
            trials += max(usual - len(trace.tuning), 0) / len(manifest.seeds)
        yield Forecast(trace.missing, trace.missing.size, trials)

    # After training

    @classmethod
    def score(cls, job: Manifest, trial: Trial) -> Scores:
        """Returns a finished trial's value of each measure that the study is about.

        Args:
            job: The trial's job, whose `settings` are under their dotted names.
            trial: The trial. `trial.last(name)` is the end of a column of its curve, and
                `trial.measure(name)` is that column's declaration.

        Returns:
            Each value under its `Measure`: a number, `AtLeast(number)` for one that is censored, or
            None if there is none.
        """
        return {}

    @classmethod
    def measures(cls, results: Tables) -> Iterable[Measured]:
        """Returns what is tabled, compared and drawn. By default, `score` pooled over the seeds."""
        from memlab.answers.measured import per_trial

        return per_trial(results, cls.score)

    @classmethod
    def describe(cls, results: Tables) -> Iterable[Statement]:
        """Returns the headline, a sentence at a time, and any other `Statement`.

        By default a single configuration gets each measure's value. A sweep needs no headline,
        since its comparisons follow.
        """
        from memlab.answers.formatting import about
        from memlab.answers.overview import overviews

        for overview in overviews(results, cls.measures(results)):
            title, first = overview.measure.title, overview.cells[0]
            if len(overview.cells) == 1:
                yield about(first.name, f"the {title} is {first.in_a_sentence()}")
            elif all(cell.bound for cell in overview.cells):
                yield f"The runs ended too soon to show the {title}, so each is a lower bound."

    @classmethod
    def tables(cls, configuration: Configuration) -> Iterable[tuple[str, DataFrame]]:
        """Returns one configuration's rows of each of the study's CSV files, with its name."""
        return ()

    @classmethod
    def joint_tables(cls, results: Tables) -> Iterable[tuple[str, DataFrame]]:
        """Returns the tables that need several configurations, each with its name."""
        return ()

    @classmethod
    def figures(cls, results: Tables) -> Iterable[Picture]:
        """Returns any special figures, each as a name, a caption and a Matplotlib figure."""
        return ()

    @classmethod
    def tracked(cls, configuration: Configuration) -> dict[str, Any]:
        """Returns the values that the logger keeps as a job's summary. By default, the scores."""
        return {
            f"size_{trial.spec.size}/seed_{trial.spec.seed}/final_{measure.name}": (
                getattr(value, "value", value)
            )
            for trial in configuration.trials
            for measure, value in cls.score(configuration.manifest, trial).items()
        }

    @classmethod
    def panels(cls, results: Tables) -> Iterable[Panel]:
        """Returns the panels of a W&B workspace. By default, each trial's curves."""
        from memlab.answers.tables import curve_panels

        return curve_panels(results)
