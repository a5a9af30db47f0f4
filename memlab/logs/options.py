"""The options of `analyze`, from Python or from the command line's words."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import yaml

from memlab.errors import SettingError
from memlab.logs.cells import MAX_COUNT, read_count
from memlab.presets import CONF
from memlab.settings import Between, Share, build, convert, suggestion

USAGE = "memlab analyze curves.csv [more.csv ...] out=DIR"
Count = Annotated[int, Between(1, MAX_COUNT)]
WORDS = {"true": True, "false": False, "null": None}


@dataclass(frozen=True, kw_only=True)
class Columns:
    """What the files call each column."""

    size: str = "size"
    seed: str = "seed"
    updates: str = "updates"
    val: str = "val"
    train: str | None = "train"


@dataclass(frozen=True, kw_only=True)
class Options:
    size: Count | None = None
    seed: str | None = None
    place: str | None = None
    percent: bool | None = None
    offset: Annotated[int, Between(0, MAX_COUNT)] | None = None
    horizon: Count | None = None


def checked_options(values: Mapping[str, Any]) -> Options:
    known = ["out", "levels", *vars(Options()), *(f"columns.{role}" for role in vars(Columns()))]
    for key in values.keys() - known:
        raise SettingError(f"{key}: no such option{suggestion(key, known)}")
    for key in values.keys() & {"size", "horizon"}:
        try:
            if isinstance(values[key], str):
                read_count(values[key], least=1)
        except ValueError as error:
            raise SettingError(f"{key}={values[key]}: {error}") from None
    return build(Options, values)


def checked_levels(levels: Sequence[float] | float | None) -> tuple[float, ...]:
    if levels is None:
        levels = yaml.safe_load((CONF / "study" / "crossing.yaml").read_text())["levels"]
    return convert(levels, tuple[Share, ...], "levels")


def checked_columns(names: Mapping[str, str | None]) -> Columns:
    columns = build(Columns, names, "columns.")
    roles: dict[str, str] = {}
    for role, name in vars(columns).items():
        if name and (other := roles.setdefault(folded(name), role)) != role:
            raise SettingError(f"columns.{role}={name}: that is also the column for {other}")
    return columns


def folded(name: str) -> str:
    return " ".join(name.split()).casefold()


def from_words(words: Sequence[str]) -> dict[str, Any]:
    """The arguments of `analyze`. Hydra's grammar would refuse many column names and paths."""
    files, values = [], {}
    for word in words:
        key, equals, value = word.partition("=")
        if not equals or "/" in key or Path(word).is_file():  # as in size=5k/seed=0/metrics.csv
            files.append(word)
        elif key in values:
            raise SettingError(f"{key}: given twice")
        else:
            quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
            values[key] = value[1:-1] if quoted else _typed(key, value)
    if not files or not values.get("out") or {"files", "columns"} & set(values):
        raise SettingError(f"analyze: write {USAGE} [columns.val=NAME ...]")
    mapped = [key for key in values if key.startswith("columns.")]
    columns = {key.removeprefix("columns."): values.pop(key) for key in mapped}
    return {"files": files, "columns": columns, **values}


def _typed(key: str, value: str) -> Any:
    if key == "levels":
        try:
            return [float(level) for level in value.strip("[]").split(",")]
        except ValueError:
            raise SettingError(f"levels={value}: write shares, such as [0.5,0.98]") from None
    return WORDS.get(value.lower(), value) if key in ("percent", "columns.train") else value
