"""Scaling laws: finds the models that differ only in size, and fits a power law to each family."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from memlab.answers.labels import labels
from memlab.answers.tables import Row, Tables
from memlab.store.trial import digest

LEAST_MODELS = 3  # for a scaling law
# Configurations that differ in these alone lie on one line.
WIDTHS = ("model.hidden_size", "model.d_ff", "model.budget", "model.depth", "model.lora.rank")
FOLLOW_DEPTH = ("model.num_layers", "model.num_heads")  # unless they are given


def scaling_rows(results: Tables) -> Iterator[Row]:
    """Yields the rows of `scaling`: laws of N50 and of peak bits, for each large enough family."""
    finished = results.measured["capacity"].query("unfinished == 0").set_index("configuration")
    for _, family in results.settings.loc[finished.index].groupby(families(results), sort=False):
        models = _each_model_once(results, finished.loc[family.index])
        if models["parameters"].nunique() < LEAST_MODELS:
            continue
        from memlab.analysis.scaling import fit_power_law  # SciPy's solvers are slow to import

        # What varies along the line is left blank, not taken from its first member.
        shared: Row = {key: None for key in family if family[key].nunique(dropna=False) > 1}
        shared["configuration"] = models["parameters"].idxmin()
        for measure, points in _points(results, models):
            law = fit_power_law(*points.astype(float).to_numpy().T)
            yield {"measure": measure, "models": len(points), **asdict(law), **shared}


def _each_model_once(results: Tables, models: pd.DataFrame) -> pd.DataFrame:
    """Keeps one row of `capacity` for a model that was named both by its budget and its width."""
    models = models.sort_values("trials", ascending=False, kind="stable")
    recipes = models.index.map(lambda key: digest(results.configurations[key].manifest.recipe, 20))
    return models[~recipes.duplicated()]


def _points(results: Tables, models: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yields each measure's name with its parameters, values and any limits, but for bounds."""
    is_known = (models["n50"] > 0) & (models["n50_low"] > 0) & np.isfinite(models["n50_high"])
    yield "n50", models.loc[is_known, ["parameters", "n50", "n50_low", "n50_high"]]
    if (bits := results.measured.get("bits")) is not None:
        peaks = bits[bits["configuration"].isin(models.index) & ~bits["lower_bound"]]
        yield "peak_bits", peaks[["parameters", "peak_bits"]]


def families(results: Tables) -> pd.Series:
    """Returns a label for each configuration, which is equal for those that share a scaling law.

    A family's models differ only in width. Models that are in none may still form one over
    `model.depth`, which also sets their layers and heads.
    """
    settings = results.settings.astype(object)

    def family_labels(over_depth: bool) -> pd.Series:
        """Labels each configuration by all that may not vary within its family."""
        texts = [_fixed_part(results, row, over_depth) for _, row in settings.iterrows()]
        return pd.Series(texts, settings.index)

    by_width = family_labels(over_depth=False)
    if "model.depth" not in settings:
        return by_width
    is_alone = ~by_width.duplicated(keep=False)
    return by_width.mask(is_alone, "by depth: " + family_labels(over_depth=True))


def _fixed_part(results: Tables, settings: pd.Series, over_depth: bool) -> str:
    """Returns a configuration's settings and versions of code as text, without the model's size."""
    recipe = results.configurations[settings.name].manifest.recipe
    depth = settings.get("model.depth")
    settings = settings.dropna().drop(["sweep", *WIDTHS], errors="ignore")
    # Any whole number may widen a model that memlab did not define.
    prefix = "model." if "model._target_" in settings else "model.config."
    free = [key for key, value in settings.items() if key.startswith(prefix) and type(value) is int]
    if over_depth and pd.notna(depth):
        free += [key for key in FOLLOW_DEPTH if settings.get(key) == depth]
    return repr([settings.drop(free, errors="ignore").to_dict(), list(_code_versions(recipe))])


def _code_versions(recipe: Mapping[str, Any]) -> Iterator[Any]:
    """Yields the revision of each built-in part of a recipe, and the source of each user's part."""
    for key, value in recipe.items():
        if key in ("revision", "source"):
            yield value
        elif isinstance(value, dict) and key != "arguments":
            yield from _code_versions(value)


def law_labels(scaling: pd.DataFrame, settings: pd.DataFrame) -> pd.Series:
    """Returns a name for each law in `scaling`, by the configuration that stands for it."""
    representatives = settings.loc[scaling["configuration"].unique()]
    return labels(representatives.drop(columns=list(WIDTHS), errors="ignore"))
