"""Short names that tell configurations apart, such as "hidden_size=32, lr=0.01".

The functions here take `settings`: a table with a row for each configuration, and a column for each
setting under its dotted name. A folder's display names, which replace any setting's name or value,
are in `settings.attrs["names"]`.
"""

import re
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

import pandas as pd

GROUPS = ("study", "protocol", "model", "task")
# Settings whose default depends on the choice made in another group.
BORROWED = ("protocol.lr", "model.dropout", "study.max_size")
RANK = "model.lora.rank"
# The tables give these as an optimizer really uses them, which may be not at all.
OPTIMIZER = "protocol.optimizer._target_"
USED_BY_OPTIMIZER = ("protocol.beta1", "protocol.beta2", "protocol.eps", "protocol.weight_decay")
# Where a language model that was given from Python is kept, within a results folder.
SAVED_FROM_MEMORY = r".*/base/[0-9a-f]{20}$"
WIDTHS = ("hidden_size", "d_ff", "intermediate_size", "ffn_dim", "decoder_ffn_dim")


def varying(settings: pd.DataFrame) -> list[str]:
    """Returns the settings that have more than one value."""
    columns = zip(settings, settings.to_numpy(object).T, strict=True)
    return [column for column, values in columns if len(pd.unique(values)) > 1]


def solved_by_budget(settings: pd.DataFrame) -> list[str]:
    """Returns the model's widths, which follow from `model.budget` where one is given."""
    widths = list(WIDTHS)
    if "model.budget_solves" in settings:
        widths += list(settings["model.budget_solves"].dropna())
    return [
        column for column in settings if column.startswith("model.") and short(column) in widths
    ]


def distinguishing(settings: pd.DataFrame, known: Sequence[str] = ()) -> list[str]:
    """Returns the settings that tell the configurations apart, besides the `known` ones.

    A setting that only follows from others, such as a width from a budget, is left out. Any other
    stays even if the rows differ without it, or its effect would pass for another's.
    """
    columns = [column for column in varying(settings) if column not in known]
    if not columns:
        return []
    distinct = _distinct_rows(settings, [*known, *columns])
    for column in _derived_settings(settings, columns, known):
        if column not in columns:
            continue
        fewer = [other for other in columns if other != column]
        if _distinct_rows(settings, [*known, *fewer]) == distinct:
            columns = fewer
    return columns


def _distinct_rows(settings: pd.DataFrame, columns: Sequence[str]) -> int:
    """Counts the different combinations that these settings take."""
    codes = [pd.factorize(settings[column])[0] for column in columns]  # quicker than pandas' own
    return len(set(zip(*codes, strict=True))) or 1


def _derived_settings(
    settings: pd.DataFrame, varied: Sequence[str], known: Sequence[str]
) -> list[str]:
    """Returns the settings that may vary only because another of `varied` or `known` does."""
    causes = {*varied, *known}
    derived = ["sweep", "model.d_ff", "task.content"]
    if "model.depth" in causes:
        derived += ["model.hidden_size", "model.num_heads", "model.num_layers"]
    if "model.budget" in settings:
        # A model with no hidden layer has no width to solve, and so may have no budget.
        budgets = settings["model.budget"]
        is_linear = settings.filter(["model.hidden_size"]).eq(0).any(axis=1)
        if (budgets.notna() | is_linear).all():
            derived += solved_by_budget(settings)
            if budgets.nunique() == 1:
                derived.append("model.budget")

    groups = [group for group in GROUPS if group in settings]
    for column in varied:
        comes_with_a_choice = "." in column and (
            column in BORROWED or column.partition(".")[0] in causes
        )
        if comes_with_a_choice and (
            _distinct_rows(settings, [*groups, column]) == _distinct_rows(settings, groups)
        ):
            derived.append(column)
    if RANK in causes:  # an adapter has one usual learning rate, and full fine-tuning another
        rates = settings.groupby(settings[RANK].isna())["protocol.lr"].nunique(dropna=False)
        if rates.max() == 1:
            derived.append("protocol.lr")
    if OPTIMIZER in causes:
        derived += [c for c in USED_BY_OPTIMIZER if c in varied and settings[c].nunique() < 2]
    return derived


def short(column: str) -> str:
    """Returns the last part of a setting's name; for a `_target_`, the part before that."""
    return column.removesuffix("._target_").rpartition(".")[2]


def setting_name(settings: pd.DataFrame, column: str) -> str:
    """Returns a setting's display name: the user's, or its shortest form that no other shares."""
    names = settings.attrs.get("names", {})
    namesakes = [c for c in settings if c != column and "." in c and short(c) == short(column)]
    default = column if namesakes and varying(settings[namesakes]) else short(column)
    return str(names.get(column) or names.get(default, default))


def value_name(settings: pd.DataFrame, column: str, value: Any) -> str:
    """Returns a value's display name: the user's, or else a class's or a file's own name."""
    missing = "AdamW" if column == OPTIMIZER else "null"
    text = missing if pd.isna(value) else str(value)
    default = _last_part(column, text)
    if default != text:
        others = {
            _last_part(column, str(other)) for other in settings[column] if str(other) != text
        }
        default = text if default in others else default
    elif isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        default = f"{value:.0f}"
    names = settings.attrs.get("names", {})
    return str(names.get(text) or names.get(default, default))


def _last_part(column: str, text: str) -> str:
    """Shortens a class's or a file's path to its own name. Any other value stays as it is."""
    if column.endswith("_target_"):
        return text.rpartition(".")[2]
    return PurePath(text).name if column.endswith("path") else text


def assignment(settings: pd.DataFrame, column: str, value: Any) -> str:
    """Names one value of a setting, as in "dropout=0.1", "SGD" or "full fine-tuning"."""
    text = value_name(settings, column, value)
    if column == RANK and pd.isna(value) and text == "null":
        return "full fine-tuning"
    if column == RANK and settings[RANK].isna().any() and text == str(value):
        return f"LoRA of rank {text}"
    if column.endswith("_target_"):
        return text
    return f"{setting_name(settings, column)}={text}"


def labels(settings: pd.DataFrame, known: Sequence[str] = ()) -> pd.Series:
    """Returns each configuration's label, by its hash. It is empty if there is only one.

    Settings that are `known` are left out. Configurations whose settings are all equal, since they
    differ only in the version of some code, are numbered.
    """
    parts = [_assignments(settings, column) for column in distinguishing(settings, known)]
    texts = [", ".join(filter(None, row)) for row in zip(*parts, strict=True)]
    named = pd.Series(texts or [""] * len(settings), index=settings.index, dtype=object)
    keys = settings[list(known)].assign(label=named).astype(str)
    version = (keys.groupby([*keys], dropna=False).cumcount() + 1).astype(str)
    numbered = (named + ", version " + version).str.removeprefix(", ")
    return named.mask(keys.duplicated(keep=False), numbered)


def _assignments(settings: pd.DataFrame, column: str) -> list[str]:
    """Returns each configuration's `assignment` of a setting; "" if its model or task lacks it."""
    values = settings[column].astype(object)
    choices = settings.get(column.partition(".")[0], values)
    has_setting = choices.isin(choices[values.notna()].dropna()) | (column == OPTIMIZER)
    texts = {value: assignment(settings, column, value) for value in values.dropna().unique()}
    null = assignment(settings, column, None)
    return [
        texts[value] if pd.notna(value) else (null if has_it else "")
        for value, has_it in zip(values, has_setting, strict=True)
    ]


def subject(settings: pd.DataFrame) -> str:
    """Says what some configurations are about, as in "The bits study of mlp on facts.tsv"."""
    study = _first_given(settings, "study._target_", "study")
    model = _first_given(settings, "model.source", "model._target_", "model.architecture", "model")
    data = _first_given(settings, "task.path", "task._target_", "task")
    return f"The {study} study of {model} on {data}"


def _first_given(settings: pd.DataFrame, *columns: str) -> str:
    """Lists each configuration's value of the first of these settings that it has, each once."""
    names = []
    for _, row in settings.filter(columns).iterrows():
        if column := row.first_valid_index():
            if re.match(SAVED_FROM_MEMORY, str(row[column])):
                names.append("your model")
            else:
                names.append(value_name(settings, column, row[column]))
    return " and ".join(dict.fromkeys(names))
