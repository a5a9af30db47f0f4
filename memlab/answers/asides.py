"""Sentences that any study's answer may end with.

They say what a pretrained model knew before it was trained, and how recall depends on the times
that an example was seen.
"""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from memlab.answers.labels import labels
from memlab.answers.statements import Aside, about, factor, listed, span
from memlab.answers.tables import Tables
from memlab.errors import counted

MOST_NAMED = 2  # configurations that get a sentence each
MOST_LISTED = 5  # frequencies in one sentence


def describe_base(results: Tables) -> Iterator[Aside]:
    """Says what a folder's pretrained models knew already, and what an answer is taken to hold."""
    trials = results.measured.get("trials", pd.DataFrame())
    if "base_known" not in trials:
        return
    if (trials := trials[trials["used"]].dropna(subset="base_known")).empty:
        return
    totals = trials.assign(known=trials["base_known"] * trials["size"]).groupby("configuration")
    known = span(totals["known"].sum() / totals["size"].sum(), "{:.0%}".format)
    text = f"Before training, the model knew {known} of the answers."
    jobs = [results.configurations[key].manifest for key in totals.groups]
    unstated = [job for job in jobs if job.settings.get("task.entropy", 1) is None]
    if estimates := [job.bits_per_example for job in unstated if job.bits_per_example]:
        bits = span(pd.Series(estimates), factor)
        text += f" Judging by the answers themselves, each holds {bits} bits."
    yield Aside(text)


def at_largest_size(results: Tables) -> pd.DataFrame:
    """Each configuration's rows of `recall` at its largest size, where most is left unlearned."""
    table = results.measured["recall"]
    return table[table["size"] == table.groupby("configuration")["size"].transform("max")]


def describe_recall(results: Tables) -> Iterator[Aside]:
    """Says how many examples are recalled, by how often they were seen."""
    if "recall" not in results.measured:
        return
    curves = at_largest_size(results).groupby("configuration", sort=False)
    names = labels(results.settings)
    # Runs that fail go on longest, so runs of unlike length cannot be set side by side.
    if len(curves) > MOST_NAMED or curves["updates"].nunique().max() > 1:
        yield Aside("recall.csv has the share of examples recalled, by how often they were seen.")
        return
    for key, rows in curves:
        parts = _each(rows) if len(rows) <= MOST_LISTED else _both_ends(rows)
        yield Aside(about(names[key], f"the model recalls {listed(parts)}"))


def _each(rows: pd.DataFrame) -> list[str]:
    return [
        f"{round(row.exact_match * row.examples):,} of the {counted(row.examples, 'example')} "
        + f"in {row.group} " * bool(row.group)
        + f"seen {_times(row)}"
        for row in rows.itertuples()
    ]


def _both_ends(rows: pd.DataFrame) -> list[str]:
    """Up to what count none is recalled, and from what count all are: true of each count apart."""
    rows = rows.sort_values("times_seen")
    rare = rows[rows["times_seen_to"] < rows.query("exact_match > 0")["times_seen_from"].min()]
    rare = rare if rows["exact_match"].any() else rows
    common = rows[rows["times_seen_from"] > rows.query("exact_match < 1")["times_seen_to"].max()]
    common = rows if (rows["exact_match"] == 1).all() else common
    parts = _each(rows.head(1)) + _each(rows.tail(1))
    if len(rare):
        most = counted(rare["times_seen_to"].max(), "time")
        parts[0] = f"none of the {counted(rare['examples'].sum(), 'example')} seen up to {most}"
    if len(common):
        least = counted(common["times_seen_from"].min(), "time")
        parts[1] = f"all of the {common['examples'].sum():,} seen {least} or more"
    between = rows.drop([*rare.index, *common.index])
    if len(rare) and len(common) and len(between):
        recalled = round((between["exact_match"] * between["examples"]).sum())
        parts.insert(1, f"{recalled:,} of the {between['examples'].sum():,} in between")
    return parts


def _times(row: Any) -> str:
    low, high = row.times_seen_from, row.times_seen_to
    return counted(high, "time") if low == high else f"{low:,} to {high:,} times"
