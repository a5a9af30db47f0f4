"""Short names that tell configurations apart.

A folder's display names, which replace any setting's name or value, are in `settings.attrs`.
"""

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


def varying(settings: pd.DataFrame) -> list[str]:
    """The settings that have more than one value."""
    columns = zip(settings, settings.to_numpy(object).T, strict=True)
    return [column for column, values in columns if len(pd.unique(values)) > 1]


def solved_by_budget(settings: pd.DataFrame) -> list[str]:
    """The widths that follow from `model.budget`, where one is given."""
    named = settings["model.budget_solves"].dropna() if "model.budget_solves" in settings else []
    own = ["hidden_size", "d_ff", "intermediate_size", "ffn_dim", "decoder_ffn_dim", *named]
    return [c for c in settings if c.startswith("model.") and short(c) in own]


def distinguishing(settings: pd.DataFrame, known: Sequence[str] = ()) -> list[str]:
    """The settings that tell the configurations apart, besides the `known` ones.

    A setting that only follows from others, such as a width from a budget, is left out. Any other
    stays even if the rows differ without it, or its effect would pass for another's.
    """
    columns = [column for column in varying(settings) if column not in known]

    def distinct(chosen: Sequence[str]) -> int:
        return len(settings[list(chosen)].drop_duplicates()) if chosen else 1

    groups = [group for group in GROUPS if group in settings]
    derived = ["sweep", "model.d_ff", "task.content"]
    if "model.depth" in (*columns, *known):
        derived += ["model.hidden_size", "model.num_heads", "model.num_layers"]
    if "model.budget" in settings:
        # A model with no hidden layer has no width to solve, and so may have no budget.
        budgets = settings["model.budget"]
        linear = settings.filter(["model.hidden_size"]).eq(0).any(axis=1)
        if (budgets.notna() | linear).all():
            derived += solved_by_budget(settings) + ["model.budget"] * (budgets.nunique() == 1)
    derived += [
        column
        for column in columns
        if "." in column
        and (column in BORROWED or column.partition(".")[0] in (*columns, *known))
        and distinct([*groups, column]) == distinct(groups)
    ]
    if RANK in (*columns, *known):  # an adapter has one usual rate, and all the weights another
        rates = settings.groupby(settings[RANK].isna())["protocol.lr"].nunique(dropna=False)
        derived += ["protocol.lr"] * bool(rates.max() == 1)
    if OPTIMIZER in (*columns, *known):
        derived += [c for c in USED_BY_OPTIMIZER if c in columns and settings[c].nunique() < 2]
    wanted = distinct([*known, *columns])
    for column in derived:
        fewer = [other for other in columns if other != column]
        if distinct([*known, *fewer]) == wanted:
            columns = fewer
    return columns


def short(column: str) -> str:
    """The last part of a setting's name; for a `_target_`, the part before it."""
    return column.removesuffix("._target_").rpartition(".")[2]


def setting_name(settings: pd.DataFrame, column: str) -> str:
    """A setting's display name: the user's, or else its shortest form that no other shares."""
    names = settings.attrs.get("names", {})
    alike = [c for c in settings if c != column and "." in c and short(c) == short(column)]
    default = column if alike and varying(settings[alike]) else short(column)
    return str(names.get(column) or names.get(default, default))


def value_name(settings: pd.DataFrame, column: str, value: Any) -> str:
    """A value's display name: the user's, or else a class's or a file's own name."""
    text = "null" if pd.isna(value) else str(value)
    if column.endswith("_target_"):
        text = "AdamW" if column == OPTIMIZER and pd.isna(value) else text
        brief = text.rpartition(".")[2]
        others = {str(other).rpartition(".")[2] for other in settings[column] if str(other) != text}
    else:
        brief = PurePath(text).name if column.endswith("path") else text
        paths = settings[column] if column.endswith("path") else ()
        others = {PurePath(str(other)).name for other in paths if str(other) != text}
    names = settings.attrs.get("names", {})
    default = text if brief in others else brief
    return str(names.get(text) or names.get(default, default))


def labels(settings: pd.DataFrame, known: Sequence[str] = ()) -> pd.Series:
    """A label per configuration. Equal settings under different revisions are numbered."""
    columns = distinguishing(settings, known)
    parts = [_assignments(settings, column) for column in columns]
    texts = [", ".join(filter(None, row)) for row in zip(*parts, strict=True)]
    named = pd.Series(texts or [""] * len(settings), index=settings.index, dtype=object)
    keys = settings[list(known)].assign(label=named).astype(str)
    version = (keys.groupby([*keys], dropna=False).cumcount() + 1).astype(str)
    numbered = (named + ", version " + version).str.removeprefix(", ")
    return named.mask(keys.duplicated(keep=False), numbered)


def subject(settings: pd.DataFrame) -> str:
    """Says which study, model and data some configurations are about."""

    def values(*columns: str) -> str:
        """For each configuration the first of these settings that it has, each value once."""
        given = settings.filter(columns)
        first = (row.first_valid_index() for _, row in given.iterrows())
        found = (value_name(settings, c, given[c].iloc[n]) for n, c in enumerate(first) if c)
        return " and ".join(dict.fromkeys(found))

    model = values("model.source", "model._target_", "model.architecture", "model")
    data = values("task.path", "task._target_", "task")
    return f"The {values('study._target_', 'study')} study of {model} on {data}"


def _assignments(settings: pd.DataFrame, column: str) -> list[str]:
    """Each configuration's `name=value` for a setting; "" if its model or task lacks it."""
    values, choices = settings[column], settings.get(column.partition(".")[0], settings[column])
    has_it = choices.isin(choices[values.notna()].dropna()) | (column == OPTIMIZER)
    name = "" if column.endswith("_target_") else f"{setting_name(settings, column)}="
    texts = {
        value: name + value_name(settings, column, value) for value in values.dropna().unique()
    }
    null = name + value_name(settings, column, None)
    return [
        texts[value] if pd.notna(value) else null if has else ""
        for value, has in zip(values.astype(object), has_it, strict=True)
    ]
