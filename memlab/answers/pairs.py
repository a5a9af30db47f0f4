"""Finds which configurations can be compared: those that differ in one setting or one group."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pandas as pd

from memlab.answers import labels
from memlab.answers.formatting import quantity
from memlab.answers.labels import GROUPS, distinguishing, solved_by_budget, varying
from memlab.answers.tables import BUDGET_SETTINGS, Tables
from memlab.config.settings import suggestion
from memlab.errors import SettingError

# A measurement gets better when these are raised, or those lowered.
RAISED = (*BUDGET_SETTINGS, "study.max_size", "study.models")
LOWERED = ("protocol.eval_every", "study.resolution")
RATE = "protocol.lr"
NULL = "null"  # stands for a missing value, which cannot be compared or be a key
_SUFFIXES = {"k": "e3", "K": "e3", "M": "e6"}
# These change which trials are made and how they are watched, and not how a model learns.
_NOT_AUTOMATIC = ("study", "sweep", "protocol.eval_every", "protocol.double_budget")
_CHANGE_LEARNING = (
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
    """Pairs each configuration with its baseline.

    Args:
        results: The folder's tables.
        baselines: The settings that a user has asked about, each with its baseline if one is set.
        by: The only setting to pair along. By default, every one that varies.
    """
    settings = results.settings.drop(index=results.earlier_versions, errors="ignore")
    pairs: dict[frozenset[str], Pair] = {}
    for scope in _scopes(settings):
        varied = distinguishing(scope)
        chosen = [setting for setting in baselines if setting in settings]
        automatic = [setting for setting in varied if _is_compared_unasked(setting)]
        for setting in [by] if by else dict.fromkeys(chosen + automatic):
            if setting in varied:
                others = [other for other in varied if other != setting]
            else:
                others = distinguishing(scope, [setting])
            named = baselines.get(setting)
            baseline = named or _first_typed(results, setting)
            for pair in _along(scope, setting, others, baseline, insist=bool(named)):
                pairs.setdefault(frozenset((pair.first, pair.second)), pair)

    replaced = set() if by in (*RAISED, *LOWERED) else superseded(results)

    def is_stale(pair: Pair) -> bool:
        stale_sides = len({pair.first, pair.second} & replaced)
        is_about_effort = pair.setting in (*RAISED, *LOWERED) and pair.setting not in baselines
        return stale_sides == 2 or (stale_sides == 1 and is_about_effort)

    return [p for p in pairs.values() if not is_stale(p) and not _is_confounded(results, p)]


def other_differences(settings: pd.DataFrame, pair: Pair) -> list[str]:
    """Returns the settings beside the compared one that both sides have, with different values."""
    first, second = settings.loc[pair.first].dropna(), settings.loc[pair.second].dropna()
    shared = first.index.intersection(second.index, sort=False).drop(pair.setting, errors="ignore")
    return [column for column in shared if first[column] != second[column]]


def _is_confounded(results: Tables, pair: Pair) -> bool:
    """Says whether the two sides also differ in a setting that the user chose."""
    differing = set(other_differences(results.settings, pair))
    if "sweep" in differing:  # a preset may have chosen anything
        return bool(differing - {"sweep", "task.content"})
    sides = [results.configurations.get(key) for key in (pair.first, pair.second)]
    commands = [command for side in sides if side for command in side.commands]
    was_typed = any(command.typed(key) for command in commands for key in differing)
    return was_typed or "model.budget" in differing


def is_meant(settings: pd.DataFrame, column: str, value: Any, text: str) -> bool:
    """Says whether a setting's value is the one that a user means by typing `text`."""
    if isinstance(value, int | float) and not isinstance(value, bool):
        with suppress(ValueError):
            return float(text[:-1] + _SUFFIXES.get(text[-1:], text[-1:])) == value
    as_typed = str(value).lower() if isinstance(value, bool) else str(value)
    return text in (as_typed, shown(settings, column, value))


def values_of(settings: pd.DataFrame, column: str) -> dict[str, Any]:
    """Returns each configuration's value of a setting, with `NULL` for a missing one."""
    values = settings[column].astype(object)
    return {key: NULL if pd.isna(value) else value for key, value in values.items()}


def shown(settings: pd.DataFrame, column: str, value: Any) -> str:
    """Returns the display name of a value that `values_of` gave."""
    return labels.value_name(settings, column, None if value == NULL else value)


def axis_name(settings: pd.DataFrame, setting: str) -> str:
    """Returns the display name of a setting, or of `size`."""
    return "N" if setting == "size" else labels.setting_name(settings, setting)


def assignment(settings: pd.DataFrame, setting: str, value: Any) -> str:
    """Names one side of a comparison in a sentence, as in "dropout=0.1", "gpt" or "N = 500"."""
    if setting == "size":
        return f"N = {quantity(value)}"
    text = shown(settings, setting, value)
    is_a_group_of_logs = setting == "group" and not text[:1].isdigit()
    if setting in GROUPS or is_a_group_of_logs:
        return text
    return labels.assignment(settings, setting, None if value == NULL else value)


def _scopes(settings: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """Yields the sets of configurations to look for pairs in: all, each preset's and each choice's.

    A choice is of study, protocol, model and task. A setting may follow from another in one of
    these sets and not in the rest.
    """
    parts = [settings]
    for columns in ["sweep"], GROUPS:
        if present := [column for column in columns if column in settings]:
            parts += [part for _, part in settings.groupby(present, dropna=False)]
    yield from {tuple(part.index): part for part in parts if len(part) > 1}.values()


def _is_compared_unasked(setting: str) -> bool:
    """Says whether a setting changes how a model learns, and so is compared whenever it varies."""
    is_about_the_study = setting in _NOT_AUTOMATIC or setting.partition(".")[0] in _NOT_AUTOMATIC
    return setting in _CHANGE_LEARNING or not is_about_the_study


def _along(
    settings: pd.DataFrame, setting: str, others: list[str], baseline: str | None, insist: bool
) -> Iterator[Pair]:
    """Yields the pairs that differ in `setting` and agree in `others`.

    Args:
        settings: The configurations to pair.
        setting: What differs between the sides.
        others: The other settings that vary.
        baseline: The value that each other is set against, as a user would type it.
        insist: Whether to give no pairs where no configuration has that value. Otherwise the first
            one is the baseline there.
    """
    cells = {column: values_of(settings, column) for column in [setting, *others]}
    values = cells[setting]
    # A choice, such as a model or an optimizer, brings settings that the alternative lacks.
    brought = []
    if setting in GROUPS or setting.endswith("._target_"):
        brought = [column for column in others if column.startswith(f"{setting.split('.')[0]}.")]
    # An empty cell is a setting that a choice lacks, unless the same choice has it elsewhere.
    has = {(values[key], c) for c in brought for key in values if cells[c][key] != NULL}
    budgeted = set(settings.filter(["model.budget"]).dropna(how="all").index)
    widths = solved_by_budget(settings)

    def agree_in_what_both_have(first: str, second: str) -> bool:
        shared = [c for c in brought if (values[first], c) in has and (values[second], c) in has]
        if first in budgeted or second in budgeted:
            shared = [column for column in shared if column not in widths]
        return all(cells[column][first] == cells[column][second] for column in shared)

    families = defaultdict(list)
    for key in settings.index:
        families[tuple(cells[c][key] for c in others if c not in brought)].append(key)
    meant = {
        v for v in set(values.values()) if baseline and is_meant(settings, setting, v, baseline)
    }
    for family in families.values():
        firsts = [key for key in family if values[key] in meant]
        if not firsts and not insist:
            firsts = [key for key in family if values[key] == values[family[0]]]
        for first in firsts:
            for second in family:
                if values[second] != values[first] and agree_in_what_both_have(first, second):
                    yield Pair(setting, first, second, values[first], values[second])


def _first_typed(results: Tables, setting: str) -> str | None:
    """Returns the first value that a command lists for a setting, which is the default baseline."""
    for configuration in results.configurations.values():
        for command in configuration.commands:
            text = command.typed(setting) or command.typed(setting.removesuffix("._target_")) or ""
            if "," in text:
                return text.split(",")[0]
    return None


def superseded(results: Tables) -> set[str]:
    """Returns the configurations that a later command has replaced, so that the answer omits them.

    It may have had more budget, finer steps, a later revision of memlab, or the user's edited data
    or code. The values of a setting that a command sweeps are alternatives, so none is superseded.
    """
    replaced = set(results.earlier_versions)
    configurations = {k: c for k, c in results.configurations.items() if k not in replaced}
    signs = {key: 1 if key in RAISED else -1 for key in (*RAISED, *LOWERED)}
    signs = {key: sign for key, sign in signs.items() if key in results.settings}
    revisions = {
        key: sum(part.get("revision", 0) for part in configuration.manifest.recipe.values())
        for key, configuration in configurations.items()
    }
    is_effort_equal = all(results.settings[key].nunique(dropna=False) == 1 for key in signs)
    if len(configurations) < 2 or (is_effort_equal and len(set(revisions.values())) == 1):
        return replaced
    settings = results.settings.astype(object).loc[list(configurations)]
    commands = {
        key: {command.text() for command in c.commands} for key, c in configurations.items()
    }
    swept = {
        key: {setting for command in configuration.commands for setting in command.swept}
        for key, configuration in configurations.items()
    }
    effort = settings[list(signs)].astype("Float64").fillna(0) * list(signs.values())
    effort = effort.assign(revision=pd.Series(revisions))
    all_else = settings.drop(columns=[*signs, "sweep"], errors="ignore").map(str)
    for _, alike in effort.groupby(all_else.agg("\n".join, axis=1)):
        if len(alike) == 1:
            continue
        for key in alike.index:
            gains = alike - alike.loc[key]
            for better in alike.index[(gains >= 0).all(axis=1) & (gains > 0).any(axis=1)]:
                raised = set(gains.columns[gains.loc[better] > 0])
                are_alternatives = commands[key] & commands[better] or raised & (
                    swept[key] | swept[better]
                )
                if "revision" in raised or not are_alternatives:
                    replaced.add(key)
    return replaced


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
    if by not in meant:
        if len(meant) != 1:
            fault = "has only one value here" if by in settings else "no such setting"
            raise SettingError(f"by={by}: {fault}{suggestion(by, meant or differing)}")
        (by,) = meant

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
