"""Recall against the times that an example was seen, where some are drawn more than others."""

from collections.abc import Iterator
from itertools import pairwise

import pandas as pd

from memlab.answers.labels import labels
from memlab.answers.statements import Aside, about
from memlab.answers.tables import Tables
from memlab.errors import counted

MOST_NAMED = 2  # configurations that get a sentence each
FEWEST = 10  # examples in a share that a sentence quotes


def at_largest_size(results: Tables) -> pd.DataFrame:
    """Each configuration's rows of `recall` at its largest size, where most is left unlearned."""
    table = results.measured["recall"]
    return table[table["size"] == table.groupby("configuration")["size"].transform("max")]


def describe_recall(results: Tables) -> Iterator[Aside]:
    """Says between which numbers of times recall passes half; or else gives it at both ends."""
    if "recall" not in results.measured:
        return
    curves, names = at_largest_size(results).groupby("configuration"), labels(results.settings)
    if len(curves) > MOST_NAMED:
        yield Aside("recall.csv has the share of examples recalled, by how often they were seen.")
        return
    for key, bands in curves:
        pools = _pooled(bands)
        passing = [(a, b) for a, b in pairwise(pools) if _share(a) < 0.5 <= _share(b)]
        ends = passing[-1] if passing else pools[:1] + pools[1:][-1:]
        shares = ", and ".join(f"{_share(end):.0%} of those seen {_times(end)}" for end in ends)
        among = f"among {counted(bands['size'].iloc[0], 'example')}"
        yield Aside(about(names[key], f"{among}, the model recalls {shares}"))


def _pooled(bands: pd.DataFrame) -> list[pd.DataFrame]:
    """Joins neighbouring bands until each has enough examples."""
    starts, counts = [0], bands["examples"].to_numpy()
    for place in range(len(counts)):
        if min(counts[starts[-1] : place].sum(), counts[place:].sum()) >= FEWEST:
            starts.append(place)
    return [bands.iloc[a:b] for a, b in pairwise([*starts, len(counts)])]


def _share(bands: pd.DataFrame) -> float:
    return float((bands["exact_match"] * bands["examples"]).sum() / bands["examples"].sum())


def _times(bands: pd.DataFrame) -> str:
    low, high = bands["times_seen_from"].min(), bands["times_seen_to"].max()
    return counted(high, "time") if low == high else f"{low:,} to {high:,} times"
