"""Finds which configurations can be compared: those that differ in one setting or one group."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pandas as pd

from memlab.answers.formatting import quantity
from memlab.answers.labels import (
    GROUPS,
    RANK,
    distinguishing,
    setting_name,
    solved_by_budget,
    value_name,
    varying,
)
from memlab.answers.tables import BUDGET_SETTINGS, Tables
from memlab.config.settings import suggestion
from memlab.errors import SettingError

# A measurement gets better when these are raised, or those lowered.
RAISED = (*BUDGET_SETTINGS, "study.max_size")
LOWERED = ("protocol.eval_every", "study.resolution")
RATE = "protocol.lr"
_SUFFIXES = {"k": "e3", "K": "e3", "M": "e6"}
# These change which trials are made and how they are watched, and not how a model learns.
_NOT_AUTOMATIC = ("study", "sweep", "protocol.eval_every", "protocol.double_budget")
_OF_A_SECOND_STAGE = (
    "study.new_size",
    "study.new_updates",
    "study.new_lr",
    "study.new_warmup",
    "study.replay",
)


@dataclass(frozen=True)
class Pair:
    """Two configurations that differ in one setting."""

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
        if {pair.first, pair.second} & set(results.earlier_versions):
            return True
        sides = {pair.first, pair.second} & outdone
        about_effort = pair.setting in (*RAISED, *LOWERED) and pair.setting not in baselines
        return len(sides) == 2 or bool(sides and about_effort)

    return [p for p in found.values() if not is_stale(p) and not _is_confounded(results, p)]


def other_differences(settings: pd.DataFrame, pair: Pair) -> list[str]:
    """The settings beside the compared one that both sides have, with different values."""
    first, second = settings.loc[pair.first].dropna(), settings.loc[pair.second].dropna()
    return [c for c in first.index if c != pair.setting and c in second and first[c] != second[c]]


def _is_confounded(results: Tables, pair: Pair) -> bool:
    """Whether the two sides also differ in a setting that the user chose."""
    differing = set(other_differences(results.settings, pair))
    if "sweep" in differing:  # a preset may have chosen anything
        return bool(differing - {"sweep", "task.content"})
    sides = (results.configurations.get(key) for key in (pair.first, pair.second))
    commands = [command for side in sides if side for command in side.commands]
    return "model.budget" in differing or any(c.typed(key) for c in commands for key in differing)


def is_meant(settings: pd.DataFrame, column: str, value: Any, text: str) -> bool:
    """Whether a setting's value is the one that a user means by `text`."""
    if isinstance(value, int | float) and not isinstance(value, bool):
        with suppress(ValueError):
            return float(text[:-1] + _SUFFIXES.get(text[-1:], text[-1:])) == value
    typed = str(value).lower() if isinstance(value, bool) else str(value)
    return text in (typed, shown(settings, column, value))


def shown(settings: pd.DataFrame, column: str, value: Any) -> str:
    """A setting's value as it is shown to the reader. The word null stands for a missing one."""
    return value_name(settings, column, None if value == "null" else value)


def axis_name(settings: pd.DataFrame, setting: str) -> str:
    """Returns the display name of a setting, or of `size`."""
    return "N" if setting == "size" else setting_name(settings, setting)


def assignment(settings: pd.DataFrame, setting: str, value: Any) -> str:
    """Names one value of a setting in a sentence, as in "dropout=0.1", "SGD" or "N = 500"."""
    if setting == "size":
        return f"N = {quantity(value)}"
    text = shown(settings, setting, value)
    if setting == RANK and text in ("null", str(value)):
        return "full fine-tuning" if value == "null" else f"LoRA of rank {text}"
    is_a_choice = setting in GROUPS or setting.endswith("._target_")
    is_a_name = setting == "group" and not text[:1].isdigit()
    return text if is_a_choice or is_a_name else f"{setting_name(settings, setting)}={text}"


def values_of(settings: pd.DataFrame, column: str) -> dict[str, Any]:
    """Each configuration's value, or the word null."""
    return {key: "null" if pd.isna(v) else v for key, v in settings[column].astype(object).items()}


def _scopes(settings: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """The sets of configurations to look for pairs in: all, each preset's, and each choice's.

    A choice is of study, protocol, model and task. A setting may follow from another in one of
    these sets and not in the rest.
    """
    parts = [settings]
    for columns in ["sweep"], GROUPS:
        if present := [column for column in columns if column in settings]:
            parts += [own for _, own in settings.groupby(present, dropna=False)]
    yield from {tuple(part.index): part for part in parts if len(part) > 1}.values()


def _is_about_the_study(setting: str) -> bool:
    is_listed = setting in _NOT_AUTOMATIC or setting.partition(".")[0] in _NOT_AUTOMATIC
    return is_listed and setting not in _OF_A_SECOND_STAGE  # those do change how it learns


def _along(
    settings: pd.DataFrame, axis: str, others: list[str], wanted: str | None, insist: bool
) -> Iterator[Pair]:
    """The pairs that differ in `axis` and agree in `others`, each with the baseline `wanted`.

    Where no configuration has that value, the first one is the baseline, unless told to `insist`.
    """
    # A choice, such as a model or an optimizer, brings settings that the alternative lacks.
    is_choice = axis in GROUPS or axis.endswith("._target_")
    brought = [c for c in others if is_choice and c.startswith(f"{axis.split('.')[0]}.")]
    cells = {column: values_of(settings, column) for column in [axis, *others]}
    values = cells[axis]
    # An empty cell is a setting that a choice lacks, unless the same choice has it elsewhere.
    has = {(values[k], c) for c in brought for k in values if cells[c][k] != "null"}
    budgeted = set(settings.filter(["model.budget"]).dropna(how="all").index)
    widths = solved_by_budget(settings)

    def alike(a: str, b: str) -> bool:
        shared = (c for c in brought if {(values[a], c), (values[b], c)} <= has)
        solved = widths if budgeted & {a, b} else ()
        return all(cells[c][a] == cells[c][b] for c in shared if c not in solved)

    families = defaultdict(list)
    for key in settings.index:
        families[tuple(cells[c][key] for c in others if c not in brought)].append(key)
    named = {v for v in set(values.values()) if wanted and is_meant(settings, axis, v, wanted)}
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
    commands = (command for each in results.configurations.values() for command in each.commands)
    texts = (
        command.typed(axis) or command.typed(axis.removesuffix("._target_")) or ""
        for command in commands
    )
    return next((text.split(",")[0] for text in texts if "," in text), None)


def superseded(results: Tables) -> set[str]:
    """The configurations that a later command has run again, with more budget or finer steps.

    So are those that a later revision of memlab has trained again.

    Two values that one command sweeps are alternatives, so neither supersedes the other.
    """
    if len(results.configurations) < 2:
        return set()
    settings = results.settings.astype(object).loc[list(results.configurations)]
    signs = {key: 1 if key in RAISED else -1 for key in (*RAISED, *LOWERED) if key in settings}
    merit = settings[list(signs)].astype("Float64").fillna(0) * list(signs.values())
    rest = settings.drop(columns=[*signs, "sweep"], errors="ignore").map(str)
    commands = {
        key: {c.text() for c in each.commands} for key, each in results.configurations.items()
    }
    revisions = {
        key: sum(part.get("revision", 0) for part in each.manifest.recipe.values())
        for key, each in results.configurations.items()
    }
    merit = merit.assign(revision=pd.Series(revisions))
    found = set(results.earlier_versions)
    for _, alike in merit.groupby(rest.agg("\n".join, axis=1)):
        for key in alike.index if len(alike) > 1 else ():
            gains = alike - alike.loc[key]
            better = alike.index[(gains >= 0).all(axis=1) & (gains > 0).any(axis=1)]
            if any(
                not commands[key] & commands[b] or revisions[b] > revisions[key] for b in better
            ):
                found.add(key)
    return found


def checked_setting(results: Tables, by: str | None, baseline: str | None) -> str:
    """Checks the arguments of `compare`, and returns the full name of the setting `by`."""
    settings = results.settings
    differing = distinguishing(settings)
    if not differing:
        raise SettingError("compare: every configuration here has the same settings")
    if by is None and len(differing) > 1:
        raise SettingError(f"by: give the setting to compare; choose from {', '.join(differing)}")
    by = by or differing[0]
    meant = [c for c in varying(settings) if f".{c}".endswith((f".{by}", f".{by}._target_"))]
    if by not in meant and len(meant) != 1:
        fault = "has only one value here" if by in settings else "no such setting"
        raise SettingError(f"by={by}: {fault}{suggestion(by, meant or differing)}")
    by = by if by in meant else meant[0]

    values = list(dict.fromkeys(values_of(settings, by).values()))
    if baseline is not None and not any(is_meant(settings, by, v, baseline) for v in values):
        names = ", ".join(shown(settings, by, value) for value in values)
        raise SettingError(f"baseline={baseline}: is not a value of {by}; choose from {names}")
    if not find_pairs(results, {by: baseline}, by):
        others = ", ".join(distinguishing(settings, [by]))
        raise SettingError(
            f"by={by}: no two configurations differ in that alone; they also differ in {others}"
        )
    return by
