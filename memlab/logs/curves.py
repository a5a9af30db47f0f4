"""Joins the accuracies of all the logs into one table of curves, and refuses contradictions."""

import logging
from collections.abc import Iterator, Sequence
from itertools import combinations
from pathlib import Path

import pandas as pd

from memlab.errors import counted
from memlab.logs.cells import BELOW_ONE_PERCENT, LogError
from memlab.logs.formats import Sheet, is_events, read_sheets
from memlab.logs.observations import from_path, read_observations
from memlab.logs.options import Columns, LogOptions, check_together

log = logging.getLogger("memlab")
RUN = ["group", "size", "seed"]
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
        warnings += sheet.warnings
    seen = pd.concat(tables, ignore_index=True)
    _refuse_mixed_sizes(seen)
    _refuse_respellings(seen)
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

    warnings += _doubts(curves, options)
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


def _doubts(curves: pd.DataFrame, options: LogOptions) -> Iterator[str]:
    """What the numbers suggest and cannot prove: a wrong column, a wrong unit or a lost run."""
    runs = curves.groupby(RUN)
    for split in curves.columns.intersection(["train", "val"]):
        if (silent := runs[split].count() == 0).any():
            yield (
                f"The logs have {counted(silent.sum(), 'run')} with no {split} value, and so "
                f"censored at update 0, such as {_run_name(*silent.idxmax())}."
            )
        start, fall = runs[split].first(), runs[split].first() - runs[split].last()
        if ((fall > 0.05) & (fall > start / 4)).mean() > 0.5:  # more than a slip near chance
            yield f"{split} falls in most runs: is it a loss or an error, not an accuracy?"
        if options.percent and 0 < curves[split].max() <= 0.01:
            yield BELOW_ONE_PERCENT.format(split)


def _run_name(group: str, size: float, seed: str | int) -> str:
    return f"size {size}, seed {seed}" + (f" in group {group!r}" if group else "")


def _refuse_mixed_sizes(seen: pd.DataFrame) -> None:
    if seen["size"].min() < 1 < seen["size"].max():
        small, large = seen.loc[seen["size"].idxmin()], seen.loc[seen["size"].idxmax()]
        raise LogError(
            f"{small['where']}: size {small['size']} is a fraction, but {large['size']:.0f} in "
            f"{large['where']} is a number of examples; write all sizes one way"
        )


def _refuse_respellings(seen: pd.DataFrame) -> None:
    """Refuses a seed spelled in two ways, whose run would count twice, and likewise a group.

    Groups such as L and l are two if they share a point.
    """
    runs, points = seen.drop_duplicates(RUN), seen.drop_duplicates(POINT)
    seeds = runs.assign(plain=runs["seed"].str.casefold().str.lstrip("'0"))
    groups = points.assign(
        plain=points["group"].str.normalize("NFKC").str.casefold().str.rstrip(".")
    )
    distinct = groups["plain"][groups.duplicated(["plain", "size", "seed", "updates"])]
    groups = groups[~groups["plain"].isin(distinct)].drop_duplicates("group")
    for role, rows, keys in ("seed", seeds, ["group", "size"]), ("group", groups, []):
        if pair := _first_pair(rows, [*keys, "plain"]):
            first, second = pair
            raise LogError(
                f"{second['where']}: {role} {second[role]!r} is spelled {first[role]!r} in "
                f"{first['where']}; use one spelling for one {role}, and distinct names for two"
            )


def _refuse_conflicts(measured: pd.DataFrame) -> None:
    if pair := _first_pair(measured, [*POINT, "split"]):
        first, second = pair
        binary = is_events(Path(second["file"]))
        fix = "give the event files of one attempt" if binary else "remove one"
        raise LogError(
            f"{second['where']}: {second['split']} is {second['accuracy']} for "
            f"{_run_name(*second[RUN])} at update {second['updates']}, but {first['accuracy']} in "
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
                    f"{other}: takes turns with {one} as {split} of {_run_name(*run)}, so they "
                    f"look like two metrics or two runs; {TELL_APART}"
                )


def _first_pair(rows: pd.DataFrame, keys: list[str]) -> tuple[pd.Series, pd.Series] | None:
    """The first row that repeats another's keys, after that other."""
    repeats = rows[rows.duplicated(keys)]
    if repeats.empty:
        return None
    second = repeats.iloc[0]
    return rows[(rows[keys] == second[keys]).all(axis=1)].iloc[0], second
