"""What a capacity study's tables come to: its sentences, warnings and summary tables."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import pandas as pd

from memlab.answers.labels import distinguishing, labels
from memlab.answers.measures import N50_REASONS
from memlab.answers.summary import (
    Caution,
    Display,
    Statement,
    about,
    display,
    interval,
    listed,
    number,
)
from memlab.answers.tables import Tables
from memlab.next_step.changes import Need
from memlab.next_step.steps import next_steps
from memlab.studies.capacity.samples import REMEDIES, advise_doubling, advise_estimate
from memlab.studies.capacity.scaling import LEAST_MODELS, law_labels
from memlab.studies.fitting.displays import Columns, bounded, by_model, extremes

EXPLANATIONS = {
    "plateau": "the plateau rule stopped the sizes just above it",
    "budget": "more budget might fit more",
    "diverged": "the sizes just above it diverged",
    "last_batch": "the sizes just above it ended each epoch on a very short batch",
}
WIDE_RANGE = 1.5  # models whose parameters span this factor were probably meant to give a law


def describe(results: Tables) -> Iterator[Statement]:
    """N50 with its interval, and each scaling law or the reason why there is none."""
    capacity, settings = results.measured["capacity"], results.settings
    yield from extremes("The size that is fitted half of the time", capacity, "n50", _n50, settings)
    yield _capacity(capacity, results.measured.get("bits"), settings)
    yield from _undecided(results)
    if "scaling" in results.measured:
        yield from _laws(results.measured["scaling"], settings)
        return
    counts = capacity.loc[capacity["unfinished"] == 0, "parameters"].dropna()
    if counts.nunique() >= LEAST_MODELS and counts.max() >= WIDE_RANGE * counts.min():
        yield Caution(
            "There is no scaling law, which takes three models that differ only in width or only "
            f"in model.depth. These differ in {', '.join(distinguishing(settings))}."
        )


def _n50(row: Any) -> str:
    return f"{row.n50:,.1f} examples (95% interval {interval(row.n50_low, row.n50_high, 1)})"


def _undecided(results: Tables) -> Iterator[Statement]:
    """Why an N50, or its gain at twice the budget, is undecided, and the commands to run next."""
    table, names = results.measured["capacity"].query("trials > 0"), labels(results.settings)
    for column, subject, advise in (
        ("reason", "N50", advise_estimate),
        ("doubling_reason", "whether twice the budget fits more", advise_doubling),
    ):
        needs = []
        for reason, keys in table.groupby(column)["configuration"]:
            clause = f"{subject} is undecided, because {N50_REASONS[reason]}"
            yield about(listed(names[keys].tolist()), clause)
            for key in keys:
                advice = advise(results.configurations[key])
                needs += [Need((key,), advice, REMEDIES)] if advice else []
        yield from next_steps(results, f"decide {subject}", needs)


def _laws(scaling: pd.DataFrame, settings: pd.DataFrame) -> Iterator[Statement]:
    names = law_labels(scaling, settings)
    for law in scaling[scaling["measure"] == "n50"].itertuples():
        if pd.isna(law.exponent):
            lack = f"only {law.models} model(s) have an N50 with both limits, and it takes three"
            yield Caution(f"there is no scaling law: {lack}", names[law.configuration])
        else:
            yield about(
                names[law.configuration],
                f"N50 scales as parameters to the power {law.exponent:.2f} "
                f"(95% interval {interval(law.exponent_low, law.exponent_high, 2)})",
            )
    yield display(
        "Scaling: measure = coefficient x parameters ^ exponent",
        ["", "measure", "models", "coefficient", "exponent", "95% interval"],
        (
            [
                names[r.configuration], r.measure, r.models,
                "-" if pd.isna(r.coefficient) else f"{r.coefficient:.3g}",
                number(r.exponent, 2), interval(r.exponent_low, r.exponent_high, 2),
            ]
            for r in scaling.itertuples()
        ),
    )  # fmt: skip


def _capacity(capacity: pd.DataFrame, bits: pd.DataFrame | None, settings: pd.DataFrame) -> Display:
    rows = list(capacity.itertuples())
    peaks = {
        row.configuration: bounded(row.peak_bits_per_parameter, 2, row.lower_bound)
        for row in ([] if bits is None else bits.itertuples())
    }
    columns: Columns = {
        "trials": capacity["trials"],
        "N50": [number(r.n50, 1) for r in rows],
        "95% interval": [interval(r.n50_low, r.n50_high, 1) for r in rows],
        "bits/param": [number(r.bits_per_parameter, 2) for r in rows],
        "peak bits/param": [peaks.get(r.configuration, "-") for r in rows],
        "gain at 2x budget": [
            "-"
            if pd.isna(r.doubling_low)
            else f"{'unknown' if pd.isna(r.doubling) else number(r.doubling, 2)} "
            f"({interval(r.doubling_low, r.doubling_high, 2)})"
            for r in rows
        ],
        "set by": [r.set_by.replace(" ", ", ") or "-" for r in rows],
    }
    notes = [_note(r, settings.loc[r.configuration, "study.max_size"]) for r in rows]
    title = "Capacity: the size that is fitted half of the time"
    warned = [row for row in rows if row.warning]
    warnings = [f"The recipe may set N50: {row.warning}." for row in warned]
    if len(rows) > 1 and warned:
        counts = Counter(cause for row in warned for cause in row.set_by.split())
        causes = "; ".join(f"in {count}, {EXPLANATIONS[cause]}" for cause, count in counts.items())
        warnings = [f"The recipe may set {len(warned)} of the {len(rows)} values of N50: {causes}."]
    return display(title, *by_model(capacity, settings, columns, notes), warnings)


def _note(row: Any, max_size: int) -> str:
    """Why a row lacks its N50, or its gain at twice the budget."""
    if pd.isna(row.n50):
        at_limit = row.n50_low >= max_size
        return (
            "the trials do not place N50: it is above study.max_size"
            if at_limit
            else "the trials do not place N50"
        )
    if pd.isna(row.doubling) and pd.notna(row.doubling_low):
        return "the gain needs more study.trials, or a larger study.max_size"
    return ""
