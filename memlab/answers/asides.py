"""Sentences that any study's answer may end with.

They say what a pretrained model knew before it was trained, and how recall depends on the times
that an example was seen.
"""

from collections.abc import Callable, Iterator
from itertools import pairwise

import pandas as pd

from memlab.answers.labels import labels
from memlab.answers.statements import Aside, Caution, Statement, about, span
from memlab.answers.tables import Tables
from memlab.errors import counted

MOST_NAMED = 2  # configurations that get a sentence each
FEWEST = 10  # examples in a share that a sentence quotes


def describe_base(results: Tables) -> Iterator[Statement]:
    """Says what a folder's pretrained models knew already, and how many bits training added."""
    trials = results.measured.get("trials", pd.DataFrame())
    if "bits_gained" not in trials:
        return
    trials = trials[trials["used"]].dropna(subset="bits_gained")
    if trials.empty:
        return
    totals = pd.DataFrame({
        "size": trials["size"],
        "known": trials["base_known"] * trials["size"],
        "needed": trials["base_code_length"],
        "gained": trials["bits_gained"],
    }).groupby(trials["configuration"]).sum()  # fmt: skip

    def each(column: str, written: Callable[[float], str]) -> str:
        """The mean for an example: its least and its most over the configurations."""
        return span(totals[column] / totals["size"], written)

    known = each("known", "{:.0%}".format)
    needed, gained = (each(column, "{:,.0f}".format) for column in ("needed", "gained"))
    yield Aside(
        f"Before training, the model knew {known} of the answers and needed {needed} bits to "
        f"write each; training saved {gained} of those."
    )
    manifests = [results.configurations[key].manifest for key in totals.index]
    counting_bits = [m for m in manifests if m.study in ("bits", "capacity", "threshold")]
    if any(manifest.bits_per_example is None for manifest in counting_bits):
        yield Caution(
            "These bits are all that was gained over the base model, so they include learning what "
            "the answers look like. If the answers are random, task.entropy leaves that out."
        )


def at_largest_size(results: Tables) -> pd.DataFrame:
    """Each configuration's rows of `recall` at its largest size, where most is left unlearned."""
    table = results.measured["recall"]
    return table[table["size"] == table.groupby("configuration")["size"].transform("max")]


def describe_recall(results: Tables) -> Iterator[Aside]:
    """Says how often an example must be seen for half to be recalled.

    If recall never passes half, it gives the recall of the rarest and the commonest examples.
    """
    if "recall" not in results.measured:
        return
    curves = at_largest_size(results).groupby("configuration", sort=False)
    names = labels(results.settings)
    if len(curves) > MOST_NAMED or not all(_trained_alike(results, *each) for each in curves):
        yield Aside("recall.csv has the share of examples recalled, by how often they were seen.")
        return
    for key, bands in curves:
        pools = _pooled(bands)
        passing = [(a, b) for a, b in pairwise(pools) if _share(a) < 0.5 <= _share(b)]
        ends = passing[-1] if passing else pools[:1] + pools[1:][-1:]
        shares = ", and ".join(f"{_share(end):.0%} of those seen {_times(end)}" for end in ends)
        among = f"among {counted(bands['size'].iloc[0], 'example')}"
        yield Aside(about(names[key], f"{among}, the model recalls {shares}"))


def _trained_alike(results: Tables, key: str, bands: pd.DataFrame) -> bool:
    """Whether the pooled runs ended together. If not, the failing ones saw each example most."""
    trials = [t for t in results.configurations[key].trials if t.spec.size == bands["size"].iloc[0]]
    return len({trial.curve["updates"][-1] for trial in trials}) == 1


def _pooled(bands: pd.DataFrame) -> list[pd.DataFrame]:
    """Joins neighbouring rows of `recall` until each group has enough examples to quote."""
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
