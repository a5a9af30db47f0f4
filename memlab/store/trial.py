"""The records of a results folder: trials, and the jobs that asked for them.

All of it is plain data, so a folder can be read without torch and without the user's code.
"""

import hashlib
import json
import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from memlab.measure import Measure

# One list per measure, one entry per evaluation: `updates`, `epochs`, `loss` and `train`, and
# whatever else the study and the metrics measure. A value that is not finite is stored as None.
Curve = dict[str, list[Any]]

MAX_SEED = 2**32 - 1  # the largest that a user may ask for
TUNING_SEED = MAX_SEED + 1  # the first of the rate search's seeds
BUDGETS = ("max_epochs", "max_updates")
PER_TRIAL = ("lr", *BUDGETS)  # the settings of a protocol that a study may vary within a job
SEARCH_LIMITS = ("study.max_trials", "study.all_claims")  # how far a sweet-spot search goes
SPLITS = ("train", "val", "suffix")  # the accuracies whose crossings are timed


def crossings(curve: Curve, levels: Sequence[float]) -> Iterator[dict[str, Any]]:
    """When each split's accuracy first reached each level, as one row for each.

    If it never did, the row is `censored` and holds the last update observed.
    """
    for split in (split for split in SPLITS if split in curve):
        for level in levels:
            first = next((i for i, value in enumerate(curve[split]) if value >= level), -1)
            yield {
                "split": split,
                "level": level,
                "updates": curve["updates"][first],
                "epochs": curve["epochs"][first],
                "censored": first == -1,
            }


def digest(value: Any, length: int = 20) -> str:
    """A short hash of plain data."""
    text = json.dumps(value, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()[:length]


def with_protocol(recipe: dict[str, Any], **changes: Any) -> dict[str, Any]:
    """Returns a copy of a recipe with some of its protocol's settings changed."""
    return {**recipe, "protocol": {**recipe["protocol"], **changes}}


@dataclass(frozen=True)
class TrialSpec:
    """Everything that decides how a trial goes."""

    recipe: dict[str, Any]  # the identities of the model, task, protocol and stop rule
    size: int
    seed: int

    def as_dict(self) -> dict[str, Any]:
        """Returns the recipe with the size and the seed, as it is stored and hashed."""
        return {**self.recipe, "size": self.size, "seed": self.seed}

    @cached_property
    def name(self) -> str:
        """The hash that names the trial."""
        return digest(self.as_dict())

    @property
    def protocol(self) -> dict[str, Any]:
        """The protocol's part of the recipe."""
        return self.recipe["protocol"]

    @property
    def second_stage(self) -> dict[str, Any] | None:
        """Set if it starts from the last weights of its `first_stage`, and learns new examples.

        It holds their `size`, the `updates`, the `lr`, and the share of old examples to `replay`.
        """
        return self.recipe.get("second_stage")

    @property
    def first_stage(self) -> "TrialSpec":
        """The same trial without a second stage."""
        recipe = {key: part for key, part in self.recipe.items() if key != "second_stage"}
        return TrialSpec(recipe, self.size, self.seed)

    def with_protocol(self, **changes: Any) -> "TrialSpec":
        """Returns the same trial with some of its protocol's settings changed."""
        return TrialSpec(with_protocol(self.recipe, **changes), self.size, self.seed)


@dataclass(frozen=True)
class Trial:
    """One model trained once, on one training set, to its end."""

    spec: TrialSpec
    outcome: str  # fitted, plateau, crossed, budget, diverged, or a word from a user's study
    curve: Curve
    budget: int  # updates allowed
    parameters: int
    seen_target_share: float | None  # held-out examples whose answer also occurs in training
    seconds: float
    versions: dict[str, str]
    # By each metric's name: the hash of its `source`, and the `columns` that it gave the curve.
    metrics: dict[str, dict[str, Any]] = field(default_factory=dict)
    final: dict[str, Any] = field(default_factory=dict)  # what was measured only at its end
    # What each measure of the curve is, by its name. Columns such as `updates` measure nothing.
    measures: dict[str, Measure] = field(default_factory=dict)

    @property
    def fitted(self) -> bool:
        """Whether it ended by fitting its training set."""
        return self.outcome == "fitted"

    @property
    def is_calibrated(self) -> bool:
        """Whether its bits are known in calibrated form. A trial that diverged holds none."""
        return "calibrated_length" in self.final or self.outcome == "diverged"

    def measure(self, name: str) -> Measure:
        """Returns the declaration of a column of the curve: a plain number, if it has none."""
        return self.measures.get(name) or Measure(name)

    def last(self, measure: str) -> Any:
        """The measure at the last evaluation, or None if it was not measured."""
        return self.curve[measure][-1] if measure in self.curve else None


Finder = Callable[[TrialSpec], Trial | None]  # gives a stored trial, or None if there is none


def remembering(find: Finder) -> Finder:
    """Wraps `find` to look each trial up once, since runs share trials, as in a rate search."""
    known: dict[str, Trial | None] = {}

    def find_once(spec: TrialSpec) -> Trial | None:
        if spec.name not in known:
            known[spec.name] = find(spec)
        return known[spec.name]

    return find_once


@dataclass(frozen=True, order=True)
class Run:
    """A chain of trials in which each depends on the last: one search, or one trial at a size."""

    seed: int
    size: int | None


@dataclass(frozen=True)
class Trace:
    """The trials that a run has finished, and the one that it needs next."""

    run: Run
    trials: list[Trial]
    missing: TrialSpec | None  # None once the run is finished
    tuning: list[Trial] = field(default_factory=list)  # the search for a learning rate
    doubled: list[Trial] = field(default_factory=list)  # the repeat with twice the budget
    first_stages: list[Trial] = field(default_factory=list)  # whose weights its trials start from

    @property
    def every_trial(self) -> list[Trial]:
        """All of its trials, in the order in which they were asked for."""
        return self.tuning + self.first_stages + self.trials + self.doubled


@dataclass(frozen=True)
class Command:
    """A sweep's command as it was typed, less the words that only say where to run and to log."""

    overrides: dict[str, str]  # each value by its key, which keeps any leading plus sign
    config_dir: str | None = None
    # For a call from Python with objects that no shell can name: its other arguments as source
    # text, such as "model=SmallCNN".
    arguments: list[str] = field(default_factory=list)

    @property
    def swept(self) -> set[str]:
        """The settings that it gives several values, with commas between them."""
        return {key for key, text in self.overrides.items() if "," in text and text[0] not in "[{"}

    def typed(self, key: str) -> str | None:
        """Returns a setting's value as it was typed, or None if it was not."""
        return {name.lstrip("+"): text for name, text in self.overrides.items()}.get(key)

    def text(self, changes: dict[str, Any] | None = None) -> str:
        """Returns the command for a shell, or the call from Python, with some settings replaced."""
        changes = changes or {}
        kept = {key: text for key, text in self.overrides.items() if key.lstrip("+") not in changes}
        words = [f"{key}={value}" for key, value in (kept | changes).items()]
        if self.arguments:
            folder = [f"config_dir={self.config_dir!r}"] if self.config_dir else []
            return f"memlab.run({', '.join([repr(words), *folder, *self.arguments])})"
        if self.config_dir:
            words += ["--config-dir", self.config_dir]
        return shlex.join(["python", "-m", "memlab", *words])


@dataclass(frozen=True)
class Manifest:
    """A job as it is stored: enough to find its trials again without running its code."""

    configuration: str  # a short hash; rows are pooled only where it is equal
    settings: dict[str, Any]  # under the dotted names that Hydra takes
    recipe: dict[str, Any]
    bits_per_example: float | None
    sweep: str | None
    seeds: list[int]
    sizes: list[int] | None
    study: str  # the built-in study that gives its answer, or "custom"
    command: Command | None = None
    shape: dict[str, Any] | None = None  # the task's
    supply: int | None = None  # all that the task can supply, if a size was given as a share of it
    largest_size: int | None = None  # to advise, for a task from a user's file or code
    notes: list[str] = field(default_factory=list)  # for the reader of the report
    max_seeds: int | None = None  # set by `until=decided`
    in_rounds: bool = False  # whether its study adds runs by looking at the results
    asked: list[list[Any]] | None = None  # the seed and size of each run, once it is stored
    choices: dict[str, Any] = field(default_factory=dict)  # see `TrialRules.choices`
    finished: bool = False  # whether a study that goes in rounds has had its last one

    @property
    def name(self) -> str:
        """The name of its file. It covers the seeds and limits, so that no job replaces another."""
        limits = [*(self.settings.get(key) for key in SEARCH_LIMITS), self.max_seeds]
        parts: list[Any] = [self.sweep, self.seeds, self.sizes]
        if any(limits):
            parts += limits
        return f"{self.configuration}-{digest(parts, 8)}"

    @property
    def runs(self) -> list[Run]:
        """Its runs: those that it has asked for, or else one for each seed at each size."""
        if self.asked is not None:
            return [Run(*run) for run in self.asked]
        sizes: Sequence[int | None] = self.sizes or [None]
        return [Run(seed, size) for size in sizes for seed in self.seeds]

    def could_give(self, trial: Trial) -> bool:
        """Whether a trial has this job's recipe or its first stage's, at any rate and budget."""
        rate_and_budget = {key: self.recipe["protocol"][key] for key in PER_TRIAL}
        of_this_job = replace(trial.spec, recipe=self.recipe)
        return trial.spec.with_protocol(**rate_and_budget) in (of_this_job, of_this_job.first_stage)

    @property
    def has_two_stages(self) -> bool:
        """Whether each of its runs trains a first stage, and then a second from its weights."""
        return "second_stage" in self.recipe

    def group(self, name: str) -> dict[str, Any]:
        """The settings of one group, such as `study`, without the group's name."""
        prefix = f"{name}."
        return {k.removeprefix(prefix): v for k, v in self.settings.items() if k.startswith(prefix)}
