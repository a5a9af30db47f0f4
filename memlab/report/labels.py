"""Short names that tell configurations apart."""

from collections.abc import Sequence

import pandas as pd

# Dropped from a label first, where other settings already imply them.
IMPLIED_FIRST = ("sweep", "protocol.lr", "model.d_ff", "model.hidden_size")
KEPT_LONGEST = (
    *("model.num_heads", "model.num_layers", "model.depth", "model.budget"),
    *("study", "protocol", "model", "task"),
)


def varying(settings: pd.DataFrame) -> list[str]:
    return [column for column in settings if settings[column].nunique(dropna=False) > 1]


def distinguishing(settings: pd.DataFrame, known: Sequence[str] = ()) -> list[str]:
    """Few columns that, with the `known` ones, tell apart as many rows as all of them do."""
    columns = [column for column in varying(settings) if column not in known]

    def distinct(chosen: Sequence[str]) -> int:
        return len(settings[[*known, *chosen]].drop_duplicates()) if known or chosen else 1

    wanted = distinct(columns)
    others = [column for column in columns if column not in (*IMPLIED_FIRST, *KEPT_LONGEST)]
    for column in (*IMPLIED_FIRST, *others, *KEPT_LONGEST):
        fewer = [other for other in columns if other != column]
        if distinct(fewer) == wanted:
            columns = fewer
    return columns


def short(column: str) -> str:
    return column.rpartition(".")[2]


def labels(settings: pd.DataFrame, known: Sequence[str] = ()) -> pd.Series:
    """A label per configuration. Equal settings under different revisions get their hash."""
    columns = distinguishing(settings, known)
    texts = [
        ", ".join(f"{short(c)}={row[c]}" for c in columns if not pd.isna(row[c]))
        for row in settings[columns].astype(object).to_dict("index").values()
    ]
    named = pd.Series(texts or [""] * len(settings), index=settings.index, dtype=object)
    twins = settings[list(known)].assign(label=named).duplicated(keep=False)
    return named.mask(twins, (named + " #" + settings.index).str.strip())
