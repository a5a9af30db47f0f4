"""Finds the pairs of configurations that differ in one setting or one group."""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pandas as pd

from memlab.answers.labels import GROUPS, distinguishing, value_name
from memlab.answers.superseded import LOWERED, RAISED, superseded
from memlab.answers.tables import Tables

_SUFFIXES = {"k": "e3", "K": "e3", "M": "e6"}
_SOLVED = ("model.hidden_size", "model.d_ff")  # from model.budget, if it is given
# These change which trials are made and how they are watched, and not how a model learns.
_NOT_AUTOMATIC = ("study", "sweep", "protocol.eval_every", "protocol.double_budget")


@dataclass(frozen=True)
class Pair:
    setting: str
    first: str  # the configuration that has the baseline
    second: str
    baseline: Any
    value: Any


def find_pairs(
    results: Tables, baselines: Mapping[str, str | None], by: str | None = None
) -> list[Pair]:
    """Each configuration with its baseline, along `by` or else along every setting that varies.

    `baselines` has the settings that a user has asked about, each with its baseline if one is set.
    """
    settings = results.settings
    found: dict[frozenset[str], Pair] = {}
    for scope in _scopes(settings):
        axes = distinguishing(scope)
        automatic = [axis for axis in axes if not _is_about_the_study(axis)]
        chosen = [axis for axis in baselines if axis in settings]
        for axis in [by] if by else dict.fromkeys(chosen + automatic):
            rest = [a for a in axes if a != axis] if axis in axes else distinguishing(scope, [axis])
            given = baselines.get(axis)
            for pair in _along(
                scope, axis, rest, given or _first_typed(results, axis), bool(given)
            ):
                found.setdefault(frozenset((pair.first, pair.second)), pair)
    outdone = set() if by in (*RAISED, *LOWERED) else superseded(results)

    def is_stale(pair: Pair) -> bool:
        sides = {pair.first, pair.second} & outdone
        about_effort = pair.setting in (*RAISED, *LOWERED) and pair.setting not in baselines
        return len(sides) == 2 or bool(sides and about_effort)

    return [p for p in found.values() if not is_stale(p) and not _is_confounded(results, p)]


def other_differences(settings: pd.DataFrame, pair: Pair) -> list[str]:
    """The settings beside the compared one that both sides have, with different values."""
    first, second = settings.loc[pair.first].dropna(), settings.loc[pair.second].dropna()
    return [c for c in first.index if c != pair.setting and c in second and first[c] != second[c]]


def _is_confounded(results: Tables, pair: Pair) -> bool:
    """Whether the sides also differ in something that was chosen, and is no mere default."""
    differing = set(other_differences(results.settings, pair))
    if "sweep" in differing:  # a preset may have chosen anything
        return bool(differing - {"sweep", "task.content"})
    sides = (results.configurations.get(key) for key in (pair.first, pair.second))
    typed = {key for side in sides if side for key, _ in _typed(side.commands)}
    return bool(differing & {*typed, "model.budget"})


def _typed(commands: Iterable[str]) -> Iterator[tuple[str, str]]:
    for command in dict.fromkeys(commands):
        for word in shlex.split(command):
            key, _, text = word.lstrip("+").partition("=")
            yield key, text


def matches(settings: pd.DataFrame, column: str, value: Any, text: str) -> bool:
    """Whether a setting's value is the one that a user means by `text`."""
    if isinstance(value, int | float) and not isinstance(value, bool):
        with suppress(ValueError):
            return float(text[:-1] + _SUFFIXES.get(text[-1:], text[-1:])) == value
    typed = str(value).lower() if isinstance(value, bool) else str(value)
    return text in (typed, shown(settings, column, value))


def shown(settings: pd.DataFrame, column: str, value: Any) -> str:
    """A pair's value or baseline by its display name."""
    return value_name(settings, column, None if value == "null" else value)


def values_of(settings: pd.DataFrame, column: str) -> dict[str, Any]:
    """Each configuration's value, or the word null."""
    return {key: "null" if pd.isna(v) else v for key, v in settings[column].astype(object).items()}


def _scopes(settings: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """All, then each sweep and each kind of job: a setting may follow from another in one only."""
    parts = [settings]
    for columns in ["sweep"], GROUPS:
        if present := [column for column in columns if column in settings]:
            parts += [own for _, own in settings.groupby(present, dropna=False)]
    yield from {tuple(part.index): part for part in parts if len(part) > 1}.values()


def _is_about_the_study(setting: str) -> bool:
    return setting in _NOT_AUTOMATIC or setting.partition(".")[0] in _NOT_AUTOMATIC


def _along(
    settings: pd.DataFrame, axis: str, others: list[str], wanted: str | None, insist: bool
) -> Iterator[Pair]:
    """The pairs along one axis. Unless told to `insist`, the first value may stand for `wanted`."""
    # A choice, such as a model or an optimizer, brings settings that the alternative lacks.
    is_choice = axis in GROUPS or axis.endswith("._target_")
    brought = [c for c in others if is_choice and c.startswith(f"{axis.split('.')[0]}.")]
    cells = {column: values_of(settings, column) for column in [axis, *others]}
    values = cells[axis]
    # An empty cell is a setting that a choice lacks, unless the same choice has it elsewhere.
    has = {(values[k], c) for c in brought for k in values if cells[c][k] != "null"}
    budgeted = set(settings.filter(["model.budget"]).dropna(how="all").index)

    def alike(a: str, b: str) -> bool:
        shared = (c for c in brought if {(values[a], c), (values[b], c)} <= has)
        solved = _SOLVED if budgeted & {a, b} else ()
        return all(cells[c][a] == cells[c][b] for c in shared if c not in solved)

    families = defaultdict(list)
    for key in settings.index:
        families[tuple(cells[c][key] for c in others if c not in brought)].append(key)
    named = {v for v in set(values.values()) if wanted and matches(settings, axis, v, wanted)}
    for family in families.values():
        chosen = [key for key in family if values[key] in named]
        if not chosen and not insist:
            chosen = [key for key in family if values[key] == values[family[0]]]
        for a in chosen:
            for b in family:
                if values[b] != values[a] and alike(a, b):
                    yield Pair(axis, a, b, values[a], values[b])


def _first_typed(results: Tables, axis: str) -> str | None:
    """The first value that a command lists for a setting."""
    commands = (text for each in results.configurations.values() for text in each.commands)
    lists = (text for key, text in _typed(commands) if key == axis and "," in text)
    return next((text.split(",")[0] for text in lists), None)
