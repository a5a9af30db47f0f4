"""Joins the accuracies of all the logs into one table of curves, and refuses contradictions."""

import logging
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path

import pandas as pd

from memlab.logs.advice import (
    RUN,
    doubts_of_runs,
    doubts_of_sheet,
    doubts_of_units,
    run_name,
)
from memlab.logs.cells import LogError
from memlab.logs.formats import Sheet, is_events, read_sheets
from memlab.logs.observations import from_path, read_observations
from memlab.logs.options import Columns, LogOptions, check_together

log = logging.getLogger("memlab")
POINT = [*RUN, "updates"]
TELL_APART = "tell runs apart by seed or group, and metrics by {split} in place or by columns.split"


def read_curves(paths: Sequence[Path], columns: Columns, options: LogOptions) -> pd.DataFrame:
    """A row per group, size, seed and update, in that order, whatever the order of the files' rows.

    Only logs with groups get the column `group`. What looks wrong is logged, and listed in the
    table's `attrs["warnings"]` for the report.
    """
    check_together(columns, options)
    warnings: list[str] = []
    tables = []
    for sheet in (
        sheet for files in _logs(paths, options) for sheet in read_sheets(files, columns)
    ):
        tables.append(read_observations(sheet, columns, options))
        warnings += doubts_of_sheet(sheet, columns, options)
    seen = pd.concat(tables, ignore_index=True)
    _refuse_mixed_sizes(seen)
    _refuse_respelled_seeds(seen)
    _refuse_respelled_groups(seen)
    if seen["seed"].str.fullmatch(r"0|-?[1-9][0-9]{0,14}").all():
        seen["seed"] = seen["seed"].astype(int)
    logged = seen.dropna(subset="accuracy")
    measured = logged.drop_duplicates([*POINT, "split", "accuracy"])
    if "val" not in set(measured["split"]):
        raise LogError(f"{paths[0]}: no file holds val accuracies")
    _refuse_conflicts(measured)
    _refuse_parallel_files(logged)

    curves = measured.pivot(index=POINT, columns="split", values="accuracy")
    # A run with no accuracy at all keeps one empty row, so that it is still counted.
    firsts = seen.sort_values("updates").drop_duplicates(RUN).set_index(POINT).index
    silent = firsts[~firsts.droplevel("updates").isin(curves.index.droplevel("updates"))]
    curves = curves.reindex(curves.index.union(silent)).sort_index()
    curves = curves.assign(epochs=seen.groupby(POINT)["epochs"].first()).reset_index()

    warnings += [*doubts_of_units(measured, options), *doubts_of_runs(curves, measured)]
    group = ["group"] if curves["group"].iloc[0] else []
    names = [*group, "seed", "size", "updates", "epochs", "loss", "train", "val"]
    curves = curves.reindex(columns=names)
    curves.attrs["warnings"] = list(dict.fromkeys(warnings))
    for warning in curves.attrs["warnings"]:
        log.warning("%s", warning)
    return curves


def _logs(paths: Sequence[Path], options: LogOptions) -> list[list[Path]]:
    """Each file on its own, but a run's event files together, since one may cancel another."""
    logs: dict[object, list[Path]] = {}
    for path in dict.fromkeys(paths):
        key: object = path
        if is_events(path) and not path.is_dir():
            key = path.parent, *from_path(Sheet(path, pd.DataFrame()), options).items()
        logs.setdefault(key, []).append(path)
    return list(logs.values())


def _refuse_mixed_sizes(seen: pd.DataFrame) -> None:
    if seen["size"].min() < 1 < seen["size"].max():
        small, large = seen.loc[seen["size"].idxmin()], seen.loc[seen["size"].idxmax()]
        raise LogError(
            f"{small['where']}: size {small['size']} is a fraction, but {large['size']:.0f} in "
            f"{large['where']} is a number of examples; write all sizes one way"
        )


def _refuse_respelled_seeds(seen: pd.DataFrame) -> None:
    """Refuses a seed that is spelled in two ways, since its run would count twice."""
    runs = seen.drop_duplicates(RUN)
    plain = runs["seed"].str.casefold().str.lstrip("'0")
    if pair := _first_pair(runs.assign(plain=plain), ["group", "size", "plain"]):
        first, second = pair
        raise LogError(
            f"{second['where']}: seed {second['seed']!r} is spelled {first['seed']!r} in "
            f"{first['where']}; use one spelling for one run, and distinct names for two"
        )


def _refuse_respelled_groups(seen: pd.DataFrame) -> None:
    """Refuses groups such as Adam and adam, unless a point in both shows that they are two."""
    plain = seen["group"].str.normalize("NFKC").str.casefold().str.rstrip(".")
    for _, rows in seen.groupby(plain):
        points = rows.drop_duplicates(POINT)
        spellings = points.drop_duplicates("group")
        if len(spellings) > 1 and not points.duplicated(["size", "seed", "updates"]).any():
            first, second = spellings.iloc[0], spellings.iloc[1]
            raise LogError(
                f"{second['where']}: group {second['group']!r} is spelled {first['group']!r} in "
                f"{first['where']}; use one spelling for one group, and distinct names for two"
            )


def _refuse_conflicts(measured: pd.DataFrame) -> None:
    if pair := _first_pair(measured, [*POINT, "split"]):
        first, second = pair
        binary = is_events(Path(second["file"]))
        fix = "give the event files of one attempt" if binary else "remove one"
        raise LogError(
            f"{second['where']}: {second['split']} is {second['accuracy']} for "
            f"{run_name(*second[RUN])} at update {second['updates']}, but {first['accuracy']} in "
            f"{first['where']}; {fix}, or {TELL_APART}"
        )


def _refuse_parallel_files(logged: pd.DataFrame) -> None:
    """Refuses files of one run whose updates alternate, as those of two metrics would."""
    joined = logged[logged.groupby([*RUN, "split"])["file"].transform("nunique") > 1]
    for (*run, split), rows in joined.groupby([*RUN, "split"]):
        updates = rows.groupby("file")["updates"].agg(set)
        for (one, a), (other, b) in combinations(updates.items(), 2):
            overlap = min(max(a), max(b)) - max(min(a), min(b))
            if overlap > (max(a | b) - min(a | b)) / 3 and len(a & b) < 2:
                raise LogError(
                    f"{other}: takes turns with {one} as {split} of {run_name(*run)}, so they "
                    f"look like two metrics or two runs; {TELL_APART}"
                )


def _first_pair(rows: pd.DataFrame, keys: list[str]) -> tuple[pd.Series, pd.Series] | None:
    """The first row that repeats another's keys, after that other."""
    repeats = rows[rows.duplicated(keys)]
    if repeats.empty:
        return None
    second = repeats.iloc[0]
    return rows[(rows[keys] == second[keys]).all(axis=1)].iloc[0], second
