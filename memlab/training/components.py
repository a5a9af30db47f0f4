"""Builds a job's model, task, protocol, study and metrics from their settings, without torch."""

import dataclasses
import functools
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, TypeVar

import yaml

from memlab.config import python_objects, user_code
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
    """Returns memlab's own classes for a config group, by name: those that conf/ has files for."""
    classes = {}
    for path in sorted(CONF.glob(f"{group}/*.yaml")):
        content = yaml.safe_load(path.read_text(encoding="utf-8"))
        settings = content.get(group, content)  # a file may set other groups too
        if str(settings.get("_target_")).startswith("memlab."):
            cls = user_code.load(settings, group).definition
            classes[cls.name] = cls
    return classes


def make_component(kind: type[C], group: str, config: Mapping[str, Any], **defaults: Any) -> C:
    """Builds what a group's `_target_` names, from the group's other settings.

    Args:
        kind: The base class that the result has, such as `ModelSpec`.
        group: The group's key in `config`, such as `model`.
        config: A composed config.
        **defaults: Values for the settings that are null.
    """
    if not isinstance(config.get(group), dict):
        raise SettingError(f"{group}: choose one, as in {group}=NAME")
    code = user_code.load(config[group], group)
    cls = code.definition
    values = code.arguments
    if not (isinstance(cls, type) and issubclass(cls, kind)):
        cls = _wrapper_for(kind, code)
        fields = {field.name for field in dataclasses.fields(cls)} - {"code"}
        passed_on = {key: value for key, value in values.items() if key not in fields}
        values = {key: value for key, value in values.items() if key in fields}
        values["code"] = dataclasses.replace(code, arguments=passed_on)
    elif code.source:  # it must not pass for the built-in class whose name it inherits
        if group == "protocol":
            raise SettingError(f"{code.key}={code.target}: must be one of memlab's own")
        cls = type(cls.__name__, (cls,), {"name": "custom", "origin": code})
    for key, default in defaults.items():
        if key in values and values[key] is None:
            values[key] = default
    return build(cls, values, f"{group}.")


def _wrapper_for(kind: type, code: UserCode) -> Any:
    """Returns the class that makes a component of a user's plain module or function."""
    if kind is ModelSpec:
        from memlab.models.user import UserModel  # it imports torch

        return UserModel
    if kind is Task:
        return UserTask
    raise SettingError(
        f"{code.key}={code.target}: must be a subclass of {kind.__module__}.{kind.__name__}"
    )


def make_task(config: Mapping[str, Any], model: ModelSpec | None = None) -> Task:
    """Builds and checks the task of a composed config, in the tokens that `model` reads."""
    if model:
        config = {**config, "task": model.task_settings(config.get("task"))}
    task = make_component(Task, "task", config)
    if model and task.vectors and not model.takes_numbers:
        raise SettingError(
            f"model={model.name}: reads tokens, and this task's inputs are real numbers; "
            "use model=mlp or a model of your own"
        )
    if model:
        task = model.reading(task)
    task.check_length()
    task.check()
    return task


def make_sizes(value: Any, task: Task) -> tuple[int, ...] | None:
    """Reads the `size` setting as sorted counts that the task can supply; None if it is null."""
    if value in (None, ""):
        return None
    given = value if isinstance(value, list) else [value]
    counts = [as_count(size, task, "size") for size in given]
    sizes: tuple[int, ...] = convert(counts, tuple[Size, ...], "size")
    task.check_size(max(sizes), "size")
    return sizes


def is_percentage(value: Any) -> bool:
    """Whether a size, or any in a list, is written as a percentage of the task's examples."""
    if isinstance(value, list):
        return any(map(is_percentage, value))
    return str(value).endswith("%")


def as_count(size: Any, task: Task, key: str) -> Any:
    """Turns a size such as `30%`, of the setting `key`, into a count; any other stays as it is."""
    if not (isinstance(size, str) and is_percentage(size)):
        return size
    if not re.fullmatch(r"\d{1,3}(\.\d{1,30})?%", size) or not 0 < Fraction(size[:-1]) <= 100:
        raise SettingError(f"{key}={size}: a share must be above 0% and at most 100%")
    count = round(Fraction(size[:-1]) * task.total() / 100)
    if not 1 <= count <= MAX_SIZE:
        amount = f"over the limit of {MAX_SIZE:,} examples" if count else "less than one example"
        raise SettingError(f"{key}={size}: that share of this task is {amount}")
    return count


def stored_config(manifest: Manifest, group: str) -> dict[str, Any]:
    """Returns the config from which `make_component` builds a stored job's model or task again."""
    identity = manifest.recipe[group]
    values: dict[str, Any] = {}
    if cls := built_in(group).get(identity["name"]):
        values["_target_"] = f"{cls.__module__}.{cls.__name__}"
    for key, value in manifest.group(group).items():
        *parents, last = key.split(".")
        node = values
        for parent in parents:
            node = node.setdefault(parent, {})
        node[last] = value
    if python_objects.is_reference(values.get("_target_")):  # settings hold it without its hash
        values["_target_"] += f"@{identity.get('code', identity)['source']}"
    return {group: values}


@dataclass(frozen=True)
class Metric:
    """An extra measure that each evaluation adds to a trial's curve."""

    name: str  # as it was typed
    code: UserCode | None  # None for a built-in one

    @property
    def source(self) -> str:
        """A hash or revision of the metric's code, which changes whenever that does."""
        if self.code and self.code.source:
            return self.code.source
        return METRICS_REVISION


def load_metrics(names: Any, columns: Iterable[str] = ()) -> tuple[Metric, ...]:
    """Loads the metrics of the `metrics` setting, and the built-in ones among some `columns`."""
    named = convert(names, tuple[str, ...], "metrics") if names else ()
    wanted = [column for column in columns if column in BUILT_IN_METRICS]
    return tuple(_load_metric(name) for name in sorted({*named, *wanted}))


def _load_metric(name: str) -> Metric:
    """Loads one metric: a built-in one, `FILE.FUNCTION`, or a function given from Python."""
    if name in BUILT_IN_METRICS:
        return Metric(name, None)
    if "." not in name:
        advice = suggestion(name, [*BUILT_IN_METRICS])
        raise SettingError(f"metrics={name}: is neither built in nor FILE.FUNCTION{advice}")
    try:
        code = user_code.load({"_target_": name}, "metrics")
    except SettingError as error:
        raise SettingError(str(error).replace("metrics._target_", "metrics", 1)) from error
    return Metric(code.target, dataclasses.replace(code, key="metrics"))
