"""Says how many repeats it takes for an example to be recited, where examples differ in that."""

from collections.abc import Iterator

import pandas as pd

from memlab.answers.formatting import about
from memlab.answers.labels import labels
from memlab.answers.pairs import superseded
from memlab.answers.statements import Aside
from memlab.answers.tables import Tables
from memlab.errors import counted

MOST_NAMED = 2  # configurations that get a sentence each
MOST_GROUPS = 4  # in one sentence


def recall_by_repeats(results: Tables) -> pd.DataFrame:
    """Returns the rows of `recall` at each configuration's largest size, where most is unlearned.

    Their column `repeats` is the count in the user's file, or else the times that each was seen.
    """
    table = results.measured["recall"]
    table = table[~table["configuration"].isin(superseded(results))]
    largest = table[table["size"] == table.groupby("configuration")["size"].transform("max")]
    column = "count" if has_counts(largest) else "times_seen"
    return largest.assign(repeats=largest[column].astype(float))


def has_counts(recall: pd.DataFrame) -> bool:
    """Says whether these rows of `recall` all come from data with a `count` column."""
    return bool(recall["count"].notna().all())


def describe_repeats(results: Tables) -> Iterator[str | Aside]:
    """Yields a sentence on the repeats from which examples are recited, in each group.

    For a single configuration whose file has counts, that is a part of the answer itself.
    """
    if "recall" not in results.measured:
        return
    table = recall_by_repeats(results)
    by_configuration = table.groupby("configuration", sort=False)
    # Runs that fail go on longest, so the times seen in runs of unlike length cannot be pooled.
    is_uneven = not has_counts(table) and by_configuration["updates"].nunique().max() > 1
    if len(by_configuration) > MOST_NAMED or is_uneven:
        yield Aside("recall.csv has the share of examples recited, by how often they were seen.")
        return
    names = labels(results.settings.loc[list(by_configuration.groups)])
    noun = "repeat" if has_counts(table) else "exposure"
    for key, rows in by_configuration:
        sentence = about(names[key], _by_group(rows, noun))
        yield sentence if has_counts(table) and len(by_configuration) == 1 else Aside(sentence)


def _by_group(rows: pd.DataFrame, noun: str) -> str:
    """Returns a clause for each group. Those in which the repeats vary most come first."""
    groups = sorted(rows.groupby("group"), key=lambda group: -group[1]["repeats"].nunique())
    if len(groups) == 1:
        return _threshold(rows, noun)
    clauses = [f"in {name or 'no group'}, {_threshold(members, noun)}" for name, members in groups]
    if len(clauses) > MOST_GROUPS:
        clauses[MOST_GROUPS:] = [
            f"recall.csv has {counted(len(clauses) - MOST_GROUPS, 'more group')}"
        ]
    return "; ".join(clauses)


def _threshold(rows: pd.DataFrame, noun: str) -> str:
    """Says from how many repeats on most of these examples are recited, with the counts.

    That is the step from "not recited" to "recited" which is wrong about the fewest examples. Of
    equally good steps it is the lowest. `noun` is the word for one repeat.
    """
    rows = rows.assign(recited=(rows["exact_match"] * rows["examples"]).round().astype(int))
    totals = rows.groupby("repeats")[["recited", "examples"]].sum()

    def tally(some: pd.DataFrame) -> str:
        return f"{some['recited'].sum():,} of {some['examples'].sum():,}"

    def repeats(level: float) -> str:
        return counted(round(level), noun)

    if len(totals) == 1:
        return f"{tally(totals)} are recited at {repeats(totals.index[0])}"
    # For a step at each level: the examples from there on that it gets right, less those wrong.
    gains = (2 * totals["recited"] - totals["examples"])[::-1].cumsum()[::-1]
    if gains.max() < 0:
        most = totals.tail(1)
        return f"even {repeats(most.index[0])} are not enough for most ({tally(most)} are recited)"
    step = gains.idxmax()
    if 2 * totals["recited"].iloc[-1] < totals["examples"].iloc[-1]:
        most = totals.tail(1)
        return (
            f"recital does not rise with {noun}s ({tally(totals)} in all, and {tally(most)} at "
            f"{repeats(most.index[0])})"
        )
    if step == totals.index[0]:
        return (
            f"by the end of training, even the examples with {repeats(step)} are recited "
            f"({tally(totals)} in all), so this run does not show how few it takes"
        )
    frequent, rare = totals[totals.index >= step], totals[totals.index < step]
    return (
        f"it takes {repeats(step)} for an example to be recited ({tally(frequent)} from there on, "
        f"and {tally(rare)} at up to {round(rare.index[-1]):,})"
    )
