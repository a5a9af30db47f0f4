"""Builds a job's model, task, protocol, study and metrics from their settings, without torch."""

import dataclasses
import functools
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, TypeVar

import yaml

from memlab.config import user_code
from memlab.config.settings import CONF, MAX_SIZE, Component, Size, build, convert, suggestion
from memlab.config.user_code import UserCode
from memlab.errors import SettingError
from memlab.models.specs import ModelSpec
from memlab.store.trial import Manifest
from memlab.tasks.base import Task
from memlab.tasks.rule import UserTask

C = TypeVar("C", bound=Component)
BUILT_IN_METRICS = ("val_loss", "weight_norm", "matrix_norm")
METRICS_REVISION = "1"  # of the built-in ones; raise it when one changes


@functools.cache
def built_in(group: str) -> dict[str, Any]:
    """memlab's own classes for a config group, by name: those that its files in conf/ name."""
    files = [yaml.safe_load(path.read_text()) for path in sorted(CONF.glob(f"{group}/*.yaml"))]
    files = [file.get(group, file) for file in files]  # a file may set other groups too
    own = [file for file in files if str(file.get("_target_")).startswith("memlab.")]
    classes = [user_code.load(file, group).found for file in own]
    return {cls.name: cls for cls in classes}


def make_component(kind: type[C], group: str, config: Mapping[str, Any], **defaults: Any) -> C:
    """An instance of the class named by the group's `_target_`. `defaults` stand in for nulls."""
    if not isinstance(config.get(group), dict):
        raise SettingError(f"{group}: choose one, as in {group}=NAME")
    code = user_code.load(config[group], group)
    cls, values = code.found, code.arguments
    if not (isinstance(cls, type) and issubclass(cls, kind)):
        if not (cls := _wrapper(kind)):
            raise SettingError(
                f"{code.key}={code.target}: must be a subclass of {kind.__module__}.{kind.__name__}"
            )
        own = {field.name for field in dataclasses.fields(cls)} - {"code"}
        passed_on = {key: value for key, value in values.items() if key not in own}
        values = {key: value for key, value in values.items() if key in own}
        values["code"] = dataclasses.replace(code, arguments=passed_on)
    elif code.source:  # it must not pass for the built-in class whose name it inherits
        if group == "protocol":
            raise SettingError(f"{code.key}={code.target}: must be one of memlab's own")
        cls = type(cls.__name__, (cls,), {"name": "custom", "origin": code})
    values |= {key: value for key, value in defaults.items() if values.get(key, 0) is None}
    return build(cls, values, f"{group}.")


def _wrapper(kind: type) -> Any:
    """The component that carries a user's plain module or function, where there is one."""
    if kind is ModelSpec:
        from memlab.models.user import UserModel  # it imports torch

        return UserModel
    return UserTask if kind is Task else None


def make_task(config: Mapping[str, Any], model: ModelSpec | None = None) -> Task:
    """The task of a composed config, in the tokens that `model` reads, and checked."""
    given = config.get("task")
    if model and model.pretrained and isinstance(given, dict) and given.get("tokens") == "words":
        # Read as words, a file would lose its spacing, and could have only so many of them.
        config = {"task": given | {"tokens": "chars"}}
    task = make_component(Task, "task", config)
    if model and task.vectors and not model.takes_numbers:
        raise SettingError(
            f"model={model.name}: reads tokens, and this task's inputs are real numbers; "
            "use model=mlp or a model of your own"
        )
    task = model.reading(task) if model else task
    task.check_length()
    task.check()
    return task


def make_sizes(value: Any, task: Task) -> tuple[int, ...] | None:
    """The `size` setting as counts that the task can supply."""
    if value in (None, ""):
        return None
    counts = [
        as_count(item, task, "size") for item in (value if isinstance(value, list) else [value])
    ]
    sizes: tuple[int, ...] = convert(counts, tuple[Size, ...], "size")
    task.check_size(max(sizes), "size")
    return sizes


def is_share(value: Any) -> bool:
    """Whether a size, or any in a list, is written as a percentage."""
    return any(map(is_share, value)) if isinstance(value, list) else str(value).endswith("%")


def as_count(size: Any, task: Task, key: str) -> Any:
    """A size written as a share of the task, such as `30%`, as a count; any other as it is."""
    if not (isinstance(size, str) and is_share(size)):
        return size
    if not re.fullmatch(r"\d{1,3}(\.\d{1,30})?%", size) or not 0 < Fraction(size[:-1]) <= 100:
        raise SettingError(f"{key}={size}: a share must be above 0% and at most 100%")
    count = round(Fraction(size[:-1]) * task.total() / 100)
    if not 1 <= count <= MAX_SIZE:
        amount = f"over the limit of {MAX_SIZE:,} examples" if count else "less than one example"
        raise SettingError(f"{key}={size}: that share of this task is {amount}")
    return count


def stored_config(manifest: Manifest, group: str) -> dict[str, Any]:
    """The config that would give a job's model or task again."""
    values: dict[str, Any] = {}
    if kind := built_in(group).get(manifest.recipe[group]["name"]):
        values["_target_"] = f"{kind.__module__}.{kind.__name__}"
    for key, value in manifest.group(group).items():
        *parents, last = key.split(".")
        functools.reduce(lambda node, part: node.setdefault(part, {}), parents, values)[last] = (
            value
        )
    return {group: values}


@dataclass(frozen=True)
class Metric:
    """An extra measure that each evaluation adds to a trial's curve."""

    name: str  # as it was typed
    code: UserCode | None  # None for a built-in one

    @property
    def source(self) -> str:
        """A mark of the metric's code, which changes whenever that does."""
        return (self.code and self.code.source) or METRICS_REVISION


def load_metrics(names: Any, columns: Iterable[str] = ()) -> tuple[Metric, ...]:
    """The metrics of the `metrics` setting, and the built-in ones among some wanted columns."""
    named = convert(names, tuple[str, ...], "metrics") if names else ()
    return tuple(map(_load_metric, sorted({*named, *set(columns) & {*BUILT_IN_METRICS}})))


def _load_metric(name: str) -> Metric:
    if name in BUILT_IN_METRICS:
        return Metric(name, None)
    if "." not in name:
        advice = suggestion(name, [*BUILT_IN_METRICS])
        raise SettingError(f"metrics={name}: is neither built in nor FILE.FUNCTION{advice}")
    try:
        code = user_code.load({"_target_": name}, "metrics")
    except SettingError as error:
        raise SettingError(str(error).replace("metrics._target_", "metrics", 1)) from error
    return Metric(name, dataclasses.replace(code, key="metrics"))
