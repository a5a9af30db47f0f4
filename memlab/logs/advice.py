"""What to try when a column is not found. Guesses are only ever shown, never acted on."""

import difflib
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from memlab.logs.errors import MissingColumn
from memlab.logs.options import Columns, folded
from memlab.logs.sheet import Sheet

SHOWN = 25  # columns in a message
LISTED = 4  # files in a command
ACCURACY = r"(?!.*best)(?=.*(acc|exact))"
# The usual names of each column, the likeliest first.
NAMES = {
    "val": [
        ACCURACY + r".*(val|dev)",
        ACCURACY + r".*test",
        ACCURACY + r"(?!.*train)",
        r"(value|valid|validation|test)$",
    ],
    "train": [ACCURACY + r".*train"],
    "updates": [r"updates?$|.*global.?step$", r"steps?$|it(er\w*)?$", r".*(step|update|iter)s?$"],
    "epochs": [r".*epochs?$"],
    "size": [r"(.*[./])?(n|size|(train|data)[a-z]*.?(size|samples)|n(um)?.?train\w*|\w*frac\w*)$"],
    "seed": [r".*seed$", r"run(.?(name|id))?$"],
}
# The same in a path; group 1 stays.
IN_PATH = {
    "size": r"(?<![a-z])((?:n|size|frac|fraction)[-_=]?)\d+(?:\.\d+)?k?",
    "seed": r"(?<![a-z])((?:s|seed|version)[-_=]?)\d+",
    "split": r"(?<![a-z])()(?:train|val|validation|test)(?=\.csv$)",
}
UNKNOWN = {"size": {"size": "N"}, "seed": {"seed": "0"}}
BLANKS = {
    "FILES": "your list of files",
    "N": "the training set's size",
    "B": "the batch size",
    "NAME": "the column's name",
}


def no_column(sheet: Sheet, role: str, columns: Columns, given: set[str]) -> MissingColumn:
    fullest = (sheet.cells == "").sum().sort_values(kind="stable")  # metrics, then settings
    names = list(fullest.index if len(fullest) > SHOWN else sheet.cells)
    shown = ", ".join(repr(name[:60]) for name in names[:SHOWN]) + (
        ", ..." if names[SHOWN:] else ""
    )
    problem = f"no column {getattr(columns, role)!r} among {shown or 'none'}"
    if sheet.run:
        problem = f"this is a W&B chart export, with {problem}"
    if role == "val" and "tfevents" in sheet.path.name:
        problem += " (give the folder to read all of a run's event files together)"
    return MissingColumn(str(sheet.error(problem)), _fixes(sheet, columns, given))


def command(paths: Sequence[Path], given: Mapping[str, Any], fixes: Mapping[str, str]) -> str:
    """The user's own command with the fixes, and what is left for them to fill in."""
    files = shlex.join(map(str, paths)) if len(paths) <= LISTED else "FILES"
    values = {key: value for key, value in {**given, **fixes}.items() if value is not None}
    words = shlex.join(f"{key}={value}" for key, value in values.items())
    blanks = [f"{word} is {BLANKS[word]}" for word in (files, *fixes.values()) if word in BLANKS]
    where = f", where {' and '.join(dict.fromkeys(blanks))}," if blanks else ""
    return f"this{where} would probably work: python -m memlab analyze {files} {words}"


def _fixes(sheet: Sheet, columns: Columns, given: set[str]) -> dict[str, str]:
    """The options to add or change. Capitals stand for what only the user knows."""
    roles = ["val", columns.clock, "size", "seed", "train", "group", "split"]
    names = {role: getattr(columns, role) for role in roles if role not in given}
    absent = [role for role, name in names.items() if sheet.column(name) is None]
    guesses = {role: _likeliest(sheet.cells, role, names[role]) for role in absent}
    if (val := sheet.column(guesses.get("val") or columns.val)) is not None and roles[1] in absent:
        beside = sheet.cells[val != ""]  # the count has to stand on the accuracy's own rows
        guesses[roles[1]] = _likeliest(beside, roles[1], names[roles[1]])
    fixes = {f"columns.{role}": guess for role, guess in guesses.items() if guess}
    lacking = [role for role, guess in guesses.items() if names[role] and not guess]
    if "updates" in lacking and (epochs := _likeliest(sheet.cells, "epochs")):
        fixes |= {"columns.epochs": epochs, "batch_size": "B"}
        lacking.remove("updates")

    per_metric = ["split"] if guesses.get("val") == "Value" else []  # TensorBoard's download
    if place := _place(sheet, [*lacking, *per_metric]):
        fixes["place"] = place
    for role in lacking:
        if f"{{{role}}}" not in place:
            fixes |= UNKNOWN.get(role, {f"columns.{role}": "NAME"})
    return fixes


def _likeliest(rows: pd.DataFrame, role: str, typed: str | None = None) -> str | None:
    names = [name for name, used in (rows != "").any().items() if used]
    close = difflib.get_close_matches(typed, names, cutoff=0.8) if typed else []
    usual = [n for pattern in NAMES.get(role, []) for n in names if re.match(pattern, folded(n))]
    return next(iter(close + usual), None)


def _place(sheet: Sheet, roles: list[str]) -> str:
    path = "/".join(Path(sheet.address).parts[-3:])
    for role in IN_PATH.keys() & roles:
        path = re.sub(rf"(?i)(?:{IN_PATH[role]})(?!.*{IN_PATH[role]})", rf"\1{{{role}}}", path)
    names = re.search(r"[^/]*\{.*\}[^/]*", path)
    return names[0] if names else ""
