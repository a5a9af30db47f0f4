"""What `analyze` tells the user: a command to try for a missing column, and warnings."""

import difflib
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from memlab.errors import counted
from memlab.logs.cells import UNSET, MissingColumn
from memlab.logs.formats import Sheet, is_events
from memlab.logs.options import Columns, LogOptions
from memlab.tasks.rows import SHOWN, folded, quoted_names

LISTED = 4  # files in a command
ACCURACY = r"(?!.*best)(?=.*(acc|exact))"
# The usual names of each column, the likeliest first.
USUAL_NAMES = {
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
STAND_INS = {"size": {"size": "N"}, "seed": {"seed": "0"}}
TRAINER_STEPS = "trainer/global_step in Lightning, train/global_step in Hugging Face"
# Keras's tags, also as they stand in the name of a download from TensorBoard.
KERAS_TAG = re.compile(r"(^|tag-)epoch_")
FROM_EPOCHS = {"columns.updates": None, "batch_size": "B"}
BLANKS = {
    "FILES": "your list of files",
    "N": "the training set's size",
    "B": "the batch size",
    "NAME": "the column's name",
    "STEP": f"the trainer's own step ({TRAINER_STEPS}) in a new export that has it, as a chart's "
    "x axis for instance, since W&B's Step counts calls of log",
}
RUN = ["group", "size", "seed"]
EPOCHS = re.compile(r"epoch|\beps?\b", re.IGNORECASE)
# Counters that may start at 0, and so are one short.
COUNTERS = {
    "step": "Lightning logs update 1 as step 0",
    "trainer/global_step": "Lightning logs update 1 as step 0",
}
# Columns that, in a log with a row per metric, say which metric it is.
LABELS = {"split", "phase", "stage", "mode", "set", "subset", "tag", "metric"}


def no_column(sheet: Sheet, role: str, columns: Columns, given: set[str]) -> MissingColumn:
    """The error for a missing column. Its guesses are only ever shown, and never acted on."""
    fullest = (sheet.cells == "").sum().sort_values(kind="stable")  # metrics, then settings
    names = list(fullest.index if len(fullest) > SHOWN else sheet.cells)
    problem = f"no column {getattr(columns, role)!r} among {quoted_names(names)}"
    if sheet.run:
        problem = f"this is a W&B chart export, with {problem}"
    if role == "val" and "tfevents" in sheet.path.name:
        problem += " (give the folder to read all of a run's event files together)"
    return MissingColumn(str(sheet.error(problem)), _fixes(sheet, columns, given))


def refuse_epochs_as_updates(sheet: Sheet, columns: Columns) -> None:
    """Epochs that pass for updates would make every larger size look faster than it is."""
    if not columns.epochs and _counts_epochs(sheet, columns.updates, columns.val):
        problem = f"{columns.updates!r} counts epochs, as Keras logs them, and not updates"
        fixes = FROM_EPOCHS | {"columns.epochs": columns.updates, "offset": 1}
        raise MissingColumn(str(sheet.error(problem)), fixes)


def _counts_epochs(sheet: Sheet, step: str, val: str) -> bool:
    """Whether the accuracy has a tag of Keras's, whose steps are epochs."""
    tagged = KERAS_TAG.search(sheet.path.name) or (is_events(sheet.path) and KERAS_TAG.match(val))
    if not tagged or folded(step) != "step":
        return False
    # Others use such tags too, with true steps. Keras has its own folders, and counts up by one.
    folder = (sheet.path if sheet.path.is_dir() else sheet.path.parent).absolute().name
    return folder in ("train", "validation") or _counts_by_one(sheet, step, val)


def _counts_by_one(sheet: Sheet, step: str, val: str) -> bool:
    """Whether the accuracy is logged at five or more steps in a row, and at no others."""
    steps, values = sheet.column(step), sheet.column(val)
    if steps is None or values is None:
        return False
    numbers = pd.to_numeric(steps[values != ""], errors="coerce").drop_duplicates()
    return bool(len(numbers) >= 5 and (numbers.sort_values().diff().iloc[1:] == 1).all())


def _counts_calls(sheet: Sheet, step: str) -> bool:
    """Whether this is W&B's own step, which counts calls of `log`."""
    return folded(step) == "_step" or (folded(step) == "step" and sheet.run is not None)


def command(paths: Sequence[Path], given: Mapping[str, Any], fixes: Mapping[str, Any]) -> str:
    """The user's own command with the fixes, and what is left for them to fill in."""
    files = shlex.join(map(str, paths)) if len(paths) <= LISTED else "FILES"
    values = {key: value for key, value in {**given, **fixes}.items() if value is not None}
    words = shlex.join(f"{key}={value}" for key, value in values.items())
    blanks = [f"{word} is {BLANKS[word]}" for word in (files, *fixes.values()) if word in BLANKS]
    where = f", where {' and '.join(dict.fromkeys(blanks))}," if blanks else ""
    return f"this{where} would probably work: python -m memlab analyze {files} {words}"


def _fixes(sheet: Sheet, columns: Columns, given: set[str]) -> dict[str, Any]:
    """The options to add or change. Capitals stand for what only the user knows."""
    roles = ["val", columns.clock, "size", "seed", "train", "group", "split"]
    names = {role: getattr(columns, role) for role in roles if role not in given}
    absent = [role for role, name in names.items() if sheet.column(name) is None]
    guesses = {role: _likeliest(sheet.cells, role, names[role]) for role in absent}
    if (val := sheet.column(guesses.get("val") or columns.val)) is not None and roles[1] in absent:
        beside = sheet.cells[val != ""]  # the count has to stand on the accuracy's own rows
        guesses[roles[1]] = _likeliest(beside, roles[1], names[roles[1]])
    fixes: dict[str, Any] = {f"columns.{role}": guess for role, guess in guesses.items() if guess}
    lacking = [role for role, guess in guesses.items() if names[role] and not guess]
    if "updates" in lacking and (epochs := _likeliest(sheet.cells, "epochs")):
        fixes |= FROM_EPOCHS | {"columns.epochs": epochs}
        lacking.remove("updates")
    elif not columns.epochs:
        step = guesses.get("updates") or columns.updates
        if _counts_epochs(sheet, step, guesses.get("val") or columns.val):
            fixes |= FROM_EPOCHS | {"columns.epochs": step, "offset": 1}
        elif guesses.get("updates") and _counts_calls(sheet, step):
            fixes["columns.updates"] = "STEP"

    per_metric = ["split"] if guesses.get("val") == "Value" else []  # TensorBoard's download
    if place := _place(sheet, [*lacking, *per_metric]):
        fixes["place"] = place
    for role in lacking:
        if f"{{{role}}}" not in place:
            fixes |= STAND_INS.get(role, {f"columns.{role}": "NAME"})
    return fixes


def _likeliest(rows: pd.DataFrame, role: str, typed: str | None = None) -> str | None:
    names = [name for name, used in (rows != "").any().items() if used]
    close = difflib.get_close_matches(typed, names, cutoff=0.8) if typed else []
    usual = [
        n for pattern in USUAL_NAMES.get(role, []) for n in names if re.match(pattern, folded(n))
    ]
    return next(iter(close + usual), None)


def _place(sheet: Sheet, roles: list[str]) -> str:
    """Guesses a `place` pattern that reads these roles from the sheet's path; "" if none does."""
    path = "/".join(Path(sheet.address).parts[-3:])
    for role in IN_PATH.keys() & roles:
        path = re.sub(rf"(?i)(?:{IN_PATH[role]})(?!.*{IN_PATH[role]})", rf"\1{{{role}}}", path)
    names = re.search(r"[^/]*\{.*\}[^/]*", path)
    return names[0] if names else ""


def doubts_of_sheet(sheet: Sheet, columns: Columns, options: LogOptions) -> Iterator[str]:
    """Warnings about one log: chiefly, that its steps may not count updates."""
    yield from sheet.warnings
    if EPOCHS.search(columns.updates):
        yield (
            f"The column {columns.updates!r} counts epochs, but is read as updates. A larger size "
            "takes more updates an epoch, so it looks faster than it is. Convert them with "
            f"columns.epochs={columns.updates} batch_size=B."
        )
    counter = COUNTERS.get(columns.updates.lower())
    if _counts_calls(sheet, columns.updates):
        counter = None
        yield (
            f"W&B's {columns.updates} counts calls of log, and not updates, unless each call gave "
            f"its step. Prefer the trainer's own step: {TRAINER_STEPS}."
        )
    elif is_events(sheet.path) and _counts_by_one(sheet, columns.updates, columns.val):
        yield (
            f"{columns.val} is logged at every step. If those steps are epochs, convert them with "
            f"columns.epochs={columns.updates} batch_size=B."
        )
    doubt = "Many trainers log the first epoch as 0" if columns.epochs else counter
    exact = sheet.path.name == "trainer_state.json"  # Hugging Face counts from 1
    if doubt and options.offset is None and not exact:
        yield f"{doubt}: offset=1 adds one, and offset=0 confirms the numbers as they are."

    val, used = sheet.column(columns.val), {folded(n) for n in vars(columns).values() if n}
    for name, labels in sheet.cells.items() if val is not None else ():
        if folded(name) in LABELS - used and len(kinds := labels[val != ""].unique()) > 1:
            yield (
                f"Rows whose {name} is {kinds[0]!r} and {kinds[1]!r} are read as one curve. "
                f"If they are train and val, add columns.split={name}."
            )


def doubts_of_units(measured: pd.DataFrame, options: LogOptions) -> Iterator[str]:
    for split, best in measured.groupby("split")["accuracy"].max().items():
        yield from doubts_of_percent(split, best) if options.percent else ()


def doubts_of_percent(split: str, best: float) -> Iterator[str]:
    if 0 < best <= 0.01:
        yield (
            f"Accuracies are read as out of 100, and no {split} value is above 1. "
            "If they are out of 1, drop the option percent."
        )


def doubts_of_runs(curves: pd.DataFrame, measured: pd.DataFrame) -> Iterator[str]:
    """Warnings about the runs: joined from files, unmeasured, falling, or measured unevenly."""
    runs, files = curves.groupby(RUN), measured.groupby([*RUN, "split"])["file"].nunique()
    yield from _some(files.groupby(RUN).max() > 1, "joined from several files")
    yield from _some(runs["group"].first() == UNSET, "with no group")
    for split in sorted(measured["split"].unique()):
        silent = runs[split].count() == 0
        yield from _some(silent, f"with no {split} value, and so censored at update 0")
        start, fall = runs[split].first(), runs[split].first() - runs[split].last()
        if ((fall > 0.05) & (fall > start / 4)).mean() > 0.5:  # more than a slip near chance
            yield f"{split} falls in most runs: is it a loss or an error, not an accuracy?"
        later = curves[curves[split].notna() & (curves["updates"] > 0)]
        first = later.groupby(RUN)["updates"].min().groupby(["group", "size"]).median()
        if first.max() > 1.25 * first.min():  # as when each epoch ends with an evaluation
            yield (
                f"{split} is first measured at update {first.min():.0f} at "
                f"{run_name(*first.idxmin())}, but {first.max():.0f} at "
                f"{run_name(*first.idxmax())}. What is measured less often looks slower, so use "
                "one interval in updates for all."
            )


def run_name(group: str, size: float, seed: str | int | None = None) -> str:
    in_group = f" in group {group!r}" if group else ""
    return f"size {size}{in_group}" if seed is None else f"size {size}, seed {seed}{in_group}"


def _some(affected: pd.Series, problem: str) -> Iterator[str]:
    if affected.any():
        runs = counted(affected.sum(), "run")
        yield f"The logs have {runs} {problem}, such as {run_name(*affected.idxmax())}."
