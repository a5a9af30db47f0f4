"""One sheet as observations: a row per accuracy, with its run, its update and where it stood."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from memlab.logs import cells
from memlab.logs.advice import no_column
from memlab.logs.options import Columns, Options
from memlab.logs.place import SPLITS, read_place
from memlab.logs.sheet import Sheet

Texts = dict[str, pd.Series]  # a sheet's columns, by the roles that `Columns` names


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
    size = sheet.parse(
        texts["size"], partial(cells.read_size, total=options.total, decimal=decimal)
    )
    keys = {
        "group": sheet.parse(texts["group"], cells.read_name) if "group" in texts else "",
        "size": size,
        "seed": sheet.parse(texts["seed"], cells.read_seed),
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
        sheet.parse(in_path, partial(cells.read_size, total=options.total))
    return given | placed


def _filled(text: pd.Series) -> pd.Series:
    return ~text.str.lower().isin(cells.MISSING)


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
    shares = sheet.parse(column, partial(cells.read_share, percent=bool(percent))).astype(float)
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
        updates = sheet.parse(column, partial(cells.read_count, least=0, decimal=decimal))
        return {"updates": updates + offset, "epochs": np.nan}
    if (size <= 1).all() and not options.total:
        raise sheet.error("its sizes are fractions; add total=N to turn epochs into updates")
    epochs = sheet.parse(column, partial(cells.read_epochs, decimal=decimal)) + offset
    updates = (epochs * np.ceil(size / options.batch_size)).round()
    for row in updates.index[updates > cells.MAX_COUNT]:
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
