"""The interface of a study: all that the rest of memlab may ask of one.

Every method has a default. Together they train each seed at each size to the end of its budget, so
a new study overrides only what is particular to it.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, final

from memlab.config.settings import Component
from memlab.errors import SettingError
from memlab.store.trial import (
    MAX_SEED,
    Curve,
    Finder,
    Manifest,
    Run,
    Trace,
    Trial,
    TrialSpec,
    remembering,
    with_protocol,
)
from memlab.tasks.base import Task

if TYPE_CHECKING:  # these take seconds to import, and a bad setting should be refused at once
    from lightning import Callback
    from pandas import DataFrame

    from memlab.answers.figures.style import Picture
    from memlab.answers.statements import Measure, Panel, Statement
    from memlab.answers.tables import Configuration, Tables
    from memlab.training.protocol import Protocol

TUNING_SEED = MAX_SEED + 1  # the first of the rate search's seeds, which no run can ask for
TUNING_SEEDS = 2  # for each rate


@dataclass(frozen=True)
class Forecast:
    """A trial that a run will probably need, for an estimate of the time left."""

    spec: TrialSpec
    evaluated: int  # training examples scored at each evaluation
    share: float = 1  # of its budget that it will use
    validated: bool = False  # whether the held-out set is scored too


@dataclass(frozen=True)
class RateSearch:
    """How far the search for a learning rate has come."""

    trials: list[Trial]
    missing: TrialSpec | None
    chosen: float | None  # once nothing is missing


@dataclass(frozen=True, kw_only=True)
class Study(Component):
    """A question about a model: which trials answer it, and how the answer is shown.

    A subclass is a frozen dataclass whose fields are its `study.*` settings.
    """

    table_names: ClassVar[tuple[str, ...]] = ()  # of the tables that it may write
    in_rounds: ClassVar[bool] = False  # whether `runs` grows; each run then goes to any free worker
    forecast_basis: ClassVar[str] = "if no trial ends before its budget does"

    # Choosing trials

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

    def runs(self, manifest: Manifest, find: Finder) -> list[Run]:
        """The runs that a job needs, as far as the trials that `find` knows can tell."""
        return manifest.runs

    def follow(self, manifest: Manifest, run: Run, find: Finder) -> Trace:
        """Follows a run through the stored trials, up to the first one that is missing."""
        assert run.size
        spec = TrialSpec(manifest.recipe, run.size, run.seed)
        trial = find(spec)
        return Trace(run, [trial], None) if trial else Trace(run, [], spec)

    def search_rate(self, manifest: Manifest, run: Run, find: Finder) -> RateSearch:
        """Tries each rate of `protocol.lr_search` at the run's first size, on reserved seeds."""
        first = self.follow(manifest, run, lambda spec: None).missing
        assert first
        rates, seeds = manifest.settings["protocol.lr_search"], range(TUNING_SEEDS)
        specs = [
            TrialSpec(with_protocol(manifest.recipe, lr=rate), first.size, TUNING_SEED + seed)
            for rate in rates
            for seed in seeds
        ]
        found = {spec.name: trial for spec in specs if (trial := find(spec))}
        trials = list(found.values())
        if missing := [spec for spec in specs if spec.name not in found]:
            return RateSearch(trials, missing[run.seed % len(missing)], None)  # runs share them out
        by_rate = {r: [trial for trial in trials if trial.spec.protocol["lr"] == r] for r in rates}
        return RateSearch(trials, None, min(rates, key=lambda rate: self.rank(by_rate[rate])))

    def rank(self, trials: Sequence[Trial]) -> tuple[float, ...]:
        """A sort key for the trials of one learning rate. The rate with the least is chosen."""
        losses = [trial.last("loss") for trial in trials]
        return (float("inf") if None in losses else sum(losses),)

    @final
    def trace(self, manifest: Manifest, run: Run, find: Finder) -> Trace:
        """Follows a run at its learning rate, after the search for one if there is a search."""
        if not manifest.settings.get("protocol.lr_search"):
            return self.follow(manifest, run, find)
        search = self.search_rate(manifest, run, find)
        if search.missing:
            return Trace(run, [], search.missing, search.trials)
        tuned = replace(manifest, recipe=with_protocol(manifest.recipe, lr=search.chosen))
        return replace(self.follow(tuned, run, find), tuning=search.trials)

    @final
    def traces(self, manifest: Manifest, find: Finder) -> list[Trace]:
        """Follows every run of a job."""
        find = remembering(find)
        return [self.trace(manifest, run, find) for run in self.runs(manifest, find)]

    def forecast(self, manifest: Manifest, trace: Trace, parameters: int) -> Iterator[Forecast]:
        """The trials that an unfinished run will probably still train."""
        assert trace.missing
        yield Forecast(trace.missing, trace.missing.size)

    # Training them

    def stop_rule(self) -> dict[str, Any]:
        """The part of the study that changes a trial, and so belongs in its name."""
        return self.identity()

    def early_outcome(self, curve: Curve, protocol: Protocol, at_budget: bool) -> str | None:
        """A word for why a trial ends at its latest evaluation, or None if it may go on."""
        return None

    @final
    def outcome(self, curve: Curve, protocol: Protocol, budget: int) -> str | None:
        """The early outcome, or else `diverged` or `budget` if the trial has come to that."""
        if curve["loss"][-1] is None:
            return "diverged"
        at_budget = curve["updates"][-1] >= budget
        return self.early_outcome(curve, protocol, at_budget) or ("budget" if at_budget else None)

    def is_measured(self, trial: Trial) -> bool:
        """Whether a stored trial has all the measurements wanted. If not, it is trained again."""
        return True

    def milestones(self, curve: Curve) -> set[int]:
        """The updates at which `save_weights=crossings` keeps a trial's weights."""
        return set()

    def callback(self) -> type[Callback] | None:
        """The `StudyCallback` that measures its trials. None scores the whole training set."""
        return None

    # Showing the answer

    def tables(self, configuration: Configuration) -> Iterable[tuple[str, DataFrame]]:
        """One configuration's rows of each of the study's tables, by name."""
        return ()

    def tracked(self, configuration: Configuration) -> dict[str, Any]:
        """The values from those tables that the logger keeps as a job's summary."""
        return {}

    @classmethod
    def joint_tables(cls, results: Tables) -> Iterable[tuple[str, DataFrame]]:
        """Tables over several configurations. Here and below, `results` has only its own."""
        return ()

    @classmethod
    def measures(cls, results: Tables) -> Iterable[Measure]:
        """Each configuration's results run by run, so that configurations can be compared."""
        return ()

    @classmethod
    def describe(cls, results: Tables) -> Iterable[Statement]:
        """Yields the answer: sentences, warnings (`Caution`), open questions (`Need`), tables."""
        return ()

    @classmethod
    def figures(cls, results: Tables) -> Iterable[Picture]:
        """Each figure as its name, its caption and a Matplotlib `Figure`."""
        return ()

    @classmethod
    def panels(cls, results: Tables) -> Iterable[Panel]:
        """The panels of a W&B workspace for what its callback logs."""
        return ()
