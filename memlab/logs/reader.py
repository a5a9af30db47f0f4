"""One log file as observations: a row per accuracy, with its run, update and line."""

import re
from functools import partial
from pathlib import Path

import pandas as pd

from memlab.errors import SettingError
from memlab.logs.cells import MISSING, read_count, read_seed, read_share
from memlab.logs.errors import LogError
from memlab.logs.options import Columns, Options
from memlab.logs.sheet import Sheet, read_sheet

PLACEHOLDERS = {"size": r"(?P<size>\d+(?:[.,_e]\d+)*[kKM]?)", "seed": r"(?P<seed>[^/]+?)"}


def read_log(path: Path, columns: Columns, options: Options) -> pd.DataFrame:
    """An accuracy of NaN shows only that a run exists."""
    sheet = read_sheet(path, [name for name in vars(columns).values() if name])
    texts = _find_columns(sheet, columns, _stand_ins(path, options))
    splits = [split for split in ("train", "val") if split in texts]
    filled = pd.DataFrame(
        {role: ~text.str.lower().isin(MISSING) for role, text in texts.items()}, dtype=bool
    )
    if not filled["val"].any():
        raise sheet.error(sheet.header_line, f"the column {columns.val!r} has no values")
    placed = filled["size"] & filled["updates"] & (texts["seed"] != "")
    kept = filled[splits].any(axis=1) | placed
    texts = {role: text[kept] for role, text in texts.items()}

    shares = {split: _shares(sheet, texts[split], options.percent) for split in splits}
    written = "".join("".join(texts[split]) for split in splits)
    marks = [mark for mark in ".," if mark in written]
    count = partial(read_count, decimal=marks[0] if len(marks) == 1 else None)
    keys = {
        "size": sheet.parse(texts["size"], partial(count, least=1)),
        "seed": sheet.parse(texts["seed"], read_seed),
        "updates": sheet.parse(texts["updates"], partial(count, least=0)) + (options.offset or 0),
    }
    table = pd.DataFrame(keys | shares).rename_axis("line").reset_index().assign(file=str(path))
    return table.melt([*keys, "file", "line"], splits, "split", "accuracy")


def _find_columns(sheet: Sheet, columns: Columns, given: dict[str, str]) -> dict[str, pd.Series]:
    found: dict[str, pd.Series] = {}
    for role in ("val", "updates", "size", "seed", "train"):
        name = getattr(columns, role)
        column = sheet.column(name) if name else None
        if role in given and column is not None:
            raise sheet.error(
                sheet.header_line,
                f"has a column {name!r}, and the options give a {role} too; use one of the two",
            )
        if role in given:
            found[role] = pd.Series(given[role], sheet.cells.index, object, name=role)
        elif column is not None:
            found[role] = column
        elif name and (role, name) != ("train", "train"):
            raise sheet.error(sheet.header_line, _no_column(sheet.names, role, name))

    configurations = sheet.column("configuration")
    if configurations is not None and configurations.nunique() > 1:
        line = configurations.drop_duplicates().index[1]
        raise sheet.error(line, "a second configuration starts here; analyze one at a time")
    return found


def _no_column(names: list[str], role: str, name: str) -> str:
    if role == "val" and any(own.endswith(("__MIN", f" - {name}")) for own in names):
        return (
            "this is a W&B chart export, which has a column per run and no sizes; "
            "save each run's scan_history() instead, as a row per step"
        )
    others = f", or give {role}=VALUE or place=PATTERN" * (role in PLACEHOLDERS)
    shown = ", ".join(repr(own[:40]) for own in names[:20]) + ", ..." * (len(names) > 20)
    return f"no column {name!r} among {shown}; name it with columns.{role}=NAME{others}"


def _stand_ins(path: Path, options: Options) -> dict[str, str]:
    """The size and seed that the options give this file."""
    constants = {"size": options.size, "seed": options.seed}
    given = {role: str(value) for role, value in constants.items() if value is not None}
    if options.place is None:
        return given
    parts = re.split(r"\{(size|seed)\}", options.place.strip("/"))
    roles = [*parts[1::2], *given]
    if len(parts) == 1 or len(set(roles)) < len(roles):
        raise SettingError(
            f"place={options.place}: needs {{size}} or {{seed}}, and each may be given only once"
        )
    pattern = "".join(PLACEHOLDERS[p] if n % 2 else re.escape(p) for n, p in enumerate(parts))
    # Whole names only, or n{size} would read 1 from n1x5. The match nearest the file wins.
    match = re.fullmatch(rf".*/{pattern}(?:/.*|\.[ct]sv)?", path.absolute().as_posix())
    if not match:
        raise LogError(f"{path}: no part of its path matches place={options.place}")
    if "size" in match.groupdict():
        try:
            read_count(match["size"], least=1)
        except ValueError as error:
            raise LogError(f"{path}: the size {match['size']!r} in its path {error}") from None
    return given | match.groupdict()


def _shares(sheet: Sheet, column: pd.Series, percent: bool | None) -> pd.Series:
    shares = sheet.parse(column, partial(read_share, percent=bool(percent))).astype(float)
    signed = column.str.endswith("%").astype(bool)
    if percent is None and (signed.any() or "%" in str(column.name)):
        for line in column.index[~signed & (shares > 0)]:
            raise sheet.error(
                line,
                f"{column.name} {column[line]!r} has no % sign in a column of percentages; "
                "add percent=true if it is out of 100, or percent=false if out of 1",
            )
    return shares
