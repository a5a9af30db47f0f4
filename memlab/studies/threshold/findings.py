"""What a threshold study's tables come to: its sentences, warnings and summary table."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from memlab.analysis.published import follows_threshold_recipe
from memlab.analysis.undecided import Advice
from memlab.answers.summary import Display, Statement, display, interval, number
from memlab.answers.tables import Tables
from memlab.next_step.changes import Need
from memlab.next_step.steps import next_steps
from memlab.studies.fitting.displays import Columns, bounded, by_model, extremes
from memlab.studies.threshold.samples import REMEDIES
from memlab.studies.threshold.tables import SET_BY

EXPLANATIONS = {
    "plateau": "the plateau rule stopped the first size that failed",
    "budget": "the first size that failed used up its budget, and more might fit it",
    "diverged": "the first size that failed diverged",
    "last_batch": "the first size that failed ended each epoch on a very short batch",
    "resolution": "study.resolution left over a tenth more untried, so they are lower bounds",
}


def describe(results: Tables) -> Iterator[Statement]:
    """The mean threshold, how it compares with the published one, and the table of both."""
    summary, settings = results.measured["threshold_summary"], results.settings
    summary = summary.assign(at_least=summary["lower_bounds"] + summary["set_by_resolution"] > 0)
    yield from extremes("The mean memorization threshold", summary, "mean", _mean, settings)
    yield from _against_the_paper(summary, settings)
    yield _table(summary, settings)
    needs = [
        Need(
            (key,),
            Advice("censored", budget=4 * int(settings.loc[key, "study.max_size"])),
            REMEDIES,
        )
        for key in summary.query("lower_bounds > 0")["configuration"]
    ]
    yield from next_steps(results, "measure the thresholds that reached study.max_size", needs)


def _mean(row: Any) -> str:
    spread = "one seed"
    if row.seeds > 1:
        spread = f"standard deviation {number(row.std, 1)} over {row.seeds} seeds"
    return f"{'at least ' if row.at_least else ''}{number(row.mean, 1)} examples ({spread})"


def _against_the_paper(summary: pd.DataFrame, settings: pd.DataFrame) -> Iterator[str]:
    faithful = summary["configuration"].map(
        lambda key: follows_threshold_recipe(settings.loc[key].dropna().to_dict())
    )
    done = summary[~summary["at_least"] & faithful]
    if len(ratios := (done["mean"] / done["published_mean"]).dropna()):
        subject = "That" if len(ratios) == len(summary) else "Where comparable, it"
        spread = interval(min(ratios), max(ratios), 2)
        extent = f" (the median of {len(ratios)} rows, from {spread})" if len(ratios) > 1 else ""
        yield f"{subject} is {ratios.median():.2f} times the published mean{extent}."


def _table(summary: pd.DataFrame, settings: pd.DataFrame) -> Display:
    rows = list(summary.itertuples())
    causes = summary[[f"set_by_{cause}" for cause in SET_BY]].set_axis(SET_BY, axis=1)
    columns: Columns = {
        "seeds": summary["seeds"],
        "mean": [bounded(r.mean, 1, r.at_least) for r in rows],
        "median": [bounded(r.median, 1, r.at_least) for r in rows],
        "std": [number(r.std, 1) for r in rows],
        "published": [
            "-"
            if pd.isna(r.published_mean)
            else f"{r.published_mean:g} / {r.published_median:g} / {r.published_std:g}"
            for r in rows
        ],
        "bits/param": [bounded(r.bits_per_parameter, 3, r.at_least) for r in rows],
        "mean at 2x budget": [bounded(r.mean_doubled, 1, r.lower_bounds_doubled) for r in rows],
        "set by (seeds)": [
            ", ".join(f"{cause} {seeds}" for cause, seeds in counts.items() if seeds) or "-"
            for counts in causes.to_dict("records")
        ],
    }
    notes = [
        f"{r.lower_bounds} reached max_size: a lower bound" if r.lower_bounds else "" for r in rows
    ]
    title = "Memorization thresholds"
    if summary["published_mean"].notna().any():
        title += " (published: mean / median / std)"
    warnings = [
        f"In {causes[cause].sum()} of {summary['seeds'].sum()} searches {EXPLANATIONS[cause]}."
        for cause in SET_BY
        if causes[cause].any()
    ]
    if warnings:
        warnings.append("Those thresholds measure the recipe as well as the model.")
    if capped := summary["lower_bounds_doubled"].sum():
        warnings.append(
            f"With twice the budget, {capped} search(es) stopped at study.max_size, so they do not "
            "show that the budget was enough."
        )
    return display(title, *by_model(summary, settings, columns, notes), warnings)
