"""Joins the accuracies of all the logs into one table of curves, and refuses contradictions."""

import logging
from collections.abc import Iterator, Sequence
from itertools import combinations
from pathlib import Path

import pandas as pd

from memlab.errors import counted
from memlab.logs.cells import BELOW_ONE_PERCENT, LogError
from memlab.logs.events import is_events
from memlab.logs.formats import read_sheets
from memlab.logs.free_text import refuse_free_text
from memlab.logs.observations import from_path, read_observations
from memlab.logs.options import Columns, LogOptions, check_together
from memlab.logs.sheet import Sheet

log = logging.getLogger("memlab")
RUN = ["group", "size", "seed"]
POINT = [*RUN, "updates"]
TELL_APART = "tell runs apart by seed or group, and metrics by {split} in place or by columns.split"


def read_curves(paths: Sequence[Path], columns: Columns, options: LogOptions) -> pd.DataFrame:
    """Reads logs into a table like a sweep's `curves`.

    Returns:
        A row for each group, size, seed and update, in that order, whatever the order in the files.
        Only logs with groups get the column `group`. What looks wrong is logged, and listed in the
        table's `attrs["warnings"]` for the report.

    Raises:
        LogError: If a log cannot be read with certainty, or contradicts itself or another.
    """
    check_together(columns, options)
    warnings: list[str] = []
    tables = []
    for files in _files_by_log(paths, options):
        try:
            for sheet in read_sheets(files, columns):
                tables.append(read_observations(sheet, columns, options))
                warnings += sheet.warnings
        except LogError:
            refuse_free_text(files[-1])  # which would be the true cause
            raise
    observations = pd.concat(tables, ignore_index=True)
    _refuse_mixed_sizes(observations)
    _refuse_respellings(observations)
    if observations["seed"].str.fullmatch(r"0|-?[1-9][0-9]{0,14}").all():
        observations["seed"] = observations["seed"].astype(int)
    logged = observations.dropna(subset="accuracy")
    distinct = logged.drop_duplicates([*POINT, "split", "accuracy"])
    if "val" not in set(distinct["split"]):
        raise LogError(f"{paths[0]}: no file holds val accuracies")
    _refuse_conflicts(distinct)
    _refuse_parallel_files(logged)

    curves = _side_by_side(distinct, observations)
    warnings += _doubts(curves, options)
    names = ["seed", "size", "updates", "epochs", "loss", "train", "val"]
    has_groups = bool(curves["group"].iloc[0])
    curves = curves.reindex(columns=["group", *names] if has_groups else names)
    curves.attrs["warnings"] = list(dict.fromkeys(warnings))
    for warning in curves.attrs["warnings"]:
        log.warning("%s", warning)
    return curves


def _files_by_log(paths: Sequence[Path], options: LogOptions) -> list[list[Path]]:
    """Returns each file on its own, but a run's event files together, as one may cancel another."""
    logs: dict[object, list[Path]] = {}
    for path in dict.fromkeys(paths):
        key: object = path
        if is_events(path) and not path.is_dir():
            key = path.parent, *from_path(Sheet(path, pd.DataFrame()), options).items()
        logs.setdefault(key, []).append(path)
    return list(logs.values())


def _side_by_side(accuracies: pd.DataFrame, observations: pd.DataFrame) -> pd.DataFrame:
    """Returns a row for each run and update in `accuracies`, with a column for each split.

    A run among the `observations` with no accuracy at all gets one empty row, so that it counts.
    """
    curves = accuracies.pivot(index=POINT, columns="split", values="accuracy")
    starts = observations.sort_values("updates").drop_duplicates(RUN).set_index(POINT).index
    silent = starts[~starts.droplevel("updates").isin(curves.index.droplevel("updates"))]
    curves = curves.reindex(curves.index.union(silent)).sort_index()
    return curves.assign(epochs=observations.groupby(POINT)["epochs"].first()).reset_index()


def _doubts(curves: pd.DataFrame, options: LogOptions) -> Iterator[str]:
    """Yields what the numbers suggest and cannot prove: a wrong column or unit, or a lost run."""
    runs = curves.groupby(RUN)
    for split in curves.columns.intersection(["train", "val"]):
        is_silent = runs[split].count() == 0
        if is_silent.any():
            yield (
                f"The logs have {counted(is_silent.sum(), 'run')} with no {split} value, and so "
                f"censored at update 0, such as {_run_name(*is_silent.idxmax())}."
            )
        start = runs[split].first()
        fall = start - runs[split].last()
        if ((fall > 0.05) & (fall > start / 4)).mean() > 0.5:  # more than a slip near chance
            yield f"{split} falls in most runs: is it a loss or an error, not an accuracy?"
        if options.percent and 0 < curves[split].max() <= 0.01:
            yield BELOW_ONE_PERCENT.format(split)


def _run_name(group: str, size: float, seed: str | int) -> str:
    """Names a run for a message, as in "size 500, seed 3"."""
    name = f"size {size}, seed {seed}"
    return f"{name} in group {group!r}" if group else name


def _refuse_mixed_sizes(observations: pd.DataFrame) -> None:
    """Refuses logs in which some sizes are fractions and others are numbers of examples."""
    sizes = observations["size"]
    if sizes.min() < 1 < sizes.max():
        small, large = observations.loc[sizes.idxmin()], observations.loc[sizes.idxmax()]
        raise LogError(
            f"{small['where']}: size {small['size']} is a fraction, but {large['size']:.0f} in "
            f"{large['where']} is a number of examples; write all sizes one way"
        )


def _refuse_respellings(observations: pd.DataFrame) -> None:
    """Refuses a seed spelled in two ways, whose run would count twice, and likewise a group.

    Groups such as L and l are two if they share a point.
    """
    runs = observations.drop_duplicates(RUN)
    seeds = runs.assign(plain=runs["seed"].str.casefold().str.lstrip("'0"))
    _refuse_two_spellings("seed", seeds, within=["group", "size"])

    points = observations.drop_duplicates(POINT)
    plain = points["group"].str.normalize("NFKC").str.casefold().str.rstrip(".")
    groups = points.assign(plain=plain)
    sharing_a_point = plain[groups.duplicated(["plain", "size", "seed", "updates"])]
    groups = groups[~plain.isin(sharing_a_point)].drop_duplicates("group")
    _refuse_two_spellings("group", groups, within=[])


def _refuse_two_spellings(role: str, rows: pd.DataFrame, within: list[str]) -> None:
    """Refuses two rows that agree in the columns `within` and in their `plain` seed or group."""
    if pair := _first_pair(rows, [*within, "plain"]):
        first, second = pair
        raise LogError(
            f"{second['where']}: {role} {second[role]!r} is spelled {first[role]!r} in "
            f"{first['where']}; use one spelling for one {role}, and distinct names for two"
        )


def _refuse_conflicts(accuracies: pd.DataFrame) -> None:
    """Refuses two different accuracies for one split of one run at one update."""
    if pair := _first_pair(accuracies, [*POINT, "split"]):
        first, second = pair
        is_binary = is_events(Path(second["file"]))
        remedy = "give the event files of one attempt" if is_binary else "remove one"
        raise LogError(
            f"{second['where']}: {second['split']} is {second['accuracy']} for "
            f"{_run_name(*second[RUN])} at update {second['updates']}, but {first['accuracy']} in "
            f"{first['where']}; {remedy}, or {TELL_APART}"
        )


def _refuse_parallel_files(logged: pd.DataFrame) -> None:
    """Refuses files of one run whose updates alternate, as those of two metrics would."""
    joined = logged[logged.groupby([*RUN, "split"])["file"].transform("nunique") > 1]
    for (*run, split), rows in joined.groupby([*RUN, "split"]):
        updates = rows.groupby("file")["updates"].agg(set)
        for one, other in combinations(updates.index, 2):
            if _take_turns(updates[one], updates[other]):
                raise LogError(
                    f"{other}: takes turns with {one} as {split} of {_run_name(*run)}, so they "
                    f"look like two metrics or two runs; {TELL_APART}"
                )


def _take_turns(first: set[int], second: set[int]) -> bool:
    """Says whether two sets of updates span much the same time, but have hardly any in common."""
    overlap = min(max(first), max(second)) - max(min(first), min(second))
    whole = max(first | second) - min(first | second)
    return overlap > whole / 3 and len(first & second) < 2


def _first_pair(rows: pd.DataFrame, keys: list[str]) -> tuple[pd.Series, pd.Series] | None:
    """Returns the first two rows that agree in the columns `keys`, in their order; or None."""
    repeats = rows[rows.duplicated(keys)]
    if repeats.empty:
        return None
    second = repeats.iloc[0]
    return rows[(rows[keys] == second[keys]).all(axis=1)].iloc[0], second
