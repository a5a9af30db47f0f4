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
    tuning_seeds: ClassVar[int] = 2  # for each learning rate that is tried

    # Which trials to train

    def runs(self, manifest: Manifest, find: Finder) -> list[Run]:
        """Returns the runs that a job needs, as far as the stored trials that `find` gives tell."""
        return manifest.runs

    def choices(self, manifest: Manifest, find: Finder) -> dict[str, Any]:
        """Returns what else it decided on the way to those runs, as plain data for its answer."""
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
        """Returns the sizes to try learning rates at. Each follows only if the last was fitted."""
        first = self.follow(manifest, run, lambda spec: None).missing
        return [first.size] if first else []

    def rank(self, trials: Sequence[Trial]) -> tuple[float, ...]:
        """Returns a sort key for the trials of one learning rate. The least key is chosen."""
        losses = [trial.last("loss") for trial in trials]
        return (float("inf") if None in losses else sum(losses),)

    def needs_full_lr_grid(self, manifest: Manifest, best: Sequence[Trial]) -> bool:
        """Says whether the `best` trials so far tell so little that every rate must be tried."""
        return any(trial.outcome == "diverged" for trial in best)

    # When one ends, and what is measured

    def stop_rule(self) -> dict[str, Any]:
        """Returns the study's settings that change a trial, and so belong in its name."""
        return self.identity()

    def early_outcome(self, curve: Curve, protocol: Protocol, at_budget: bool) -> str | None:
        """Returns a word for why a trial ends at its latest evaluation; None if it may go on."""
        return None

    def is_measured(self, trial: Trial) -> bool:
        """Says whether a stored trial has all that is wanted. If not, it is trained again."""
        return True

    def milestones(self, curve: Curve) -> set[int]:
        """Returns the updates at which `save_weights=crossings` keeps a trial's weights."""
        return set()

    def callback(self) -> "type[Callback] | None":
        """Returns the `StudyCallback` that measures its trials; None to score the training set."""
        return None


@dataclass(frozen=True)
class RateSearch:
    """How far the search for a learning rate has come.

    Attributes:
        trials: Those that it has finished.
        missing: The one that it needs next; None once it is over.
        chosen: The best learning rate, once it is over.
    """

    trials: list[Trial]
    missing: TrialSpec | None
    chosen: float | None


def search_rate(rules: TrialRules, manifest: Manifest, run: Run, find: Finder) -> RateSearch:
    """Follows the search among the learning rates of `protocol.lr_search` through stored trials.

    It uses seeds that no run has. It starts in the middle of the list, and moves on while a
    neighbouring learning rate does better. One that fits its size needs no neighbours, and is taken
    on to the study's next size.
    """
    grid = manifest.settings["protocol.lr_search"]
    trials: list[Trial] = []
    best = len(grid) // 2  # this and the other indices are into `grid`
    for stage, size in enumerate(rules.tuning_sizes(manifest, run)):
        first_seed = TUNING_SEED + stage * rules.tuning_seeds
        seeds = range(first_seed, first_seed + rules.tuning_seeds)
        tried: dict[int, list[Trial]] = {}
        wanted = [best]
        while wanted:
            missing = []
            for index in wanted:
                recipe = with_protocol(manifest.recipe, lr=grid[index])
                specs = [TrialSpec(recipe, size, seed) for seed in seeds]
                specs = [rules.starts_from(spec) or spec for spec in specs]  # later stages share it
                tried[index] = list(filter(None, map(find, specs)))
                trials += tried[index]
                missing += [spec for spec in specs if not find(spec)]
            if missing:  # the job's runs share them out
                return RateSearch(trials, missing[run.seed % len(missing)], None)
            best = min(tried, key=lambda index: rules.rank(tried[index]))
            wanted = _learning_rates_to_try(rules, manifest, tried, best)
        if not all(trial.fitted for trial in tried[best]):
            break
    return RateSearch(trials, None, grid[best])


def _learning_rates_to_try(
    rules: TrialRules, manifest: Manifest, tried: dict[int, list[Trial]], best: int
) -> list[int]:
    """Returns the indices into `protocol.lr_search` to try next, given the trials of some."""
    if all(trial.fitted for trial in tried[best]):
        return []
    untried = [i for i in range(len(manifest.settings["protocol.lr_search"])) if i not in tried]
    if len(tried) > 1 and rules.needs_full_lr_grid(manifest, tried[best]):
        return untried
    return [index for index in untried if abs(index - best) == 1]


def trace(rules: TrialRules, manifest: Manifest, run: Run, find: Finder) -> Trace:
    """Follows a run through stored trials: first any search for its learning rate, then its own."""
    if not manifest.settings.get("protocol.lr_search"):
        return rules.follow(manifest, run, find)
    search = search_rate(rules, manifest, run, find)
    if search.missing:
        return Trace(run, [], search.missing, search.trials)
    tuned = replace(manifest, recipe=with_protocol(manifest.recipe, lr=search.chosen))
    return replace(rules.follow(tuned, run, find), tuning=search.trials)


def outcome(rules: TrialRules, curve: Curve, protocol: Protocol, budget: int) -> str | None:
    """Returns why a trial ends: `diverged`, the study's word or `budget`; None if it goes on."""
    if curve["loss"][-1] is None:
        return "diverged"
    at_budget = curve["updates"][-1] >= budget
    if early := rules.early_outcome(curve, protocol, at_budget):
        return early
    return "budget" if at_budget else None
