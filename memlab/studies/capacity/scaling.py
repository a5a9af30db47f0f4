"""Scaling laws: which configurations lie on one line, and the power law through each line."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any

import pandas as pd

from memlab.answers.labels import labels
from memlab.answers.tables import Row, Tables
from memlab.store.trial import digest

LEAST_MODELS = 3
# Configurations that differ in these alone lie on one line.
WIDTHS = ("model.hidden_size", "model.d_ff", "model.budget", "model.depth")
FOLLOW_DEPTH = ("model.num_layers", "model.num_heads")  # unless they are given


def scaling_rows(results: Tables) -> Iterator[Row]:
    """A power law for each family of three or more finished models."""
    from memlab.analysis.scaling import fit_power_law

    bits, configurations = results.measured.get("bits"), results.configurations
    done = results.measured["capacity"].query("unfinished == 0").set_index("configuration")
    for _, members in results.settings.loc[done.index].groupby(families(results), sort=False):
        points = done.loc[members.index].sort_values("trials", ascending=False, kind="stable")
        # A model named once by its budget and once by its width has one set of trials.
        points = points[
            ~points.index.map(lambda c: digest(configurations[c].manifest.recipe, 20)).duplicated()
        ]
        if points["parameters"].nunique() < LEAST_MODELS:
            continue
        # What varies along the line is left blank, not taken from its first member.
        about = {c: None for c in members if members[c].nunique(dropna=False) > 1}
        about["configuration"] = points["parameters"].idxmin()
        usable = points[(points["n50"] > 0) & (points["n50_low"] > 0) & (points["n50_high"] < 1e18)]
        laws = {"n50": usable[["parameters", "n50", "n50_low", "n50_high"]]}
        if bits is not None:
            peaks = bits[bits["configuration"].isin(points.index) & ~bits["lower_bound"]]
            laws["peak_bits"] = peaks[["parameters", "peak_bits"]]
        for measure, table in laws.items():
            law = fit_power_law(*table.astype(float).to_numpy().T)
            yield {"measure": measure, "models": len(table), **asdict(law), **about}


def families(results: Tables) -> pd.Series:
    """A value for each configuration, which is equal for those on one line.

    A line is of models that differ only in width. Models that are on none may still form a line
    over `model.depth`, which also sets their layers and heads.
    """

    def family(row: pd.Series, by_depth: bool) -> str:
        recipe, depth = results.configurations[row.name].manifest.recipe, row.get("model.depth")
        row = row.dropna().drop(["sweep", *WIDTHS], errors="ignore")
        # Any whole number may widen a model that memlab did not define.
        own = "model." if "model._target_" in row else "model.config."
        free = [key for key, value in row.items() if key.startswith(own) and type(value) is int]
        if by_depth and pd.notna(depth):
            free += [key for key in FOLLOW_DEPTH if row.get(key) == depth]
        return repr([row.drop(free, errors="ignore").to_dict(), list(_code_versions(recipe))])

    settings = results.settings.astype(object)
    by_width, by_depth = (
        pd.Series([family(row, deep) for _, row in settings.iterrows()], settings.index)
        for deep in (False, True)
    )
    if "model.depth" not in settings:
        return by_width
    alone = by_width.map(by_width.value_counts()) == 1
    return by_width.mask(alone, "by depth: " + by_depth)


def law_labels(scaling: pd.DataFrame, settings: pd.DataFrame) -> pd.Series:
    """A label for each law, by the configuration that stands for it."""
    own = settings.loc[scaling["configuration"].unique()]
    return labels(own.drop(columns=list(WIDTHS), errors="ignore"))


def _code_versions(recipe: Mapping[str, Any]) -> Iterator[Any]:
    for key, value in recipe.items():
        if key in ("revision", "source"):
            yield value
        elif isinstance(value, dict) and key != "arguments":
            yield from _code_versions(value)
