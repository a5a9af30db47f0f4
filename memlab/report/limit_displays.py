"""The summary tables of thresholds, capacities and scaling laws."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from memlab.analysis.limits import WIDTHS
from memlab.report.display import Display, display, interval, number
from memlab.report.labels import labels, short, varying
from memlab.studies.diagnosis import CAUSES

DIMENSIONS = ("model.hidden_size", "model.d_ff", "model.num_layers", "model.num_heads")
EXPLANATIONS = {
    "plateau": "the plateau rule stopped the first size that failed",
    "budget": "the first size that failed used up its budget, and more might fit it",
    "diverged": "the first size that failed diverged",
    "last_batch": "the first size that failed ended each epoch on a very short batch",
}
Columns = dict[str, Sequence[Any]]


def limit_displays(tables: dict[str, pd.DataFrame], settings: pd.DataFrame) -> Iterator[Display]:
    if "threshold_summary" in tables:
        yield _thresholds(tables["threshold_summary"], settings)
    if "capacity" in tables:
        yield _capacity(tables["capacity"], tables.get("bits"), settings)
    if "scaling" in tables:
        yield _scaling(tables["scaling"], settings)


def _thresholds(summary: pd.DataFrame, settings: pd.DataFrame) -> Display:
    rows = list(summary.itertuples())
    causes = summary[[f"set_by_{cause}" for cause in CAUSES]].set_axis(CAUSES, axis=1)
    columns: Columns = {
        "seeds": summary["seeds"],
        "mean": [_bounded(r.mean, 1, r.lower_bounds) for r in rows],
        "median": [_bounded(r.median, 1, r.lower_bounds) for r in rows],
        "std": [number(r.std, 1) for r in rows],
        "published": [
            "-"
            if pd.isna(r.published_mean)
            else f"{r.published_mean:g} / {r.published_median:g} / {r.published_std:g}"
            for r in rows
        ],
        "bits/param": [_bounded(r.bits_per_parameter, 3, r.lower_bounds) for r in rows],
        "mean at 2x budget": [_bounded(r.mean_doubled, 1, r.lower_bounds_doubled) for r in rows],
        "set by (seeds)": [
            ", ".join(f"{cause} {seeds}" for cause, seeds in counts.items() if seeds) or "-"
            for counts in causes.to_dict("records")
        ],
    }
    notes = [
        f"{r.lower_bounds} reached max_size: a lower bound" * bool(r.lower_bounds) for r in rows
    ]
    title = "Memorization thresholds"
    if summary["published_mean"].notna().any():
        title += " (published: mean / median / std)"
    warnings = [
        f"In {causes[cause].sum()} of {summary['seeds'].sum()} searches {EXPLANATIONS[cause]}."
        for cause in CAUSES
        if causes[cause].any()
    ]
    if warnings:
        warnings.append("Those thresholds measure the recipe as well as the model.")
    return display(title, *_by_model(summary, settings, columns, notes), warnings)


def _capacity(capacity: pd.DataFrame, bits: pd.DataFrame | None, settings: pd.DataFrame) -> Display:
    rows = list(capacity.itertuples())
    peaks = {
        row.configuration: _bounded(row.peak_bits_per_parameter, 2, row.lower_bound)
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
    notes = [
        "the trials do not place N50"
        if pd.isna(r.n50)
        else "the gain needs more study.trials" * (pd.isna(r.doubling) and pd.notna(r.doubling_low))
        for r in rows
    ]
    title = "Capacity: the size that is fitted half of the time"
    names = labels(settings.loc[capacity["configuration"]])
    places = {key: name and f" at {name}" for key, name in names.items()}
    warnings = [
        f"The recipe may set N50{places[r.configuration]}: {r.warning}." for r in rows if r.warning
    ]
    return display(title, *_by_model(capacity, settings, columns, notes), warnings)


def _bounded(value: Any, digits: int, is_lower_bound: Any) -> str:
    return ">=" * bool(is_lower_bound and pd.notna(value)) + number(value, digits)


def _by_model(
    table: pd.DataFrame, all_settings: pd.DataFrame, results: Columns, notes: list[str]
) -> tuple[list[str], list[Sequence[Any]]]:
    """A row per configuration, led by its shape. A column with nothing in it is left out."""
    settings = all_settings.loc[table["configuration"]]
    dimensions = [c for c in DIMENSIONS if c in settings and settings[c].notna().any()]
    columns: Columns = {}
    if set(varying(settings)) - set(dimensions):
        columns[""] = labels(settings, dimensions).replace("", "-")
    for column in dimensions:
        columns[short(column).removeprefix("num_").removesuffix("_size")] = settings[column]
    columns["params"] = [number(count) for count in table["parameters"]]
    searches = settings.get("protocol.lr_search", pd.Series(index=settings.index))
    if searches.notna().any():
        columns["lr"] = ["-" if pd.isna(lr) else f"{lr:g}" for lr in table["protocol.lr"]]
    columns |= results
    grids: list[list[float]] = [[] if pd.isna(text) else json.loads(text) for text in searches]
    edges = [
        "lr is at an end of protocol.lr_search" * (lr in rates[:1] + rates[-1:])
        for lr, rates in zip(table["protocol.lr"], grids, strict=True)
    ]
    columns["notes"] = [
        "; ".join(filter(None, [note, edge, f"{waiting} unfinished" * bool(waiting)])) or "-"
        for note, edge, waiting in zip(notes, edges, table["unfinished"], strict=True)
    ]
    kept = {name: list(cells) for name, cells in columns.items() if set(map(str, cells)) != {"-"}}
    return list(kept), list(zip(*kept.values(), strict=True))


def _scaling(scaling: pd.DataFrame, settings: pd.DataFrame) -> Display:
    own = settings.loc[scaling["configuration"].unique()]
    names = labels(own.drop(columns=list(WIDTHS), errors="ignore"))
    return display(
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
