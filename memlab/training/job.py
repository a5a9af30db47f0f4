"""One job: a checked configuration, and the seeds and sizes to run it at."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Annotated, Any, Literal

from memlab.config.settings import Between
from memlab.models.specs import LARGE_VOCABULARY, FastPath, ModelSpec
from memlab.store import ledger
from memlab.store.files import Store, shorter_specs
from memlab.store.trial import (
    Command,
    Curve,
    Finder,
    Manifest,
    Run,
    Trace,
    Trial,
    TrialSpec,
    digest,
    remembering,
)
from memlab.tasks.base import Shape, Task, Vectors
from memlab.training import rules
from memlab.training.components import Metric
from memlab.training.protocol import Protocol

GROUPS = ("model", "task", "protocol", "study")
ADVISED_GROWTH = 4  # the most by which the advice for an undecided result multiplies a size


@dataclass(frozen=True, kw_only=True)
class Options:
    """How a job is carried out, as conf/config.yaml explains. None of it is in a trial's name."""

    out: str
    workers: Annotated[int, Between(1, 1024)] | None
    device: Literal["auto", "cpu", "cuda"]
    stack_width: Annotated[int, Between(1, 4096)] | None
    kernels: bool
    compile: bool
    save_weights: Literal[False, True, "crossings"]
    keep_state: bool
    checkpoint_seconds: Annotated[float, Between(0, 1e9)]
    profiler: Literal["simple", "advanced", "pytorch"] | None
    until: Literal["decided"] | None
    max_seeds: Annotated[int, Between(2, 5000)]


@dataclass(frozen=True)
class Job:
    """One point of a sweep's grid, ready to train, with the folder that keeps its trials."""

    model: ModelSpec
    task: Task
    protocol: Protocol
    study: rules.TrialRules
    seeds: tuple[int, ...]
    sizes: tuple[int, ...] | None
    options: Options
    logger: dict[str, Any]  # its config, which training never reads
    choices: dict[str, str]  # the file chosen in each config group
    metrics: tuple[Metric, ...]
    callbacks: dict[str, Any]  # the config of each of the user's, by name
    supply: int | None  # all that the task can supply, if a size was given as a share of it
    notes: list[str]  # warnings from the task and the study
    names: dict[str, str]  # to show for settings and values
    own_runs: tuple[Run, ...] | None = None  # this worker's, if others have the rest

    # What is stored of it

    @cached_property
    def store(self) -> Store:
        """The results folder, open for writing."""
        return Store(Path(self.options.out), repair=True)

    @cached_property
    def manifest(self) -> Manifest:
        """The job as plain data, with the recipe that names its trials."""
        settings = self._settings()
        recipe = self._recipe()
        # The depth-0 MLP is one model, but a point on every budget's line.
        design = [recipe, self.study.identity(), settings.get("model.budget")]
        if self.protocol.lr_search or self.protocol.double_budget:
            design += [self.protocol.lr_search, self.protocol.double_budget]
        return Manifest(
            configuration=digest(design, 10),
            settings=settings,
            recipe=recipe,
            bits_per_example=self.task.bits_per_example(),
            sweep=self.choices.get("sweep"),
            seeds=list(self.seeds),
            sizes=list(self.sizes) if self.sizes else None,
            study=self.study.home,
            shape=dataclasses.asdict(self.shape),
            supply=self.supply,
            largest_size=self._largest_size(settings),
            notes=self.notes,
            max_seeds=self.options.max_seeds if self.options.until else None,
            in_rounds=self.study.in_rounds,
        )

    def _settings(self) -> dict[str, Any]:
        """Returns every setting that the tables show, under its dotted name."""
        settings: dict[str, Any] = {}
        for group in GROUPS:
            settings[group] = self.choices[group]
            for key, value in getattr(self, group).settings().items():
                settings[f"{group}.{key}"] = value
        if not self._micro_batch_matters:
            del settings["protocol.micro_batch"]
        return settings

    def _recipe(self) -> dict[str, Any]:
        """Returns all that decides how a trial goes, besides its size and seed."""
        recipe = {
            "model": self.model.identity(),
            "task": self.task.identity(),
            "protocol": self.protocol.identity(),
            "stop": self.study.stop_rule(),
        }
        if self._micro_batch_matters:
            recipe["protocol"]["micro_batch"] = self.protocol.micro_batch
        if origin := self.study.origin:  # a user's study may end or measure a trial in any way
            recipe["stop"] |= {"target": origin.target, "source": origin.source}
        return recipe | self.study.recipe_parts()

    @property
    def _micro_batch_matters(self) -> bool:
        """Whether it may change results, in a model that mixes examples as batch norm does."""
        return bool(self.protocol.micro_batch) and not self.model.can_stack(self.shape)

    def _largest_size(self, settings: dict[str, Any]) -> int | None:
        """Returns the largest size that a report may advise, for a user's file or code.

        A report cannot ask those. It can ask a built-in task, which therefore gets None.
        """
        if not settings.keys() & {"task._target_", "task.path"}:
            return None
        largest = max(self.sizes or [settings.get("study.max_size") or 1])
        return self.task.supply(min(ADVISED_GROWTH * largest, self.task.size_limit))

    def record(self, command: Command | None = None) -> None:
        """Stores the job, with the runs that its study has asked for so far."""
        stored = self.store.manifest(self.manifest.name)
        if stored and stored.finished:
            return
        find = remembering(self.find)
        runs = self.runs(find)
        manifest = dataclasses.replace(
            self.manifest,
            command=command,
            asked=[[run.seed, run.size] for run in runs],
            choices=self.study.choices(self.manifest, find),
            finished=self.study.in_rounds and not any(self.trace(r, find).missing for r in runs),
        )
        self.store.save_manifest(manifest)

    # Its runs, and their stored trials

    def runs(self, find: Finder) -> list[Run]:
        """Returns the runs that this process trains. Those of a finished job stand as stored."""
        if self.own_runs:
            return list(self.own_runs)
        if self.study.in_rounds:
            stored = Store(self.store.folder).manifest(self.manifest.name)
            if stored and stored.finished:
                return stored.runs
        return self.study.runs(self.manifest, find)

    @cached_property
    def run_count(self) -> int:
        """How many runs this process has to train, as far as that is known before training."""
        if self.own_runs or self.study.in_rounds:
            return len(self.own_runs or self.manifest.runs)
        return len(self.study.runs(self.manifest, lambda spec: None))

    def trace(self, run: Run, find: Finder, store: Store | None = None) -> Trace:
        """Returns a run's finished trials and its next one, and records them in the ledger."""
        rule = partial(rules.trace, self.study, self.manifest, run, find)
        return ledger.advance(store or self.store, self.manifest, run, find, rule)

    def traces(self, store: Store | None = None) -> list[Trace]:
        """Returns the `trace` of each run. With a read-only `store`, nothing is written."""
        find = remembering(partial(self.find, store=store))
        return [self.trace(run, find, store) for run in self.runs(find)]

    def find(self, spec: TrialSpec, store: Store | None = None) -> Trial | None:
        """Returns the finished trial, or None if it is missing or lacks something that is wanted.

        It may be one that ended early under a smaller budget, which is then stored under this name.
        """
        store = store or self.store
        trial = store.find(spec)
        if not trial:
            trial = self._ended_sooner(spec, store)
            if trial and store.repair:
                store.save_trial(trial)
        if not trial or not self.has_all_wanted(spec, trial.curve, trial.metrics, store):
            return None
        if not self.study.is_measured(trial):
            return None
        if "examples" in trial.final and not store.examples(trial):
            return None
        if self.keeps_weights(spec):
            path = store.weights_path(spec.name)
            if not store.weights(spec.name) or not self.model.is_exported(store, path):
                return None
        return trial

    def beginnings(self, spec: TrialSpec) -> list[TrialSpec]:
        """Returns the trials of smaller budgets whose updates are the first ones of this trial."""

        def warmup(trial: TrialSpec) -> int:
            return int(self.protocol.warmup(self.protocol_for(trial).budget(trial.size)))

        shorter = shorter_specs(self.store, spec)
        return [trial for trial in shorter if warmup(trial) == warmup(spec)]

    def _ended_sooner(self, spec: TrialSpec, store: Store) -> Trial | None:
        """Finds this trial stored under a smaller budget, if it would end there under this one."""
        for shorter in filter(None, map(store.find, self.beginnings(spec))):
            protocol = self.protocol_for(spec)
            # A trial is also scored at its last update, where a longer one may not be.
            if shorter.last("updates") % protocol.interval(spec.size):
                continue
            budget = protocol.budget(spec.size)
            if outcome := rules.outcome(self.study, shorter.curve, protocol, budget):
                return dataclasses.replace(shorter, spec=spec, outcome=outcome, budget=budget)
        return None

    def has_all_wanted(
        self, spec: TrialSpec, curve: Curve, metrics: dict[str, Any], store: Store
    ) -> bool:
        """Says whether a trial has taken this job's metrics and kept the weights that it wants.

        Args:
            spec: The trial.
            curve: Its curve, as far as it has come.
            metrics: Its record of the metrics that it took, as in `Trial.metrics`.
            store: Where its weights are.
        """
        if any(metrics.get(m.name, {}).get("source") != m.source for m in self.metrics):
            return False
        return all(store.weights(spec.name, updates) for updates in self.kept_updates(curve))

    # How one trial trains

    def keeps_weights(self, spec: TrialSpec) -> bool:
        """Says whether a trial's last weights are kept, for the user or for the study."""
        return bool(self.options.save_weights) or self.study.needs_weights(spec)

    def kept_updates(self, curve: Curve) -> set[int]:
        """Returns the updates so far at which a trial's weights are kept, besides its last."""
        return self.study.milestones(curve) if self.options.save_weights == "crossings" else set()

    def protocol_for(self, spec: TrialSpec) -> Protocol:
        """Returns the protocol with the learning rate and the budget of this trial."""
        return self.study.protocol_for(self.protocol, spec)

    def interval(self, spec: TrialSpec, updates: int) -> int:
        """Returns the updates between a trial's evaluations, once it has made so many."""
        return self.study.evaluation_interval(self.protocol, spec, updates)

    def next_evaluation(self, spec: TrialSpec, updates: int) -> int:
        """Returns the update at which a trial is next scored, unless its budget ends sooner."""
        interval = self.interval(spec, updates)
        return (updates // interval + 1) * interval

    def any_spec(self, size: int = 1, seed: int = 0) -> TrialSpec:
        """Returns a trial of this job that can start from new weights, for checks and timings."""
        if size == 1:  # a study may train on half of it
            size = self.task.supply(2)
        lr = self.protocol.lr_search[0] if self.protocol.lr_search else self.protocol.lr
        spec = TrialSpec(self.manifest.recipe, size, seed).with_protocol(lr=lr)
        return self.study.starts_from(spec) or spec

    # Its model and task

    @cached_property
    def shape(self) -> Shape:
        """The lengths and vocabularies of the task's examples."""
        return self.task.shape

    @cached_property
    def vectors(self) -> Vectors | None:
        """The task's inputs, if they are real numbers."""
        return self.task.vectors

    @cached_property
    def flops_per_example(self) -> int:
        """The floating-point operations in a forward and a backward pass of one example.

        At each position a weight costs the usual six operations, or four if it needs no gradient.
        """
        return (6 * self.parameters + 4 * self.frozen) * self.model.passes_per_example(self.shape)

    @cached_property
    def parameters(self) -> int:
        """How many weights are trained."""
        return self.model.count_parameters(self.shape)

    @cached_property
    def frozen(self) -> int:
        """How many weights are held but not trained."""
        return self.model.count_frozen(self.shape)

    @cached_property
    def trains_alone(self) -> bool:
        """Whether its trials train one at a time, and not as the rows of one weight matrix."""
        return bool(self.protocol.optimizer or self.frozen) or not self.model.can_stack(self.shape)

    @cached_property
    def fast_path(self) -> FastPath | None:
        """The model's faster implementations, which are written for small vocabularies."""
        return self.model.fast_path() if self.shape.vocabulary <= LARGE_VOCABULARY else None

    @cached_property
    def scored_at_once(self) -> int | None:
        """The most examples in one pass of evaluation, if memory sets a limit."""
        model_limit = self.model.scored_at_once(self.shape, self.protocol.batch_size)
        return min(filter(None, [model_limit, self.protocol.micro_batch]), default=None)

    @cached_property
    def trained_at_once(self) -> int | None:
        """The most examples in one pass of training, if the user or memory sets a limit.

        A model that may mix a pass's examples has its batches split only if the user asks.
        """
        asked = self.protocol.micro_batch
        if self.scored_at_once != asked and self.model.can_stack(self.shape):
            return self.scored_at_once
        return asked
