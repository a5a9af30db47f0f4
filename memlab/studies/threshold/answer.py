"""The answer of a threshold study: the mean threshold, what set it, and the published value."""

import math
from collections.abc import Iterator
from typing import Any

import pandas as pd

from memlab.analysis import published
from memlab.analysis.effects import mean_interval
from memlab.analysis.samples import Sample
from memlab.answers.formatting import about, factor, number, span
from memlab.answers.measured import Measured, Shown
from memlab.answers.statements import Aside, Caution, Need, Statement
from memlab.answers.tables import Configuration, Tables
from memlab.measure import Measure
from memlab.store.trial import Manifest
from memlab.studies.fitting.answer import (
    at_least,
    current_rows,
    headline,
    model_details,
    recipe_limits,
    remedies,
    searches,
)

THRESHOLD = Measure("threshold", "count", "higher", "examples memorized")


def measures(results: Tables) -> Iterator[Measured]:
    """Yields each configuration's thresholds. One that reached `study.max_size` is censored."""
    finished = results.measured["thresholds"].query("finished")
    for summary in results.measured["threshold_summary"].query("seeds > 0").itertuples():
        key = summary.configuration
        configuration = results.configurations[key]
        rows = finished[finished["configuration"] == key]
        resolution = configuration.manifest.settings["study.resolution"]
        censored = rows["lower_bound"].astype(bool)
        sample = Sample.of(rows["threshold"], censored, rows["seed"], resolution)
        finer = {"study.resolution": max(resolution // 10, 1)} if resolution > 1 else {}
        yield Measured(
            key,
            THRESHOLD,
            {None: sample},
            remedies=remedies(configuration) | {"coarse": finer},
            details={None: _details(configuration, summary)},
            shown={None: _mean_threshold(summary, sample, configuration.manifest)},
        )


def _is_bound(summary: Any) -> bool:
    """Says whether a row of `threshold_summary` has a search that stopped short of the limit."""
    return bool(summary.lower_bounds or summary.set_by_resolution)


def _mean_threshold(summary: Any, sample: Sample, job: Manifest) -> Shown:
    """Returns the mean in a row of `threshold_summary`, with its 95% confidence interval.

    A lower bound has no interval, and nor has a model that never fitted a single example. No
    interval reaches beyond `study.max_size`, which by default is all that the task has.
    """
    if _is_bound(summary) or not summary.mean:
        return Shown(summary.mean, math.nan, math.nan, _is_bound(summary))
    low, high = mean_interval(sample)
    # The sample counts a threshold of 0 as half a step, which may lift its limit above the mean.
    low = min(low, summary.mean)
    return Shown(summary.mean, low, min(high, job.settings["study.max_size"]), False)


def _details(configuration: Configuration, summary: Any) -> dict[str, str]:
    """Returns the main table's further columns, from a row of `threshold_summary`."""
    details = model_details(configuration, summary.bits_per_parameter, _is_bound(summary))
    if pd.notna(summary.mean_doubled):
        doubled = at_least(number(summary.mean_doubled), summary.lower_bounds_doubled > 0)
        details["with twice the budget"] = doubled
    if pd.notna(summary.published_mean):
        details["published mean"] = number(summary.published_mean, 1).removesuffix(".0")
    return details


def describe(results: Tables) -> Iterator[Statement]:
    """Yields the mean threshold, what may have set it, and its ratio to the published one."""
    summaries = current_rows(results, "threshold_summary")
    finished = current_rows(results, "thresholds").query("finished")
    yield from headline(
        results,
        measures(results),
        "the model memorizes {}",
        "the most that a model memorizes is {}",
    )
    if len(summaries) == 1:
        yield from _with_twice_the_budget(results, next(summaries.itertuples()))
    yield from recipe_limits(results, finished["set_by"])
    yield from _against_the_paper(results, summaries)
    yield from _lower_bounds(results, summaries)


def _with_twice_the_budget(results: Tables, summary: Any) -> Iterator[Statement]:
    """Says what twice the budget memorizes and asks for more, if the budget set the threshold."""
    if summary.set_by_budget and summary.mean_doubled > 0:
        yield f"With twice the training it memorizes {number(summary.mean_doubled)}."
        longer = remedies(results.configurations[summary.configuration])["level"]
        yield Need("level", ((summary.configuration, None),), longer)


def _against_the_paper(results: Tables, summaries: pd.DataFrame) -> Iterator[Aside]:
    """Gives the ratio to the published mean, of the thresholds found with the paper's recipe."""
    ratios = []
    for summary in summaries.dropna(subset=["mean", "published_mean"]).itertuples():
        settings = results.configurations[summary.configuration].manifest.settings
        if published.follows_threshold_recipe(settings) and not _is_bound(summary):
            ratios.append(summary.mean / summary.published_mean)
    if len(ratios) == 1:
        yield Aside(f"The threshold is {factor(ratios[0])} times the paper's value.")
    elif ratios:
        yield Aside(
            f"The median threshold is {factor(pd.Series(ratios).median())} times the paper's "
            f"value; single ones are {span(ratios, factor)} times."
        )


def _lower_bounds(results: Tables, summaries: pd.DataFrame) -> Iterator[Caution | Need]:
    """Warns of searches that stopped short of the model's limit, and asks for larger sizes."""
    total = summaries["seeds"].sum()
    capped = summaries["lower_bounds"].sum()
    if capped:
        clause = f"{searches(capped, total)} fitted even study.max_size, which gives a lower bound"
        yield Caution(about("", clause))
    if coarse := summaries["set_by_resolution"].sum():
        clause = f"{searches(coarse, total)} left much untried, which gives a lower bound"
        yield Caution(about("", f"{clause}; a lower study.resolution would come closer"))
    if summaries["lower_bounds_doubled"].sum() > capped:
        yield Caution(
            "Searches with twice the budget reached study.max_size, so they do not show "
            "that the budget was enough."
        )
    for key in summaries.query("lower_bounds > 0")["configuration"]:
        yield Need("range", ((key, None),), remedies(results.configurations[key])["range"])
