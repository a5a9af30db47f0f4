"""Reads crossings off a trial's curve."""

from collections.abc import Iterator, Sequence
from typing import Any

from memlab.store.trial import Curve

SPLITS = ("train", "val", "suffix")


def crossings(curve: Curve, levels: Sequence[float]) -> Iterator[dict[str, Any]]:
    """When each split first reached each level, as one row for each.

    If it never did, the row is `censored` and holds the last update observed.
    """
    for split in SPLITS:
        for level in levels if split in curve else ():
            first = next((i for i, value in enumerate(curve[split]) if value >= level), -1)
            yield {
                "split": split,
                "level": level,
                "updates": curve["updates"][first],
                "epochs": curve["epochs"][first],
                "censored": first == -1,
            }
