"""The options of `analyze`, and what the option `place` reads from a file's path."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import yaml

from memlab.config.settings import CONF, Between, Share, build, convert, suggestion
from memlab.errors import SettingError
from memlab.logs.cells import MAX_COUNT, read_count, read_size
from memlab.tasks.reading.table import folded

USAGE = "memlab analyze LOG [LOG ...] out=DIR"
Count = Annotated[int, Between(1, MAX_COUNT)]
PLACEHOLDER = re.compile(r"\{(size|seed|split|group)\}")
SETTINGS = ("seed", "size", "group")  # the roles that tell runs apart
WORDS = {"true": True, "false": False, "null": None}
# What logs call the two splits.
SPLIT_NAMES = dict.fromkeys(("training", "train"), "train")
SPLIT_NAMES |= dict.fromkeys(("validation", "valid", "val", "eval", "dev", "test"), "val")
# A size on its own, and one that may go on after a separator.
SIZE_PATTERNS = r"(?:0,)?\d+(?:[.e]\d+)*[kKM%]?", r"\d+(?:[.,e]\d+|[_ ]\d{3}(?!\d))*[kKM%]?"
MATCHES = {
    "seed": r"[^/]+?",
    "group": r"[^/]+?",
    "split": f"(?i:{'|'.join(SPLIT_NAMES)})",
}
# A star never begins or ends inside a number, or *{size} would read 5 from n0.25.
EDGE = r"(?!(?<=\d)[.e]?\d|(?<=\d[.e])\d)"
# What may follow a match: the rest of the path, or a log's suffix.
ENDING = r"(?:/.*|\.(?:[ct]sv|jsonl?|ndjson))?"


@dataclass(frozen=True, kw_only=True)
class Columns:
    """What the files call each column."""

    size: str = "size"
    seed: str = "seed"
    updates: str = "updates"
    val: str = "val"
    train: str | None = "train"
    epochs: str | None = None  # stands in for `updates`
    group: str | None = None  # tells apart the alternatives to compare
    split: str | None = None  # says of each row whether its accuracy is train's or val's

    @property
    def clock(self) -> str:
        """The role of the column that measures time: `epochs` or `updates`."""
        return "epochs" if self.epochs else "updates"


@dataclass(frozen=True, kw_only=True)
class LogOptions:
    """How to read the logs, and what stands in for the columns that they lack."""

    size: str | None = None
    seed: str | None = None
    place: str | None = None
    total: Count | None = None
    batch_size: Count | None = None
    percent: bool | None = None
    offset: Annotated[int, Between(0, MAX_COUNT)] | None = None
    horizon: Count | None = None
    baseline: str | None = None  # the group that the others are compared with

    @property
    def placeholders(self) -> list[str]:
        """The roles that `place` reads from a path."""
        return PLACEHOLDER.findall(self.place or "")


def checked_options(values: Mapping[str, Any]) -> LogOptions:
    """Returns the options with these values, or raises SettingError at the first wrong one."""
    known = ["out", "levels", *vars(LogOptions()), *(f"columns.{role}" for role in vars(Columns()))]
    if unknown := [key for key in values if key not in known]:
        raise SettingError(f"{unknown[0]}: no such option{suggestion(unknown[0], known)}")
    texts = {key: str(values[key]) for key in ("size", "baseline") if values.get(key) is not None}
    options = build(LogOptions, {**values, **texts})
    for key in ("total", "batch_size", "horizon", "size"):
        read = partial(read_size, total=options.total) if key == "size" else read_count
        try:
            if getattr(options, key):
                read(str(values[key]))  # which refuses 1.000, since it may mean a thousand
        except ValueError as error:
            raise SettingError(f"{key}={values[key]}: {error}") from None

    roles = [*options.placeholders, *(role for role in ("size", "seed") if getattr(options, role))]
    if options.place and (not options.placeholders or len(set(roles)) < len(roles)):
        raise SettingError(
            f"place={options.place}: needs {{size}}, {{seed}}, {{split}} or {{group}}, "
            "and each may be given only once"
        )
    return options


def checked_levels(levels: Sequence[float] | float | None) -> tuple[float, ...]:
    """Returns the accuracies to time, from 0 to 1; by default those of the crossing study."""
    if levels is None:
        levels = yaml.safe_load((CONF / "study" / "crossing.yaml").read_text())["levels"]
    return convert(levels, tuple[Share, ...], "levels")


def checked_columns(names: Mapping[str, str | None]) -> Columns:
    """Returns the columns with these names, by their roles. An unknown role is refused."""
    return build(Columns, names, "columns.")


def check_together(columns: Columns, options: LogOptions) -> None:
    """Raises SettingError if the columns and the options contradict each other."""
    if columns.epochs and columns.updates != Columns.updates:
        raise SettingError("columns.epochs: stands in for columns.updates; give one of the two")
    if columns.epochs and not options.batch_size:
        raise SettingError("batch_size: is needed to turn columns.epochs into updates")
    if options.batch_size and not columns.epochs:
        raise SettingError("batch_size: only turns epochs into updates; add columns.epochs=NAME")
    for role in "group", "split":
        if role in options.placeholders and getattr(columns, role):
            raise SettingError(f"columns.{role}: place gives a {role} too; use one of the two")
    roles = ["size", "seed", columns.clock, "val", "group", "split"]
    if not (columns.split or "split" in options.placeholders):  # or one column serves both splits
        roles.append("train")
    taken: dict[str, str] = {}
    for role in roles:
        if name := getattr(columns, role):
            first = taken.setdefault(folded(name), role)
            if first != role:
                raise SettingError(f"columns.{role}={name}: that is also the column for {first}")


def from_words(words: Sequence[str]) -> dict[str, Any]:
    """Turns a command line into `analyze`'s arguments. Hydra would refuse many names and paths."""
    files = []
    values = {}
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
    """Returns the value of an option as it was typed: a list, true, false, null or just text."""
    if key == "levels":
        try:
            return [float(level) for level in value.strip("[]").split(",")]
        except ValueError:
            raise SettingError(f"levels={value}: write shares, such as [0.5,0.98]") from None
    return WORDS.get(value.lower(), value) if key in ("percent", "columns.train") else value


def read_place(address: str, place: str) -> dict[str, str] | None:
    """Reads what a path says of its run, by a pattern such as `n{size}/*_seed_{seed}`.

    Returns:
        The text for each placeholder, or None if the path does not match.

    Raises:
        ValueError: If the path can be read in two ways, as `n500_123` can by `n{size}`.
    """
    plain, grouped = (_match(address, place, MATCHES | {"size": size}) for size in SIZE_PATTERNS)
    if plain and grouped and plain != grouped:
        raise ValueError(
            f"the size in its path could be {plain['size']} or {grouped['size']}; add what follows "
            "the size to place, as in {size}_*, or write the size without a separator"
        )
    return plain or grouped


def _match(address: str, place: str, matches: Mapping[str, str]) -> dict[str, str] | None:
    """Matches a path to `place`, by whole names and then by parts; nearest the file wins.

    `matches` has the regular expression for each placeholder.
    """
    pattern = ""
    for index, part in enumerate(PLACEHOLDER.split(place.strip("/"))):
        if index % 2:  # the parts alternate between plain text and a placeholder's role
            pattern += f"(?P<{part}>{matches[part]})"
        else:
            pattern += re.escape(part).replace(r"\*", f"{EDGE}[^/]*{EDGE}")
    # A part ends at a separator, or n{size} would read 1 from n1x5. A seed or a group may hold
    # separators itself, so one that ends the pattern runs to the end of the name.
    rest = "" if place.rstrip("/").endswith(("{seed}", "{group}")) else r"(?:[-_, ][^/]*)?"
    for names in pattern, rf"(?:[^/]*?[-_, ])?{pattern}{rest}":
        if match := re.fullmatch(f".*/{names}{ENDING}", address):
            return match.groupdict()
    return None
