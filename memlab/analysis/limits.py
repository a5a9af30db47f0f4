"""The rows of a threshold or capacity study: each limit with what set it, and scaling laws."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

import pandas as pd

from memlab.analysis.bits import entropy
from memlab.results.tables import Configuration, Row
from memlab.results.trial import Trial, digest
from memlab.studies import threshold
from memlab.studies.diagnosis import CAUSES, diagnose

# Configurations that differ in these alone lie on one scaling line.
WIDTHS = ("model.hidden_size", "model.d_ff", "model.budget", "model.depth")


def threshold_rows(configuration: Configuration) -> Iterator[Row]:
    for trace in configuration.traces:
        result = {} if trace.missing else threshold.summarize(trace.trials)
        limit = result.get("threshold")
        repeat = threshold.summarize(trace.doubled) if result and trace.doubled else {}
        doubled = repeat.get("threshold")
        # A rerun replaces the probe before it.
        probes = list({trial.spec.size: trial for trial in trace.trials}.values())
        deciding = [trial for trial in probes if trial.spec.size == result.get("first_failure")]
        gain = None if doubled is None else max(doubled, 1) / max(result["threshold"], 1)
        yield {
            "seed": trace.run.seed,
            **dict.fromkeys(("threshold", "first_failure", "lower_bound", "budget_limited")),
            **result,
            **_per_parameter(configuration, trace.trials, limit),
            "probes": len(trace.trials),
            "finished": not trace.missing,
            "threshold_doubled": doubled,
            "lower_bound_doubled": repeat.get("lower_bound", False),
            **diagnose(probes, deciding, gain),
            **_chosen_rate(configuration),
        }


def threshold_causes(thresholds: pd.DataFrame) -> Row:
    """What a summary of thresholds adds: the repeat's mean, and seeds by what set them."""
    causes = [text.split() for text in thresholds["set_by"]]
    return {
        "mean_doubled": thresholds["threshold_doubled"].astype(float).mean(),
        "lower_bounds_doubled": int(thresholds["lower_bound_doubled"].sum()),
        **{f"set_by_{cause}": sum(cause in found for found in causes) for cause in CAUSES},
        "protocol.lr": thresholds["protocol.lr"].iloc[0],
    }


def capacity_row(configuration: Configuration) -> Row:
    from memlab.analysis.capacity import estimate, ratio

    trials, doubled = configuration.trials, configuration.doubled
    found = estimate(*_outcomes(trials))
    repeat = dict.fromkeys(("n50_doubled", "doubling", "doubling_low", "doubling_high"))
    limits = ""
    if doubled:
        gains = ratio(*_outcomes(trials), *_outcomes(doubled))
        limits = f" (95% interval {gains[1]:.2f} to {gains[2]:.2f})"
        repeat = dict(zip(repeat, (estimate(*_outcomes(doubled)).n50, *gains), strict=True))
    failed = [trial for trial in trials if not trial.fitted]
    edge = max(found.n50_high, min((trial.spec.size for trial in failed), default=0))
    gain = None if pd.isna(repeat["doubling"]) else repeat["doubling"]
    return {
        **asdict(found),
        "trials": len(trials),
        **_per_parameter(configuration, trials, found.n50),
        **repeat,
        **diagnose(trials, [trial for trial in failed if trial.spec.size <= edge], gain, limits),
        "unfinished": sum(bool(trace.missing) for trace in configuration.traces),
        **_chosen_rate(configuration),
    }


def scaling_rows(
    capacity: pd.DataFrame,
    bits: pd.DataFrame | None,
    settings: pd.DataFrame,
    configurations: Mapping[str, Configuration],
) -> Iterator[Row]:
    """A power law for each family of three or more models that differ only in width."""
    from memlab.analysis.scaling import fit_power_law

    done = capacity[capacity["unfinished"] == 0].set_index("configuration")
    own = settings.loc[done.index]
    for _, members in own.groupby(families(own, configurations), sort=False):
        points = done.loc[members.index].sort_values("trials", ascending=False, kind="stable")
        # A model named once by its budget and once by its width has one set of trials.
        points = points[
            ~points.index.map(lambda c: digest(configurations[c].manifest.recipe, 20)).duplicated()
        ]
        if points["parameters"].nunique() < 3:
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


def families(settings: pd.DataFrame, configurations: Mapping[str, Configuration]) -> pd.Series:
    """Equal for configurations on one line. A user's model may be widened by any of its numbers."""

    def family(row: pd.Series) -> str:
        code = list(_code_versions(configurations[row.name].manifest.recipe))
        row = row.dropna().drop(["sweep", *WIDTHS], errors="ignore")
        if "model._target_" in row:
            row = row[[not (k.startswith("model.") and type(v) is int) for k, v in row.items()]]
        return repr([row.to_dict(), code])

    return pd.Series([family(row) for _, row in settings.astype(object).iterrows()], settings.index)


def _code_versions(recipe: Mapping[str, Any]) -> Iterator[Any]:
    for key, value in recipe.items():
        if key in ("revision", "source"):
            yield value
        elif isinstance(value, dict) and key != "arguments":
            yield from _code_versions(value)


def _outcomes(trials: Sequence[Trial]) -> tuple[list[int], list[bool]]:
    return [trial.spec.size for trial in trials], [trial.fitted for trial in trials]


def _per_parameter(
    configuration: Configuration, trials: Sequence[Trial], size: float | None
) -> dict[str, Any]:
    parameters = trials[0].parameters if trials else None
    whole = configuration.manifest.settings["study.fit_accuracy"] == 1  # or not all are stored
    bits = entropy(configuration.manifest, size) if whole and size is not None else None
    stored = bits / parameters if bits is not None and parameters else None
    return {"parameters": parameters, "bits_per_parameter": stored}


def _chosen_rate(configuration: Configuration) -> Row:
    trials = configuration.trials
    recipe = trials[0].spec.recipe if trials else configuration.manifest.recipe
    return {"protocol.lr": recipe["protocol"]["lr"]}
