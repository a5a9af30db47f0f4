"""Turns overrides into checked jobs: `expand` composes the grid, and `compose` checks each point.

This stands in for Hydra's sweeper, which composes every job anew (0.2 s each), launches finished
jobs too, and lets `++key` or `+sweep=a,b` silently change the grid.
"""

import copy
import itertools
import math
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.object_type import ObjectType
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.core.utils import JobRuntime, setup_globals
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException

from memlab.config import python_objects
from memlab.config.settings import CONF, Component, suggestion
from memlab.errors import SettingError
from memlab.store.trial import BUDGETS, Command
from memlab.sweep.jobs import check_memory, check_parts, make_job
from memlab.training.job import GROUPS, Job

MAX_JOBS = 10_000
MAX_RUNS = 1_000_000
OWN_CODE_GROUPS = ("model", "task", "study", "logger")  # each has a `custom` file for a `_target_`
PATH_KEYS = ("task.path", "task.validation_path", "task.new_path", "study.text")
# Typing the first of these switches the second off.
DISPLACES = {
    "protocol.max_epochs": "protocol.max_updates",
    "protocol.max_updates": "protocol.max_epochs",
    "protocol.lr_search": "protocol.lr",
}


@dataclass(frozen=True)
class GridPoint:
    """One point of the grid, composed but not yet checked.

    Attributes:
        config: Every setting, as nested plain data.
        choices: The file chosen in each config group.
        overrides: The words from which Hydra itself would compose this point.
        label: The values that differ between the points, for progress and messages.
    """

    config: dict[str, Any]
    choices: dict[str, str]
    overrides: list[str]
    label: str


@dataclass(frozen=True)
class Grid:
    """Every combination of the values that a command sweeps."""

    rows: list[GridPoint]
    master: DictConfig  # what Hydra's launcher is set up from
    loader: ConfigLoaderImpl

    @property
    def on_cluster(self) -> bool:
        """Whether the jobs go to a scheduler, and not to local processes."""
        return "submitit" in self.master.hydra.launcher._target_


@dataclass(frozen=True)
class Sweep(Grid):
    """A grid whose points have been checked and made into jobs."""

    jobs: list[Job]  # one per row
    command: Command
    placing: list[str]  # the words that only say where to run and to log


def compose(words: Sequence[str], config_dir: str | Path | None = None) -> Sweep:
    """Returns the checked jobs that a command's words ask for, without repeats.

    Args:
        words: Hydra overrides, such as `["+sweep=mlp_10k", "seed=0,1"]`.
        config_dir: A folder of the user's own config files.

    Raises:
        SettingError: If any job could not run. Nothing has been written by then.
    """
    grid = expand(words, config_dir)
    rows: dict[str, GridPoint] = {}
    jobs: dict[str, Job] = {}
    runs = 0
    for row in grid.rows:
        job = make_job(row.config, row.choices)
        if not grid.on_cluster:
            check_memory(job, job.model.size_setting(row.config["model"]))
        check_parts(job)
        runs += len(job.seeds) * len(job.sizes or [0])
        if runs > MAX_RUNS:
            raise SettingError(f"seed: a sweep may have at most {MAX_RUNS:,} seeds times sizes")
        rows.setdefault(job.manifest.name, row)
        if jobs.setdefault(job.manifest.name, job).run_count != job.run_count:
            raise SettingError(
                "study.models: give one value; raising it later, with the same out, trains only "
                "the new models"
            )
    _refuse_idle_repetition([*jobs.values()])
    for key in ("out", "workers", "device"):
        if len({getattr(job.options, key) for job in jobs.values()}) > 1:
            raise SettingError(f"{key}: all jobs of a sweep must share one value")

    placing = [word for word in words if re.match(r"\+*(workers=|hydra|logger)", word)]
    typed = [word for word in words if word not in placing and not re.match(r"\+*out=", word)]
    overrides = dict(word.split("=", 1) for word in typed)
    command = Command(overrides, str(config_dir) if config_dir else None)
    return Sweep([*rows.values()], grid.master, grid.loader, [*jobs.values()], command, placing)


def _refuse_idle_repetition(jobs: Sequence[Job]) -> None:
    """Refuses a `task.repeated_size` that affects no run. Some runs may be without, as controls."""
    asking = [job for job in jobs if job.manifest.settings.get("task.repeated_size")]
    if not asking:
        return
    for job in asking:
        task = job.manifest.group("task")
        largest = max(job.sizes or [job.manifest.settings.get("study.max_size", math.inf)])
        if task["repeated_share"] and task["repeated_size"] < largest:
            return
    if task["repeated_share"]:
        remedy = f"it must be below the size, {largest}"
    else:
        remedy = "also give their share of each batch, as in task.repeated_share=0.5"
    raise SettingError(f"task.repeated_size={task['repeated_size']}: would do nothing; {remedy}")


# The grid


def expand(words: Sequence[str], config_dir: str | Path | None = None) -> Grid:
    """Composes a config for each point of the grid that the words describe, as `compose` does.

    Only the words' grammar and the names of groups and presets are checked.
    """
    if isinstance(words, str):
        raise SettingError(f"overrides: give a list, as in {words.split()}")
    composer = _Composer(words, config_dir)
    rows = [
        composer.grid_point(dict(zip(composer.axes, values, strict=True)))
        for values in itertools.product(*composer.axes.values())
    ]
    composer.master.out = rows[0].config["out"]
    return Grid(rows, composer.master, composer.loader)


class _Composer:
    """Composes the points of one command's grid. Hydra reads each choice of groups only once.

    Attributes:
        base: The words that all points share: the preset, and Hydra's own settings.
        master: The config that `base` gives.
        preset_axes: The overrides by which the preset sweeps, by key.
        axes: The text of each value that a key takes, whether it is swept or not.
    """

    def __init__(self, words: Sequence[str], config_dir: str | Path | None) -> None:
        self.loader = _loader(config_dir)
        self.parser = OverridesParser.create(self.loader)
        typed = self._by_key(words)
        if len({word for word in words if word.lstrip("+").startswith("sweep=")}) > 1:
            raise _several_presets()
        base_keys = [key for key in typed if key == "sweep" or key.startswith("hydra")]
        self.base = [_base_word(self.loader, typed.pop(key)) for key in base_keys]
        self.master = _load(self.loader, self.base)
        self.preset = self.master.hydra.runtime.choices.get("sweep")
        swept = self.master.hydra.sweeper.params or {}
        self.preset_axes = self._by_key([f"{key}={values}" for key, values in swept.items()])
        self.axes = self._axes(self.preset_axes | typed)
        self._groups = [key for key in self.axes if self.loader.get_group_options(key)]
        self._composed: dict[tuple[str, ...], tuple[DictConfig, dict[str, str], list[str]]] = {}
        self._parsed: dict[str, Any] = {}

    def grid_point(self, texts: dict[str, str]) -> GridPoint:
        """Composes the point at which each key has the value that `texts` gives it."""
        point = _with_objects_as_targets(texts)
        chosen = [f"{key}={_option(self.loader, key, point[key])}" for key in self._groups]
        config, choices, chosen = self._with_groups(chosen, "study._target_" in point)
        for key in self.preset_axes:  # a preset that sweeps models may sweep a key that some lack
            group, _, setting = key.partition(".")
            if setting and group in self.preset_axes and setting not in config[group]:
                del point[key]
        settings = {key: text for key, text in point.items() if key not in self._groups}
        values = {key: self._value(f"{key}={text}") for key, text in settings.items()}
        overrides = [f"+sweep={self.preset}"] if self.preset else []
        overrides += [*chosen, *(f"++{key}={text}" for key, text in settings.items())]
        varying = [key for key in texts if key in point and len(self.axes[key]) > 1]
        label = python_objects.with_names(" ".join(f"{key}={texts[key]}" for key in varying))
        return GridPoint(_resolve(config, _displaced(values) | values), choices, overrides, label)

    def _by_key(self, words: Sequence[str]) -> dict[str, Override]:
        """Parses overrides. They are keyed by name, so any spelling of a key replaces another."""
        overrides = [_parse(self.parser, word) for word in words]
        return {override.key_or_group: override for override in overrides}

    def _axes(self, overrides: dict[str, Override]) -> dict[str, list[str]]:
        """Returns the values of each key as text, with `out` and the groups that are implied."""
        for group in OWN_CODE_GROUPS:
            target = overrides.get(f"{group}._target_")
            if not target or group in overrides:
                continue
            if group != "study" or "=memlab." not in str(target.input_line):
                # The default's keys are not those of the user's class.
                overrides = self._by_key([f"{group}=custom"]) | overrides
        if "out" not in overrides:
            out = self.master.out or Path("results", self.preset or "default")
            overrides = overrides | self._by_key([f"out={out}"])
        axes = {key: _value_texts(override) for key, override in overrides.items()}
        if math.prod(map(len, axes.values())) > MAX_JOBS:
            longest = max(axes, key=lambda key: len(axes[key]))
            raise SettingError(f"{longest}: a sweep may have at most {MAX_JOBS:,} jobs")
        return axes

    def _value(self, word: str) -> Any:
        """Returns the Python value that an override sets."""
        if word not in self._parsed:
            self._parsed[word] = self.parser.parse_overrides([word])[0].value()
        return self._parsed[word]

    def _with_groups(
        self, chosen: list[str], has_study_target: bool
    ) -> tuple[DictConfig, dict[str, str], list[str]]:
        """Composes the preset with a choice of groups, such as `["model=gpt"]`.

        Returns:
            The config without Hydra's own part, the file of each group, and `chosen` with what
            a pretrained model implies.
        """
        key = tuple(chosen)
        if key not in self._composed:
            if not has_study_target:
                chosen = [*chosen, *self._implied_by_pretrained_model(chosen)]
            whole = self._preset_with(chosen) if chosen else self.master
            choices = {k: v for k, v in whole.hydra.runtime.choices.items() if "hydra" not in k}
            config = OmegaConf.masked_copy(whole, [str(top) for top in whole if top != "hydra"])
            _prefer_presets_budget(config, self.loader, choices["protocol"])
            self._composed[key] = config, choices, chosen
        return self._composed[key]

    def _implied_by_pretrained_model(self, chosen: Sequence[str]) -> list[str]:
        """Returns the groups that a pretrained model needs, where the user has not chosen them.

        Without a study it is fine-tuned. A study may have a protocol `STUDY_pretrained` for it.
        """
        if "model=pretrained" not in (*chosen, f"model={self.master.hydra.runtime.choices.model}"):
            return []
        words = [*self.base, *chosen]
        with _one_line(" ".join(words)):
            defaults = self.loader.compute_defaults_list("config", words, RunMode.RUN)
        named = defaults.overrides.override_choices
        if named.get("model") != "pretrained":
            return []
        if "study" not in named:
            return ["study=finetune"]
        protocol = f"{named['study']}_pretrained"
        has_protocol = self.preset or any(word.startswith("protocol=") for word in chosen)
        if not has_protocol and protocol in self.loader.get_group_options("protocol"):
            return [f"protocol={protocol}"]
        return []

    def _preset_with(self, chosen: Sequence[str]) -> DictConfig:
        """Composes the preset with the groups that were typed.

        Another study takes only the settings that it has, and keeps the preset's protocol unless
        it brings one of its own.
        """
        whole = _load(self.loader, [*self.base, *chosen])
        preset_choices = self.master.hydra.runtime.choices
        study = whole.hydra.runtime.choices["study"]
        if not self.preset or study in (preset_choices["study"], "custom"):
            return whole
        study_alone = _load(self.loader, [f"study={study}"])
        usual_protocol = _load(self.loader, []).hydra.runtime.choices["protocol"]
        brings_protocol = study_alone.hydra.runtime.choices["protocol"] != usual_protocol
        if not brings_protocol and not any(word.startswith("protocol=") for word in chosen):
            protocol = f"protocol={preset_choices['protocol']}"
            whole = _load(self.loader, [*self.base, *chosen, protocol])
        with open_dict(whole):
            for key in {*whole.study} - {*study_alone.study}:
                del whole.study[key]
        return whole


def _with_objects_as_targets(texts: dict[str, str]) -> dict[str, str]:
    """Rewrites a group whose value is an object from Python as a config file and a `_target_`.

    The file is `custom`, or for a subclass of a built-in component that component's.
    """
    point = dict(texts)
    for group in OWN_CODE_GROUPS:
        reference = texts.get(group, "").strip("'")
        if python_objects.is_reference(reference):
            definition = python_objects.find(reference, group)
            is_component = isinstance(definition, type) and issubclass(definition, Component)
            bases = definition.__mro__ if is_component else ()
            built_in = [base for base in bases if base.__module__.startswith("memlab.")]
            point[group] = getattr(built_in[0], "name", "custom") if built_in else "custom"
            point[f"{group}._target_"] = texts[group]
    return point


def _displaced(typed: dict[str, Any]) -> dict[str, None]:
    """Returns the settings to switch off, because the user has typed what takes their place."""
    return {other: None for key, other in DISPLACES.items() if typed.get(key) is not None}


def _prefer_presets_budget(config: DictConfig, loader: ConfigLoaderImpl, protocol: str) -> None:
    """Where a preset gives one kind of budget and its protocol the other, drops the protocol's."""
    composed = config.get("protocol")
    if isinstance(composed, DictConfig) and all(map(composed.get, BUDGETS)):
        plain = _load(loader, [f"protocol={protocol}"]).protocol
        composed.update({key: None for key in BUDGETS if plain.get(key) == composed[key]})


def _resolve(composed: DictConfig, settings: dict[str, Any]) -> dict[str, Any]:
    """Applies settings to a copy of a config, and returns it as plain data, interpolated."""
    for group in GROUPS:
        if isinstance(text := composed.get(group), str):
            raise SettingError(
                f"{group}: a file sets it to the text {text!r}; write each setting as 'key: value' "
                f"with a plain space, or choose one under defaults with 'override /{group}: NAME'"
            )
    config = copy.deepcopy(composed)
    for key, value in settings.items():
        top = key.split(".")[0]
        if top not in config:
            raise SettingError(f"{key}: no such setting{suggestion(top, _all_keys(config))}")
        with _one_line(key):
            OmegaConf.update(config, key, value, force_add=True)  # `build` refuses unknown keys
    try:
        resolved: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    except OmegaConfBaseException as error:
        raise SettingError(f"{error.full_key}: {str(error).splitlines()[0]}") from error
    return resolved


def _all_keys(config: DictConfig) -> list[str]:
    """Lists a config's keys down to the second level, as suggestions for a mistyped one."""
    tree: Any = OmegaConf.to_container(config)
    keys = [*tree, "sweep"]
    for group, node in tree.items():
        if isinstance(node, dict):
            keys += [f"{group}.{key}" for key in node if key != "_target_"]
    return keys


# Reading one word


def quoted(text: str) -> str:
    """Puts text in quotes, so that Hydra's grammar takes any of its characters as they are."""
    return QuotedString(text, Quote.single).with_quotes()


def _parse(parser: OverridesParser, word: str) -> Override:
    """Parses one `key=value`, and refuses in one line what Hydra cannot read or would misread."""
    key, equals, text = word.partition("=")
    is_path = key.lstrip("+") in PATH_KEYS
    if key.startswith("~"):
        raise SettingError(f"{word}: a setting cannot be deleted; set it to null")
    if not equals:
        raise SettingError(f"{word}: expected key=value, with no spaces outside quotes")
    if is_path and _is_misread_path(text):
        advice = _quoting_advice(key, text)
        raise SettingError(f"{word}: Hydra reads this as several values; {advice}")
    word = _with_quotes(key, text)
    try:
        return parser.parse_overrides([word])[0]
    except (HydraException, ValueError) as error:  # Python reads no number of 4,300 digits
        reason = str(error).splitlines()[0] if isinstance(error, HydraException) else "too long"
        advice = f"; {_quoting_advice(key, text)}" if is_path else ""
        raise SettingError(f"{word}: cannot be read ({reason}){advice}") from error


def _with_quotes(key: str, text: str) -> str:
    """Returns the word `key=text`, with quotes around paths, names and text that is not ASCII.

    Hydra's grammar lacks many letters and signs, unless they stand in quotes.
    """
    name = key.lstrip("+")
    if name == "out":  # a path is text, whatever Hydra's grammar makes of it
        path = re.sub(r"""^(['"])(.*)\1$""", r"\2", text)
        if not path:
            raise SettingError("out: give a folder")
        return f"out={quoted(str(Path(path).expanduser()))}"
    if name.startswith("names.") and text[:1] not in "'\"":
        return f"{key}={quoted(text)}"
    needs_quotes = (name in PATH_KEYS and text != "null") or not text.isascii()
    if needs_quotes and text[:1] not in "'\"$[":
        return f"{key}={','.join(map(quoted, text.split(',')))}"
    return f"{key}={text}"


def _is_misread_path(text: str) -> bool:
    """Whether the text names one file, which Hydra would take for a list or a sweep."""

    def exists(path: str) -> bool:
        return os.path.exists(os.path.expanduser(path))  # noqa: PTH110, PTH111 - never raises

    return exists(text) and (text.startswith("[") or not all(map(exists, text.split(","))))


def _quoting_advice(key: str, path: str) -> str:
    """Says how to write a path with signs in it, for both the shell and Hydra."""
    word = f"{key}={QuotedString(path, Quote.double).with_quotes()}"
    return f"for a file of that name, write {shlex.quote(word)}"


def _value_texts(override: Override) -> list[str]:
    """Returns the text of an override's value, or of each value that it sweeps."""
    if not override.is_sweep_override():
        return [override.get_value_element_as_str()]
    if not override.is_discrete_sweep():
        raise SettingError(f"{override.input_line}: give a list of values or a range()")
    with _one_line(str(override.input_line)):
        values = list(itertools.islice(override.sweep_string_iterator(), MAX_JOBS + 1))
    if not values:
        raise SettingError(f"{override.input_line}: has no values")
    return values


def _base_word(loader: ConfigLoaderImpl, override: Override) -> str:
    """Checks the choice of a preset, or one of Hydra's own settings, and returns its word."""
    key = override.key_or_group
    if key == "sweep" and override.is_sweep_override():
        raise _several_presets()
    if override.is_sweep_override() or key.startswith("hydra/sweeper"):
        raise SettingError(f"{key}: Hydra's own settings cannot be swept, nor its sweeper changed")
    text = override.get_value_element_as_str()
    if key == "sweep":
        return f"+sweep={_option(loader, key, text)}"
    if key == "hydra/launcher":
        if "slurm" in text and "submitit_slurm" not in loader.get_group_options(key):
            raise SettingError(f"{key}={text}: needs hydra-submitit-launcher, the `slurm` extra")
        _option(loader, key, text)
    if key in ("hydra.sweep.dir", "hydra.run.dir", "hydra.job.chdir"):
        raise SettingError(f"{key}: use out=DIR to choose where results go")
    return str(override.input_line)


def _several_presets() -> SettingError:
    """Returns the error for a command that names more than one preset."""
    return SettingError("+sweep: give one preset at a time; several may share one out=DIR")


def _option(loader: ConfigLoaderImpl, group: str, name: str) -> str:
    """Checks that a config group has a file of this name, and returns the name as Hydra has it."""
    if group == "callbacks" and name in ("[]", "null"):
        return "none"
    if group == "callbacks" and name.startswith("["):  # several at once
        names = filter(None, name.strip("[]").split(","))
        return f"[{','.join(_option(loader, group, one) for one in names)}]"
    options = loader.get_group_options(group, ObjectType.CONFIG)
    name = name.strip("'\"").removesuffix(".yaml")
    if name not in options:
        raise SettingError(f"{group}={name}: no such {group}{suggestion(name, options)}")
    return name


# Hydra


def _loader(config_dir: str | Path | None) -> ConfigLoaderImpl:
    """Sets Hydra up to read the built-in config files, and those in the user's `config_dir`."""
    setup_globals()
    version.setbase("1.3")
    JobRuntime().set("name", "memlab")
    search_path = create_config_search_path(str(CONF))
    folder = CONF if config_dir is None else Path(config_dir).expanduser().resolve()
    if folder != CONF:
        if not folder.is_dir():
            raise SettingError(f"--config-dir {config_dir}: no such folder")
        for built_in in CONF.rglob("*.yaml"):
            if (hidden := folder / built_in.relative_to(CONF)).exists():
                raise SettingError(f"--config-dir: {hidden} has a built-in file's name; rename it")
        search_path.prepend("command-line", f"file://{folder}", SearchPathQuery("schema"))
    return ConfigLoaderImpl(search_path)


def _load(loader: ConfigLoaderImpl, words: list[str]) -> DictConfig:
    """Has Hydra compose the config for some words, none of which sweeps."""
    with _one_line(" ".join(words)):
        return loader.load_configuration("config", words, RunMode.RUN)


@contextmanager
def _one_line(subject: str) -> Iterator[None]:
    """Turns an error of Hydra's or YAML's in the block into a SettingError about `subject`."""
    try:
        yield
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError) as error:
        reason = " ".join(str(error).split("\n\n")[0].split())
        raise SettingError(f"{subject}: {reason}") from error
