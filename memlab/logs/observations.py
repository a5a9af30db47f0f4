"""Finds the run, split and update that each accuracy in a log belongs to."""

from collections.abc import Collection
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
from memlab.logs.options import SETTINGS, SPLIT_NAMES, Columns, LogOptions, read_place
from memlab.logs.sheet import Sheet
from memlab.logs.trainers import step_offset, unused_labels, with_known_names
from memlab.tasks.reading.table import with_samples

Texts = dict[str, pd.Series]  # a sheet's columns, by the roles that `Columns` names
STAND_INS = {"size": "N", "seed": "S"}  # blanks for the options that stand in for a column


def read_observations(sheet: Sheet, columns: Columns, options: LogOptions) -> pd.DataFrame:
    """Returns a row for each accuracy in a log.

    The columns are `group`, `size`, `seed`, `updates`, `epochs`, `split` and `accuracy`, and `file`
    and `where` for messages. An accuracy of NaN keeps a run that has none from being lost.
    """
    given = _stand_ins(sheet, columns, options)
    columns = with_known_names(sheet, columns)
    texts = _find_columns(sheet, columns, given)
    splits = [split for split in ("train", "val") if split in texts]
    if not _filled(texts["val"]).any() and not sheet.run:  # a chart has other runs
        raise sheet.error(f"the column {texts['val'].name!r} has no values")
    for split in splits:
        _refuse_averages(sheet, texts[split])

    has_accuracy = _filled(texts["val"]) | _filled(texts[splits[0]])
    texts |= _spread_settings(texts, has_accuracy, columns.clock, given)
    names_a_run = _filled(texts["size"]) & _filled(texts[columns.clock]) & (texts["seed"] != "")
    is_kept = (has_accuracy | names_a_run) & ~_after_training(sheet, texts, columns.clock)
    texts = {role: text[is_kept] for role, text in texts.items()}

    accuracies = {split: _accuracies(sheet, texts[split], options.percent) for split in splits}
    decimal = _decimal_mark([texts[split] for split in splits])
    sizes = sheet.parse(texts["size"], partial(read_size, total=options.total, decimal=decimal))
    keys = {
        "group": sheet.parse(texts["group"], read_name) if "group" in texts else "",
        "size": sizes,
        "seed": sheet.parse(texts["seed"], read_seed),
        **_times(sheet, columns, texts, sizes, options, decimal),
        "file": str(sheet.path),
        "where": sizes.index.map(sheet.where),
    }
    table = pd.DataFrame(keys | accuracies)
    _refuse_mixtures(sheet, columns, table.dropna(subset="val"))
    table = table.melt(list(keys), splits, "split", "accuracy")
    if "split" in texts:  # the one column of accuracies holds train's too
        table.loc[table["split"] == "val", "split"] = _splits(sheet, texts["split"]).to_numpy()
    return table[table["split"].isin(["train", "val"] if columns.train else ["val"])]


# Which column has which role


def _stand_ins(sheet: Sheet, columns: Columns, options: LogOptions) -> dict[str, str]:
    """Returns the values that the options and the path give in place of columns, by their roles."""
    given = {role: value for role in ("size", "seed") if (value := getattr(options, role))}
    if sheet.run and sheet.column(columns.seed) is None:
        given.setdefault("seed", sheet.run)
    given |= from_path(sheet, options)
    if sheet.namesake > 1 and "seed" in given:
        given["seed"] += f" ({sheet.namesake})"
    return given


def from_path(sheet: Sheet, options: LogOptions) -> dict[str, str]:
    """Returns the size, seed, split or group that the option `place` reads from a log's path."""
    if options.place is None:
        return {}
    sheet = replace(sheet, header="")
    try:
        placed = read_place(sheet.address, options.place)
    except ValueError as error:
        raise sheet.error(str(error)) from None
    if placed is None:
        raise sheet.error(f"no part of its path matches place={options.place}")
    if "size" in placed:  # checked here, so that a fault is not blamed on a line
        in_path = pd.Series([placed["size"]], ["in its path"], name="size")
        sheet.parse(in_path, partial(read_size, total=options.total))
    return placed


def _find_columns(sheet: Sheet, columns: Columns, given: dict[str, str]) -> Texts:
    """Returns the column for each role. A value that is `given` for a role fills a whole column."""
    if columns.train == Columns.train and sheet.column(columns.train) is None:
        columns = replace(columns, train=None)
    if "split" in given:  # the file holds one metric, whose column may be named for its split
        name = columns.train if SPLIT_NAMES[given["split"].lower()] == "train" else None
        columns = replace(columns, val=name or columns.val, train=None)
    if columns.split and columns.train == columns.val:
        columns = replace(columns, train=None)

    texts = {}
    missing = {}
    for role in ("val", columns.clock, "size", "seed", "train", "group", "split"):
        name = getattr(columns, role)
        column = sheet.column(name)
        if role in given and column is not None:
            raise sheet.error(
                f"has a column {name!r}, and the options give a {role} too; use one of the two"
            )
        if role in given:
            texts[role] = pd.Series(given[role], sheet.cells.index, object, name=role)
        elif column is not None:
            texts[role] = column
        elif name:
            missing[role] = name
    if missing:
        raise _missing_columns(sheet, missing)
    return texts


def _missing_columns(sheet: Sheet, missing: dict[str, str]) -> MissingColumn:
    """Returns the error for columns that a log lacks. `missing` has their names, by role."""
    blanks = {}
    for role, name in missing.items():
        if name == role and role in STAND_INS:
            blanks[role] = STAND_INS[role]
        else:
            blanks[f"columns.{role}"] = "NAME"
    names = " or ".join(map(repr, missing.values()))
    problem = f"no column {names} among {with_samples(sheet.cells)}"
    if sheet.run:
        problem = f"this is a W&B chart export, with {problem}"
    return MissingColumn(str(sheet.error(problem)), blanks)


# Which run a row belongs to


def _filled(text: pd.Series) -> pd.Series:
    """Flags the cells that hold a value, and are not empty or a word such as NaN."""
    return ~text.str.lower().isin(MISSING)


def _spread_settings(
    texts: Texts, has_accuracy: pd.Series, clock: str, given: Collection[str]
) -> Texts:
    """Gives each row the seed, size and group of its run, where those are written only once.

    Args:
        texts: The log's columns.
        has_accuracy: Flags the rows that need those settings.
        clock: The role of the column that measures time.
        given: The roles whose values come from the options or the path, and not from the log.

    Returns:
        The settings' columns, filled in; or nothing if no row lacks any.
    """
    roles = [role for role in SETTINGS if role in texts and role not in given]
    settings = pd.DataFrame({role: texts[role] for role in roles}, has_accuracy.index)
    if (settings[has_accuracy] != "").all(axis=None):
        return {}
    settings = _spread_over_the_file(settings, texts[clock])
    settings = _spread_over_runs(settings, has_accuracy, texts, clock)
    if "group" in roles:
        run = [settings.get(role, texts[role]) for role in ("size", "seed")]
        settings["group"] = _with_unset_groups(settings["group"], has_accuracy, run)
    return {role: settings[role].rename(texts[role].name) for role in roles}


def _spread_over_the_file(settings: pd.DataFrame, steps: pd.Series) -> pd.DataFrame:
    """Gives every row the settings on a line that has no step and nothing that recurs elsewhere."""
    is_filled = settings != ""
    has_a_recurring_one = is_filled.loc[:, is_filled.sum() > 1].any(axis="columns")
    is_about_the_file = (steps == "") & ~has_a_recurring_one
    roles = settings.columns[is_filled[is_about_the_file].any()]
    return settings.assign(**{role: settings.loc[is_filled[role], role].iloc[0] for role in roles})


def _spread_over_runs(
    settings: pd.DataFrame, has_accuracy: pd.Series, texts: Texts, clock: str
) -> pd.DataFrame:
    """Copies each setting that is written only at the start of a run to that run's other rows.

    Among rows with the same other settings, a run lasts until such a setting is written again, or
    until its first step comes back. So no run takes another run's.
    """
    is_filled = settings != ""
    measured = settings[has_accuracy]
    # A setting that stands on row after row is not written once, so an empty cell is a gap.
    is_repeated = (is_filled[has_accuracy] & (measured == measured.shift())).any()
    written_once = sorted(settings.columns[~is_filled[has_accuracy].all() & ~is_repeated])

    others = settings.drop(columns=written_once).assign(file="").agg("\n".join, axis="columns")
    run = [others, is_filled[written_once].any(axis="columns").groupby(others).cumsum()]
    point = (texts[clock] + " " + texts.get("split", "")).where(_filled(texts["val"]))
    has_restarted = (point == point.groupby(run).transform("first")).groupby(run).cumsum() > 1
    spread = settings[written_once].groupby(run).transform("first").mask(has_restarted, "")
    return settings.assign(**spread)


def _with_unset_groups(
    groups: pd.Series, has_accuracy: pd.Series, run: list[pd.Series]
) -> pd.Series:
    """Puts the rows without a group into `UNSET`. `run` are the columns that tell runs apart.

    One stray such row in a run is a gap, and stays empty so that it is refused.
    """
    is_blank = has_accuracy & (groups == "")
    blanks = is_blank.groupby(run).transform("sum")
    rows = has_accuracy.groupby(run).transform("sum")
    is_gap = is_blank & (blanks == 1) & (rows > 1)
    return groups.mask((groups == "") & ~is_gap, UNSET)


def _after_training(sheet: Sheet, texts: Texts, clock: str) -> pd.Series:
    """Flags Hugging Face's evaluations after training, where their step has a value already.

    They are of the best checkpoint, which is loaded again, and not of the model at that step.
    """
    runtimes = sheet.cells.loc[:, [name.endswith("train_runtime") for name in sheet.cells]]
    last_step = texts[clock].where((runtimes != "").any(axis="columns")).ffill()
    keys = pd.DataFrame({role: texts[role] for role in (*SETTINGS, clock) if role in texts})
    has_val = _filled(texts["val"])
    return has_val & keys.assign(val=has_val).duplicated() & (texts[clock] == last_step)


# What the cells say


def _accuracies(sheet: Sheet, column: pd.Series, percent: bool | None) -> pd.Series:
    """Returns a column's accuracies from 0 to 1. `percent` is that option; None if not given."""
    accuracies = sheet.parse(column, partial(read_share, percent=bool(percent))).astype(float)
    has_sign = column.str.endswith("%").astype(bool)
    is_of_percentages = has_sign.any() or "%" in str(column.name)
    is_unclear = ~has_sign & (accuracies > 0)
    if percent is None and is_of_percentages and is_unclear.any():
        row = is_unclear.idxmax()
        raise sheet.error(
            f"{column.name} {column[row]!r} has no % sign in a column of percentages; "
            "add percent=true if it is out of 100, or percent=false if out of 1",
            row,
        )
    return accuracies


def _decimal_mark(accuracies: list[pd.Series]) -> str | None:
    """Returns the point or the comma, if the columns of accuracies use just one of the two."""
    written = "".join("".join(column) for column in accuracies)
    marks = [mark for mark in ".," if mark in written]
    return marks[0] if len(marks) == 1 else None


def _times(
    sheet: Sheet,
    columns: Columns,
    texts: Texts,
    sizes: pd.Series,
    options: LogOptions,
    decimal: str | None,
) -> dict[str, pd.Series | float]:
    """Returns each row's `updates`, and its `epochs` if the log counts those.

    `sizes` are the rows' dataset sizes, and `decimal` is the log's decimal mark, if it is known.
    """
    if columns.epochs and (sizes <= 1).all() and not options.total:
        raise sheet.error("its sizes are fractions; add total=N to turn epochs into updates")
    column = texts[columns.clock]
    read = read_epochs if columns.epochs else read_count
    counts = sheet.parse(column, partial(read, decimal=decimal))
    counts += step_offset(sheet, columns, counts[_filled(texts["val"])], options.offset)
    if options.batch_size is None:
        return {"updates": counts, "epochs": np.nan}
    updates = (counts * np.ceil(sizes / options.batch_size)).round()
    is_too_many = updates > MAX_COUNT
    if is_too_many.any():
        row = is_too_many.idxmax()
        raise sheet.error(f"{column.name} {column[row]!r} is too many updates", row)
    return {"updates": updates.astype(int), "epochs": counts}


def _splits(sheet: Sheet, column: pd.Series) -> pd.Series:
    """Returns "train", "val" or NaN for each row. A test split is val, unless both occur."""
    names = column.str.lower()
    splits = names.map(SPLIT_NAMES)
    if splits.isna().all():
        raise sheet.error(f"the column {column.name!r} holds none of {', '.join(SPLIT_NAMES)}")
    held_out = set(names[splits == "val"])
    return splits.mask(names == "test") if len(held_out) > 1 else splits


# Logs that are not of single runs


def _refuse_averages(sheet: Sheet, accuracies: pd.Series) -> None:
    """Refuses a W&B chart in which a point's least and greatest accuracy differ."""
    least = sheet.column(f"{accuracies.name}__MIN")
    greatest = sheet.column(f"{accuracies.name}__MAX")
    if least is not None and greatest is not None and (least != greatest).any():
        raise sheet.error(
            "W&B averaged this point over several runs or steps, which cross at other times; "
            "export the runs ungrouped, or save each one's scan_history()",
            (least != greatest).idxmax(),
        )


def _refuse_mixtures(sheet: Sheet, columns: Columns, table: pd.DataFrame) -> None:
    """Refuses several of a sweep's configurations in one group, or several metrics in one run."""
    for name in filter(sheet.has, ["configuration", *unused_labels(columns)]):
        rows = table.assign(label=sheet.column(name)).query("label != ''")
        if name == "configuration":
            is_mixed = rows.drop_duplicates(["group", "label"]).duplicated("group")
        else:  # metrics take turns, while the stages of one run follow each other
            rows = rows.sort_values("updates", kind="stable")
            turns = rows[rows["label"] != rows.groupby(list(SETTINGS))["label"].shift()]
            is_mixed = turns.duplicated([*SETTINGS, "label"])
        if is_mixed.any():
            remedy = f"add columns.group={name}, or keep the rows of one"
            raise sheet.error(f"a second {name} is mixed in; {remedy}", is_mixed.idxmax())
