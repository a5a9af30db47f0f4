"""One job: a checked configuration, and the seeds and sizes to run it at."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from memlab import user_code
from memlab.errors import SettingError
from memlab.models.specs import MAX_PARAMETERS, ModelSpec
from memlab.protocol import Protocol
from memlab.results.manifest import Manifest
from memlab.results.store import Store
from memlab.results.trial import PER_TRIAL, Trial, TrialSpec, digest
from memlab.settings import Between, Component, Size, build, convert
from memlab.studies.base import Study, Trace
from memlab.studies.capacity import SEEDS_PER_RUN, CapacityStudy
from memlab.studies.fitting import FittingStudy
from memlab.studies.learning_rate import FIRST_SEED
from memlab.studies.threshold import ThresholdStudy
from memlab.tasks.base import Shape, Task
from memlab.tasks.user import UserTask

C = TypeVar("C", bound=Component)
GROUPS = ("model", "task", "protocol", "study")
Seeds = tuple[Annotated[int, Between(0, FIRST_SEED - 1)], ...]
Sizes = tuple[Size, ...] | None
DEFAULT_MAX_SIZE = 2**20
MAX_TOKENS = 2_000_000_000  # in one training set
MAX_LENGTH = 4096  # input and target together


@dataclass(frozen=True, kw_only=True)
class Logger:
    mode: Literal["offline", "online", "disabled"]
    project: str = "memlab"
    entity: str | None = None


@dataclass(frozen=True, kw_only=True)
class Options:
    """How a job is carried out. None of this is part of a trial's name."""

    out: str
    workers: Annotated[int, Between(1, 1024)] | None
    device: Literal["auto", "cpu", "cuda"]
    stack_width: Annotated[int, Between(1, 4096)] | None
    kernels: bool
    compile: bool
    save_weights: bool
    checkpoint_seconds: Annotated[float, Between(0, 1e9)]


@dataclass(frozen=True)
class Job:
    model: ModelSpec
    task: Task
    protocol: Protocol
    study: Study
    seeds: tuple[int, ...]
    sizes: tuple[int, ...] | None
    options: Options
    logger: Logger
    choices: dict[str, str]  # the file chosen in each config group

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
        # The depth-0 MLP is one model, but a point on every budget's line.
        design = [recipe, self.study.identity(), settings.get("model.budget")]
        if self.protocol.lr_search or self.protocol.double_budget:
            design += [self.protocol.lr_search, self.protocol.double_budget]
        return Manifest(
            digest(design, 10), settings, recipe, self.task.bits_per_example(),
            self.choices.get("sweep"), list(self.seeds), list(self.sizes) if self.sizes else None,
        )  # fmt: skip

    @cached_property
    def shape(self) -> Shape:
        return self.task.shape

    @cached_property
    def store(self) -> Store:
        return Store(Path(self.options.out), repair=True)

    def find(self, spec: TrialSpec) -> Trial | None:
        """A stored trial, unless its weights are wanted and were not kept."""
        store = self.store
        return store.find_with_weights(spec) if self.options.save_weights else store.find(spec)

    def traces(self) -> list[Trace]:
        return [self.manifest.trace(run, self.find) for run in self.manifest.runs]

    def protocol_for(self, spec: TrialSpec) -> Protocol:
        return dataclasses.replace(self.protocol, **{key: spec.protocol[key] for key in PER_TRIAL})

    def any_spec(self, size: int = 1, seed: int = 0) -> TrialSpec:
        """A trial of this job's shape, for checks and timings."""
        lr = self.protocol.lr_search[0] if self.protocol.lr_search else self.protocol.lr
        return TrialSpec(self.manifest.recipe, size, seed).with_protocol(lr=lr)

    @cached_property
    def flops_per_example(self) -> int:
        """Forward and backward, by the usual six operations per weight and position."""
        shape = self.shape
        return 6 * self.model.count_parameters(shape) * self.model.passes_per_example(shape)


def make_component(kind: type[C], group: str, config: dict[str, Any], **defaults: Any) -> C:
    """The class named by the group's `_target_`; `defaults` stand in for null values."""
    if not isinstance(config.get(group), dict):
        raise SettingError(f"{group}: choose one, as in {group}=NAME")
    code = user_code.load(config[group], group)
    cls, values = code.found, code.arguments
    if not (isinstance(cls, type) and issubclass(cls, kind)) or (
        code.source and not _wrapper(kind)
    ):
        if not (cls := _wrapper(kind)):
            raise SettingError(f"{code.key}={code.target}: must be one of memlab's own")
        own = {field.name for field in dataclasses.fields(cls)} - {"code"}
        passed_on = {key: value for key, value in values.items() if key not in own}
        values = {key: value for key, value in values.items() if key in own}
        values["code"] = dataclasses.replace(code, arguments=passed_on)
    elif code.source:  # it must not pass for the built-in class whose name it inherits
        cls = type(cls.__name__, (cls,), {"name": "custom", "origin": code})
    values |= {key: value for key, value in defaults.items() if values.get(key, 0) is None}
    return build(cls, values, f"{group}.")


def _wrapper(kind: type) -> Any:
    """The component that carries a user's plain module or function, where there is one."""
    if kind is ModelSpec:
        from memlab.models.user import UserModel  # it imports torch

        return UserModel
    return UserTask if kind is Task else None


def make_task(config: dict[str, Any], sizes: Sizes) -> Task:
    task = make_component(Task, "task", config)
    length = task.shape.input_length + task.shape.target_length
    if length > MAX_LENGTH:
        raise SettingError(f"task.length: an example has {length:,} tokens; the limit is 4,096")
    if sizes:
        _check_size(task, max(sizes), "size")
    return task


def make_job(config: dict[str, Any], choices: dict[str, str]) -> Job:
    """Checks everything that can be checked without training."""
    if "sweep" in config:  # Hydra has filed the preset's settings under its group's name
        raise SettingError(
            f"+sweep={choices.get('sweep')}: "
            "its file must start with the line '# @package _global_'"
        )
    seeds, sizes = convert(config["seed"], Seeds, "seed"), convert(config["size"], Sizes, "size")
    task = make_task(config, sizes)
    model = make_component(ModelSpec, "model", config).resolve(task.shape)
    if (parameters := model.count_parameters(task.shape)) > MAX_PARAMETERS:
        raise SettingError(
            f"model.hidden_size: the model would have {parameters:,} parameters; "
            f"the limit is {MAX_PARAMETERS:,}"
        )
    protocol = make_component(Protocol, "protocol", config)
    if protocol.lr is not None or not protocol.lr_search:
        lr = model.usual_lr if protocol.lr is None else protocol.lr
        protocol = dataclasses.replace(protocol, lr=lr, lr_search=None)
    largest = task.supply(1 if sizes else min(DEFAULT_MAX_SIZE, _size_limit(task)))
    study = make_component(Study, "study", config, max_size=largest)
    if isinstance(study, FittingStudy):
        _check_fitting(study, task, protocol, seeds, sizes)
    else:
        _check_crossing(protocol, sizes)

    taken = {*GROUPS, "seed", "size", "logger", "preset"}
    options = build(Options, {key: value for key, value in config.items() if key not in taken})
    logger = build(Logger, config.get("logger", {}), "logger.")
    job = Job(model, task, protocol, study, seeds, sizes, options, logger, choices)
    if protocol.optimizer:
        from memlab.training.solo import check_optimizer

        check_optimizer(job)
    return job


def _check_crossing(protocol: Protocol, sizes: Sizes) -> None:
    if not sizes:
        raise SettingError("size: a crossing study needs one, as in size=5k or size=[1k,5k]")
    if protocol.plateau_patience:
        raise SettingError(
            "protocol.plateau_patience: must be null in a crossing study, "
            "because a plateau may come before a crossing"
        )
    if not (protocol.eval_every and protocol.max_updates):
        key = "max_updates" if protocol.eval_every else "eval_every"
        raise SettingError(
            f"protocol.{key}: a crossing study needs a number of updates, "
            "because counting in epochs would make larger sizes look slower"
        )
    if protocol.lr_search:
        raise SettingError("protocol.lr: a crossing study cannot search for it; give a value")
    if protocol.double_budget:
        raise SettingError("protocol.double_budget: must be false in a crossing study")


def _check_fitting(
    study: FittingStudy, task: Task, protocol: Protocol, seeds: Seeds, sizes: Sizes
) -> None:
    if sizes:
        raise SettingError(
            f"size: a {study.name} search picks its own sizes; "
            "set study.first_size and study.max_size, or use study=crossing"
        )
    _check_size(task, study.max_size, "study.max_size")
    if isinstance(study, CapacityStudy) and max(seeds) >= (limit := FIRST_SEED // SEEDS_PER_RUN):
        raise SettingError(f"seed={max(seeds)}: must be below {limit:,} in a capacity study")
    if isinstance(study, ThresholdStudy) and (rerun := study.rerun_epochs):
        if rerun <= (protocol.max_epochs or rerun):
            raise SettingError(f"study.rerun_epochs={rerun}: needs a smaller protocol.max_epochs")
        if protocol.double_budget:
            raise SettingError(f"study.rerun_epochs={rerun}: needs protocol.double_budget=false")


def _size_limit(task: Task) -> int:
    return MAX_TOKENS // (task.shape.input_length + task.shape.target_length)


def _check_size(task: Task, size: int, key: str) -> None:
    if size > (largest := _size_limit(task)):
        raise SettingError(f"{key}={size}: the limit for examples this long is {largest:,}")
    task.check_size(size, key)
