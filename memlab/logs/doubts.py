"""Warnings about logs that can be read, but may not mean what they are taken to mean."""

import re
from collections.abc import Iterator

import pandas as pd

from memlab.logs.options import Columns, Options, folded
from memlab.logs.sheet import Sheet

RUN = ["group", "size", "seed"]
EPOCHS = re.compile(r"epoch|\beps?\b", re.IGNORECASE)
# Counters that may start at 0, and so are one short.
COUNTERS = {
    "step": "Lightning logs update 1 as step 0",
    "trainer/global_step": "Lightning logs update 1 as step 0",
    "_step": "W&B counts calls to log() from 0, unless they give a step",
}
# Columns that, in a log with a row per metric, say which metric it is.
LABELS = {"split", "phase", "stage", "mode", "set", "subset", "tag", "metric"}


def of_sheet(sheet: Sheet, columns: Columns, options: Options) -> Iterator[str]:
    yield from sheet.warnings
    if EPOCHS.search(columns.updates):
        yield (
            f"The column {columns.updates!r} counts epochs, but is read as updates. A larger size "
            "takes more updates an epoch, so it looks faster than it is. Convert them with "
            f"columns.epochs={columns.updates} batch_size=B."
        )
    counter = COUNTERS.get(columns.updates.lower())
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


def of_units(measured: pd.DataFrame, options: Options) -> Iterator[str]:
    for split, best in measured.groupby("split")["accuracy"].max().items():
        yield from of_percent(split, best) if options.percent else ()


def of_percent(split: str, best: float) -> Iterator[str]:
    if 0 < best <= 0.01:
        yield (
            f"Accuracies are read as out of 100, and no {split} value is above 1. "
            "If they are out of 1, drop the option percent."
        )


def of_runs(curves: pd.DataFrame, measured: pd.DataFrame) -> Iterator[str]:
    runs, files = curves.groupby(RUN), measured.groupby([*RUN, "split"])["file"].nunique()
    yield from _some(files.groupby(RUN).max() > 1, "are joined from several files")
    for split in sorted(measured["split"].unique()):
        silent = runs[split].count() == 0
        yield from _some(silent, f"have no {split} value and are censored at update 0")
        if (runs[split].last() < runs[split].first()).mean() > 0.5:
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
        yield f"{affected.sum()} run(s) {problem}, such as {run_name(*affected.idxmax())}."
