"""Builds a job from its settings, and refuses those that cannot work together."""

import dataclasses
from contextlib import suppress
from typing import Annotated, Any

from memlab.config.settings import Between, build, convert, count, dotted
from memlab.errors import SettingError
from memlab.models.specs import MAX_PARAMETERS, ModelSpec
from memlab.store.trial import MAX_SEED
from memlab.study import Study
from memlab.tasks.base import Task
from memlab.training.components import (
    as_count,
    is_share,
    load_metrics,
    make_component,
    make_sizes,
    make_task,
)
from memlab.training.job import GROUPS, Job, Options
from memlab.training.protocol import Protocol

Seeds = tuple[Annotated[int, Between(0, MAX_SEED)], ...]
DEFAULT_MAX_SIZE = 2**20


def make_job(config: dict[str, Any], choices: dict[str, str]) -> Job:
    """Builds a job from a composed config, and checks all that can be checked without torch."""
    if "sweep" in config:  # Hydra has filed the preset's settings under its group's name
        raise SettingError(
            f"+sweep={choices.get('sweep')}: "
            "its file must start with the line '# @package _global_'"
        )
    seeds, model = (
        convert(config["seed"], Seeds, "seed"),
        make_component(ModelSpec, "model", config),
    )
    task = make_task(config, model)
    sizes, model = make_sizes(config["size"], task), model.resolve(task.shape)
    if (parameters := model.count_parameters(task.shape)) > MAX_PARAMETERS:
        raise SettingError(
            f"{size_setting(model, config)}: the model would have {parameters:,} parameters; "
            f"the limit is {MAX_PARAMETERS:,}"
        )
    protocol = make_component(Protocol, "protocol", config)
    if protocol.lr is not None or not protocol.lr_search:
        lr = model.usual_lr if protocol.lr is None else protocol.lr
        protocol = dataclasses.replace(protocol, lr=lr, lr_search=None)
    study, shared = _make_study(config, task)
    study = study.resolve(task)
    if task.new_set() and not study.reads_new_path:
        raise SettingError(f"task.new_path: a {study.name} study ignores it; use study=forgetting")
    if not protocol.budget(1) and not study.may_only_measure:
        key = "max_updates" if protocol.max_epochs is None else "max_epochs"
        raise SettingError(f"protocol.{key}=0: only study=finetune measures without training")
    if protocol.rehearse and not model.pretrained:
        raise SettingError(f"protocol.rehearse={protocol.rehearse}: needs model=pretrained")
    sizes = sizes or study.default_sizes(task, parameters)
    notes = [*task.notes(), *study.check(task, protocol, seeds, sizes)]
    notes += model.notes(task.shape, (config.get("preset") or {}).get("dropout") == 0)

    if config["keep_state"] is True and protocol.schedule != "constant":
        raise SettingError(
            f"keep_state=true: under protocol.schedule={protocol.schedule} a new budget changes "
            "every update, so a trial cannot carry on; it can under protocol.schedule=constant"
        )
    if not isinstance(callbacks := config.get("callbacks") or {}, dict):
        raise SettingError("callbacks: choose one, or add yours as +callbacks.NAME._target_=CLASS")
    names = dotted(convert(config["names"] or {}, dict[str, Any], "names"))
    taken = {*GROUPS, "seed", "size", "logger", "preset", "metrics", "callbacks", "names"}
    return Job(
        model, task, protocol, study, seeds, sizes,
        options=build(Options, {key: value for key, value in config.items() if key not in taken}),
        logger=config.get("logger", {}),
        choices=choices,
        metrics=load_metrics(config["metrics"], study.wanted_columns()),
        callbacks={name: entry for name, entry in callbacks.items() if entry is not None},
        supply=task.total() if shared or is_share(config["size"]) else None,
        notes=notes,
        names={key: convert(name, str, f"names.{key}") for key, name in names.items()},
    )  # fmt: skip


def size_setting(model: ModelSpec, config: dict[str, Any]) -> str:
    """The setting to change when a model is too large: its source, or its greatest whole number."""
    if model.pretrained:
        return f"model.source={config['model']['source']}"
    numbers = {}
    for key, value in config["model"].items():
        for name, part in value.items() if isinstance(value, dict) else [("", value)]:
            with suppress(SettingError):
                numbers[f"model.{key}.{name}".rstrip(".")] = count(part, key)
    return max(numbers, key=numbers.__getitem__, default="model")


def _make_study(config: dict[str, Any], task: Task) -> tuple[Study, bool]:
    """The study with its `*_size` settings as counts, and whether any was given as a share."""
    given = config["study"] if isinstance(config["study"], dict) else {}
    bounds = {key: value for key, value in given.items() if key.endswith("_size")}
    counts = {key: as_count(value, task, f"study.{key}") for key, value in bounds.items()}
    largest = task.supply(min(DEFAULT_MAX_SIZE, task.size_limit)) if "max_size" in given else None
    config = config | {"study": given | counts} if given else config
    return make_component(Study, "study", config, max_size=largest), is_share([*bounds.values()])
