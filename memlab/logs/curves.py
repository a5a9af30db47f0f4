"""The observations of all files as one table of curves, checked against each other."""

import logging
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from memlab.logs.doubts import of_runs, of_units
from memlab.logs.errors import LogError
from memlab.logs.options import Columns, Options
from memlab.logs.reader import read_log

log = logging.getLogger("memlab")
RUN = ["size", "seed"]
POINT = [*RUN, "updates"]


def read_curves(paths: Sequence[Path], columns: Columns, options: Options) -> pd.DataFrame:
    """A row per size, seed and update, in that order, whatever the order of the files' rows.

    What looks wrong is logged, and listed in the table's `attrs["warnings"]` for the report.
    """
    seen = pd.concat([read_log(path, columns, options) for path in paths], ignore_index=True)
    _refuse_respelled_seeds(seen)
    if seen["seed"].str.fullmatch(r"0|-?[1-9][0-9]{0,14}").all():
        seen["seed"] = seen["seed"].astype(int)
    measured = seen.dropna(subset="accuracy").drop_duplicates([*POINT, "split", "accuracy"])
    _refuse_conflicts(measured)

    curves = measured.pivot(index=POINT, columns="split", values="accuracy")
    # A run with no accuracy at all keeps one empty row, so that it is still counted.
    firsts = seen.sort_values("updates").drop_duplicates(RUN).set_index(POINT).index
    silent = firsts[~firsts.droplevel("updates").isin(curves.index.droplevel("updates"))]
    curves = curves.reindex(curves.index.union(silent)).sort_index().reset_index()

    curves = curves.reindex(columns=["seed", "size", "updates", "epochs", "loss", "train", "val"])
    curves.attrs["warnings"] = [*of_units(measured, columns, options), *of_runs(curves, measured)]
    for warning in curves.attrs["warnings"]:
        log.warning("%s", warning)
    return curves


def _refuse_respelled_seeds(seen: pd.DataFrame) -> None:
    """One run under two spellings would count as two."""
    runs = seen.drop_duplicates(RUN)
    plain = runs["seed"].str.casefold().str.lstrip("'0")
    if pair := _first_pair(runs.assign(plain=plain), ["size", "plain"]):
        first, second = pair
        raise LogError(
            f"{_where(second)}: seed {second['seed']!r} is spelled {first['seed']!r} in "
            f"{_where(first)}; use one spelling for one run, and distinct names for two"
        )


def _refuse_conflicts(measured: pd.DataFrame) -> None:
    if pair := _first_pair(measured, [*POINT, "split"]):
        first, second = pair
        raise LogError(
            f"{_where(second)}: {second['split']} is {second['accuracy']} for {_run(second)} at "
            f"update {second['updates']}, but {first['accuracy']} in {_where(first)}; "
            "remove one, or give separate runs their own seeds"
        )


def _first_pair(rows: pd.DataFrame, keys: list[str]) -> tuple[pd.Series, pd.Series] | None:
    """The first row that repeats another's keys, after that other."""
    repeats = rows[rows.duplicated(keys)]
    if repeats.empty:
        return None
    second = repeats.iloc[0]
    return rows[(rows[keys] == second[keys]).all(axis=1)].iloc[0], second


def _where(row: pd.Series) -> str:
    return f"{row['file']}, line {row['line']}"


def _run(row: pd.Series) -> str:
    return f"size {row['size']}, seed {row['seed']}"
