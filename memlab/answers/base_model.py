"""Says what a pretrained model knew before it was trained, for the studies that count storage."""

from collections.abc import Iterator

import pandas as pd

from memlab.answers.formatting import factor, span
from memlab.answers.statements import Aside
from memlab.answers.tables import Tables


def describe_base(results: Tables) -> Iterator[Aside]:
    """Yields a sentence on the answers known already, and the bits that each is taken to hold."""
    trials = results.measured.get("trials", pd.DataFrame())
    if "base_known" not in trials:
        return
    trials = trials[trials["used"]].dropna(subset="base_known")
    if trials.empty:
        return
    totals = trials.assign(known=trials["base_known"] * trials["size"]).groupby("configuration")
    known = span(totals["known"].sum() / totals["size"].sum(), "{:.0%}".format)
    text = f"Before training, the model knew {known} of the answers"
    jobs = [results.configurations[key].manifest for key in totals.groups]
    unstated = [job for job in jobs if job.settings.get("task.entropy", 1) is None]
    if estimates := [job.bits_per_example for job in unstated if job.bits_per_example]:
        text += f"; judging by the answers themselves, each holds {span(estimates, factor)} bits"
    yield Aside(f"{text}.")
