"""Sheets into curves: which run, split and update each logged accuracy belongs to."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd

from memlab.logs.advice import (
    RUN,
    doubts_of_runs,
    doubts_of_sheet,
    doubts_of_units,
    no_column,
    run_name,
)
from memlab.logs.cells import (
    MAX_COUNT,
    MISSING,
    LogError,
    read_count,
    read_epochs,
    read_name,
    read_seed,
    read_share,
    read_size,
)
from memlab.logs.formats import Sheet, read_sheets
from memlab.logs.options import SPLITS, Columns, Options, check_together, read_place

log = logging.getLogger("memlab")
POINT = [*RUN, "updates"]
APART = "tell runs apart by seed or group, and metrics by {split} in place or by columns.split"
Texts = dict[str, pd.Series]  # a sheet's columns, by the roles that `Columns` names


def read_curves(paths: Sequence[Path], columns: Columns, options: Options) -> pd.DataFrame:
    """A row per group, size, seed and update, in that order, whatever the order of the files' rows.

    Only logs with groups get the column `group`. What looks wrong is logged, and listed in the
    table's `attrs["warnings"]` for the report.
    """
    check_together(columns, options)
    warnings: list[str] = []
    tables = []
    for sheet in (sheet for path in paths for sheet in read_sheets(path, columns)):
        tables.append(read_observations(sheet, columns, options))
        warnings += doubts_of_sheet(sheet, columns, options)
    seen = pd.concat(tables, ignore_index=True)
    _refuse_mixed_sizes(seen)
    _refuse_respelled_seeds(seen)
    if seen["seed"].str.fullmatch(r"0|-?[1-9][0-9]{0,14}").all():
        seen["seed"] = seen["seed"].astype(int)
    logged = seen.dropna(subset="accuracy")
    measured = logged.drop_duplicates([*POINT, "split", "accuracy"])
    if "val" not in set(measured["split"]):
        raise LogError(f"{paths[0]}: holds train accuracies, and no file holds val's")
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


def _refuse_mixed_sizes(seen: pd.DataFrame) -> None:
    if seen["size"].min() < 1 < seen["size"].max():
        small, large = seen.loc[seen["size"].idxmin()], seen.loc[seen["size"].idxmax()]
        raise LogError(
            f"{small['where']}: size {small['size']} is a fraction, but {large['size']:.0f} in "
            f"{large['where']} is a number of examples; write all sizes one way"
        )


def _refuse_respelled_seeds(seen: pd.DataFrame) -> None:
    """One run under two spellings would count as two."""
    runs = seen.drop_duplicates(RUN)
    plain = runs["seed"].str.casefold().str.lstrip("'0")
    if pair := _first_pair(runs.assign(plain=plain), ["group", "size", "plain"]):
        first, second = pair
        raise LogError(
            f"{second['where']}: seed {second['seed']!r} is spelled {first['seed']!r} in "
            f"{first['where']}; use one spelling for one run, and distinct names for two"
        )


def _refuse_conflicts(measured: pd.DataFrame) -> None:
    if pair := _first_pair(measured, [*POINT, "split"]):
        first, second = pair
        raise LogError(
            f"{second['where']}: {second['split']} is {second['accuracy']} for "
            f"{run_name(*second[RUN])} at update {second['updates']}, but {first['accuracy']} in "
            f"{first['where']}; remove one, or {APART}"
        )


def _refuse_parallel_files(logged: pd.DataFrame) -> None:
    """The files of a resumed run follow each other, or agree. Those of two metrics take turns."""
    joined = logged[logged.groupby([*RUN, "split"])["file"].transform("nunique") > 1]
    for (*run, split), rows in joined.groupby([*RUN, "split"]):
        updates = rows.groupby("file")["updates"].agg(set)
        for (one, a), (other, b) in combinations(updates.items(), 2):
            overlap = min(max(a), max(b)) - max(min(a), min(b))
            if overlap > (max(a | b) - min(a | b)) / 3 and len(a & b) < 2:
                raise LogError(
                    f"{other}: takes turns with {one} as {split} of {run_name(*run)}, so they "
                    f"look like two metrics or two runs; {APART}"
                )


def _first_pair(rows: pd.DataFrame, keys: list[str]) -> tuple[pd.Series, pd.Series] | None:
    """The first row that repeats another's keys, after that other."""
    repeats = rows[rows.duplicated(keys)]
    if repeats.empty:
        return None
    second = repeats.iloc[0]
    return rows[(rows[keys] == second[keys]).all(axis=1)].iloc[0], second


def read_observations(sheet: Sheet, columns: Columns, options: Options) -> pd.DataFrame:
    """An accuracy of NaN shows only that a run exists."""
    texts = _find_columns(sheet, columns, options)
    metrics = [split for split in ("train", "val") if split in texts]
    if not _filled(texts["val"]).any():
        raise sheet.error(f"the column {texts['val'].name!r} has no values")
    measured = _filled(texts["val"]) | _filled(texts[metrics[0]])
    texts |= _spread_settings(texts, measured)
    placed = _filled(texts["size"]) & _filled(texts[columns.clock]) & (texts["seed"] != "")
    texts = {role: text[measured | placed] for role, text in texts.items()}

    shares = {split: _shares(sheet, texts[split], options.percent) for split in metrics}
    written = "".join("".join(texts[split]) for split in metrics)
    marks = [mark for mark in ".," if mark in written]
    decimal = marks[0] if len(marks) == 1 else None
    size = sheet.parse(texts["size"], partial(read_size, total=options.total, decimal=decimal))
    keys = {
        "group": sheet.parse(texts["group"], read_name) if "group" in texts else "",
        "size": size,
        "seed": sheet.parse(texts["seed"], read_seed),
        **_times(sheet, texts[columns.clock], size, options, decimal),
        "file": str(sheet.path),
        "where": size.index.map(sheet.where),
    }
    table = pd.DataFrame(keys | shares)
    _refuse_configurations(sheet, table)
    table = table.melt(list(keys), metrics, "split", "accuracy")
    if "split" in texts:  # the one column of accuracies holds train's too
        table.loc[table["split"] == "val", "split"] = _splits(sheet, texts["split"]).to_numpy()
    return table[table["split"].isin(["train", "val"] if columns.train else ["val"])]


def _find_columns(sheet: Sheet, columns: Columns, options: Options) -> Texts:
    given = _stand_ins(sheet, columns, options)
    if columns.train == Columns.train and sheet.column(columns.train) is None:
        columns = replace(columns, train=None)
    if "split" in given:  # the file holds one metric, whose column may be named for its split
        name = columns.train if SPLITS[given["split"].lower()] == "train" else None
        columns = replace(columns, val=name or columns.val, train=None)
    if columns.split and columns.train == columns.val:
        columns = replace(columns, train=None)

    found = {}
    for role in ("val", columns.clock, "size", "seed", "train", "group", "split"):
        name = getattr(columns, role)
        column = sheet.column(name)
        if role in given and column is not None:
            raise sheet.error(
                f"has a column {name!r}, and the options give a {role} too; use one of the two"
            )
        if role in given:
            found[role] = pd.Series(given[role], sheet.cells.index, object, name=role)
        elif column is not None:
            found[role] = column
        elif name:
            raise no_column(sheet, role, columns, set(given))
    return found


def _stand_ins(sheet: Sheet, columns: Columns, options: Options) -> dict[str, str]:
    """What the options and the path give in place of columns."""
    given = {role: value for role in ("size", "seed") if (value := getattr(options, role))}
    if sheet.run and sheet.column(columns.seed) is None:
        given.setdefault("seed", sheet.run)
    if options.place is None:
        return given
    placed = read_place(sheet.address, options.place)
    if placed is None:
        raise replace(sheet, header="").error(f"no part of its path matches place={options.place}")
    if "size" in placed:
        in_path = pd.Series([placed["size"]], ["in its path"], name="size")
        sheet.parse(in_path, partial(read_size, total=options.total))
    return given | placed


def _filled(text: pd.Series) -> pd.Series:
    return ~text.str.lower().isin(MISSING)


def _spread_settings(texts: Texts, measured: pd.Series) -> Texts:
    """A seed, size or group that is written once for a run holds for the rows that follow."""
    spread: Texts = {}
    for role in ("seed", "size", "group"):
        if role not in texts or (texts[role][measured] != "").all():
            continue
        values = texts[role].mask(texts[role] == "")
        if (values[measured] == values[measured].shift()).any():
            continue  # it is written on every row, so an empty cell is a gap
        if values.nunique() == 1:
            values = values.bfill().ffill()
        elif role == "seed":
            values = values.ffill()
        else:
            values = values.groupby(spread.get("seed", texts["seed"])).ffill()
        spread[role] = values.fillna("")
    return spread


def _shares(sheet: Sheet, column: pd.Series, percent: bool | None) -> pd.Series:
    shares = sheet.parse(column, partial(read_share, percent=bool(percent))).astype(float)
    signed = column.str.endswith("%").astype(bool)
    if percent is None and (signed.any() or "%" in str(column.name)):
        for row in column.index[~signed & (shares > 0)]:
            raise sheet.error(
                f"{column.name} {column[row]!r} has no % sign in a column of percentages; "
                "add percent=true if it is out of 100, or percent=false if out of 1",
                row,
            )
    return shares


def _times(
    sheet: Sheet, column: pd.Series, size: pd.Series, options: Options, decimal: str | None
) -> dict[str, pd.Series | float]:
    offset = options.offset or 0
    if options.batch_size is None:
        updates = sheet.parse(column, partial(read_count, least=0, decimal=decimal))
        return {"updates": updates + offset, "epochs": np.nan}
    if (size <= 1).all() and not options.total:
        raise sheet.error("its sizes are fractions; add total=N to turn epochs into updates")
    epochs = sheet.parse(column, partial(read_epochs, decimal=decimal)) + offset
    updates = (epochs * np.ceil(size / options.batch_size)).round()
    for row in updates.index[updates > MAX_COUNT]:
        raise sheet.error(f"{column.name} {column[row]!r} is too many updates", row)
    return {"updates": updates.astype(int), "epochs": epochs}


def _splits(sheet: Sheet, column: pd.Series) -> pd.Series:
    """A test split stands in for val, unless the file has both."""
    names = column.str.lower()
    if (splits := names.map(SPLITS)).isna().all():
        raise sheet.error(f"the column {column.name!r} holds none of {', '.join(SPLITS)}")
    held_out = set(names[splits == "val"])
    return splits.mask(names == "test") if len(held_out) > 1 else splits


def _refuse_configurations(sheet: Sheet, table: pd.DataFrame) -> None:
    """A sweep's curves.csv may hold several models, which must not pass for one."""
    if (names := sheet.column("configuration")) is not None:
        pairs = table[["group"]].assign(name=names).query("name != ''").drop_duplicates()
        for row in pairs.index[pairs.duplicated("group")]:
            raise sheet.error(
                "a second configuration starts here; add columns.group=configuration", row
            )
