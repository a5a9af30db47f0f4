"""The phase diagram of a sweep over two axes: where runs generalize, grok, memorize or fail."""

from collections.abc import Iterator

import pandas as pd

from memlab.answers.labels import distinguishing
from memlab.answers.tables import Row, Tables

PHASES = ("neither", "memorized", "grokked", "generalized")  # from worst to best
LATE = 3  # a run grokked if validation took at least this many times as long as training


def phase_axes(results: Tables) -> list[str]:
    """What varies in the sweep, with `size` first. A diagram takes two or more."""
    runs = results.measured.get("crossings")
    if runs is None or not {"train", "val"} <= set(runs["split"]):
        return []
    axes = distinguishing(results.settings.loc[runs["configuration"].unique()])
    return ["size", *axes] if runs["size"].nunique() > 1 else axes


def phase_rows(results: Tables) -> Iterator[Row]:
    """For each configuration and size, how many runs are in each phase at the highest level.

    The `phase` is the most common one; of equals, the worst.
    """
    if len(phase_axes(results)) < 2:
        return
    for (key, size), rows in results.measured["crossings"].groupby(
        ["configuration", "size"], sort=False
    ):
        top = rows[rows["level"] == rows["level"].max()]
        times = top.assign(time=top["updates"].mask(top["censored"]))
        by_seed = times.pivot(index="seed", columns="split", values="time")
        if "val" not in by_seed:
            continue
        found = list(map(phase, by_seed["train"], by_seed["val"]))
        yield {
            **top.iloc[0].filter(["size", "size_share", "level"]),
            "size": size,
            "runs": len(found),
            **{name: found.count(name) for name in PHASES},
            "phase": max(PHASES, key=found.count),
            "configuration": key,
        }


def phase(train: float, val: float) -> str:
    """A run's phase, from its two crossing times. NaN is a level not reached within the budget."""
    if pd.isna(val):
        return "neither" if pd.isna(train) else "memorized"
    return "grokked" if val >= LATE * train else "generalized"
