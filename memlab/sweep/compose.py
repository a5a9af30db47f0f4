"""Turns overrides into checked jobs.

This stands in for Hydra's sweeper, which composes every job anew (0.2 s each), launches finished
jobs too, and lets `++key` or `+sweep=a,b` silently change the grid.
"""

import copy
import functools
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

from memlab.config.settings import CONF, memory_limit, suggestion
from memlab.errors import SettingError
from memlab.report.logger_base import logger_settings
from memlab.store.trial import BUDGETS, Command
from memlab.study import Study
from memlab.sweep.jobs import make_job, size_setting
from memlab.training.components import BUILT_IN_METRICS
from memlab.training.job import GROUPS, Job

MAX_JOBS = 10_000
MAX_RUNS = 1_000_000
PATH_KEYS = ("task.path", "task.validation_path", "task.new_path", "study.text")
DISPLACES = {
    "protocol.max_epochs": "protocol.max_updates",
    "protocol.max_updates": "protocol.max_epochs",
    "protocol.lr_search": "protocol.lr",
}


@dataclass(frozen=True)
class GridPoint:
    """One point of the grid, composed but not yet checked."""

    config: dict[str, Any]
    choices: dict[str, str]
    overrides: list[str]
    label: str  # the values that differ between rows


@dataclass(frozen=True)
class Grid:
    """Every combination of the values that a command sweeps."""

    rows: list[GridPoint]
    master: DictConfig  # what Hydra's launcher is set up from
    loader: ConfigLoaderImpl

    @property
    def on_cluster(self) -> bool:
        return "submitit" in self.master.hydra.launcher._target_


@dataclass(frozen=True)
class Sweep(Grid):
    """A grid whose points have been checked and made into jobs."""

    jobs: list[Job]  # one per row
    command: Command
    placing: list[str]  # the words that only say where to run and to log


def compose(words: Sequence[str], config_dir: str | Path | None = None) -> Sweep:
    """The checked jobs that a command's words ask for."""
    grid = expand(words, config_dir)
    unique: dict[str, tuple[GridPoint, Job]] = {}
    runs = 0
    for row in grid.rows:
        job = make_job(row.config, row.choices)
        if not grid.on_cluster:
            check_memory(job, size_setting(job.model, row.config))
        check_parts(job)
        if (runs := runs + len(job.seeds) * len(job.sizes or [0])) > MAX_RUNS:
            raise SettingError(f"seed: a sweep may have at most {MAX_RUNS:,} seeds times sizes")
        unique.setdefault(job.manifest.name, (row, job))
    rows, jobs = (list(column) for column in zip(*unique.values(), strict=True))
    _refuse_idle_repeats(jobs)
    for key in ("out", "workers", "device"):
        if len({getattr(job.options, key) for job in jobs}) > 1:
            raise SettingError(f"{key}: all jobs of a sweep must share one value")
    placing = [word for word in words if re.match(r"\+*(workers=|hydra|logger)", word)]
    typed = [word for word in words if word not in placing and not re.match(r"\+*out=", word)]
    overrides = dict(word.split("=", 1) for word in typed)
    command = Command(overrides, str(config_dir) if config_dir else None)
    return Sweep(rows, grid.master, grid.loader, jobs, command, placing)


def _refuse_idle_repeats(jobs: Sequence[Job]) -> None:
    """Refuses repetition that no run would have. Some runs may be without, as controls."""
    asking = [job for job in jobs if job.manifest.settings.get("task.repeated_size")]
    for job in asking:
        task = job.manifest.group("task")
        largest = max(job.sizes or [job.manifest.settings.get("study.max_size", math.inf)])
        if task["repeated_share"] and task["repeated_size"] < largest:
            return
    if asking:
        remedy = "also give their share of each batch, as in task.repeated_share=0.5"
        raise SettingError(
            f"task.repeated_size={task['repeated_size']}: would do nothing; "
            + (f"it must be below the size, {largest}" if task["repeated_share"] else remedy)
        )


def expand(words: Sequence[str], config_dir: str | Path | None = None) -> Grid:
    """A composed config for each point of the grid that the words describe."""
    if isinstance(words, str):
        raise SettingError(f"overrides: give a list, as in {words.split()}")
    loader = _loader(config_dir)
    parser = OverridesParser.create(loader)
    given = {override.key_or_group: override for override in (_parse(parser, w) for w in words)}
    presets = [word for word in words if word.lstrip("+").startswith("sweep=")]
    if len(set(presets)) > 1 or ("sweep" in given and given["sweep"].is_sweep_override()):
        raise SettingError("+sweep: give one preset at a time; several may share one out=DIR")
    fixed = {
        key: given.pop(key) for key in list(given) if key == "sweep" or key.startswith("hydra")
    }
    for key, override in fixed.items():
        if override.is_sweep_override() or key.startswith("hydra/sweeper"):
            raise SettingError(
                f"{key}: Hydra's own settings cannot be swept, nor its sweeper changed"
            )
    base = [_hydra_word(loader, override) for override in fixed.values()]
    master = _load(loader, base)
    name = master.hydra.runtime.choices.get("sweep")

    # Keyed by name, so that any spelling of a key replaces the preset's axis.
    preset_axes = (master.hydra.sweeper.params or {}).items()
    swept = {o.key_or_group: o for o in (_parse(parser, f"{k}={v}") for k, v in preset_axes)}
    axes = swept | given
    for group in ("model", "task", "study", "logger"):
        target = axes.get(f"{group}._target_")
        built_in = group == "study" and "=memlab." in str(target and target.input_line)
        if target and group not in axes and not built_in:  # the default's keys are not its own
            axes = {group: _parse(parser, f"{group}=custom")} | axes
    if "out" not in axes:
        axes["out"] = _parse(parser, f"out={master.out or Path('results', name or 'default')}")
    values = {key: _values(override) for key, override in axes.items()}
    if math.prod(map(len, values.values())) > MAX_JOBS:
        longest = max(values, key=lambda key: len(values[key]))
        raise SettingError(f"{longest}: a sweep may have at most {MAX_JOBS:,} jobs")

    groups = [key for key in values if loader.get_group_options(key)]
    parsed = {
        (key, text): parser.parse_overrides([f"{key}={text}"])[0].value()
        for key in values
        for text in values[key]
    }
    composed: dict[tuple[str, ...], tuple[DictConfig, dict[str, str]]] = {}
    implied = functools.cache(functools.partial(_implied_study, loader, tuple(base)))
    rows = []
    for combination in itertools.product(*values.values()):
        point = dict(zip(values, combination, strict=True))
        chosen = tuple(f"{key}={_option(loader, key, point[key])}" for key in groups)
        pretrained = "model=pretrained" in (*chosen, f"model={master.hydra.runtime.choices.model}")
        if pretrained and "study._target_" not in axes:
            chosen += implied(chosen)
        if chosen not in composed:
            whole = _with_choices(loader, base, chosen, master) if chosen else master
            choices = {k: v for k, v in whole.hydra.runtime.choices.items() if "hydra" not in k}
            task_keys = [key for key in whole if key != "hydra"]
            composed[chosen] = OmegaConf.masked_copy(whole, list(map(str, task_keys))), choices
            _prefer_presets_budget(composed[chosen][0], loader, choices["protocol"])
        for key in swept:  # a preset that sweeps models may sweep a key that only some have
            group, _, setting = key.partition(".")
            if setting and group in swept and setting not in composed[chosen][0][group]:
                del point[key]
        settings = {key: text for key, text in point.items() if key not in groups}
        typed = {key: parsed[key, text] for key, text in settings.items()}
        config = _resolve(composed[chosen][0], _displaced(typed) | typed)
        overrides = [f"+sweep={name}"] * bool(name) + list(chosen)
        overrides += [f"++{key}={text}" for key, text in settings.items()]
        label = " ".join(f"{key}={text}" for key, text in point.items() if len(values[key]) > 1)
        rows.append(GridPoint(config, composed[chosen][1], overrides, label))
    master.out = rows[0].config["out"]
    return Grid(rows, master, loader)


def _implied_study(
    loader: ConfigLoaderImpl, base: Sequence[str], chosen: Sequence[str]
) -> tuple[str, ...]:
    """The word for a pretrained model's own study, unless the command or its preset names one."""
    with _one_line(" ".join(words := [*base, *chosen])):
        named = loader.compute_defaults_list(
            "config", words, RunMode.RUN
        ).overrides.override_choices
    return ("study=finetune",) * (named.get("model") == "pretrained" and "study" not in named)


def _with_choices(
    loader: ConfigLoaderImpl, base: list[str], chosen: Sequence[str], preset: DictConfig
) -> DictConfig:
    """Composes a preset with the groups that were typed.

    Another study takes only the settings that it has, and keeps the preset's protocol unless it
    brings one of its own.
    """
    whole, before = _load(loader, [*base, *chosen]), preset.hydra.runtime.choices
    study = whole.hydra.runtime.choices["study"]
    if "sweep" not in before or study in (before["study"], "custom"):
        return whole
    alone, typed = _load(loader, [f"study={study}"]), {word.split("=")[0] for word in chosen}
    usual = _load(loader, []).hydra.runtime.choices["protocol"]
    if "protocol" not in typed and alone.hydra.runtime.choices["protocol"] == usual:
        whole = _load(loader, [*base, *chosen, f"protocol={before['protocol']}"])
    with open_dict(whole):
        for key in {*whole.study} - {*alone.study}:
            del whole.study[key]
    return whole


def _displaced(typed: dict[str, Any]) -> dict[str, None]:
    """The settings to switch off, because the user has typed what takes their place."""
    return {other: None for key, other in DISPLACES.items() if typed.get(key) is not None}


def _prefer_presets_budget(config: DictConfig, loader: ConfigLoaderImpl, protocol: str) -> None:
    """Where a preset gives one kind of budget and its protocol the other, drops the protocol's."""
    if isinstance(own := config.get("protocol"), DictConfig) and all(map(own.get, BUDGETS)):
        plain = _load(loader, [f"protocol={protocol}"]).protocol
        own.update({key: None for key in BUDGETS if plain.get(key) == own[key]})


def _loader(config_dir: str | Path | None) -> ConfigLoaderImpl:
    setup_globals()
    version.setbase("1.3")
    JobRuntime().set("name", "memlab")
    search_path = create_config_search_path(str(CONF))
    if config_dir is not None and (folder := Path(config_dir).expanduser().resolve()) != CONF:
        if not folder.is_dir():
            raise SettingError(f"--config-dir {config_dir}: no such folder")
        for built_in in CONF.rglob("*.yaml"):
            if (hidden := folder / built_in.relative_to(CONF)).exists():
                raise SettingError(f"--config-dir: {hidden} has a built-in file's name; rename it")
        search_path.prepend("command-line", f"file://{folder}", SearchPathQuery("schema"))
    return ConfigLoaderImpl(search_path)


def _parse(parser: OverridesParser, word: str) -> Override:
    key, equals, text = word.partition("=")
    if key.startswith("~"):
        raise SettingError(f"{word}: a setting cannot be deleted; set it to null")
    if not equals:
        raise SettingError(f"{word}: expected key=value, with no spaces outside quotes")
    if key.lstrip("+") in PATH_KEYS and _misread_path(text):
        raise SettingError(f"{word}: Hydra reads this as several values; {_quoting(key, text)}")
    if key.lstrip("+") == "out":  # a path is text, whatever Hydra's grammar makes of it
        path = re.sub(r"""^(['"])(.*)\1$""", r"\2", text)
        if not path:
            raise SettingError("out: give a folder")
        word = f"out={_quoted(str(Path(path).expanduser()))}"
    elif key.lstrip("+").startswith("names.") and text[:1] not in "'\"":
        word = f"{key}={_quoted(text)}"
    elif (key.lstrip("+") in PATH_KEYS and text != "null") or not text.isascii():
        # Hydra's grammar lacks many letters and signs, unless they stand in quotes.
        word = word if text[:1] in "'\"$[" else f"{key}={','.join(map(_quoted, text.split(',')))}"
    try:
        return parser.parse_overrides([word])[0]
    except (HydraException, ValueError) as error:  # Python reads no number of 4,300 digits
        reason = str(error).splitlines()[0] if isinstance(error, HydraException) else "too long"
        advice = f"; {_quoting(key, text)}" if key.lstrip("+") in PATH_KEYS else ""
        raise SettingError(f"{word}: cannot be read ({reason}){advice}") from error


def _misread_path(text: str) -> bool:
    """Whether it names one file, which Hydra would take for a list or a sweep."""

    def exists(path: str) -> bool:
        return os.path.exists(os.path.expanduser(path))  # noqa: PTH110, PTH111 - never raises

    return exists(text) and (text.startswith("[") or not all(map(exists, text.split(","))))


def _quoting(key: str, path: str) -> str:
    word = f"{key}={QuotedString(path, Quote.double).with_quotes()}"
    return f"for a file of that name, write {shlex.quote(word)}"


def _quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def _values(override: Override) -> list[str]:
    if not override.is_sweep_override():
        return [override.get_value_element_as_str()]
    if not override.is_discrete_sweep():
        raise SettingError(f"{override.input_line}: give a list of values or a range()")
    with _one_line(str(override.input_line)):
        values = list(itertools.islice(override.sweep_string_iterator(), MAX_JOBS + 1))
    if not values:
        raise SettingError(f"{override.input_line}: has no values")
    return values


def _hydra_word(loader: ConfigLoaderImpl, override: Override) -> str:
    key, text = override.key_or_group, override.get_value_element_as_str()
    if key == "sweep":
        return f"+sweep={_option(loader, key, text)}"
    if key == "hydra/launcher":
        if "slurm" in text and "submitit_slurm" not in loader.get_group_options(key):
            raise SettingError(f"{key}={text}: needs hydra-submitit-launcher, the `slurm` extra")
        _option(loader, key, text)
    if key in ("hydra.sweep.dir", "hydra.run.dir", "hydra.job.chdir"):
        raise SettingError(f"{key}: use out=DIR to choose where results go")
    return str(override.input_line)


def _option(loader: ConfigLoaderImpl, group: str, name: str) -> str:
    if group == "callbacks" and name in ("[]", "null"):
        return "none"
    if group == "callbacks" and name.startswith("["):  # several at once
        names = filter(None, name.strip("[]").split(","))
        return f"[{','.join(_option(loader, group, one) for one in names)}]"
    options = loader.get_group_options(group, ObjectType.CONFIG)
    if (name := name.strip("'\"").removesuffix(".yaml")) not in options:
        raise SettingError(f"{group}={name}: no such {group}{suggestion(name, options)}")
    return name


def _load(loader: ConfigLoaderImpl, words: list[str]) -> DictConfig:
    with _one_line(" ".join(words)):
        return loader.load_configuration("config", words, RunMode.RUN)


def _resolve(composed: DictConfig, settings: dict[str, Any]) -> dict[str, Any]:
    for group in GROUPS:
        if isinstance(text := composed.get(group), str):
            raise SettingError(
                f"{group}: a file sets it to the text {text!r}; write each setting as 'key: value' "
                f"with a plain space, or choose one under defaults with 'override /{group}: NAME'"
            )
    config = copy.deepcopy(composed)
    for key, value in settings.items():
        if (top := key.split(".")[0]) not in config:
            raise SettingError(f"{key}: no such setting{suggestion(top, _all_keys(config))}")
        with _one_line(key):
            OmegaConf.update(config, key, value, force_add=True)  # `build` refuses unknown keys
    try:
        resolved: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    except OmegaConfBaseException as error:
        raise SettingError(f"{error.full_key}: {str(error).splitlines()[0]}") from error
    return resolved


def _all_keys(config: DictConfig) -> list[str]:
    tree: Any = OmegaConf.to_container(config)
    groups = {group: node for group, node in tree.items() if isinstance(node, dict)}
    return [*tree, "sweep", *(f"{g}.{k}" for g in groups for k in groups[g] if k != "_target_")]


@contextmanager
def _one_line(subject: str) -> Iterator[None]:
    try:
        yield
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError) as error:
        reason = " ".join(str(error).split("\n\n")[0].split())
        raise SettingError(f"{subject}: {reason}") from error


def check_parts(job: Job) -> None:
    """Tries the logger's settings, optimizer, metrics and callbacks, so that none fails later."""
    logger, columns = logger_settings(job.logger), set[str]()
    if job.protocol.optimizer or job.metrics or job.callbacks:
        from memlab.training import fit, measuring, solo  # they import torch

        solo.check_optimizer(job)
        columns = measuring.check_metrics(job)
        fit.make_callbacks(job, logger.enabled)
    assert isinstance(job.study, Study)
    for wanted in job.study.wanted_columns():
        if wanted not in (known := [*_plain_columns(job), *sorted(columns), *BUILT_IN_METRICS]):
            choices = ", ".join(dict.fromkeys(known))
            raise SettingError(f"study.measure={wanted}: no such measure; choose from {choices}")


def _plain_columns(job: Job) -> Iterator[str]:
    """What the curves of a job's task hold without any metric."""
    yield from ("loss", "suffix") if job.task.suffix_bits else ("loss",)
    training = job.task.training_set(job.seeds[0], min(job.sizes or [1]))
    for split, examples in ("train", training), ("val", job.task.validation_set()):
        if examples:
            yield from (split, *(f"{split}_{name}" for name in examples.subsets))


def check_memory(job: Job, setting: str) -> None:
    """Refuses a model that this machine cannot train. `setting` is the one that made it large."""
    needed, limit = job.model.count_bytes(job.shape), memory_limit()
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
