"""Declares the crossing times as measures, from which the table and the comparisons are made."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from memlab.analysis.samples import Sample
from memlab.answers.formatting import number, percent
from memlab.answers.measured import Measured
from memlab.answers.tables import Tables
from memlab.measure import SPLIT_TITLES, Measure
from memlab.studies.crossing.remedies import budget_remedy, ending_at, step_remedy
from memlab.studies.crossing.tables import logged_step, with_budgets

Samples = dict[tuple[str, float], dict[Any, Sample]]  # by split and level, and then by size


def goal(split: str, level: float) -> str:
    """Names what a run is to reach, as in "validation accuracy 0.98"."""
    return f"{SPLIT_TITLES.get(split, split)} accuracy {level:g}"


def crossing_times(results: Tables, runs: pd.DataFrame) -> Iterator[Measured]:
    """Yields each configuration's times to each level, on each split.

    The question is the highest level, on the validation set if there is one. The main table has
    that level for every split; or only the question, if both settings and sizes were swept.

    Args:
        results: The study's tables.
        runs: The rows of `crossings` to go by.
    """
    is_crowded = runs["configuration"].nunique() > 1 and runs["size"].nunique() > 1
    for key, its_runs in runs.groupby("configuration", sort=False):
        samples = _samples(results, key, its_runs)
        highest = its_runs["level"].max()
        question = ("val" if ("val", highest) in samples else "train", highest)
        for split, level in sorted(samples, key=lambda pair: (pair[0] != "val", pair)):
            measure = Measure("updates", "time", "lower", f"updates to {goal(split, level)}")
            measured = Measured(key, measure, samples[split, level], split=split, level=level)
            if (split, level) != question:
                in_table = bool(level == highest and not is_crowded)
                yield replace(measured, is_asked=False, in_table=in_table)
                continue
            remedies = {
                "coarse": step_remedy(min(sample.value for sample in samples[question].values())),
                "censored": budget_remedy(results, key, level),
            }
            details = {} if is_crowded else _details(results, key, samples[question], *question)
            yield replace(measured, remedies=remedies, details=details)


def _samples(results: Tables, key: str, runs: pd.DataFrame) -> Samples:
    """Pools one configuration's runs over their seeds."""
    if configuration := results.configurations.get(key):
        runs = with_budgets(runs, configuration)
        step = configuration.manifest.settings["protocol.eval_every"]
    else:
        # A log that was measured less often would look slower, so all are dated as the rarest is.
        by_log = results.measured["curves"].groupby("configuration")
        steps = {name: logged_step(curves) for name, curves in by_log}
        step = max(steps.values())
        if step > steps[key]:
            later = np.ceil(runs["updates"] / step) * step
            runs = runs.assign(updates=runs["updates"].where(runs["censored"], later))
    times = runs["updates"].to_numpy(float)
    censored = runs["censored"].to_numpy(bool)
    seeds = runs["seed"].astype(str).to_numpy(str)  # a log's may be any text
    samples: Samples = defaultdict(dict)
    for (split, level, size), rows in runs.groupby(["split", "level", "size"]).indices.items():
        sample = Sample.of(times[rows], censored[rows], seeds[rows], step, kind="time")
        samples[split, level][size] = sample
    return dict(samples)


def _details(
    results: Tables, key: str, by_size: dict[Any, Sample], split: str, level: float
) -> dict[Any, dict[str, str]]:
    """Returns the main table's further columns at each size of one configuration.

    They say how many runs crossed. Where there are any, they also give the paper's time, the size
    as a share of the task, and the accuracy at which a size without a crossing ended.
    """
    summary, curves = results.measured["crossing_summary"], results.measured["curves"]
    is_asked = (summary["split"] == split) & (summary["level"] == level)
    rows = summary[is_asked & (summary["configuration"] == key) & summary["size"].isin(by_size)]
    details = {}
    for row in rows.itertuples():
        censored = by_size[row.size].censored
        columns = {"runs that got there": f"{np.sum(~censored)} of {censored.size}"}
        if censored.all():
            at_size = curves[(curves["configuration"] == key) & (curves["size"] == row.size)]
            columns["ended at"] = percent(getattr(ending_at(at_size, level), split))
        if pd.notna(row.published_mean):
            columns["published"] = number(row.published_mean)
        if share := share_text(row):
            columns["share of the task"] = share
        details[row.size] = columns
    return details


def share_text(row: Any) -> str:
    """Writes a table row's size as a share of its task; "" unless it was asked for as one."""
    share = getattr(row, "size_share", np.nan)
    if pd.isna(share):
        return ""
    # The count was rounded. If a whole percentage gives it, that is what the user typed.
    whole = round(100 * share)
    supply = round(row.size / share)
    if round(whole * supply / 100) == row.size:
        return f"{whole}%"
    return f"{100 * share:.3g}%"
