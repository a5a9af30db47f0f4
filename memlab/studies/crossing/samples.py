"""The crossing study's runs as samples, for comparisons and for advice."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from memlab.analysis.comparison import Sample
from memlab.answers.measures import Measure, Remedies
from memlab.answers.tables import Tables

REMEDIES = Remedies(sizes="size", budget="protocol.max_updates", step="protocol.eval_every")


def crossing_measures(results: Tables, remedies: Remedies = REMEDIES) -> Iterator[Measure]:
    """A measure for each split and level. The question is validation at the highest level."""
    if "crossings" not in results.measured:
        return
    trials, curves = (
        dict(iter(results.measured[name].groupby("configuration")))
        if name in results.measured
        else {}
        for name in ("trials", "curves")
    )
    for key, runs in results.measured["crossings"].groupby("configuration", sort=False):
        if key in trials:
            runs = with_budgets(runs, trials[key])
            step = results.settings.loc[key, "protocol.eval_every"]
        else:
            step = logged_step(curves[key])
        asked = "val" if (runs["split"] == "val").any() else "train", runs["level"].max()
        for (split, level), own in runs.groupby(["split", "level"]):
            sample = sample_of(own, step)
            yield Measure(key, "updates", sample, remedies, split, level, (split, level) == asked)


def sample_of(runs: pd.DataFrame, step: float) -> Sample:
    seeds = runs["seed"].astype(str).to_numpy(str)  # a log's may be any text
    return Sample.of(runs["updates"], runs["censored"], seeds, runs["size"].tolist(), step)


def logged_step(curves: pd.DataFrame) -> float:
    """The usual number of updates between the evaluations of a logged run."""
    if curves["val"].notna().any():  # training may be scored more often
        curves = curves.dropna(subset="val")
    curves = curves.sort_values("updates")
    gaps = curves.groupby(["size", "seed"])["updates"].diff().fillna(curves["updates"])
    return float(np.median(gaps[gaps > 0])) if gaps.any() else 1.0


def with_budgets(crossings: pd.DataFrame, trials: pd.DataFrame) -> pd.DataFrame:
    """Crossings ready for statistics: a censored run counts as watched for its whole budget.

    Only a diverged run is censored earlier. It could never have crossed, whereas Kaplan-Meier would
    assume that it went on like the others.
    """
    runs = crossings.merge(trials[["seed", "size", "budget"]], on=["seed", "size"])
    return runs.assign(updates=runs["updates"].mask(runs["censored"], runs["budget"]))
