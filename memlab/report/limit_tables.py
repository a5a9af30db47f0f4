"""Thresholds, capacities and scaling laws as they are printed after a sweep."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from memlab.analysis.limits import WIDTHS
from memlab.report.labels import labels, short, varying
from memlab.report.terminal import interval, number, print_table
from memlab.studies.diagnosis import CAUSES

DIMENSIONS = ("model.hidden_size", "model.d_ff", "model.num_layers", "model.num_heads")
EXPLANATIONS = {
    "plateau": "the plateau rule stopped the probe that set the number",
    "budget": "the probe that set the number used up its budget, and more might fit it",
    "diverged": "the probe that set the number diverged",
    "last_batch": "the probe that set the number ended each epoch on a very short batch",
}
Columns = dict[str, Sequence[Any]]


def print_limits(tables: dict[str, pd.DataFrame], settings: pd.DataFrame) -> None:
    if "threshold_summary" in tables:
        _print_thresholds(tables["threshold_summary"], settings)
    if "capacity" in tables:
        _print_capacity(tables["capacity"], tables.get("bits"), settings)
    if "scaling" in tables:
        _print_scaling(tables["scaling"], settings)


def _print_thresholds(summary: pd.DataFrame, settings: pd.DataFrame) -> None:
    rows = list(summary.itertuples())
    at_least = [">=" * bool(row.lower_bounds) for row in rows]
    causes = summary[[f"set_by_{cause}" for cause in CAUSES]].set_axis(CAUSES, axis=1)
    columns: Columns = {
        "seeds": summary["seeds"],
        "mean": [a + number(r.mean, 1) for a, r in zip(at_least, rows, strict=True)],
        "median": [a + number(r.median, 1) for a, r in zip(at_least, rows, strict=True)],
        "std": [number(r.std, 1) for r in rows],
        "published": [
            "-"
            if pd.isna(r.published_mean)
            else f"{r.published_mean:g} / {r.published_median:g} / {r.published_std:g}"
            for r in rows
        ],
        "bits/param": [number(r.bits_per_parameter, 3) for r in rows],
        "mean at 2x budget": [number(r.mean_doubled, 1) for r in rows],
        "set by (seeds)": [
            ", ".join(f"{cause} {seeds}" for cause, seeds in counts.items() if seeds) or "-"
            for counts in causes.to_dict("records")
        ],
    }
    notes = [
        f"{r.lower_bounds} reached max_size: a lower bound" * bool(r.lower_bounds) for r in rows
    ]
    title = "Memorization thresholds (published: mean / median / std)"
    _print_models(title, summary, settings, columns, notes)
    if found := [cause for cause in CAUSES if causes[cause].any()]:
        print(
            "\nWarning: where a cause is named, the number measures the recipe, not just the model."
        )
        print(*(f"  {cause}: {EXPLANATIONS[cause]}" for cause in found), sep="\n")


def _print_capacity(
    capacity: pd.DataFrame, bits: pd.DataFrame | None, settings: pd.DataFrame
) -> None:
    rows = list(capacity.itertuples())
    peaks = {
        row.configuration: ">=" * bool(row.lower_bound) + number(row.peak_bits_per_parameter, 2)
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
            else f"{number(r.doubling, 2)} ({interval(r.doubling_low, r.doubling_high, 2)})"
            for r in rows
        ],
        "set by": [r.set_by.replace(" ", ", ") or "-" for r in rows],
    }
    notes = ["the trials do not place N50" * bool(pd.isna(r.n50)) for r in rows]
    title = "Capacity: the size that is fitted half of the time"
    _print_models(title, capacity, settings, columns, notes)
    if warned := [r for r in rows if r.warning]:
        names = labels(settings.loc[capacity["configuration"]])
        print("\nWarning: these numbers measure the recipe, not just the model.")
        for row in warned:
            print(" ", ": ".join(filter(None, [names[row.configuration], row.warning])))


def _print_models(
    title: str, table: pd.DataFrame, all_settings: pd.DataFrame, results: Columns, notes: list[str]
) -> None:
    """A row per configuration, led by its shape. A column with nothing in it is left out."""
    settings = all_settings.loc[table["configuration"]]
    dimensions = [c for c in DIMENSIONS if c in settings and settings[c].notna().any()]
    columns: Columns = {}
    if set(varying(settings)) - set(dimensions):
        columns[""] = labels(settings, dimensions).replace("", "-")
    for column in dimensions:
        columns[short(column).removeprefix("num_").removesuffix("_size")] = settings[column]
    columns["params"] = [number(count) for count in table["parameters"]]
    searched = settings.get("protocol.lr_search", pd.Series(index=settings.index)).notna()
    if searched.any():
        columns["lr"] = ["-" if pd.isna(lr) else f"{lr:g}" for lr in table["protocol.lr"]]
    columns |= results
    columns["notes"] = [
        "; ".join(filter(None, [note, f"{waiting} unfinished" * bool(waiting)])) or "-"
        for note, waiting in zip(notes, table["unfinished"], strict=True)
    ]
    kept = {name: list(cells) for name, cells in columns.items() if set(map(str, cells)) != {"-"}}
    print_table(title, list(kept), zip(*kept.values(), strict=True))


def _print_scaling(scaling: pd.DataFrame, settings: pd.DataFrame) -> None:
    own = settings.loc[scaling["configuration"].unique()]
    names = labels(own.drop(columns=list(WIDTHS), errors="ignore"))
    print_table(
        "Scaling: measure = coefficient x parameters ^ exponent",
        ["", "measure", "models", "coefficient", "exponent", "95% interval"],
        (
            [
                names[r.configuration], r.measure, r.models, f"{r.coefficient:.3g}",
                number(r.exponent, 2), interval(r.exponent_low, r.exponent_high, 2),
            ]
            for r in scaling.itertuples()
        ),
    )  # fmt: skip
