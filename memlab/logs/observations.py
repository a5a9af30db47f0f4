"""Finds the run, split and update that each accuracy in a log belongs to."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

import numpy as np
import pandas as pd

from memlab.logs.advice import (
    no_column,
    refuse_epochs_as_updates,
)
from memlab.logs.cells import (
    MAX_COUNT,
    MISSING,
    UNSET,
    read_count,
    read_epochs,
    read_name,
    read_seed,
    read_share,
    read_size,
)
from memlab.logs.formats import Sheet
from memlab.logs.options import SETTINGS, SPLIT_NAMES, Columns, LogOptions, read_place

Texts = dict[str, pd.Series]  # a sheet's columns, by the roles that `Columns` names


def read_observations(sheet: Sheet, columns: Columns, options: LogOptions) -> pd.DataFrame:
    """A row for each accuracy, with its run and update. A row of NaN marks a run without any."""
    given = _stand_ins(sheet, columns, options)
    texts = _find_columns(sheet, columns, given)
    refuse_epochs_as_updates(sheet, columns)
    metrics = [split for split in ("train", "val") if split in texts]
    if not _filled(texts["val"]).any() and not sheet.run:  # a chart has other runs
        raise sheet.error(f"the column {texts['val'].name!r} has no values")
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


def _find_columns(sheet: Sheet, columns: Columns, given: dict[str, str]) -> Texts:
    if columns.train == Columns.train and sheet.column(columns.train) is None:
        columns = replace(columns, train=None)
    if "split" in given:  # the file holds one metric, whose column may be named for its split
        name = columns.train if SPLIT_NAMES[given["split"].lower()] == "train" else None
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
    # A setting that stands on row after row is not written once, so an empty cell is a gap.
    repeated = (filled[measured] & (written[measured] == written[measured].shift())).any()
    # A line of settings that are written nowhere else is about the whole file.
    elsewhere = filled.loc[:, filled.sum() > 1].any(axis=1)
    lines = written[(texts[clock] == "") & ~elsewhere].to_dict("records")
    whole = {role: text for line in lines for role, text in line.items() if text}
    roles = [role for role in roles if role not in whole]

    once = {role for role in roles if not repeated[role] and not filled[role][measured].all()}
    splits = texts.get("split", pd.Series("", measured.index))
    points = (texts[clock] + " " + splits).where(_filled(texts["val"]), "")
    own = ({role: row[role] for role in roles if row[role]} for row in written.to_dict("records"))
    runs = _runs_of_rows(zip(own, texts[clock] != "", points, strict=True), once)
    spread = {role: texts[role].where(filled[role], text) for role, text in whole.items()}
    for role in roles:
        values = pd.Series([run.get(role, "") for run in runs], measured.index, object, role)
        unset = values == ""
        values = texts[role] if repeated[role] else values
        spread[role] = values.mask(unset, UNSET) if role == "group" else values
    if "group" in roles:  # one stray row without a group is a gap, and not a run of its own
        blank = measured & (spread["group"] == UNSET)
        keys = [(texts | spread)[role] for role in ("size", "seed")]
        blanks, rows = (flags.groupby(keys).transform("sum") for flags in (blank, measured))
        spread["group"] = spread["group"].mask(blank & (blanks == 1) & (rows > 1), "")
    return spread


@dataclass(eq=False)
class _Run:
    """A run whose rows are being read."""

    settings: dict[str, str]
    begun: bool = False  # whether it has a row with a step
    first: str = ""  # the step and split of its first and its latest accuracy
    latest: str = ""


def _runs_of_rows(
    rows: Iterable[tuple[dict[str, str], bool, str]], once: set[str]
) -> list[dict[str, str]]:
    """The settings of the run that each row belongs to. No run takes another run's.

    A row is its own settings, whether it has a step, and the step and split of its accuracy. It
    continues the latest run that agrees with it. A new run starts with a line of settings, with a
    setting that is written `once` a run, or with a return to the run's first step.
    """
    runs: list[_Run] = []
    found = []
    for own, has_step, point in rows:
        run = runs[-1] if runs else None
        if run and not run.begun and not own.keys() & run.settings.keys():
            run.settings.update(own)  # its settings take several lines
        elif own:
            agreeing = [other for other in runs[::-1] if own.items() <= other.settings.items()]
            same = (other for other in agreeing if other.settings == own)
            run = next(chain(same, agreeing), None) if has_step and not once & own.keys() else None
        restarts = run and point and point == run.first and (own or point != run.latest)
        if run is None or restarts:
            run = _Run(own)
        else:
            runs.remove(run)
        runs.append(run)
        run.begun |= has_step
        run.first, run.latest = run.first or point, point or run.latest
        found.append(run.settings)
    return found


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
    sheet: Sheet, column: pd.Series, size: pd.Series, options: LogOptions, decimal: str | None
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
    """Whether each row is train or val. A test split stands in for val, unless both occur."""
    names = column.str.lower()
    if (splits := names.map(SPLIT_NAMES)).isna().all():
        raise sheet.error(f"the column {column.name!r} holds none of {', '.join(SPLIT_NAMES)}")
    held_out = set(names[splits == "val"])
    return splits.mask(names == "test") if len(held_out) > 1 else splits


def _refuse_configurations(sheet: Sheet, table: pd.DataFrame) -> None:
    """Refuses a sweep's curves.csv with several models, unless groups tell them apart."""
    if (names := sheet.column("configuration")) is not None:
        pairs = table[["group"]].assign(name=names).query("name != ''").drop_duplicates()
        for row in pairs.index[pairs.duplicated("group")]:
            raise sheet.error(
                "a second configuration starts here; add columns.group=configuration", row
            )
