"""Warnings about logs that can be read, but may not mean what they are taken to mean."""

import re
from collections.abc import Iterator

import pandas as pd

from memlab.logs.options import Columns, Options

RUN = ["size", "seed"]
EPOCHS = re.compile(r"epoch|\beps?\b", re.IGNORECASE)
# Step counters that are easily taken for the number of updates.
COUNTERS = {
    "step": "Lightning logs update 1 as step 0",
    "trainer/global_step": "Lightning logs update 1 as step 0",
    "_step": "W&B counts calls to log() from 0, unless they give a step",
}


def of_units(measured: pd.DataFrame, columns: Columns, options: Options) -> Iterator[str]:
    if EPOCHS.search(columns.updates):
        yield (
            f"The column {columns.updates!r} counts epochs, but is read as updates. A larger size "
            "takes more updates an epoch, so it looks faster than it is."
        )
    if options.offset is None and (doubt := COUNTERS.get(columns.updates.lower())):
        yield f"{doubt}: offset=1 adds one, and offset=0 confirms the numbers as they are."
    for split, best in measured.groupby("split")["accuracy"].max().items():
        yield from of_percent(split, best) if options.percent else ()


def of_percent(split: str, best: float) -> Iterator[str]:
    if 0 < best <= 0.01:
        yield (
            f"Accuracies are read as out of 100, and no {split} value is above 1. "
            "If they are out of 1, drop the option percent."
        )


def of_runs(curves: pd.DataFrame, measured: pd.DataFrame) -> Iterator[str]:
    runs = curves.groupby(RUN)
    yield from _some(measured.groupby(RUN)["file"].nunique() > 1, "are joined from several files")
    for split in measured["split"].unique():
        silent = runs[split].count() == 0
        yield from _some(silent, f"have no {split} value and are censored at update 0")
        if (runs[split].last() < runs[split].first()).mean() > 0.5:
            yield f"{split} falls in most runs: is it a loss or an error, not an accuracy?"
        later = curves[curves[split].notna() & (curves["updates"] > 0)]
        first = later.groupby(RUN)["updates"].min().groupby("size").median()
        if first.max() > 1.25 * first.min():  # as when each epoch ends with an evaluation
            yield (
                f"{split} is first measured at update {first.min():.0f} at size {first.idxmin()}, "
                f"but {first.max():.0f} at size {first.idxmax()}. A size that is measured less "
                "often looks slower, so use one interval in updates for all."
            )


def _some(affected: pd.Series, problem: str) -> Iterator[str]:
    if affected.any():
        size, seed = affected.idxmax()
        yield f"{affected.sum()} run(s) {problem}, such as size {size}, seed {seed}."
