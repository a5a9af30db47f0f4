"""Typed settings: checked when built, and reduced to the values that name a trial."""

import dataclasses
import difflib
import functools
import os
import re
import sys
import types
from collections.abc import Mapping
from decimal import Decimal
from pathlib import Path
from typing import (
    Annotated,
    Any,
    ClassVar,
    Literal,
    TypeVar,
    Union,
    get_args,
    get_origin,
    get_type_hints,
)

from memlab.config import user_code
from memlab.config.user_code import UserCode
from memlab.errors import MemlabError, SettingError

T = TypeVar("T")

MAX_SIZE = 10_000_000
COUNT = re.compile(r"([-+]?\d[\d_]*(?:\.\d*)?(?:[eE][-+]?\d{1,2})?)([kKM]?)")
MULTIPLIERS = {"": 1, "k": 10**3, "K": 10**3, "M": 10**6}

# A wheel has conf/ inside the package; a checkout has it beside, and may be installed editable.
_PACKAGE = Path(__file__).resolve().parents[1]
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").exists() else _PACKAGE.parent / "conf"


@dataclasses.dataclass(frozen=True)
class Between:
    """Inclusive limits, attached to a number with `Annotated`."""

    low: float
    high: float


Size = Annotated[int, Between(1, MAX_SIZE)]
Share = Annotated[float, Between(1e-9, 1)]


def not_in_name(**options: Any) -> Any:
    """Marks a setting that tables show, but that is left out of the hash that names a trial."""
    return dataclasses.field(metadata={"in_name": False}, **options)


def added_later(old_behaviour: Any) -> Any:
    """Marks a new setting. At its old value it stays out of names, so stored trials are reused."""
    return dataclasses.field(default=old_behaviour, metadata={"omitted_at": old_behaviour})


@dataclasses.dataclass(frozen=True, kw_only=True)
class Component:
    """A model, task, protocol or study: a frozen dataclass whose fields are its settings."""

    name: ClassVar[str]
    revision: ClassVar[int] = 1  # raise it when behaviour changes, so stale trials are not reused
    origin: ClassVar[UserCode | None] = None  # set on a user's subclass

    def identity(self) -> dict[str, Any]:
        """Returns the values that enter a trial's name, as plain data."""
        values: dict[str, Any] = {"name": self.name, "revision": self.revision}
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            has_old_value = value == field.metadata.get("omitted_at", dataclasses.MISSING)
            if field.metadata.get("in_name", True) and not has_old_value:
                values[field.name] = value.identity() if isinstance(value, UserCode) else value
        if self.origin:
            values |= {"target": self.origin.target, "source": self.origin.source}
        return values

    def settings(self) -> dict[str, Any]:
        """Returns every value as plain data, under the key that sets it within its group."""
        values: dict[str, Any] = {"_target_": self.origin.target} if self.origin else {}
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if isinstance(value, UserCode):
                prefix = value.key.partition(".")[2].removesuffix("_target_")
                values |= dotted({"_target_": value.target, **value.arguments}, prefix)
            elif isinstance(value, dict):
                values |= dotted(value, f"{field.name}.")
            elif field.type != UserCode | None:
                values[field.name] = list(value) if isinstance(value, tuple) else value
        return values


def dotted(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Flattens nested settings into one mapping, whose keys are `prefix` and their dotted names."""
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        if isinstance(value, dict):
            flat |= dotted(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def build(cls: type[T], values: Mapping[str, Any], prefix: str = "") -> T:
    """Builds a settings dataclass from plain values, converting each to its field's type.

    Args:
        cls: The dataclass.
        values: A value for each field that has no default.
        prefix: What stands before a field's name in an error message, such as `model.`.

    Raises:
        SettingError: If a key is unknown or missing, or a value does not fit its field.
    """
    fields = {field.name: field for field in dataclasses.fields(cls)}  # type: ignore[arg-type]
    for key in values:
        if key not in fields:
            raise SettingError(f"{prefix}{key}: no such setting{suggestion(key, list(fields))}")
    for key, field in fields.items():
        if key not in values and field.default is field.default_factory is dataclasses.MISSING:
            raise SettingError(f"{prefix}{key}: a value is required")
    kinds = _field_types(cls)  # type: ignore[arg-type]
    return cls(**{key: convert(value, kinds[key], prefix + key) for key, value in values.items()})


@functools.cache
def _field_types(cls: Any) -> dict[str, Any]:
    """Returns the annotated type of each field of a dataclass, by the field's name."""
    fields = dataclasses.fields(cls)
    if any(isinstance(field.type, str) for field in fields):  # `from __future__ import annotations`
        return get_type_hints(cls, include_extras=True)
    return {field.name: field.type for field in fields}


def suggestion(word: str, choices: list[str]) -> str:
    """Returns the end of a message about a mistyped word: the nearest choice, or else all."""
    close = [choice for choice in choices if choice.endswith(f".{word}")]
    close = close or difflib.get_close_matches(str(word), choices, n=1)
    return f"; did you mean {close[0]}?" if close else f"; choose from {', '.join(choices)}"


def convert(value: Any, kind: Any, key: str) -> Any:
    """Converts a setting's value to the annotated type `kind`.

    A tuple type stands for a set: one value or a list of them becomes a sorted tuple without
    repeats.

    Raises:
        SettingError: If the value does not fit the type. The message starts with `key`.
    """
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Union, types.UnionType):  # only ever `X | None`; a table's empty cell is null
        return None if value in (None, "") else convert(value, arguments[0], key)
    if origin is Annotated:
        number = convert(value, arguments[0], key)
        limits = arguments[1]
        if not limits.low <= number <= limits.high:
            raise SettingError(f"{key}={value}: must be from {limits.low:,} to {limits.high:,}")
        return number
    if origin is Literal:
        if value not in arguments:
            choices = ", ".join(str(choice).lower() for choice in arguments)
            raise SettingError(f"{key}={value}: choose from {choices}")
        return value
    if origin is dict:
        if not isinstance(value, dict):
            raise SettingError(f"{key}={value}: set its keys one by one, as in {key}.NAME=VALUE")
        return value
    if origin is tuple:
        items = value if isinstance(value, list | tuple) else [value]
        if not items:
            raise SettingError(f"{key}=[]: give at least one value")
        return tuple(sorted({convert(item, arguments[0], key) for item in items}))
    if kind is UserCode:
        if isinstance(value, UserCode):
            return value
        return user_code.load(value if isinstance(value, dict) else {"_target_": value}, key)
    if kind is int:
        return count(value, key)
    if kind is float:
        return _finite_number(value, key)
    if kind is str and type(value) in (str, int):
        return str(value)
    if kind is bool and isinstance(value, bool):
        return value
    expected = {str: "text", bool: "true or false"}[kind]
    raise SettingError(f"{key}={value}: must be {expected}")


def _finite_number(value: Any, key: str) -> float:
    """Reads the value of the setting `key` as a finite number, which may stand in quotes."""
    if isinstance(value, str) and COUNT.fullmatch(value) and value[-1].isdigit():
        value = float(value)
    if type(value) in (int, float) and abs(value) <= sys.float_info.max:
        return float(value)
    if type(value) is int:
        raise SettingError(f"{key}: the number is too large")
    raise SettingError(f"{key}={value}: must be a number")


def memory_limit() -> int:
    """Returns the bytes that this process may use: the machine's memory, or a lower `ulimit -v`.

    Raises:
        MemlabError: On Windows. Every job is checked against this limit before it starts, so this
            is where training on Windows is refused.
    """
    if sys.platform == "win32":
        raise MemlabError("training needs Linux or macOS; on Windows, run memlab under WSL")
    import resource  # Windows has none, and `--help` must work there

    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    cap, _ = resource.getrlimit(resource.RLIMIT_AS)
    return installed if cap == resource.RLIM_INFINITY else min(cap, installed)


def count(value: Any, key: str) -> int:
    """Reads the setting `key` as a whole number, written as 5000, 5_000, 5e3, 5k or 5K."""
    if match := COUNT.fullmatch(str(value)):
        number = Decimal(match[1].replace("_", "")) * MULTIPLIERS[match[2]]
        if number == number.to_integral_value():
            return int(number)
    raise SettingError(f"{key}={value}: must be a whole number, such as 5000, 5e3 or 5k")


def preset_descriptions() -> dict[str, str]:
    """Returns what each built-in preset is for, by name, from the second line of its file."""
    files = sorted(CONF.joinpath("sweep").glob("*.yaml"))
    return {
        file.stem: file.read_text(encoding="utf-8").splitlines()[1].removeprefix("# ")
        for file in files
    }
