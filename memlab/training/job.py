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
    """How a job is carried out. None of this is part of a trial's name."""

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

    @cached_property
    def manifest(self) -> Manifest:
        settings: dict[str, Any] = {}
        for group in GROUPS:
            settings[group] = self.choices[group]
            settings |= {f"{group}.{k}": v for k, v in getattr(self, group).settings().items()}
        recipe = {group: getattr(self, group).identity() for group in GROUPS[:3]}
        if self.protocol.micro_batch and not self.model.can_stack(self.shape):
            # Such a model may mix a pass's examples, as batch norm does.
            recipe["protocol"]["micro_batch"] = self.protocol.micro_batch
        else:
            del settings["protocol.micro_batch"]  # it changes memory and nothing else
        recipe["stop"] = self.study.stop_rule()
        if origin := self.study.origin:  # a user's study may end or measure a trial in any way
            recipe["stop"] |= {"target": origin.target, "source": origin.source}
        recipe |= self.study.recipe_parts()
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

    def _largest_size(self, settings: dict[str, Any]) -> int | None:
        """The largest size that a report may advise, since it cannot ask a user's file or code."""
        if not settings.keys() & {"task._target_", "task.path"}:
            return None
        largest = max(self.sizes or [settings.get("study.max_size") or 1])
        return self.task.supply(min(ADVISED_GROWTH * largest, self.task.size_limit))

    @cached_property
    def shape(self) -> Shape:
        return self.task.shape

    @cached_property
    def vectors(self) -> Vectors | None:
        return self.task.vectors

    @cached_property
    def store(self) -> Store:
        return Store(Path(self.options.out), repair=True)

    def runs(self, find: Finder) -> list[Run]:
        """The runs that this process trains. Those of a job that was finished stand as stored."""
        if self.own_runs:
            return list(self.own_runs)
        stored = self.study.in_rounds and Store(self.store.folder).manifest(self.manifest.name)
        return stored.runs if stored and stored.finished else self.study.runs(self.manifest, find)

    @cached_property
    def run_count(self) -> int:
        """How many runs this process has to train, as far as that is known before training."""
        if self.own_runs or self.study.in_rounds:
            return len(self.own_runs or self.manifest.runs)
        return len(self.study.runs(self.manifest, lambda spec: None))

    def trace(self, run: Run, find: Finder, store: Store | None = None) -> Trace:
        """How far a run has come, which the ledger then records."""
        rule = partial(rules.trace, self.study, self.manifest, run, find)
        return ledger.advance(store or self.store, self.manifest, run, find, rule)

    def traces(self, store: Store | None = None) -> list[Trace]:
        """The same for each of its runs. Give a `store` that is not for writing to only look."""
        find = remembering(partial(self.find, store=store))
        return [self.trace(run, find, store) for run in self.runs(find)]

    def record(self, command: Command | None = None) -> None:
        """Stores the job, with the runs that its study has asked for so far."""
        if (stored := self.store.manifest(self.manifest.name)) and stored.finished:
            return
        runs = self.runs(find := remembering(self.find))
        progress: dict[str, Any] = {
            "asked": [[run.seed, run.size] for run in runs],
            "choices": self.study.choices(self.manifest, find),
            "finished": self.study.in_rounds and not any(self.trace(r, find).missing for r in runs),
        }
        self.store.save_manifest(dataclasses.replace(self.manifest, command=command, **progress))

    def find(self, spec: TrialSpec, store: Store | None = None) -> Trial | None:
        """The finished trial, unless it lacks a measurement or weights that are wanted.

        It may be one that ended early under a smaller budget, which is then stored under this name.
        """
        store = store or self.store
        trial = store.find(spec)
        if not trial and (trial := self._ended_sooner(spec, store)) and store.repair:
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

    def keeps_weights(self, spec: TrialSpec) -> bool:
        """Whether a trial's last weights are kept, for the user or for the study."""
        return bool(self.options.save_weights) or self.study.needs_weights(spec)

    def beginnings(self, spec: TrialSpec) -> list[TrialSpec]:
        """The trials of smaller budgets that make the same updates as the start of this one."""

        def warmup(own: TrialSpec) -> int:
            return int(self.protocol.warmup(self.protocol_for(own).budget(own.size)))

        return [own for own in shorter_specs(self.store, spec) if warmup(own) == warmup(spec)]

    def _ended_sooner(self, spec: TrialSpec, store: Store) -> Trial | None:
        """Finds this trial stored under a smaller budget, if it would end there under this one."""
        for shorter in filter(None, map(store.find, self.beginnings(spec))):
            protocol = self.protocol_for(spec)
            budget = protocol.budget(spec.size)
            # A trial is also scored at its last update, where a longer one may not be.
            scored_alike = shorter.last("updates") % protocol.interval(spec.size) == 0
            if scored_alike and (
                outcome := rules.outcome(self.study, shorter.curve, protocol, budget)
            ):
                return dataclasses.replace(shorter, spec=spec, outcome=outcome, budget=budget)
        return None

    def has_all_wanted(
        self, spec: TrialSpec, curve: Curve, measured: dict[str, Any], store: Store
    ) -> bool:
        """Whether a trial, as far as `curve` goes, took this job's metrics and kept its weights."""
        if any(measured.get(m.name, {}).get("source") != m.source for m in self.metrics):
            return False
        return all(store.weights(spec.name, updates) for updates in self.kept_updates(curve))

    def kept_updates(self, curve: Curve) -> set[int]:
        """The updates so far at which a trial's weights are to be kept, besides its last."""
        return self.study.milestones(curve) if self.options.save_weights == "crossings" else set()

    def protocol_for(self, spec: TrialSpec) -> Protocol:
        """The protocol with the rate and the budget that the study gave this trial."""
        return self.study.protocol_for(self.protocol, spec)

    def interval(self, spec: TrialSpec, updates: int) -> int:
        """The updates between a trial's evaluations, once it has made so many."""
        return self.study.evaluation_interval(self.protocol, spec, updates)

    def next_evaluation(self, spec: TrialSpec, updates: int) -> int:
        """The update at which a trial is next scored, unless its budget ends sooner."""
        interval = self.interval(spec, updates)
        return (updates // interval + 1) * interval

    def any_spec(self, size: int = 1, seed: int = 0) -> TrialSpec:
        """A trial of this job's shape, for checks and timings."""
        size = self.task.supply(max(size, 2))  # a study may train on a half of it
        lr = self.protocol.lr_search[0] if self.protocol.lr_search else self.protocol.lr
        spec = TrialSpec(self.manifest.recipe, size, seed).with_protocol(lr=lr)
        return self.study.starts_from(spec) or spec

    @cached_property
    def flops_per_example(self) -> int:
        """The arithmetic of a forward and a backward pass.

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
        """The same for training. A model that may mix a pass's examples is split only if asked."""
        asked = self.protocol.micro_batch
        harmless = self.scored_at_once != asked and self.model.can_stack(self.shape)
        return self.scored_at_once if harmless else asked
