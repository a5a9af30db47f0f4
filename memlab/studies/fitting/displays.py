"""The parts that the summaries of thresholds and of capacities share."""

import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pandas as pd

from memlab.answers.labels import labels, setting_name, varying
from memlab.answers.summary import number

DIMENSIONS = ("model.hidden_size", "model.d_ff", "model.num_layers", "model.num_heads")
Columns = dict[str, Sequence[Any]]


def bounded(value: Any, digits: int, is_lower_bound: Any) -> str:
    """A number, with `>=` before it if it is only a lower bound."""
    return (">=" if is_lower_bound and pd.notna(value) else "") + number(value, digits)


def extremes(
    subject: str,
    table: pd.DataFrame,
    column: str,
    describe: Callable[[Any], str],
    settings: pd.DataFrame,
) -> Iterator[str]:
    """The sentence that gives a column's value, or its least and greatest and where they are."""
    names = labels(settings.loc[table["configuration"]])
    values = [
        describe(row) + (names[row.configuration] and f" at {names[row.configuration]}")
        for row in table.dropna(subset=column).sort_values(column).itertuples()
    ]
    others = len(table) - len(values)
    rest = f"; {others} more configuration(s) have no estimate" if others else ""
    if len(values) == 1:
        yield f"{subject} is {values[0]}{rest}."
    elif values:
        yield f"{subject} runs from {values[0]} to {values[-1]}{rest}."


def by_model(
    table: pd.DataFrame, all_settings: pd.DataFrame, results: Columns, notes: list[str]
) -> tuple[list[str], list[Sequence[Any]]]:
    """Headings, and a row per configuration led by its shape. An empty column is left out."""
    settings = all_settings.loc[table["configuration"]]
    dimensions = [c for c in DIMENSIONS if c in settings and settings[c].notna().any()]
    columns: Columns = {}
    if set(varying(settings)) - set(dimensions):
        columns[""] = labels(settings, dimensions).replace("", "-")
    for column in dimensions:
        columns[setting_name(settings, column).removeprefix("num_").removesuffix("_size")] = (
            settings[column]
        )
    columns["params"] = [number(count) for count in table["parameters"]]
    searches = settings.get("protocol.lr_search", pd.Series(index=settings.index))
    if searches.notna().any():
        columns["lr"] = ["-" if pd.isna(lr) else f"{lr:g}" for lr in table["protocol.lr"]]
    columns |= results
    grids: list[list[float]] = [[] if pd.isna(text) else json.loads(text) for text in searches]
    edges = [
        "lr is at an end of protocol.lr_search" if lr in rates[:1] + rates[-1:] else ""
        for lr, rates in zip(table["protocol.lr"], grids, strict=True)
    ]
    columns["notes"] = [
        "; ".join(filter(None, [note, edge, f"{waiting} unfinished" if waiting else ""])) or "-"
        for note, edge, waiting in zip(notes, edges, table["unfinished"], strict=True)
    ]
    kept = {name: list(cells) for name, cells in columns.items() if set(map(str, cells)) != {"-"}}
    return list(kept), list(zip(*kept.values(), strict=True))
