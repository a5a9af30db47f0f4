"""Turns the arguments of `memlab.run` into overrides, so that a call runs just as a command does.

Data and a loaded language model are saved under `out`, and the overrides name those files. Any
other object is registered, and they hold a reference to it.
"""

import copy
import dataclasses
import functools
import importlib
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from memlab.config import python_objects
from memlab.config.fingerprint import VERSIONED
from memlab.config.settings import Component, dotted
from memlab.errors import SettingError
from memlab.sweep import compose
from memlab.sweep.compose import OWN_CODE_GROUPS, Sweep

DATA_FOLDER = "data"
BASE_MODEL_FOLDER = "base"
PLAIN_TEXT = re.compile(r"[A-Za-z_/][\w./-]*|\d[\d.]*[kKM%]", re.ASCII)
KEYWORDS = ("null", "true", "false", "inf", "nan")  # Hydra would not read these as text


@dataclass(frozen=True, eq=False)
class Call:
    """The keyword arguments of one call of `memlab.run`, whose docstring describes them."""

    study: Any = None
    model: Any = None
    tokenizer: Any = None
    data: Any = None
    validation: Any = None
    target: str | int | None = None
    settings: Mapping[str, Any] | None = None
    sweep: Mapping[str, Any] | None = None
    out: str | Path | None = None

    @property
    def is_empty(self) -> bool:
        """Whether the call has overrides alone."""
        return all(value is None for value in vars(self).values())

    def compose(self, overrides: Sequence[str], config_dir: str | Path | None) -> Sweep:
        """Returns the checked jobs that this call asks for, together with some overrides."""
        if isinstance(overrides, Mapping):
            raise SettingError("overrides: give a list of words, and a dict as settings=")
        if self.is_empty or isinstance(overrides, str):  # which is refused there
            return compose.compose(overrides, config_dir)
        fixed, swept = self._fixed_values(), self._swept_values()
        words = [
            *overrides,
            *(_word(key, [value]) for key, value in fixed.items()),
            *(_word(key, values) for key, values in swept.items()),
        ]
        typed_keys = [_key_of(word) for word in overrides]
        keys = [*dict.fromkeys(typed_keys), *map(_key_of, words[len(overrides) :])]
        _refuse_repeats(keys)

        out = Path(self.out or compose.expand(words, config_dir).master.out).expanduser()
        with _leaving_nothing_if_refused(out), _advising_a_sweep(fixed):
            saved = self._save_language_model(out) | self._save_data(out)
            _refuse_repeats([*keys, *saved])
            models = [fixed.get("model"), *_without_names(swept.get("model", []))]
            if "task.standardize" not in keys and self._keeps_numbers_for(models):
                saved["task.standardize"] = False
            words += [_word(key, [value]) for key, value in saved.items()]
            sweep = compose.compose(words, config_dir)
        return _with_python_command(sweep, fixed, swept)

    def _fixed_values(self) -> dict[str, Any]:
        """Returns the settings that are not swept, by key, with `study`, `model` and `out`."""
        if not isinstance(self.settings or {}, Mapping):
            raise SettingError("settings: give a dict, as in {'protocol.lr': 1e-2}")
        values = dotted(self.settings or {})
        model = None if self._has_language_model else self.model
        named = {"study": self.study, "model": model, "out": self.out}
        named = {key: value for key, value in named.items() if value is not None}
        _refuse_repeats([*named, *values])
        values = named | values
        for group in OWN_CODE_GROUPS:
            if isinstance(component := values.get(group), Component):
                values = _settings_of(component, group) | values | {group: type(component)}
        return values

    def _swept_values(self) -> dict[str, Any]:
        """Returns the values of each key of `sweep`: a list, or a dict of objects by name."""
        if not isinstance(self.sweep or {}, Mapping):
            raise SettingError(
                "sweep: give a dict of lists, as in {'protocol.lr': [1e-3, 1e-2]}; "
                "a preset is an override, as in memlab.run(['+sweep=mlp_10k'])"
            )
        swept = {}
        for key, given in (self.sweep or {}).items():
            values = _as_plain(given)
            has_names = isinstance(values, Mapping) and all(map(callable, values.values()))
            if not (has_names or isinstance(values, list)) or not values:
                raise SettingError(f"sweep: give {key} a list of values, and not {given!r}")
            swept[key] = values
        return swept

    @property
    def _has_language_model(self) -> bool:
        """Whether `model` is to be fine-tuned as a causal language model of `transformers`."""
        return self.tokenizer is not None or _is_language_model(self.model)

    def _save_language_model(self, out: Path) -> dict[str, Any]:
        """Saves a loaded language model, and returns the settings that name it; {} if none."""
        if not self._has_language_model:
            return {}
        from memlab.models.pretrained.in_memory import save_loaded  # it imports torch

        return save_loaded(out / BASE_MODEL_FOLDER, self.model, self.tokenizer)

    def _save_data(self, out: Path) -> dict[str, Any]:
        """Saves the data, and returns the settings of the task that reads it; {} if none."""
        if self.data is None:
            if self.validation is not None or self.target is not None:
                raise SettingError("data: validation= and target= need it")
            return {}
        from memlab.tasks.in_memory import save_data  # it imports pandas

        return save_data(out / DATA_FOLDER, self.data, self.validation, self.target)

    def _keeps_numbers_for(self, models: Sequence[Any]) -> bool:
        """Whether these models must get the data's numbers as they are, and not standardized.

        A module's weights were trained on such numbers, and arrays were prepared for the user's
        own model. Only a table's columns, each in its own unit, still need scaling.
        """
        if self.data is None:
            return False
        if hasattr(self.data, "columns") or hasattr(self.data, "to_pandas"):
            return any(map(_is_module, models))
        return any(map(callable, models))


def _word(key: str, values: Sequence[Any] | Mapping[str, Any]) -> str:
    """Writes the override that gives a key one value, or sweeps it over several."""
    if key == "out":
        return f"out={','.join(map(str, values))}"
    texts = _texts(key, values)
    is_code = any(map(callable, _without_names(values)))
    if is_code and key not in (*OWN_CODE_GROUPS, "metrics") and not key.endswith("._target_"):
        key += "._target_"
    return f"{key}={','.join(texts)}"


def _texts(key: str, values: Sequence[Any] | Mapping[str, Any]) -> list[str]:
    """Writes each of a setting's values in Hydra's grammar, and gives each object its own name."""
    if isinstance(values, Mapping):
        names = [str(name) for name in values]
    else:
        usual = [_name_of(value, key) for value in values]
        names = [
            f"{name}_{number}" if usual.count(name) > 1 else name
            for number, name in enumerate(usual, 1)
        ]
    texts = [
        _text(key, value, name) for value, name in zip(_without_names(values), names, strict=True)
    ]
    hashes = [text.partition("@")[2] for text in texts if python_objects.REFERENCE.search(text)]
    if len(set(hashes)) < len(hashes):
        raise SettingError(
            f"{key}: two of these are the same. Lambdas that are made in a loop all see its last "
            "value; use functools.partial, or a default as in lambda width=width: ..."
        )
    return texts


def _text(key: str, value: Any, name: str) -> str:
    """Writes one value in Hydra's grammar. An object is registered under `name`."""
    value = _as_plain(value)
    if value is None:
        return "null"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        return repr(value)
    if isinstance(value, str):
        is_plain = PLAIN_TEXT.fullmatch(value) and value.lower() not in KEYWORDS
        return value if is_plain else compose.quoted(value.replace("${", r"\${"))
    if isinstance(value, list):
        return f"[{','.join(_texts(key, value))}]"
    if value is ...:
        raise SettingError(f"{key}: put your own in the place of the dots")
    if not callable(value):
        raise SettingError(
            f"{key}: cannot be a {type(value).__name__}; give a number, text, a list, a function, "
            "a class or a torch module"
        )
    if _is_language_model(value):
        raise SettingError(f"{key}: give a loaded language model as model=, with tokenizer=")
    if public_name := _public_name(key, value):
        return public_name
    if _is_module(value):
        value = _snapshot(key, value)
    return compose.quoted(python_objects.register(value, name))


def _as_plain(value: Any) -> Any:
    """Converts a value to one that a config can hold: a path to text, an array to a list."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, tuple | range):
        return list(value)
    if hasattr(value, "tolist") and not callable(value):
        return value.tolist()
    return value


def _name_of(value: Any, key: str) -> str:
    """Returns what tables call an object: its own name, its class's, or else its setting's."""
    if isinstance(value, functools.partial):
        return _name_of(value.func, key)
    name = getattr(value, "__name__", type(value).__name__)
    return name if name.isidentifier() else key.removesuffix("._target_").rpartition(".")[2]


def _public_name(key: str, value: Any) -> str | None:
    """Returns the command line's name for a class of memlab's or PyTorch's; None for any other."""
    if not isinstance(value, type) or value.__module__.partition(".")[0] not in VERSIONED:
        return None
    if key in OWN_CODE_GROUPS:
        return getattr(value, "name", None) if issubclass(value, Component) else None
    name = value.__name__
    parts = value.__module__.split(".")
    for length in range(1, len(parts) + 1):
        module = ".".join(parts[:length])
        if vars(importlib.import_module(module)).get(name) is value:
            return f"{module}.{name}"
    return None


def _snapshot(key: str, module: Any) -> Any:
    """Copies a module as it is now, to the CPU, so that the user may go on training their own."""
    try:
        return copy.deepcopy(module).cpu().train()
    except Exception as error:
        raise SettingError(
            f"{key}: this module cannot be copied ({str(error).splitlines()[0]}); "
            "give a function that builds it"
        ) from error


def _settings_of(component: Component, group: str) -> dict[str, Any]:
    """Returns the settings from which an instance of a study, task or model is built again."""
    names = [field.name for field in dataclasses.fields(component) if field.init]
    others = [name for name in vars(component) if not hasattr(type(component), name)]
    if unknown := sorted(set(others) - set(names)):
        raise SettingError(
            f"{group}: its attribute {unknown[0]} would be lost; make it a field of a "
            "@dataclass(frozen=True, kw_only=True)"
        )
    return dotted({name: getattr(component, name) for name in names}, f"{group}.")


def _is_module(value: Any) -> bool:
    """Whether this is a built `nn.Module`. It does not import torch to find out."""
    return any(cls.__module__ == "torch.nn.modules.module" for cls in type(value).__mro__)


def _is_language_model(value: Any) -> bool:
    """Whether this is a built model of `transformers` or `peft`."""
    return any(cls.__name__ in ("PreTrainedModel", "PeftModel") for cls in type(value).__mro__)


def _without_names(values: Sequence[Any] | Mapping[str, Any]) -> list[Any]:
    """Returns the values of a swept key, which may have been given by name."""
    return list(values.values() if isinstance(values, Mapping) else values)


def _key_of(word: str) -> str:
    """Returns the setting that an override is for, however it is spelled."""
    return word.partition("=")[0].lstrip("+")


def _refuse_repeats(keys: Sequence[str]) -> None:
    """Refuses a setting that two of a call's arguments give, since one would be ignored."""
    for key in keys:
        if keys.count(key) > 1:
            hint = "; data= sets it" if key.partition(".")[0] == "task" else ""
            raise SettingError(f"{key}: two arguments of memlab.run give it{hint}")


@contextmanager
def _leaving_nothing_if_refused(out: Path) -> Iterator[None]:
    """Deletes the copies of data and models that the block saved, if it raises a SettingError."""
    folders = [out / DATA_FOLDER, out / BASE_MODEL_FOLDER]
    new_folders = [folder for folder in (*folders, out, *out.parents) if not folder.exists()]
    patterns = [f"{DATA_FOLDER}/data-*", f"{DATA_FOLDER}/validation-*"]
    patterns.append(f"{BASE_MODEL_FOLDER}/{'[0-9a-f]' * 20}")
    before = {path for pattern in patterns for path in out.glob(pattern)}
    try:
        yield
    except SettingError:
        for path in {path for pattern in patterns for path in out.glob(pattern)} - before:
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()
        for folder in new_folders:
            with suppress(OSError):  # it was never made, or another command is using it
                folder.rmdir()
        raise


@contextmanager
def _advising_a_sweep(fixed: Mapping[str, Any]) -> Iterator[None]:
    """Adds the remedy to the error for a list in `settings` where one value is wanted."""
    try:
        yield
    except SettingError as error:
        key, _, rest = str(error).partition("=")
        if isinstance(_as_plain(fixed.get(key)), list) and re.match(r"\[.+\]: must be", rest):
            raise SettingError(f"{error}; to try each value, give it in sweep=") from None
        raise


def _with_python_command(sweep: Sweep, fixed: dict[str, Any], swept: dict[str, Any]) -> Sweep:
    """Makes the sweep's command a call of `memlab.run`, if no shell could name its objects."""
    overrides = sweep.command.overrides
    with_objects = [key for key, text in overrides.items() if python_objects.REFERENCE.search(text)]
    if not with_objects:
        return sweep

    def sources(values: dict[str, Any]) -> dict[str, str]:
        keys = [key for key in values if {key, f"{key}._target_"} & set(with_objects)]
        return {key: _source(values[key]) for key in keys}

    in_settings, in_sweep = sources(fixed), sources(swept)
    arguments = [
        f"{key}={in_settings.pop(key)}" for key in ("study", "model") if key in in_settings
    ]
    for name, entries in ("settings", in_settings), ("sweep", in_sweep):
        if entries:
            arguments.append(f"{name}={_dict_source(entries)}")
    plain = {key: text for key, text in overrides.items() if key not in with_objects}
    plain |= dict(word.split("=", 1) for word in sweep.placing)  # they go within the call
    command = dataclasses.replace(sweep.command, overrides=plain, arguments=arguments)
    return dataclasses.replace(sweep, command=command, placing=[])


def _source(value: Any) -> str:
    """Writes a value as Python source. An object that has no name of its own becomes `...`."""
    value = _as_plain(value)
    if isinstance(value, list):
        return f"[{', '.join(map(_source, value))}]"
    if isinstance(value, Mapping):
        return _dict_source({name: _source(item) for name, item in value.items()})
    if not callable(value):
        return repr(value)
    name = getattr(value, "__name__", "")
    return name if name.isidentifier() else "..."


def _dict_source(sources: Mapping[str, str]) -> str:
    """Writes a dict as Python source, given the source of each of its values."""
    return "{" + ", ".join(f"{key!r}: {source}" for key, source in sources.items()) + "}"
