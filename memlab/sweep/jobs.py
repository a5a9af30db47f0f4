"""Builds a job from its settings, and refuses those that cannot work together."""

import dataclasses
from collections.abc import Iterator
from typing import Annotated, Any

from memlab.config.settings import Between, build, convert, dotted, memory_limit
from memlab.errors import SettingError
from memlab.models.specs import MAX_PARAMETERS, ModelSpec
from memlab.report.logger_base import logger_settings
from memlab.store.trial import MAX_SEED
from memlab.study import Study
from memlab.tasks.base import Task
from memlab.training.components import (
    BUILT_IN_METRICS,
    as_count,
    is_percentage,
    load_metrics,
    make_component,
    make_sizes,
    make_task,
)
from memlab.training.job import GROUPS, Job, Options
from memlab.training.protocol import Protocol

Seeds = tuple[Annotated[int, Between(0, MAX_SEED)], ...]
DEFAULT_MAX_SIZE = 2**20
# A config's other top-level keys are those of `Options`.
NOT_OPTIONS = (*GROUPS, "seed", "size", "logger", "preset", "metrics", "callbacks", "names")


def make_job(config: dict[str, Any], choices: dict[str, str]) -> Job:
    """Builds a job from a composed config. With built-in parts, this does not import torch.

    Args:
        config: Every setting, as nested plain data.
        choices: The file chosen in each config group.

    Raises:
        SettingError: If a setting is wrong, or does not go with another.
    """
    if "sweep" in config:  # Hydra has filed the preset's settings under its group's name
        raise SettingError(
            f"+sweep={choices.get('sweep')}: "
            "its file must start with the line '# @package _global_'"
        )
    seeds = convert(config["seed"], Seeds, "seed")
    model = make_component(ModelSpec, "model", config)
    task = make_task(config, model)
    sizes = make_sizes(config["size"], task)
    model = model.resolve(task.shape)
    parameters = model.count_parameters(task.shape)
    if parameters > MAX_PARAMETERS:
        raise SettingError(
            f"{model.size_setting(config['model'])}: the model would have {parameters:,} "
            f"parameters; the limit is {MAX_PARAMETERS:,}"
        )
    protocol = _make_protocol(config, model)
    study = _make_study(config, task)
    if task.new_set() and not study.reads_new_path:
        raise SettingError(f"task.new_path: a {study.name} study ignores it; use study=forgetting")
    if not protocol.budget(1) and not study.may_only_measure:
        key = "max_updates" if protocol.max_epochs is None else "max_epochs"
        raise SettingError(f"protocol.{key}=0: only study=finetune measures without training")
    sizes = sizes or study.default_sizes(task, parameters)
    notes = [*task.notes(), *study.check(task, protocol, seeds, sizes)]
    model.check_rehearsal(protocol.rehearse)
    without_dropout = (config.get("preset") or {}).get("dropout") == 0
    notes += model.notes(task.shape, without_dropout)

    callbacks = config.get("callbacks") or {}
    if not isinstance(callbacks, dict):
        raise SettingError("callbacks: choose one, or add yours as +callbacks.NAME._target_=CLASS")
    names = dotted(convert(config["names"] or {}, dict[str, Any], "names"))
    has_percentages = is_percentage([config["size"], *_size_settings(config).values()])
    return Job(
        model,
        task,
        protocol,
        study,
        seeds,
        sizes,
        options=build(Options, {k: v for k, v in config.items() if k not in NOT_OPTIONS}),
        logger=config.get("logger", {}),
        choices=choices,
        metrics=load_metrics(config["metrics"], study.wanted_columns()),
        callbacks={name: entry for name, entry in callbacks.items() if entry is not None},
        supply=task.total() if has_percentages else None,
        notes=notes,
        names={key: convert(name, str, f"names.{key}") for key, name in names.items()},
    )


def _make_protocol(config: dict[str, Any], model: ModelSpec) -> Protocol:
    """Builds the protocol, with either a learning rate or a search for one, and never both."""
    protocol = make_component(Protocol, "protocol", config)
    if config["keep_state"] is True and protocol.schedule != "constant":
        raise SettingError(
            f"keep_state=true: under protocol.schedule={protocol.schedule} a new budget changes "
            "every update, so a trial cannot carry on; it can under protocol.schedule=constant"
        )
    if protocol.lr is None and protocol.lr_search:
        return protocol
    lr = model.usual_lr if protocol.lr is None else protocol.lr
    return dataclasses.replace(protocol, lr=lr, lr_search=None)


def _make_study(config: dict[str, Any], task: Task) -> Study:
    """Builds the study, with its sizes as counts and the defaults that depend on the task."""
    sizes = _size_settings(config)
    if sizes:
        counts = {key: as_count(value, task, f"study.{key}") for key, value in sizes.items()}
        config = config | {"study": config["study"] | counts}
    largest = task.supply(min(DEFAULT_MAX_SIZE, task.size_limit)) if "max_size" in sizes else None
    return make_component(Study, "study", config, max_size=largest).resolve(task)


def _size_settings(config: dict[str, Any]) -> dict[str, Any]:
    """Returns the study's settings that are numbers of examples, and so may be percentages."""
    given = config["study"] if isinstance(config["study"], dict) else {}
    return {key: value for key, value in given.items() if key.endswith("_size")}


def check_parts(job: Job) -> None:
    """Tries the logger's settings, optimizer, metrics and callbacks, so that none fails later."""
    logger = logger_settings(job.logger)
    metric_columns: set[str] = set()
    if job.protocol.optimizer or job.metrics or job.callbacks:
        from memlab.training import fit, measuring, solo  # they import torch

        solo.check_optimizer(job)
        metric_columns = measuring.check_metrics(job)
        fit.make_callbacks(job, logger.enabled)
    assert isinstance(job.study, Study)
    for wanted in job.study.wanted_columns():
        known = [*_plain_columns(job), *sorted(metric_columns), *BUILT_IN_METRICS]
        if wanted not in known:
            choices = ", ".join(dict.fromkeys(known))
            raise SettingError(f"study.measure={wanted}: no such measure; choose from {choices}")


def _plain_columns(job: Job) -> Iterator[str]:
    """Yields the columns that a job's curves have without any metric."""
    yield "loss"
    if job.task.suffix_bits:
        yield "suffix"
    training = job.task.training_set(job.seeds[0], min(job.sizes or [1]))
    for split, examples in ("train", training), ("val", job.task.validation_set()):
        if examples:
            yield split
            yield from (f"{split}_{name}" for name in examples.subsets)


def check_memory(job: Job, setting: str) -> None:
    """Refuses a model that this machine cannot train. `setting` is the one that made it large."""
    needed = job.model.count_bytes(job.shape)
    limit = memory_limit()
    if needed <= limit:
        return
    # With a GPU, only a model on its way there is in main memory.
    if 4 * (job.parameters + job.frozen) <= limit and job.options.device != "cpu":
        from memlab.training.device import gpu_count

        if gpu_count(job.options.device):
            return
    frozen = f" beside {job.frozen:,} frozen ones" if job.frozen else ""
    raise SettingError(
        f"{setting}: training {job.parameters:,} parameters{frozen} takes about "
        f"{needed / 1e9:,.1f} GB, and {limit / 1e9:,.1f} GB may be used"
    )


def can_be_divided(job: Job) -> bool:
    """Whether workers may each take some of a job's runs. They would each repeat an lr search."""
    return job.study.divides_runs and not job.protocol.lr_search
