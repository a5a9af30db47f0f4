"""Finds the run, split and update that each accuracy in a log belongs to."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from memlab.logs.cells import (
    MAX_COUNT,
    MISSING,
    UNSET,
    MissingColumn,
    read_count,
    read_epochs,
    read_name,
    read_seed,
    read_share,
    read_size,
)
from memlab.logs.formats import Sheet
from memlab.logs.options import SETTINGS, SPLIT_NAMES, Columns, LogOptions, read_place
from memlab.logs.trainers import step_offset, unused_labels, with_known_names
from memlab.tasks.reading.table import with_samples

Texts = dict[str, pd.Series]  # a sheet's columns, by the roles that `Columns` names
STAND_INS = {"size": "N", "seed": "S"}  # blanks for the options that stand in for a column


def read_observations(sheet: Sheet, columns: Columns, options: LogOptions) -> pd.DataFrame:
    """A row for each accuracy, with its run and update. A row of NaN marks a run without any."""
    given = _stand_ins(sheet, columns, options)
    columns = with_known_names(sheet, columns)
    texts = _find_columns(sheet, columns, given)
    metrics = [split for split in ("train", "val") if split in texts]
    if not _filled(texts["val"]).any() and not sheet.run:  # a chart has other runs
        raise sheet.error(f"the column {texts['val'].name!r} has no values")
    for split in metrics:
        low, high = (sheet.column(f"{texts[split].name}__{end}") for end in ("MIN", "MAX"))
        if low is not None and high is not None and len(averaged := low.index[low != high]):
            raise sheet.error(
                "W&B averaged this point over several runs or steps, which cross at other times; "
                "export the runs ungrouped, or save each one's scan_history()",
                averaged[0],
            )
    measured = _filled(texts["val"]) | _filled(texts[metrics[0]])
    texts |= _spread_settings(texts, measured, columns.clock, set(given))
    kept = ~_reloaded(sheet, texts, columns.clock)
    placed = _filled(texts["size"]) & _filled(texts[columns.clock]) & (texts["seed"] != "")
    texts = {role: text[(measured | placed) & kept] for role, text in texts.items()}

    shares = {split: _shares(sheet, texts[split], options.percent) for split in metrics}
    written = "".join("".join(texts[split]) for split in metrics)
    marks = [mark for mark in ".," if mark in written]
    decimal = marks[0] if len(marks) == 1 else None
    size = sheet.parse(texts["size"], partial(read_size, total=options.total, decimal=decimal))
    keys = {
        "group": sheet.parse(texts["group"], read_name) if "group" in texts else "",
        "size": size,
        "seed": sheet.parse(texts["seed"], read_seed),
        **_times(sheet, columns, texts, size, options, decimal),
        "file": str(sheet.path),
        "where": size.index.map(sheet.where),
    }
    table = pd.DataFrame(keys | shares)
    _refuse_mixtures(sheet, columns, table.dropna(subset="val"))
    table = table.melt(list(keys), metrics, "split", "accuracy")
    if "split" in texts:  # the one column of accuracies holds train's too
        table.loc[table["split"] == "val", "split"] = _splits(sheet, texts["split"]).to_numpy()
    return table[table["split"].isin(["train", "val"] if columns.train else ["val"])]


def _find_columns(sheet: Sheet, columns: Columns, given: dict[str, str]) -> Texts:
    if columns.train == Columns.train and sheet.column(columns.train) is None:
        columns = replace(columns, train=None)
    if "split" in given:  # the file holds one metric, whose column may be named for its split
        name = columns.train if SPLIT_NAMES[given["split"].lower()] == "train" else None
        columns = replace(columns, val=name or columns.val, train=None)
    if columns.split and columns.train == columns.val:
        columns = replace(columns, train=None)

    found, missing = {}, {}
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
            missing[role] = name
    if missing:
        chart = "this is a W&B chart export, with " if sheet.run else ""
        problem = f"{chart}no column {' or '.join(map(repr, missing.values()))}"
        blanks: dict[str, str] = {}
        for role, name in missing.items():
            stands_in = name == role and role in STAND_INS
            blanks |= {role: STAND_INS[role]} if stands_in else {f"columns.{role}": "NAME"}
        raise MissingColumn(
            str(sheet.error(f"{problem} among {with_samples(sheet.cells)}")), blanks
        )
    return found


def _stand_ins(sheet: Sheet, columns: Columns, options: LogOptions) -> dict[str, str]:
    """What the options and the path give in place of columns."""
    given = {role: value for role in ("size", "seed") if (value := getattr(options, role))}
    if sheet.run and sheet.column(columns.seed) is None:
        given.setdefault("seed", sheet.run)
    given |= from_path(sheet, options)
    if sheet.namesake > 1 and "seed" in given:
        given["seed"] += f" ({sheet.namesake})"
    return given


def from_path(sheet: Sheet, options: LogOptions) -> dict[str, str]:
    """The size, seed, split or group that the option `place` reads from a log's path."""
    if options.place is None:
        return {}
    sheet = replace(sheet, header="")
    try:
        placed = read_place(sheet.address, options.place)
    except ValueError as error:
        raise sheet.error(str(error)) from None
    if placed is None:
        raise sheet.error(f"no part of its path matches place={options.place}")
    if "size" in placed:
        in_path = pd.Series([placed["size"]], ["in its path"], name="size")
        sheet.parse(in_path, partial(read_size, total=options.total))
    return placed


def _filled(text: pd.Series) -> pd.Series:
    return ~text.str.lower().isin(MISSING)


def _spread_settings(texts: Texts, measured: pd.Series, clock: str, given: set[str]) -> Texts:
    """Gives each row the seed, size and group of its run, where those are written only once."""
    roles = [role for role in SETTINGS if role in texts and role not in given]
    written = pd.DataFrame({role: texts[role] for role in roles}, measured.index)
    filled = written != ""
    if filled[measured].all(axis=None):
        return {}
    # A line of settings that are written nowhere else is about the whole file.
    alone = (texts[clock] == "") & ~filled.loc[:, filled.sum() > 1].any(axis=1)
    for role in written.columns[filled[alone].any()]:
        written[role] = written.loc[filled[role], role].iloc[0]
    # A setting that stands on row after row is not written once, so an empty cell is a gap.
    filled, rows = written != "", written[measured]
    constant = written.columns[(filled[measured] & (rows == rows.shift())).any()]
    once = written.columns[~filled[measured].all()].difference(constant)

    # Among rows with the same other settings, a run lasts until one of these is written again, or
    # until its first step comes back. So no run takes another run's.
    others = written.drop(columns=once).assign(file="").agg("\n".join, axis=1)
    run = [others, filled[once].any(axis=1).groupby(others).cumsum()]
    point = (texts[clock] + " " + texts.get("split", "")).where(_filled(texts["val"]))
    restarts = (point == point.groupby(run).transform("first")).groupby(run).cumsum() > 1
    written[once] = written[once].groupby(run).transform("first").mask(restarts, "")
    if "group" in roles:  # one stray row without a group is a gap, and not a run of its own
        blank = measured & (written["group"] == "")
        keys = [written.get(role, texts[role]) for role in ("size", "seed")]
        blanks, total = (flags.groupby(keys).transform("sum") for flags in (blank, measured))
        gap = blank & (blanks == 1) & (total > 1)
        written["group"] = written["group"].mask((written["group"] == "") & ~gap, UNSET)
    return {role: written[role].rename(texts[role].name) for role in roles}


def _reloaded(sheet: Sheet, texts: Texts, clock: str) -> pd.Series:
    """Flags Hugging Face's evaluations after training, where their step has a value already.

    They are of the best checkpoint, which is loaded again, and not of the model at that step.
    """
    ended = sheet.cells.loc[:, sheet.cells.columns.str.endswith("train_runtime")] != ""
    last_step = texts[clock].where(ended.any(axis=1)).ffill()
    keys = pd.DataFrame({role: texts[role] for role in (*SETTINGS, clock) if role in texts})
    has_val = _filled(texts["val"])
    return has_val & keys.assign(val=has_val).duplicated() & (texts[clock] == last_step)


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
    sheet: Sheet,
    columns: Columns,
    texts: Texts,
    size: pd.Series,
    options: LogOptions,
    decimal: str | None,
) -> dict[str, pd.Series | float]:
    if columns.epochs and (size <= 1).all() and not options.total:
        raise sheet.error("its sizes are fractions; add total=N to turn epochs into updates")
    column, read = texts[columns.clock], read_epochs if columns.epochs else read_count
    counts = sheet.parse(column, partial(read, decimal=decimal))
    counts += step_offset(sheet, columns, counts[_filled(texts["val"])], options.offset)
    if options.batch_size is None:
        return {"updates": counts, "epochs": np.nan}
    updates = (counts * np.ceil(size / options.batch_size)).round()
    for row in updates.index[updates > MAX_COUNT]:
        raise sheet.error(f"{column.name} {column[row]!r} is too many updates", row)
    return {"updates": updates.astype(int), "epochs": counts}


def _splits(sheet: Sheet, column: pd.Series) -> pd.Series:
    """Whether each row is train or val. A test split stands in for val, unless both occur."""
    names = column.str.lower()
    if (splits := names.map(SPLIT_NAMES)).isna().all():
        raise sheet.error(f"the column {column.name!r} holds none of {', '.join(SPLIT_NAMES)}")
    held_out = set(names[splits == "val"])
    return splits.mask(names == "test") if len(held_out) > 1 else splits


def _refuse_mixtures(sheet: Sheet, columns: Columns, table: pd.DataFrame) -> None:
    """Refuses several of a sweep's configurations in one group, or several metrics in one run."""
    for name in filter(sheet.has, ["configuration", *unused_labels(columns)]):
        rows = table.assign(label=sheet.column(name)).query("label != ''")
        if name == "configuration":
            mixed = rows.drop_duplicates(["group", "label"]).duplicated("group")
        else:  # metrics take turns, while the stages of one run follow each other
            rows = rows.sort_values("updates", kind="stable")
            turns = rows[rows["label"] != rows.groupby([*SETTINGS])["label"].shift()]
            mixed = turns.duplicated([*SETTINGS, "label"])
        if mixed.any():
            fix = f"add columns.group={name}, or keep the rows of one"
            raise sheet.error(f"a second {name} is mixed in; {fix}", mixed.idxmax())
