"""What the training loop is told by a study: which trials to train, when one ends, what to score.

Every method has a default. Together they train each seed at each size to the end of its budget.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

from memlab.config.settings import Component
from memlab.store.trial import (
    PER_TRIAL,
    TUNING_SEED,
    Curve,
    Finder,
    Manifest,
    Run,
    Trace,
    Trial,
    TrialSpec,
    with_protocol,
)
from memlab.tasks.base import Examples, Task
from memlab.training.protocol import Protocol
from memlab.training.sampler import Sampler, choose_sampler

if TYPE_CHECKING:  # it takes seconds to import, and a bad setting should be refused at once
    from lightning import Callback


@dataclass(frozen=True)
class TrainingData:
    """What one trial trains on.

    Attributes:
        examples: Its training set, which is scored as `train`.
        sampler: Chooses each batch, as indices into `examples` followed by `further`.
        further: Examples that batches are also drawn from, but that are no part of `train`.
    """

    examples: Examples
    sampler: Sampler
    further: Examples | None = None


@dataclass(frozen=True, kw_only=True)
class TrialRules(Component):
    """The part of a `memlab.study.Study` that decides its trials."""

    home: ClassVar[str] = "custom"  # the built-in study that reports on it in a stored folder
    in_rounds: ClassVar[bool] = False  # whether `runs` grows; each run then goes to any free worker
    divides_runs: ClassVar[bool] = False  # whether one job's runs may be shared among workers
    tuning_seeds: ClassVar[int] = 2  # for each rate that is tried

    # Which trials to train

    def runs(self, manifest: Manifest, find: Finder) -> list[Run]:
        """The runs that a job needs, as far as the trials that `find` knows can tell."""
        return manifest.runs

    def choices(self, manifest: Manifest, find: Finder) -> dict[str, Any]:
        """What else it decided on the way to those runs, as plain data for its answer."""
        return {}

    def follow(self, manifest: Manifest, run: Run, find: Finder) -> Trace:
        """Follows a run through the stored trials, up to the first one that is missing."""
        assert run.size
        spec = TrialSpec(manifest.recipe, run.size, run.seed)
        trial = find(spec)
        if trial is None:
            return Trace(run, [], spec)
        return Trace(run, [trial], None)

    def recipe_parts(self) -> dict[str, Any]:
        """Returns what the study adds to the recipe that names its trials, besides `stop_rule`."""
        return {}

    # How each is trained

    def training_data(self, task: Task, protocol: Protocol, spec: TrialSpec) -> TrainingData:
        """Returns a trial's examples, and the order of its batches. `protocol` is its own."""
        examples = task.training_set(spec.seed, spec.size)
        return TrainingData(examples, choose_sampler(protocol, spec.seed, examples))

    def protocol_for(self, protocol: Protocol, spec: TrialSpec) -> Protocol:
        """Returns the job's protocol with one trial's own learning rate, budget and warm-up."""
        return replace(protocol, **{key: spec.protocol[key] for key in PER_TRIAL})

    def starts_from(self, spec: TrialSpec) -> TrialSpec | None:
        """Returns the trial whose last weights this one starts from, or None for new weights."""
        return None

    def needs_weights(self, spec: TrialSpec) -> bool:
        """Says whether a trial's last weights must be kept, even if the user has not asked."""
        return False

    def evaluation_interval(self, protocol: Protocol, spec: TrialSpec, updates: int) -> int:
        """Returns the updates between a trial's evaluations, once it has made `updates`."""
        return protocol.interval(spec.size)

    # At which learning rate; see `search_rate`

    def tuning_sizes(self, manifest: Manifest, run: Run) -> Iterable[int]:
        """The sizes at which rates are tried. Each is reached only if the one before was fitted."""
        first = self.follow(manifest, run, lambda spec: None).missing
        return [first.size] if first else []

    def rank(self, trials: Sequence[Trial]) -> tuple[float, ...]:
        """A sort key for the trials of one learning rate. The rate with the least is chosen."""
        losses = [trial.last("loss") for trial in trials]
        return (float("inf") if None in losses else sum(losses),)

    def needs_full_lr_grid(self, manifest: Manifest, best: Sequence[Trial]) -> bool:
        """Whether the best rate's trials say so little that every rate has to be tried."""
        return any(trial.outcome == "diverged" for trial in best)

    # When one ends, and what is measured

    def stop_rule(self) -> dict[str, Any]:
        """The part of the study that changes a trial, and so belongs in its name."""
        return self.identity()

    def early_outcome(self, curve: Curve, protocol: Protocol, at_budget: bool) -> str | None:
        """A word for why a trial ends at its latest evaluation, or None if it may go on."""
        return None

    def is_measured(self, trial: Trial) -> bool:
        """Whether a stored trial has all the measurements wanted. If not, it is trained again."""
        return True

    def milestones(self, curve: Curve) -> set[int]:
        """The updates at which `save_weights=crossings` keeps a trial's weights."""
        return set()

    def callback(self) -> "type[Callback] | None":
        """The `StudyCallback` that measures its trials. None scores the whole training set."""
        return None


@dataclass(frozen=True)
class RateSearch:
    """How far the search for a learning rate has come."""

    trials: list[Trial]
    missing: TrialSpec | None
    chosen: float | None  # once nothing is missing


def search_rate(rules: TrialRules, manifest: Manifest, run: Run, find: Finder) -> RateSearch:
    """Finds the best rate of `protocol.lr_search`, on seeds that no run has.

    It starts in the middle of the list, and moves on while a neighbouring rate does better. A rate
    that fits its size needs no neighbours, and is taken on to the study's next size.
    """
    rates, trials = manifest.settings["protocol.lr_search"], list[Trial]()
    best, each = len(rates) // 2, rules.tuning_seeds
    for stage, size in enumerate(rules.tuning_sizes(manifest, run)):
        seeds = range(TUNING_SEED + stage * each, TUNING_SEED + (stage + 1) * each)
        tried: dict[int, list[Trial]] = {}
        wanted = [best]
        while wanted := [i for i in wanted if 0 <= i < len(rates) and i not in tried]:
            recipes = [with_protocol(manifest.recipe, lr=rates[i]) for i in wanted]
            specs = [TrialSpec(recipe, size, seed) for recipe in recipes for seed in seeds]
            specs = [rules.starts_from(spec) or spec for spec in specs]  # later stages share it
            found = [*filter(None, map(find, specs))]
            trials += found
            if missing := [spec for spec in specs if not find(spec)]:
                return RateSearch(trials, missing[run.seed % len(missing)], None)  # runs share them
            tried |= {i: found[n * each : (n + 1) * each] for n, i in enumerate(wanted)}
            best = min(tried, key=lambda i: rules.rank(tried[i]))
            lost = len(tried) > 1 and rules.needs_full_lr_grid(manifest, tried[best])
            fitted = all(trial.fitted for trial in tried[best])
            wanted = [] if fitted else [*range(len(rates))] if lost else [best - 1, best + 1]
        if not fitted:
            break
    return RateSearch(trials, None, rates[best])


def trace(rules: TrialRules, manifest: Manifest, run: Run, find: Finder) -> Trace:
    """Follows a run at its learning rate, after the search for one if there is a search."""
    if not manifest.settings.get("protocol.lr_search"):
        return rules.follow(manifest, run, find)
    search = search_rate(rules, manifest, run, find)
    if search.missing:
        return Trace(run, [], search.missing, search.trials)
    tuned = replace(manifest, recipe=with_protocol(manifest.recipe, lr=search.chosen))
    return replace(rules.follow(tuned, run, find), tuning=search.trials)


def outcome(rules: TrialRules, curve: Curve, protocol: Protocol, budget: int) -> str | None:
    """Why a trial ends now: the study's word, `diverged` or `budget`. None if it goes on."""
    if curve["loss"][-1] is None:
        return "diverged"
    at_budget = curve["updates"][-1] >= budget
    return rules.early_outcome(curve, protocol, at_budget) or ("budget" if at_budget else None)
