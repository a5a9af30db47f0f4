"""Short names that tell configurations apart."""

from collections.abc import Sequence

import pandas as pd

GROUPS = ("study", "protocol", "model", "task")
# Settings whose default depends on the choice made in another group.
BORROWED = ("protocol.lr", "model.dropout", "study.max_size")


def varying(settings: pd.DataFrame) -> list[str]:
    return [column for column in settings if settings[column].nunique(dropna=False) > 1]


def distinguishing(settings: pd.DataFrame, known: Sequence[str] = ()) -> list[str]:
    """The columns that vary, less the `known` ones and those that follow from the rest.

    Any other is kept even if the rows differ without it, or its effect would pass for another's.
    """
    columns = [column for column in varying(settings) if column not in known]

    def distinct(chosen: Sequence[str]) -> int:
        return len(settings[list(chosen)].drop_duplicates()) if chosen else 1

    groups = [group for group in GROUPS if group in settings]
    derived = ["sweep", "model.d_ff", "task.content"]
    if "model.depth" in (*columns, *known):
        derived += ["model.hidden_size", "model.num_heads", "model.num_layers"]
    if "model.budget" in settings and settings["model.budget"].notna().all():
        derived.append("model.hidden_size")
    derived += [
        column
        for column in columns
        if "." in column
        and (column in BORROWED or column.partition(".")[0] in columns)
        and distinct([*groups, column]) == distinct(groups)
    ]
    wanted = distinct([*known, *columns])
    for column in derived:
        fewer = [other for other in columns if other != column]
        if distinct([*known, *fewer]) == wanted:
            columns = fewer
    return columns


def short(column: str) -> str:
    return column.rpartition(".")[2]


def labels(settings: pd.DataFrame, known: Sequence[str] = ()) -> pd.Series:
    """A label per configuration. Equal settings under different revisions get their hash."""
    columns = distinguishing(settings, known)
    parts = [_assignments(settings, column) for column in columns]
    texts = [", ".join(filter(None, row)) for row in zip(*parts, strict=True)]
    named = pd.Series(texts or [""] * len(settings), index=settings.index, dtype=object)
    twins = settings[list(known)].assign(label=named).duplicated(keep=False)
    return named.mask(twins, (named + " #" + settings.index).str.strip())


def _assignments(settings: pd.DataFrame, column: str) -> list[str]:
    """An empty cell is null if the same choice of its group has a value elsewhere."""
    values, choices = settings[column], settings.get(column.partition(".")[0], settings[column])
    has_it = choices.isin(choices[values.notna()].dropna())
    return [
        f"{short(column)}={'null' if pd.isna(value) else value}" * bool(has or pd.notna(value))
        for value, has in zip(values.astype(object), has_it, strict=True)
    ]
