"""What a pretrained model knew before it was trained, and how much training added to that."""

from collections.abc import Callable, Iterator

import pandas as pd

from memlab.answers.statements import Aside, Caution, Statement
from memlab.answers.tables import Tables


def describe_base(results: Tables) -> Iterator[Statement]:
    """One sentence for all of a folder's pretrained models, from the base columns of `trials`."""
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
        means = totals[column] / totals["size"]
        return " to ".join(dict.fromkeys(map(written, (means.min(), means.max()))))

    known = each("known", "{:.0%}".format)
    needed, gained = (each(column, "{:,.0f}".format) for column in ("needed", "gained"))
    yield Aside(
        f"Before training, the model knew {known} of the answers and needed {needed} bits to "
        f"write each; training saved {gained} of those."
    )
    manifests = [results.configurations[key].manifest for key in totals.index]
    counted = [m for m in manifests if m.study in ("bits", "capacity", "threshold")]
    if any(manifest.bits_per_example is None for manifest in counted):
        yield Caution(
            "These bits are all that was gained over the base model, so they include learning what "
            "the answers look like. If the answers are random, task.entropy leaves that out."
        )
