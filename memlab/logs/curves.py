"""The observations of all files as one table of curves, checked against each other."""

import logging
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from memlab.errors import SettingError
from memlab.logs.errors import LogError
from memlab.logs.options import Columns, Options
from memlab.logs.reader import read_log

log = logging.getLogger("memlab")
RUN = ["size", "seed"]
POINT = [*RUN, "updates"]
# Step counters that are easily taken for the number of updates.
COUNTERS = {
    "step": "Lightning logs update 1 as step 0",
    "trainer/global_step": "Lightning logs update 1 as step 0",
    "_step": "W&B counts calls to log() from 0, unless they give a step",
}


def read_curves(paths: Sequence[Path], columns: Columns, options: Options) -> pd.DataFrame:
    """A row per size, seed and update, in that order, whatever the order of the files' rows."""
    seen = pd.concat([read_log(path, columns, options) for path in paths], ignore_index=True)
    _refuse_respelled_seeds(seen)
    if seen["seed"].str.fullmatch(r"0|-?[1-9][0-9]{0,14}").all():
        seen["seed"] = seen["seed"].astype(int)
    measured = seen.dropna(subset="accuracy").drop_duplicates([*POINT, "split", "accuracy"])
    _refuse_conflicts(measured)
    if options.percent:
        for split, best in measured.groupby("split")["accuracy"].max().items():
            if 0 < best <= 0.01:
                raise SettingError(f"percent=true: no {split} value is above 1, so they are shares")

    curves = measured.pivot(index=POINT, columns="split", values="accuracy")
    # A run with no accuracy at all keeps one empty row, so that it is still counted.
    firsts = seen.sort_values("updates").drop_duplicates(RUN).set_index(POINT).index
    silent = firsts[~firsts.droplevel("updates").isin(curves.index.droplevel("updates"))]
    curves = curves.reindex(curves.index.union(silent)).sort_index().reset_index()

    _warn_of_doubts(curves, measured)
    if options.offset is None and (doubt := COUNTERS.get(columns.updates.lower())):
        log.warning("%s: offset=1 adds one, and offset=0 confirms the numbers as they are", doubt)
    return curves.reindex(columns=["seed", "size", "updates", "epochs", "loss", "train", "val"])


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


def _warn_of_doubts(curves: pd.DataFrame, measured: pd.DataFrame) -> None:
    runs = curves.groupby(RUN)
    _warn(measured.groupby(RUN)["file"].nunique() > 1, "are joined from several files")
    for split in measured["split"].unique():
        _warn(runs[split].count() == 0, f"have no {split} value and are censored at update 0")
        if (runs[split].last() < runs[split].first()).mean() > 0.5:
            log.warning("%s falls in most runs: is it a loss or an error, not an accuracy?", split)
        later = curves[curves[split].notna() & (curves["updates"] > 0)]
        first = later.groupby(RUN)["updates"].min().groupby("size").median()
        if first.max() > 1.25 * first.min():  # as when each epoch ends with an evaluation
            log.warning(
                "%s is first measured at update %d at size %d, but %d at size %d; a size that is "
                "measured less often looks slower, so use one interval in updates for all",
                split, first.min(), first.idxmin(), first.max(), first.idxmax(),
            )  # fmt: skip


def _warn(affected: pd.Series, problem: str) -> None:
    if affected.any():
        first = affected[affected].index.to_frame().iloc[0]
        log.warning("%d run(s) %s, such as %s", affected.sum(), problem, _run(first))


def _where(row: pd.Series) -> str:
    return f"{row['file']}, line {row['line']}"


def _run(row: pd.Series) -> str:
    return f"size {row['size']}, seed {row['seed']}"
